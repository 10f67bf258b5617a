"""`Model.export`: which plans go into an object file."""

import functools
import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from cenote.runtime.steps import Between, Block
from cenote.settings import check_threads
from cenote.sizes import Record
from cenote.sizes.record import LEAST_FREE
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


def export(
    source: Source,
    path: str | os.PathLike[str],
    precision: str = "float32",
    shapes: Mapping[str, Sequence[int]] | None = None,
    free: bool = False,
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
    axes = _free_axes(source.inputs, specs) if free else []
    graph = source.graph(specs)
    targets = choose_processors(
        cpus, system, integers=_has_codes(graph), bfloat16=precision == "bfloat16"
    )

    plans = _Plans(source, graph, axes, system, precision)
    for number, each in enumerate(targets.values()):
        plans.add(number, each, counts)
    notes = {"target": str(system), "cpu": ", ".join(targets), "precision": precision}
    interface = Interface(
        prefix_for(file.stem),
        [(port.name, spec) for port, spec in zip(source.inputs, specs, strict=True)],
        [(name, y.spec) for name, y in zip(source.output_names, graph.outputs, strict=True)],
        counts[-1],
        notes | {key: source.metadata[key] for key in _NOTED if key in source.metadata},
        axes,
        [list(lines) for sizes, lines in plans.families.items() if sizes not in plans.refused],
    )
    nbytes = write(header, file, system, interface, plans.contents, list(targets.values()))
    return Exported(header, file, interface, nbytes, plans.contents.weight_bytes)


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


def _checked_shape(port: Port, shape: Any) -> Shape:
    is_list = isinstance(shape, Sequence)
    if not (is_list and all(isinstance(n, numbers.Integral) and int(n) > 0 for n in shape)):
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


class _Plans:
    def __init__(
        self, source: Source, graph: Graph, axes: Sequence[FreeAxis], system: System, precision: str
    ) -> None:
        get_backend("cpu")  # which registers the kernels
        self._source, self._graph, self._axes, self._precision = source, graph, axes, precision
        self._compiler = functools.partial(jit.request, system=system.platform)
        self._usual = [graph.inputs[input].shape[axis] for input, axis, _ in axes]
        self.contents = Contents(system)
        self.refused: set[tuple[int, ...]] = set()
        self.families: dict[tuple[int, ...], dict[str, None]] = {}
        """The conditions of the plans for many sizes, by the sizes that they were made from."""

    def add(self, processor: int, target: Target, counts: Sequence[int]) -> None:
        weights: WeightStore = {}
        for threads in counts:
            lowered = lower(self._graph, threads, weights, self._precision, target)
            image = lowered.image(compiler=self._compiler)
            self.contents.add_plan(image, processor, threads, self._usual)
        if not self._axes:
            return
        refusals, served = [], False
        for sizes in self._samples():
            try:  # these have no bands, so their number of threads matters less
                ends = sorted({counts[0], counts[-1]})
                images = {n: self._for_many(sizes, n, weights, target) for n in ends}
            except Exception as error:  # a user's code may need a real int
                refusals.append(error)
                self.refused.add(sizes)
                continue
            for threads, image in images.items():
                needed = [ANY_SIZE if size >= LEAST_FREE else size for size in sizes]
                self.contents.add_plan(image, processor, threads, needed)
                self.families.setdefault(sizes, {}).update(dict.fromkeys(image.conditions))
            served = True
        if not served:
            raise UnsupportedError(
                f"free: no plan serves other sizes ({refusals[-1]}); leave that out, and export "
                "once for each shape"
            ) from refusals[-1]

    def _samples(self) -> Iterator[tuple[int, ...]]:
        """A size of 1 needs a plan of its own, so batches get one for 1 and one for more."""
        pairs = list(zip(self._axes, self._usual, strict=True))
        batches = {name for (_, axis, name), size in pairs if not axis or size < LEAST_FREE}
        ones = tuple(1 if axis.name in batches else size for axis, size in pairs)
        more = tuple(max(size, LEAST_FREE) for size in self._usual)
        # Where only some of them are 1, the usual sizes are a third kind.
        mixed = [tuple(self._usual)] * (min(self._usual) < LEAST_FREE)
        return (x for x in dict.fromkeys([ones, *mixed, more]) if max(x) >= LEAST_FREE)

    def _for_many(
        self, sizes: Sequence[int], threads: int, weights: WeightStore, target: Target
    ) -> Image:
        shapes = [list(x.shape) for x in self._graph.inputs]
        for (input, axis, _), size in zip(self._axes, sizes, strict=True):
            shapes[input][axis] = size
        with Record() as record:
            pairs = zip(self._source.inputs, shapes, strict=True)
            specs = [
                Spec(record.input(x, port._size_names(len(x))), port.dtype) for port, x in pairs
            ]
            graph = self._source.graph(specs)
            if [y.ndim for y in graph.outputs] != [y.ndim for y in self._graph.outputs]:
                raise UnsupportedError("an output's number of axes changes with them")
            lowered = lower(graph, threads, weights, self._precision, target)
            image = lowered.image(record, self._compiler)
            if all(map(record.is_fixed, record.free)):
                raise UnsupportedError("a layer fixes them")
        return image
