"""`Model.export`: which plans go into an object file."""

import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cenote.backends import WeightStore, get_backend
from cenote.backends.cpu import jit
from cenote.backends.cpu.backend import lower
from cenote.backends.cpu.export.contents import ANY_SIZE, Contents
from cenote.backends.cpu.export.interface import FreeAxis, Interface, prefix_for
from cenote.backends.cpu.export.processors import choose_processors
from cenote.backends.cpu.export.systems import System, find_system
from cenote.backends.cpu.export.writing import write
from cenote.backends.cpu.target import Target
from cenote.errors import ArgumentError, UnsupportedError
from cenote.graph import Graph, Source
from cenote.native.image import Image
from cenote.ports import Port
from cenote.runtime.covering import Covering, Sizes
from cenote.runtime.steps import Between, Block
from cenote.settings import check_threads
from cenote.sizes import Record
from cenote.sizes.record import LEAST_FREE, MOST_FREE
from cenote.spec import CODES, Shape, Spec
from cenote.support.files import require_writable

# A plan is cut for its number of threads, and serves fewer nearly as well.
THREADS = (1, 2, 4, 8)
PRECISIONS = ("float32", "strict", "bfloat16")
_NOTED = ("mean", "std", "crop_pct", "interpolation")


class Exported(NamedTuple):
    header: Path
    file: Path
    interface: Interface
    nbytes: int
    weight_bytes: int
    score: tuple[int, int] | None
    """As `Covering` gives it, if sizes are free."""


def export(
    source: Source,
    path: str | os.PathLike[str],
    precision: str = "float32",
    shapes: Mapping[str, Sequence[int]] | None = None,
    free: bool = False,
    sizes: Sequence[Sequence[int]] | None = None,
    target: str | None = None,
    cpu: str | Sequence[str] | None = None,
    threads: int | Sequence[int] | None = None,
) -> Exported:
    header, file = _files(path)
    system, cpus = find_system(target), _several("cpu", cpu)
    counts = sorted({check_threads(count) for count in _several("threads", threads) or THREADS})
    if precision not in PRECISIONS:
        raise ArgumentError(f"precision={precision!r} cannot be exported; use one of {PRECISIONS}")
    _require_one_stage(getattr(source, "steps", None))
    specs = _specs(source, {} if shapes is None else shapes)
    axes = _free_axes(source.inputs, specs) if free or sizes is not None else []
    wanted = [_checked_sizes(axes, each) for each in _several("sizes", sizes) or ()]
    graph = source.graph(specs)
    targets = choose_processors(
        cpus, system, integers=_has_codes(graph), bfloat16=precision == "bfloat16"
    )

    covering = Covering(source, graph, axes, wanted) if axes else None
    contents, usual = Contents(system), [specs[input].shape[axis] for input, axis, _ in axes]
    get_backend("cpu")  # which registers the kernels
    for processor, each in enumerate(targets.values()):
        plan = partial(_plan, system, each, {}, precision)
        for count in counts:
            contents.add_plan(plan(count, graph), processor, count, usual)
        for image, made_for in covering.plans(partial(plan, counts[-1])) if covering else ():
            needed = [ANY_SIZE if size >= LEAST_FREE else size for size in made_for]
            contents.add_plan(image, processor, counts[-1], needed)
    notes = {"target": str(system), "cpu": ", ".join(targets), "precision": precision}
    interface = Interface(
        prefix_for(file.stem),
        [(port.name, spec) for port, spec in zip(source.inputs, specs, strict=True)],
        [(name, y.spec) for name, y in zip(source.output_names, graph.outputs, strict=True)],
        counts[-1],
        notes | {key: source.metadata[key] for key in _NOTED if key in source.metadata},
        axes,
    )
    nbytes = write(header, file, system, interface, contents, list(targets.values()))
    return Exported(
        header, file, interface, nbytes, contents.weight_bytes, covering.score if covering else None
    )


def _plan(
    system: System,
    target: Target,
    weights: WeightStore,
    precision: str,
    threads: int,
    graph: Graph,
    record: Record | None = None,
) -> Image:
    lowered = lower(graph, threads, weights, precision, target)
    return lowered.image(record, partial(jit.request, system=system.platform))


def _files(path: object) -> tuple[Path, Path]:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if not isinstance(text, str) or os.path.basename(text) in ("", ".", "..") or "\0" in text:
        raise ArgumentError(
            f"export: path={text or path!r} names no file; pass one such as out/net, "
            "for out/net.h and out/net.o"
        )
    stem = Path(text).with_suffix("") if Path(text).suffix in (".h", ".o") else text
    header, file = Path(f"{stem}.h"), Path(f"{stem}.o")
    for each in (header, file) if os.path.exists(file.parent) else ():
        require_writable(each)
    return header, file


def _several(name: str, given: Any) -> list[Any] | None:
    if given is None:
        return None
    items = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not items:
        raise ArgumentError(f"{name}={given!r} is empty; name at least one, or leave it out")
    return items


def _require_one_stage(block: Block | None) -> None:
    if not block:
        return
    cuts = (x for x in block.steps if isinstance(x.action, Between) or x.action.known)
    if isinstance((step := next(cuts, block.steps[-1])).action, Between):
        cause = f"node {step.name!r} ({step.action.op}) runs in Python, between stages"
    else:
        cause = f"node {step.name!r} has a shape that depends on data, which Python must plan for"
    raise UnsupportedError(
        f"this model cannot be exported: {cause}; cut the model before that node, and do the rest "
        "in your program"
    )


def _specs(source: Source, shapes: Mapping[str, Sequence[int]]) -> list[Spec]:
    """A size is the one given, or given for that name; a batch is 1; or else the source's usual."""
    ports = {port.name: port for port in source.inputs}
    if not isinstance(shapes, Mapping) or not set(shapes) <= set(ports):
        raise ArgumentError(f"shapes={shapes!r}: pass a dict with some of the keys {list(ports)}")
    given = {name: _checked_shape(ports[name], shape) for name, shape in shapes.items()}
    known: dict[str | None, int] = {}
    for name, shape in given.items():
        known |= zip(ports[name]._size_names(len(shape)), shape, strict=True)
    specs = []
    for port, usual in zip(ports.values(), _usual_shapes(source), strict=True):
        sizes = given.get(port.name, usual)
        if sizes is not None and port.name not in given:
            pairs = enumerate(zip(port._size_names(len(sizes)), sizes, strict=True))
            sizes = tuple(known.get(name, n if i else 1) if name else n for i, (name, n) in pairs)
        if sizes is None or any(isinstance(size, str) for size in sizes):
            raise ArgumentError(
                f"the model leaves sizes of {port} open; give them all with --shape, or shapes="
            )
        specs.append(Spec(tuple(map(int, sizes)), port.dtype))
    return specs


def _usual_shapes(source: Source) -> Iterator[Sequence[int | str] | None]:
    """A quantized file notes what it was calibrated on."""
    noted = dict(re.findall(r"(?m)^(.*)=(\d+(?:,\d+)*)$", source.metadata.get("sample_shapes", "")))
    for index, port in enumerate(source.inputs):
        if source.example:
            yield source.example[index].shape
        else:
            shape = port.name in noted and tuple(map(int, noted[port.name].split(",")))
            yield shape if shape and port._fits(shape) else port.shape


def _are_positive(sizes: Any) -> bool:
    is_list = isinstance(sizes, Sequence) or getattr(sizes, "ndim", 0) == 1
    return is_list and all(
        isinstance(n, numbers.Integral) and 0 < int(n) <= MOST_FREE for n in sizes
    )


def _checked_sizes(axes: Sequence[FreeAxis], sizes: Any) -> Sizes:
    if not _are_positive(sizes) or len(sizes) != len(axes):
        names = [axis.name for axis in axes]
        raise ArgumentError(f"sizes has {sizes!r}; give a positive size for each of {names}")
    return tuple(map(int, sizes))


def _checked_shape(port: Port, shape: Any) -> Shape:
    if not _are_positive(shape):
        raise ArgumentError(
            f"the shape of {port.name!r} is {shape!r}; pass positive sizes, as in (1, 3, 224, 224)"
        )
    if not port._fits(shape):
        raise ArgumentError(f"the shape {tuple(shape)} does not fit {port}; give one that does")
    return tuple(map(int, shape))


def _free_axes(ports: Sequence[Port], specs: Sequence[Spec]) -> list[FreeAxis]:
    axes = [
        FreeAxis(index, axis, name)
        for index, (port, spec) in enumerate(zip(ports, specs, strict=True))
        for axis, name in enumerate(port._size_names(spec.ndim))
        if name
    ]
    if not axes:
        raise ArgumentError(
            f"free: the model fixes every size of {', '.join(map(str, ports))}; leave that out, "
            "or save the model with free axes"
        )
    return axes


def _has_codes(graph: Graph) -> bool:
    return any(x.dtype.name in CODES for node in graph.nodes for x in node.inputs)
