"""Which backend can run which op on which dtype."""

import functools
import importlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from cenote.backends.devices import DEVICES
from cenote.errors import UnsupportedError
from cenote.graph import Graph, Node
from cenote.ops import Op
from cenote.ops.fused import Formula, parts_of
from cenote.spec import ALL_DTYPES, DType, Spec

T = TypeVar("T")

_kernels: dict[tuple[str, type[Op], str], Any] = {}


def register(device: str, *ops: type[Op], dtypes: Iterable[str]) -> Callable[[T], T]:
    """A decorator: this is how `device` runs these ops. What it decorates is the device's own."""

    def add(kernel: T) -> T:
        for dtype in dtypes:
            _kernels.update({(device, op, dtype): kernel for op in ops})
        return kernel

    return add


def registered(device: str) -> dict[type[Op], list[str]]:
    """The op classes that `device` has kernels for, and their dtypes. It opens no adapter."""
    family = device.partition(":")[0]
    importlib.import_module(f"cenote.backends.{family}")
    found: dict[type[Op], list[str]] = {}
    for name in ALL_DTYPES:
        for op in (op for owner, op, dtype in _kernels if (owner, dtype) == (family, name)):
            found.setdefault(op, []).append(name)
    return found


def find_kernel(device: str, op: Op, dtype: DType) -> Any:
    """What was registered for the op's class and its first operand's dtype, or None."""
    name = _dtype_name(dtype)
    if device == "reference":  # every op carries its own reference
        return op.evaluate if name in ALL_DTYPES else None
    return _kernels.get((device, type(op), name))


@functools.cache
def _dtype_name(dtype: DType) -> str:
    return dtype.name  # NumPy builds this text anew each time, in Python


def _parts(op: Op, inputs: Sequence[Spec]) -> Iterator[tuple[Op, DType]]:
    head, own, tail, extras = parts_of(op, inputs)
    if head is not op:
        yield from _parts(head, own)
        yield from _parts(tail, [*head.results(own), *extras])
    elif isinstance(op, Formula):
        specs = op.walk(inputs, lambda part, operands: part.infer(*operands))
        yield from ((part, specs[operands[0]].dtype) for part, operands in op.instructions)
    else:
        yield op, inputs[0].dtype


def lacking(device: str, node: Node) -> list[tuple[Op, DType]]:
    parts = _parts(node.op, [x.spec for x in node.inputs])
    return [(op, dtype) for op, dtype in parts if find_kernel(device, op, dtype) is None]


def require_support(graph: Graph, device: str) -> None:
    """Raise one error that lists everything in the graph that `device` cannot run."""
    missing = [part for node in graph.nodes for part in lacking(device, node)]
    if not missing:
        return
    for other in DEVICES:
        importlib.import_module(f"cenote.backends.{other}")  # which registers its kernels
    examples = {(op.name, dtype): op for op, dtype in missing}
    lines = [f"device={device!r} has no kernel for:"]
    for (name, dtype), count in Counter((op.name, dtype) for op, dtype in missing).items():
        able = [other for other in DEVICES if find_kernel(other, examples[name, dtype], dtype)]
        where = f"runs on {', '.join(able)}" if able else "runs on no device"
        lines.append(f"  {name} on {dtype.name} (×{count}): {where}")
    lines.append("Choose a device that has them, or convert the data to float32.")
    raise UnsupportedError("\n".join(lines))
