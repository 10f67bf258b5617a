"""8-bit arithmetic. A code `q` stands for the real number `(q - zero) * scale`.

Scales and zero points are operands, so one kernel serves every layer. Each float32 product and
sum is rounded by itself, never fused, which makes the results the same on every CPU.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cenote.ops.arithmetic import Maximum
from cenote.ops.base import Op
from cenote.ops.convolution import Conv
from cenote.ops.elementwise import Elementwise
from cenote.ops.reduction import Max
from cenote.spec import CODES, FLOAT32, INT32, Array, DType, Spec
from cenote.window import Axis

if TYPE_CHECKING:
    from cenote.ops.term import Term

T = TypeVar("T", bound="Term")


def saturate(x: Array, zero: Array) -> Any:
    """`x` rounded half to even, plus `zero`, held within `zero`'s dtype. NaN gives the least."""
    limits = np.iinfo(zero.dtype)
    return np.fmin(np.fmax(np.rint(x) + zero, limits.min), limits.max).astype(zero.dtype)


@dataclass(frozen=True)
class Encoding(Elementwise):
    """Gives codes in the dtype of its last operand, which is their zero point."""

    def _result(self, wanted: tuple[DType, ...], *inputs: Spec) -> DType:
        *given, zero = (x.dtype for x in inputs)
        self.require(zero.name in CODES, f"the zero point is {zero}; use int8 or uint8")
        self.require(
            tuple(given) == wanted,
            f"the operands are {', '.join(map(str, given))}; use {', '.join(map(str, wanted))}",
        )
        return zero


@dataclass(frozen=True)
class Quantize(Encoding):
    arity = 3

    def result_dtype(self, *inputs: Spec) -> DType:
        return self._result((FLOAT32, FLOAT32), *inputs)

    def function(self, x: Array, scale: Array, zero: Array) -> Any:
        return saturate(x / scale, zero)


def quantized_on_its_range(x: Term) -> list[Term]:
    """uint8 codes, and the scale and zero point that just span 0 and all of `x`."""
    axes = tuple(range(x.ndim))
    peaks = [side.apply(Max(axes)) for side in (x, -x)]  # as two maxima, they share one pass
    above, below = (peak.reshape(()).apply(Maximum(), 0) for peak in peaks)
    scale = (above + below) / 255
    scale = scale.where(scale > 0, 1)
    zero = below.apply(Quantize(), scale, x.constant(np.zeros((), np.uint8)))
    return [x.apply(Quantize(), scale, zero), scale, zero]


@dataclass(frozen=True)
class Requantize(Encoding):
    """From 32-bit sums to codes."""

    arity = 3

    def result_dtype(self, *inputs: Spec) -> DType:
        return self._result((INT32, FLOAT32), *inputs)

    def function(self, x: Array, multiplier: Array, zero: Array) -> Any:
        return saturate(x.astype(FLOAT32) * multiplier, zero)


@dataclass(frozen=True)
class RequantizeSum(Encoding):
    """The codes of the sum of two values on different scales, rounded to a code once."""

    arity = 5

    def result_dtype(self, *inputs: Spec) -> DType:
        return self._result((INT32, FLOAT32, INT32, FLOAT32), *inputs)

    def function(self, a: Array, a_factor: Array, b: Array, b_factor: Array, zero: Array) -> Any:
        return saturate(a.astype(FLOAT32) * a_factor + b.astype(FLOAT32) * b_factor, zero)


@dataclass(frozen=True)
class Center(Elementwise):
    """`q - zero`, in 32 bits."""

    arity = 2

    def result_dtype(self, *inputs: Spec) -> DType:
        dtype = self.common_dtype(*inputs)
        self.require(dtype.name in CODES, f"the input is {dtype}; use int8 or uint8")
        return INT32

    def function(self, q: Array, zero: Array) -> Any:
        return q.astype(INT32) - zero


@dataclass(frozen=True)
class Dequantize(Elementwise):
    """Also takes int32, in which biases are stored."""

    arity = 3

    def result_dtype(self, *inputs: Spec) -> DType:
        q, scale, zero = inputs
        dtype = self.common_dtype(q, zero)
        self.require(dtype.name in (*CODES, "int32"), f"the input is {dtype}; use int8 or uint8")
        self.require(scale.dtype == FLOAT32, f"the scale is {scale.dtype}; use float32")
        return FLOAT32

    def function(self, q: Array, scale: Array, zero: Array) -> Any:
        return (q.astype(INT32) - zero).astype(FLOAT32) * scale


@dataclass(frozen=True)
class Lookup(Op):
    """`table[q]` for 256 codes, by `q`'s bits: an int8 of -1 takes the last entry."""

    def infer(self, q: Spec, table: Spec) -> Spec:
        self.require(q.dtype.name in CODES, f"the input is {q.dtype}; use int8 or uint8")
        fits = table.shape == (256,) and table.dtype.name in CODES
        self.require(fits, f"the table is {table}; use 256 values of int8 or uint8")
        return Spec(q.shape, table.dtype)

    def reference(self, q: Array, table: Array) -> Any:
        return table[q.view(np.uint8)]


@dataclass(frozen=True)
class ConvInteger(Op):
    """`conv(x - zero, weight) + bias` in 32 bits, which wrap. Padding stands for `zero`.

    The weight is int8, or int16 where its own zero point had to be taken off. With a window of
    no axes this is a linear layer.
    """

    conv: Conv

    def infer(self, x: Spec, weight: Spec, bias: Spec, zero: Spec) -> Spec:
        dtype = self.common_dtype(x, zero)
        self.require(dtype.name in CODES, f"the input is {dtype}; use int8 or uint8")
        self.require(zero.size == 1, f"the zero point has shape {zero.shape}; use one number")
        self.require(weight.dtype.name in ("int8", "int16"), f"weight is {weight.dtype}; use int8")
        self.require(bias.dtype == INT32, f"bias is {bias.dtype}; use int32")
        floats = (Spec(operand.shape, FLOAT32) for operand in (x, weight, bias))
        return Spec(self.conv.infer(*floats).shape, INT32)

    def reference(self, x: Array, weight: Array, bias: Array, zero: Array) -> Any:
        # The float reference works in float64, which holds these sums exactly.
        centered = x.astype(np.int16) - zero.reshape(())
        return self.conv.reference(centered, weight, bias).astype(np.int64)

    def flops(self, x: Spec, weight: Spec, bias: Spec, zero: Spec) -> int:
        return self.conv.flops(x, weight)

    def details(self) -> str:
        return self.conv.details()


def linear_integer(x: T, weight: T, bias: T, zero: T) -> T:
    """`ConvInteger` along the last axis. A reshape after it would part it from its epilogue."""
    *outer, depth = x.shape
    if not 1 <= len(outer) <= 3:
        rows = linear_integer(x.reshape((math.prod(outer), depth)), weight, bias, zero)
        return rows.reshape((*outer, weight.shape[0]))
    window = tuple(map(Axis.identity, outer[1:]))
    filters = weight.reshape((weight.shape[0], *[1] * len(window), depth))
    return x.apply(ConvInteger(Conv(window)), filters, bias, zero)
