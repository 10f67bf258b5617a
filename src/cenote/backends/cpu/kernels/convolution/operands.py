"""A layer's input in a layout that its kernel can read."""

from cenote.backends.buffers import View
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.kernels.copying import copy
from cenote.backends.cpu.lowering import Lowering
from cenote.graph import Value
from cenote.sizes import least, span
from cenote.window import Axis, Window


def channel_rows(lowering: Lowering, value: Value) -> View:
    """The value with its channels side by side, and its pixels in rising order."""
    view = lowering.view(value)
    return view if view.has_dense_rows and least(*view.strides) >= 0 else lowering.dense(value)


def copy_with_slack(lowering: Lowering, x: View, slack: int) -> View:
    """A dense copy, with room for a word to reach past its end."""
    roomy = lowering.temporary(x.shape, x.dtype, slack)
    copy(lowering, x, roomy)
    return roomy


def subsampled(
    lowering: Lowering, value: Value, filters: Filters, window: Window
) -> tuple[Value, Window]:
    """A strided 1×1 layer as a plain one on the pixels that it reads."""
    cells = [span(0, axis.length * axis.stride, axis.stride) for axis in window]
    lone = all(axis.kernel == 1 and not (axis.before or axis.overhang) for axis in window)
    if not lone or all(axis.is_identity for axis in window):
        return value, window
    x = lowering.view(value).select([span(value.shape[0]), *cells, span(value.shape[-1])])
    if slack := -filters.inputs % filters.dot.group:  # a later copy would leave no room for it
        x = copy_with_slack(lowering, x, slack)
    return lowering.named(x), tuple(Axis.identity(axis.length) for axis in window)
