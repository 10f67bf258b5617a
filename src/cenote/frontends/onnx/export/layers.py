"""The ops that ONNX defines with channels first. Each is wrapped in transposes, to be sunk."""

from collections.abc import Sequence
from typing import Any

from cenote.frontends.onnx.converters.movement import sliced
from cenote.frontends.onnx.converters.operands import channels_first, channels_last, transposed
from cenote.frontends.onnx.export.codes import layer_input, stored
from cenote.frontends.onnx.export.native import native
from cenote.frontends.onnx.export.pooling import pool
from cenote.frontends.onnx.export.windows import padding_attributes, window_attributes
from cenote.ops import Op, Term
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.linear import Linear
from cenote.ops.movement import Pad
from cenote.ops.normalization import BatchNorm
from cenote.ops.pooling import PlaneOp
from cenote.ops.sampling import RoiAlign
from cenote.sizes import bounds, is_free, plainest, span
from cenote.spec import FLOAT32, Spec
from cenote.window import Axis


def _with_channels_first(op_type: str, y: Spec, x: Term, *others: Term, **options: Any) -> Term:
    spec = Spec((y.shape[0], y.shape[-1], *y.shape[1:-1]), y.dtype)
    return channels_last(native(op_type, spec, layer_input(x), *map(stored, others), **options))


def _conv(op: Conv, y: Spec, x: Term, weight: Term, *bias: Term) -> Term:
    if (options := padding_attributes(op.window)) is None:
        x = x.apply(Pad(((0, 0), *((axis.before, axis.after) for axis in op.window), (0, 0))))
        options = window_attributes([axis._replace(before=0, after=0) for axis in op.window])
    filters = channels_first(weight)
    return _with_channels_first("Conv", y, x, filters, *bias, **options, group=op.groups)


def _conv_transpose(op: ConvTranspose, y: Spec, x: Term, weight: Term, *bias: Term) -> Term:
    window, kept, extras = [], [], []
    for axis in op.window:
        full = Axis.transposed(axis.length, axis.kernel, axis.stride, axis.dilation).size
        before, after = plainest(axis.before), plainest(full - axis.before - axis.size)
        if is_free(before) or is_free(after):  # then all of it is computed, and some is cut off
            extra = 0 if bounds(after)[0] >= 0 else axis.stride - 1
            window.append(axis._replace(size=full + extra, before=0, after=0))
            kept.append(span(before, before + axis.size))
        else:
            extra = max(-after, 0)
            window.append(axis._replace(before=before, after=max(after, 0)))
            kept.append(span(axis.size))
        extras.append(extra)
    options = window_attributes(window) | {"output_padding": tuple(extras), "group": op.groups}
    whole = Spec((y.shape[0], *(axis.size for axis in window), y.shape[-1]), y.dtype)
    x = _with_channels_first("ConvTranspose", whole, x, channels_first(weight), *bias, **options)
    return sliced(x, dict(enumerate(kept, 1)))


def _linear(y: Spec, x: Term, weight: Term, *bias: Term) -> Term:
    if x.ndim == 2:
        return native("Gemm", y, x, *map(stored, (weight, *bias)), transB=1)
    return sum(map(stored, bias), native("MatMul", y, x, stored(transposed(weight, (1, 0)))))


def _roi_align(op: RoiAlign, y: Spec, x: Term, boxes: Term, images: Term) -> Term:
    options = {
        "coordinate_transformation_mode": "half_pixel" if op.half_pixel else "output_half_pixel",
        "mode": op.mode,
        "output_height": op.bins[0],
        "output_width": op.bins[1],
        "sampling_ratio": op.samples,
        "spatial_scale": float(op.scale),
    }
    return _with_channels_first("RoiAlign", y, x, boxes, images, **options)


def spell_layer(op: Op, specs: Sequence[Spec], inputs: Sequence[Term]) -> Sequence[Term] | None:
    x, y = inputs[0], specs[0]
    match op:
        case Conv():
            return [_conv(op, y, *inputs)]
        case ConvTranspose():
            return [_conv_transpose(op, y, *inputs)]
        case Linear():
            return [_linear(y, *inputs)]
        case BatchNorm() if x.ndim > 1 and x.dtype == FLOAT32:
            return [_with_channels_first("BatchNormalization", y, *inputs, epsilon=op.epsilon)]
        case BatchNorm():
            factor, offset = op.affine(*inputs[1:])
            return [x * factor + offset]
        case RoiAlign():
            return [_roi_align(op, y, *inputs)]
        case PlaneOp():
            return pool(op, specs, inputs)
    return None
