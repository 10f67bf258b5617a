"""Plans of single ops that serve many sizes, for eager code whose shapes keep changing.

An op holds sizes of its own, such as a window's. With those and its operands' taken out, what is
left is its outline. Once an outline has come with many sizes, the numbers that varied become free.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from cenote.backends import get_backend
from cenote.errors import CenoteError
from cenote.graph import Graph
from cenote.native.program import Loaded, Program
from cenote.ops import Op
from cenote.ops.resize import Sampling
from cenote.sizes import Record, require, span
from cenote.spec import Spec
from cenote.support.lru import Lru
from cenote.window import AdaptiveAxis, Axis

T = TypeVar("T")
Specs: TypeAlias = tuple[Spec, ...]

# A network of fixed shapes brings one outline at a few sizes, and each is fastest on its own plan.
OWN_PLANS = 8
MAX_SHARED = 8
# Kernels that were chosen for one size serve this many times more or fewer elements.
REACH = 8


@dataclasses.dataclass
class _Outline:
    seen: list[tuple[int, ...]] = dataclasses.field(default_factory=list)
    plans: list[tuple[Loaded, Any]] = dataclasses.field(default_factory=list)
    misses: int = 0
    """How many more plans have been made than were used again."""


_outlines: Lru[Hashable, _Outline] = Lru(2048)


def shared_plan(
    purpose: Hashable,
    op: Op,
    specs: Specs,
    threads: int,
    build: Callable[[Op, Specs], tuple[Graph, T]],
) -> tuple[Program, T] | None:
    """The CPU's program for the graph that `build` makes, and the rest of what it gave.

    None if these sizes should have their own. `purpose` tells one `build` from another.
    """
    found: list[int] = []
    bare = _with_sizes(op, specs, lambda size: found.append(size) or 0)  # type: ignore[func-returns-value]
    key = purpose, *bare, threads, *[y.shape[1:][-1:] for y in op.results(specs)]
    outline, numbers = _outlines.get(key) or _outlines.put(key, _Outline()), tuple(found)
    for loaded, rest in outline.plans:
        if program := loaded.program([numbers]):
            outline.misses = 0
            return program, rest
    outline.seen = [numbers, *outline.seen[:OWN_PLANS]]
    if len(outline.seen) <= OWN_PLANS or outline.misses >= MAX_SHARED:
        return None
    outline.misses += 1
    made = None
    with contextlib.suppress(CenoteError):  # a plan of their own will say it in plain numbers
        made = _compile(op, specs, threads, build, outline.seen)
    if made and (program := made[0].program([numbers])):
        outline.plans = [made, *outline.plans[: MAX_SHARED - 1]]
        return program, made[1]
    return None


def _compile(
    op: Op,
    specs: Specs,
    threads: int,
    build: Callable[[Op, Specs], tuple[Graph, T]],
    seen: Sequence[tuple[int, ...]],
) -> tuple[Loaded, T] | None:
    """For the numbers that `seen` starts with. They all count as the first input's shape."""
    histories = list(zip(*seen, strict=True))
    with Record() as record:
        names = [f"size{i}" if len(set(past)) > 1 else None for i, past in enumerate(histories)]
        sizes = record.input(seen[0], names)
        # Numbers that were always equal are one, so that the kernels can tell.
        same = [sizes[histories.index(past)] for past in histories]
        require(tuple(same) == sizes)
        given = iter(same)
        op, specs = _with_sizes(op, specs, lambda _: next(given))
        record.keep_within(specs[0].size, REACH)
        graph, rest = build(op, specs)
        if not graph.inputs:
            return None
        for _ in graph.inputs[1:]:
            record.input((), ())
        backend = cast(Any, get_backend("cpu"))
        return Loaded(backend.compile_for_many(graph, threads, {}, "float32", record)), rest


def _with_sizes(op: Op, specs: Specs, change: Callable[[int], int]) -> tuple[Op, Specs]:
    """Both with each size changed. The last of several axes holds channels, and so stays."""

    def changed(item: Any) -> Any:
        kind = type(item)
        if kind is Axis and item.kernel == item.size and item.length == 1:
            return item._replace(size=change(item.size), kernel=change(item.kernel))
        if kind in (Axis, AdaptiveAxis, Sampling):
            return item._replace(size=change(item.size), length=change(item.length))
        if kind is range:
            return span(change(item.start), change(item.stop), item.step)
        return tuple(map(changed, item)) if kind is tuple else item

    fields = {
        name: tuple(map(change, value)) if name in ("shape", "sizes") else changed(value)
        for name, value in vars(op).items()
        if type(value) is tuple
    }
    op = dataclasses.replace(op, **fields) if fields else op
    shapes = [(*map(change, x.shape[:-1] or x.shape), *x.shape[1:][-1:]) for x in specs]
    return op, tuple([Spec(shape, x.dtype) for shape, x in zip(shapes, specs, strict=True)])
