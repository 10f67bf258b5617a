"""Which backend can run which op on which dtype."""

import functools
import importlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from cenote.backends.protocol import Backend
from cenote.backends.resident import Resident
from cenote.errors import ArgumentError, UnsupportedError
from cenote.graph import Graph, Node
from cenote.ops import Op
from cenote.ops.fused import Formula, parts_of
from cenote.settings import check_threads
from cenote.spec import ALL_DTYPES, Array, DType, Spec
from cenote.support.importing import import_in_turn

T = TypeVar("T")

DEVICES = ("cpu", "gpu", "reference")
PRECISIONS = ("float32", "strict", "float16", "bfloat16")

_kernels: dict[tuple[str, type[Op], str], Any] = {}


def get_backend(device: str) -> Backend:
    return _load(device_name(device))


def device_name(device: str) -> str:
    """The one name of a device: "gpu:0" is "gpu". It loads nothing."""
    if isinstance(device, str):
        if device in DEVICES:
            return device
        if numbered := re.fullmatch(r"gpu:([0-9]{1,4})", device):
            return f"gpu:{int(numbered[1])}".removesuffix(":0")
    raise ArgumentError(
        f"device={device!r} is unknown; use one of {DEVICES}, or 'gpu:1' for a second adapter"
    )


@functools.cache
def _load(device: str) -> Backend:
    family, _, index = device.partition(":")
    module = import_in_turn(f"cenote.backends.{family}")
    backend: Backend = module.GpuBackend(int(index or 0)) if family == "gpu" else module.BACKEND
    return backend


def has_own_memory(device: str) -> bool:
    return device.startswith("gpu")


def place(array: Array, device: str) -> Array:
    """A dense or `Resident` array where `device` computes: itself if it is there, else a copy."""
    if isinstance(array, Resident):
        if array.device == device:
            return array
        array = array.read()
    if has_own_memory(device):
        backend: Any = get_backend(device)
        array = backend.upload(array)
    return array


def require_precision(device: str, precision: str) -> None:
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ArgumentError(f"precision={precision!r} is unknown; use one of {PRECISIONS}")
    if precision not in (able := get_backend(device).precisions):
        lack = "does not have it on this machine"
        if (device, precision) == ("cpu", "bfloat16"):
            lack = "needs AVX512-BF16 or Arm's BF16 instructions for it, and runs without them here"
        raise UnsupportedError(
            f"precision={precision!r}: device={device!r} {lack}; use {' or '.join(map(repr, able))}"
        )


def check_placement(device: str, threads: int | None, precision: str = "float32") -> None:
    """Fail now, and not after a download."""
    get_backend(device)
    require_precision(device, precision)
    if threads is not None:
        check_threads(threads)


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
