"""ONNX's window attributes as windows. An attribute that was left out is empty."""

from collections.abc import Sequence

from cenote.errors import ArgumentError
from cenote.frontends.onnx.converters.operands import require, require_choice, spatial_axes
from cenote.ops import Term
from cenote.sizes import hint, most
from cenote.spec import INT64, Spec
from cenote.support.limits import require_memory
from cenote.window import Axis, Padding, Rounding, Window, make_window, per_axis

_PADDINGS = {
    "NOTSET": "",
    "": "",
    "VALID": "valid",
    "SAME_UPPER": "same",
    "SAME_LOWER": "same_lower",
}
_NAMES = ("kernel_shape", "strides", "pads", "dilations")


def _pairs(pads: Sequence[int], rank: int, auto_pad: str) -> list[tuple[int, int]]:
    require_choice(auto_pad, _PADDINGS, "auto_pad")
    require(len(pads) in (0, 2 * rank), f"pads={pads} needs two numbers for each of {rank} axes")
    amounts = per_axis(pads if pads and not _PADDINGS[auto_pad] else 0, 2 * rank, "pads", least=0)
    return list(zip(amounts[:rank], amounts[rank:], strict=True))


def bounded(window: Window) -> Window:
    """Huge pads with huge strides give a small result, but tables and buffers span them."""
    for axis in window:
        span = axis.before + axis.size + axis.after + axis.extent + axis.stride + axis.dilation
        if (cells := hint(most(span, axis.length * axis.kernel))) > 2**20:
            require_memory(Spec((cells,), INT64), "its window")
    return window


def forward_window(
    x: Term,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    auto_pad: str,
    ceil_mode: int = 0,
) -> Window:
    pairs = _pairs(pads, len(spatial_axes(x)), auto_pad)
    padding: Padding = _PADDINGS[auto_pad] or pairs
    # Only opset 22 says that a window starting in the padding is dropped, but runtimes always have.
    rounding: Rounding = "ceil_drop" if ceil_mode else "floor"
    geometry = (kernel, strides or 1, padding, dilations or 1, rounding)
    return bounded(make_window("the window", x.shape[2:], *geometry, names=_NAMES))


def pooling_window(
    x: Term,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    auto_pad: str,
    ceil_mode: int,
) -> Window:
    """ONNX Runtime rounds towards 0, so a kernel may overhang a short axis by under a stride."""
    try:
        return forward_window(x, kernel, strides, pads, dilations, auto_pad, ceil_mode)
    except ArgumentError:
        if not all(x.shape[2:]):
            raise
        rounded_up = forward_window(x, kernel, strides, pads, dilations, auto_pad, 1)
    floors = (
        Axis.padded(a.size, a.kernel, a.stride, a.dilation, (a.before, a.after), "floor")
        for a in rounded_up
    )
    return tuple(a if a.length > 0 else up for a, up in zip(floors, rounded_up, strict=True))


def transposed_window(
    x: Term,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Window:
    rank = len(spatial_axes(x))
    pairs = _pairs(pads, rank, auto_pad)
    kernel, strides = (
        per_axis(kernel, rank, "kernel_shape"),
        per_axis(strides or 1, rank, "strides"),
    )
    dilations = per_axis(dilations or 1, rank, "dilations")
    extras = per_axis(output_padding or 0, rank, "output_padding", least=0)
    window = []
    for index, length in enumerate(x.shape[2:]):
        geometry, extra = (length, kernel[index], strides[index], dilations[index]), extras[index]
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[index - rank] if output_shape else length * strides[index]
            total = Axis.transposed(*geometry, extra=extra).size - size
            if total < 0:
                total, extra = 0, extra - total
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            pairs[index] = (before, total - before)
        window.append(Axis.transposed(*geometry, pairs[index], extra))
    return bounded(tuple(window))
