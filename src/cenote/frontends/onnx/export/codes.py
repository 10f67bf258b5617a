"""Quantized values, in the places where runtimes look for them: right next to their layer."""

import functools

import numpy as np

from cenote.frontends.onnx.converters.operands import channels_first
from cenote.frontends.onnx.export.native import native
from cenote.graph import Constant, Value
from cenote.graph.codes import Coded
from cenote.ops import Term
from cenote.ops.movement import Reshape, Transpose
from cenote.spec import FLOAT32, INT32, Array, DType, Shape, Spec


@functools.cache
def _zeros(shape: Shape, dtype: DType) -> Array:
    """One array for all the layers of a width, so that the file holds it once."""
    return np.zeros(shape, dtype)


def stored(weight: Term) -> Term:
    """A quantized constant as its codes and a DequantizeLinear. Any other stays as it is."""
    coded = Coded.behind(weight) if isinstance(weight, Constant) else None
    if coded is None or coded.grid.zero.any():
        return weight
    scale, dtype = coded.grid.scale, coded.integers.dtype
    axes = [axis for axis, n in enumerate(scale.shape, weight.ndim - scale.ndim) if n > 1]
    if len(axes) > 1:
        return weight
    scale = scale.reshape((-1,) if axes else ())
    zero = [] if dtype == INT32 else [Constant(_zeros(scale.shape, dtype))]
    operands = coded.integers, Constant(scale), *zero
    return native("DequantizeLinear", weight.spec, *operands, axis=axes[0] if axes else 0)


def has_codes(x: Term) -> bool:
    """Whether `x` is a dequantized value, in whatever layout."""
    while isinstance(x, Value) and x.node and isinstance(x.node.op, Reshape | Transpose):
        x = x.node.inputs[0]
    return isinstance(x, Value) and Coded.behind(x) is not None


def layer_input(x: Term) -> Term:
    """`x` with channels first. If it has codes, it is those that move."""
    coded = Coded.behind(x) if isinstance(x, Value) else None
    if coded is None or not coded.is_plain:
        return channels_first(x)
    codes = channels_first(coded.integers)
    return native("DequantizeLinear", Spec(codes.shape, FLOAT32), codes, *coded.grid.operands)
