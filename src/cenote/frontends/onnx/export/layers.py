"""The ops that ONNX defines with channels first. Each is wrapped in transposes, to be sunk."""

from collections.abc import Sequence
from typing import Any

from cenote.frontends.onnx.converters.operands import channels_first, channels_last, transposed
from cenote.frontends.onnx.export.codes import layer_input, stored
from cenote.frontends.onnx.export.native import native
from cenote.frontends.onnx.export.pooling import pool, window_attributes
from cenote.ops import Op, Term
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.linear import Linear
from cenote.ops.normalization import BatchNorm
from cenote.ops.pooling import PlaneOp
from cenote.ops.sampling import RoiAlign
from cenote.spec import FLOAT32, Spec
from cenote.window import Axis


def _with_channels_first(op_type: str, y: Spec, x: Term, *others: Term, **options: Any) -> Term:
    spec = Spec((y.shape[0], y.shape[-1], *y.shape[1:-1]), y.dtype)
    return channels_last(native(op_type, spec, layer_input(x), *map(stored, others), **options))


def _conv_transpose(op: ConvTranspose, y: Spec, x: Term, weight: Term, *bias: Term) -> Term:
    full = [Axis.transposed(a.length, a.kernel, a.stride, a.dilation).size for a in op.window]
    trimmed = [size - a.before - a.size for size, a in zip(full, op.window, strict=True)]
    window = [a._replace(after=max(n, 0)) for a, n in zip(op.window, trimmed, strict=True)]
    options = window_attributes(window) | {"output_padding": tuple(max(-n, 0) for n in trimmed)}
    filters = channels_first(weight)
    return _with_channels_first("ConvTranspose", y, x, filters, *bias, group=op.groups, **options)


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
            options = window_attributes(op.window) | {"group": op.groups}
            operands = [channels_first(inputs[1]), *inputs[2:]]
            return [_with_channels_first("Conv", y, x, *operands, **options)]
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
