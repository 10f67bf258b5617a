"""The ops that ONNX has for any layout. A spelling may use other ops of ours."""

from collections.abc import Sequence

import numpy as np
from onnx import helper

from cenote.frontends.onnx.converters.arithmetic import SAME_OPS
from cenote.frontends.onnx.converters.operands import int64
from cenote.frontends.onnx.export.indexing import spell_indexed
from cenote.frontends.onnx.export.movement import spell_broadcast, spell_reshape, spell_slice
from cenote.frontends.onnx.export.native import native, native_all
from cenote.frontends.onnx.export.resizing import spell_resize
from cenote.graph import Constant
from cenote.ops import Op, Term, activation, arithmetic, indexing, logic, movement, reduction
from cenote.ops.cumulative import CumSum
from cenote.ops.elementwise import Elementwise
from cenote.ops.free import Counting
from cenote.ops.layer_norm import LayerNorm
from cenote.ops.linear import MatMul
from cenote.ops.normalization import Moments
from cenote.ops.quantized import Dequantize, Quantize
from cenote.ops.random import Noise
from cenote.ops.resize import Resize
from cenote.ops.softmax import Softmax
from cenote.spec import BOOL, FLOAT32, Spec

_NAMES = {op: name for name, op in SAME_OPS.items()} | {
    arithmetic.Sub(): "Sub",
    logic.Copy(): "Identity",
    MatMul(): "MatMul",
}
_REDUCTIONS = (reduction.Sum, reduction.Mean, reduction.Prod, reduction.Max, reduction.Min)


def _single(op: Op, y: Spec, x: Term, *others: Term) -> Term | None:
    if isinstance(op, Elementwise | MatMul) and op in _NAMES:  # hashing another might pin a size
        prefix = "Bitwise" if isinstance(op, logic.Bitwise) and x.dtype != BOOL else ""
        return native(prefix + _NAMES[op], y, x, *others)
    name = type(op).__name__
    match op:
        case arithmetic.Pow():
            return native(name, y, x, *others)
        case arithmetic.Mod() if op.truncate or x.dtype.kind in "iu":
            return native(name, y, x, *others, fmod=int(op.truncate))
        case arithmetic.Mod():
            return x - (x / others[0]).apply(arithmetic.Floor()) * others[0]
        case arithmetic.Log1p():  # near zero, put back what 1 + x rounds away
            plain, lost = (x + 1).apply(arithmetic.Log()), x - ((x + 1) - 1)
            return (plain + lost / (x + 1)).where(x.apply(arithmetic.Abs()) < 0.5, plain)
        case logic.Cast():
            return native(name, y, x, to=helper.np_dtype_to_tensor_dtype(op.dtype))
        case activation.Clip():
            return native(name, y, x, *map(x.lift, op.bounds(x.dtype)))
        case activation.Activation() if op.onnx:
            return native(op.onnx, y, x, **{key: float(value) for key, value in vars(op).items()})
        case activation.Gelu():
            return native(name, y, x, approximate="tanh" if op.approximate else "none")
        case movement.Reshape():
            return spell_reshape(y, x)
        case movement.Transpose():
            return native(name, y, x, perm=op.order)
        case movement.Broadcast():
            return spell_broadcast(y, x)
        case movement.Slice():
            return spell_slice(op, y, x)
        case movement.Pad():
            pads = int64([pair[side] for side in (0, 1) for pair in op.pads])
            return native(name, y, x, pads, x.lift(op.value), mode=op.mode)
        case movement.Concat() | indexing.Gather() | Softmax():
            return native(name, y, x, *others, axis=op.axis)
        case indexing.GatherElements() | indexing.ScatterElements() | indexing.ScatterAdd():
            return spell_indexed(op, y, x, *others)
        case CumSum():
            flags = {"exclusive": int(op.exclusive), "reverse": int(op.reverse)}
            return native(name, y, x, int64(op.axis), **flags)
        case Counting():
            return native("Range", y, *map(x.lift, (0, op.length, 1)))
        case Noise():
            return native(
                "RandomUniformLike", y, Constant(np.zeros((), y.dtype)).broadcast_to(y.shape)
            )
        case indexing.ArgExtremum():
            return native(name, y, x, axis=op.axis, select_last_index=int(op.last))
        case Quantize() | Dequantize() if not any(operand.ndim for operand in others):
            return native(f"{name}Linear", y, x, *others)
        case reduction.Mean() if (
            x.ndim > 2 and op.axes == tuple(range(2, x.ndim)) and x.dtype == FLOAT32
        ):
            return native("GlobalAveragePool", y, x)  # which runtimes have in integers too
        case reduction.Reduction() if type(op) in _REDUCTIONS:
            return native(f"Reduce{name}", y, x, int64(op.axes)) if op.axes else x
        case LayerNorm():
            return native("LayerNormalization", y, x, *others, axis=-1, epsilon=float(op.epsilon))
        case Resize():
            return spell_resize(op, x)
    return None


def spell(op: Op, specs: Sequence[Spec], inputs: Sequence[Term]) -> Sequence[Term] | None:
    x = inputs[0]
    if isinstance(op, indexing.TopK):
        return native_all("TopK", specs, x, int64([op.k]), axis=op.axis, largest=int(op.largest))
    if isinstance(op, Moments):
        deviation = x - (mean := x.mean(op.axes))
        return [mean, (deviation * deviation).mean(op.axes)]
    y = _single(op, specs[0], *inputs)
    return None if y is None else [y]
