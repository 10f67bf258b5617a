"""Ops that move elements."""

import itertools
from collections.abc import Sequence
from typing import Any

from cenote.frontends.onnx.converters.operands import (
    Numbers,
    axes_of,
    axis_of,
    build,
    channels_first,
    channels_last,
    counting,
    integers,
    number,
    require,
    require_choice,
    transposed,
)
from cenote.frontends.onnx.converters.table import converts
from cenote.ops import Term
from cenote.ops.elementwise import broadcast
from cenote.ops.movement import Broadcast, Concat, Pad, Slice
from cenote.sizes import is_free, least, length_of, most, span, spans, surely
from cenote.spec import INT64, DType, Spec
from cenote.support.limits import require_memory
from cenote.window import ceil_div

# ONNX Runtime reads these as "to the end" also going backwards, where ONNX would keep nothing.
_OPEN_ENDS = 2**31 - 1, 2**63 - 1


def sliced(x: Term, kept: dict[int, range]) -> Term:
    """`x` with only the `kept` positions of some axes."""
    whole = tuple(map(span, x.shape))
    ranges = tuple(_plainest(kept.get(axis, every)) for axis, every in enumerate(whole))
    return x if all(map(_same, ranges, whole)) else build(Slice(ranges), x)


def _plainest(kept: range) -> range:
    """Exporters write "to the end" as a huge number, which no kernel should meet as a step."""
    length = length_of(kept)
    if is_free(length) or length > 1:
        return kept
    return span(kept.start, kept.start + 1) if length else range(0)


def _same(a: range, b: range) -> bool:
    return a.step == b.step and surely(a.start, b.start) and surely(length_of(a), length_of(b))


@converts("Transpose")
def transpose(x: Term, *, perm: Sequence[int] = ()) -> Term:
    return transposed(x, axes_of(perm, x.ndim) or tuple(reversed(range(x.ndim))))


@converts("Concat")
def concat(*inputs: Term, axis: int) -> Term:
    parts = [x for x in inputs if x.spec.size] or inputs
    return parts[0] if len(parts) == 1 else build(Concat(axis_of(axis, parts[0].ndim)), *parts)


@converts("Split", ignoring=["num_outputs"])
def split(x: Term, split: Numbers = None, *, axis: int, outputs: int) -> list[Term]:
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    chunk = ceil_div(size, outputs)
    even = tuple(least(most(size - i * chunk, 0), chunk) for i in range(outputs))
    sizes = integers(split, "split") or even
    require(
        sum(sizes) == size and least(*sizes) >= 0,
        f"split={sizes} does not add up to axis {axis} of shape {x.shape}; check the input's size",
    )
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [sliced(x, {axis: span(start, stop)}) for start, stop in edges]


@converts("Slice")
def slice_(
    x: Term,
    starts: Numbers = None,
    ends: Numbers = None,
    axes: Numbers = None,
    steps: Numbers = None,
    *,
    literal: DType | None,
) -> Term:
    first, stops = integers(starts, "starts"), integers(ends, "ends")
    chosen = axes_of(axes, x.ndim) or range(len(first))
    strides = integers(steps, "steps") or (1,) * len(first)
    kept = {}
    for axis, start, stop, step in zip(chosen, first, stops, strides, strict=True):
        # Going backwards from before the start, ONNX keeps the first element and Python none.
        first_kept = start if step > 0 else most(start, -x.shape[axis])
        is_open = literal is None and not is_free(stop) and stop in _OPEN_ENDS
        kept[axis] = spans.sliced(x.shape[axis], slice(first_kept, None if is_open else stop, step))
    return sliced(x, kept)


@converts("Pad")
def pad(x: Term, pads: Numbers, value: Numbers = None, axes: Numbers = None, *, mode: Any) -> Term:
    require_choice(mode, ("constant", "reflect", "edge", "wrap"), "mode")
    amounts, chosen = integers(pads, "pads"), axes_of(axes, x.ndim) or range(x.ndim)
    require(len(amounts) == 2 * len(chosen), f"pads={amounts} needs two numbers an axis")
    pairs = {axis: (amounts[i], amounts[i + len(chosen)]) for i, axis in enumerate(chosen)}
    added = tuple(
        (most(a, 0), most(b, 0)) for a, b in (pairs.get(i, (0, 0)) for i in range(x.ndim))
    )

    def cropped(y: Term) -> Term:
        return sliced(
            y, {i: span(-least(a, 0), y.shape[i] + least(b, 0)) for i, (a, b) in pairs.items()}
        )

    if surely(most(0, *amounts), 0):
        return cropped(x)
    if mode == "constant":  # a crop may reach into the other side's padding
        return cropped(build(Pad(added, mode, number(value, "the value", 0)), x))
    return build(Pad(added, mode), cropped(x))


@converts("Expand")
def expand(x: Term, shape: Numbers) -> Term:
    sizes = integers(shape, "the shape")
    return x.broadcast_to(broadcast(Broadcast(sizes), [x.shape, sizes]))


@converts("Tile")
def tile(x: Term, repeats: Numbers) -> Term:
    counts = integers(repeats, "repeats")
    require(len(counts) == x.ndim, f"repeats={counts} needs one number for each of {x.ndim} axes")
    pairs = list(zip(counts, x.shape, strict=True))
    spaced = x.reshape([n for size in x.shape for n in (1, size)])
    repeated = spaced.broadcast_to([n for pair in pairs for n in pair])
    return repeated.reshape([count * size for count, size in pairs])


def _image(x: Term, blocksize: int, mode: str) -> tuple[int, ...]:
    require_choice(mode, ("DCR", "CRD"), "mode")
    require(x.ndim == 4 and blocksize > 0, f"blocksize={blocksize} does not fit shape {x.shape}")
    return x.shape


# These two shuffle with channels last, where their neighbours run, so the transposes cancel.
@converts("DepthToSpace")
def depth_to_space(x: Term, *, blocksize: int, mode: str = "DCR") -> Term:
    n, channels, h, w = _image(x, blocksize, mode)
    b, c = blocksize, channels // blocksize**2
    if mode == "DCR":
        blocks = channels_last(x).reshape((n, h, w, b, b, c)).transpose((0, 1, 3, 2, 4, 5))
    else:
        blocks = channels_last(x).reshape((n, h, w, c, b, b)).transpose((0, 1, 4, 2, 5, 3))
    return channels_first(blocks.reshape((n, h * b, w * b, c)))


@converts("SpaceToDepth")
def space_to_depth(x: Term, *, blocksize: int, mode: str = "DCR") -> Term:
    n, c, height, width = _image(x, blocksize, mode)
    b, h, w = blocksize, height // blocksize, width // blocksize
    order = (0, 1, 3, 2, 4, 5) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = channels_last(x).reshape((n, h, b, w, b, c)).transpose(order)
    return channels_first(blocks.reshape((n, h, w, c * b * b)))


@converts("Trilu")
def triangle(x: Term, k: Numbers = None, *, upper: int) -> Term:
    require_memory(Spec(x.shape[-2:], INT64), "its mask")
    rows, columns = (counting(size, axis, 2) for axis, size in enumerate(x.shape[-2:]))
    offsets, diagonal = columns - rows, number(k, "k", 0)
    return x.where(offsets >= diagonal if upper else offsets <= diagonal, 0)
