"""Windows as ONNX's attributes, which must hold at every size, or as tables of positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.frontends.onnx.converters.operands import counting, int64
from cenote.graph import Constant
from cenote.ops import Term
from cenote.sizes import any_free, hint, is_free, pinned, plainest, surely
from cenote.spec import FLOAT64
from cenote.window import Axis, PoolAxis


def pads_of(window: Sequence[PoolAxis]) -> tuple[int, ...]:
    """In ONNX's order."""
    axes = [axis for axis in window if isinstance(axis, Axis)]
    return tuple(map(plainest, (*(a.before for a in axes), *(a.after for a in axes))))


def window_attributes(window: Sequence[Axis]) -> dict[str, Any]:
    return {
        "kernel_shape": tuple(axis.kernel for axis in window),
        "strides": tuple(axis.stride for axis in window),
        "dilations": tuple(axis.dilation for axis in window),
        "pads": pads_of(window),
    }


def padding_attributes(window: Sequence[Axis]) -> dict[str, Any] | None:
    """None if the pads change with the size, in a way that `auto_pad` cannot say."""
    options = window_attributes(window)
    if not any_free(options["pads"]):
        return options
    # ONNX Runtime refuses `auto_pad` with dilation, and misplaces windows that leave gaps.
    if all(axis.dilation == 1 and axis.stride <= axis.kernel for axis in window):
        del options["pads"]
        for name, lower in {"SAME_UPPER": False, "SAME_LOWER": True}.items():
            if all(surely(axis, Axis.same(*axis[:4], lower=lower)) for axis in window):
                return options | {"auto_pad": name}
    return None


def _rounded_down(axis: Axis) -> Axis | None:
    """The same windows without rounding up: for that, the pad at the end is made wider."""
    geometry, before, after = axis[:4], plainest(axis.before), plainest(axis.after)
    if is_free(before) or is_free(after):
        return axis
    if not is_free(plainest(axis.size)):
        plain = Axis.padded(*geometry, (before, max(after, hint(axis.overhang))))
        return plain if plain.length == axis.length else None
    if surely(Axis.padded(*geometry, (before, after)).length, axis.length):
        return axis
    wider = Axis.padded(*geometry, (before, min(after + axis.stride, axis.extent) - 1))
    dropping = Axis.padded(*geometry, (before, after), "ceil_drop")
    is_same = surely(wider.length, axis.length) or (
        after < axis.extent and surely(dropping.length, axis.length)
    )
    return wider if is_same else None


def pooling_attributes(window: Sequence[PoolAxis]) -> dict[str, Any] | None:
    """None unless every window meets the input, and every pad is narrower than the kernel."""
    plain = []
    for axis in window:
        if not isinstance(axis, Axis) or any_free(map(plainest, axis[1:4])):
            return None
        if (rounded := _rounded_down(axis)) is None:
            return None
        before, after = pads_of([rounded])
        if max(hint(before), hint(after)) >= axis.kernel or not _meets_input(rounded):
            return None
        plain.append(rounded)
    return padding_attributes(plain)


def _meets_input(axis: Axis) -> bool:
    """Whether no window steps over the whole input, given that none lies within a pad."""
    if not is_free(plainest(axis.size)):
        return bool(axis.divisors(False).all())
    # Where the pads are whole steps between taps, one tap is at the window's own place.
    before, after = pads_of([axis])
    is_centred = not any_free((before, after)) and before % axis.dilation == 0
    return (is_centred and before + after < axis.extent) or axis.size >= axis.dilation


def is_whole(axis: PoolAxis) -> bool:
    return isinstance(axis, Axis) and surely(
        (axis.kernel, axis.dilation, axis.before, axis.length), (axis.size, 1, 0, 1)
    )


def positions_of(axis: PoolAxis) -> Term:
    """`axis.positions()`."""
    if not isinstance(axis, Axis):
        return int64(axis.positions())
    taps = int64(np.arange(pinned(axis.kernel)) * axis.dilation)
    return counting(plainest(axis.length), 0, 2) * axis.stride + taps - plainest(axis.before)


def counts_of(axis: PoolAxis, count_padding: bool) -> Term:
    """`axis.divisors(count_padding)` in float64, or one number if they are all the same."""
    if not isinstance(axis, Axis):
        return Constant(axis.divisors(count_padding).astype(FLOAT64))
    before, after = pads_of([axis]) if count_padding else (0, 0)
    if is_whole(axis) or surely((axis.before, axis.overhang), (0, 0)):
        return Constant(np.zeros((), FLOAT64)).lift(plainest(axis.kernel))
    positions = positions_of(axis)
    inside = (positions >= -before) & (positions < plainest(axis.size) + after)
    return inside.astype(FLOAT64).sum((1,))
