"""Multiply-add instructions that take several narrow products into each 32-bit lane."""

from __future__ import annotations

from enum import Enum

import numpy as np

from cenote.backends.cpu.codegen.values import I32, Type, Val
from cenote.backends.cpu.target import Target
from cenote.spec import FLOAT32, INT32, DType

_I8, _I16, _BF16 = Type("i", 8), Type("i", 16), Type("b", 16)
# How the x86 intrinsics' names end, by the number of 32-bit lanes.
_BYTE_PAIRS = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_WORD_PAIRS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}

# No instruction works on fewer lanes.
LEAST_LANES = 4


class Dot(Enum):
    """`total += x · w`, where each lane of `x` and `w` is a *word* of `group` numbers."""

    PLAIN = "plain"
    """One number a lane, of any dtype."""
    BYTES = "int8"
    """uint8 by int8. Without VNNI each pair of products saturates at 16 bits; see `saturates`."""
    SHORTS = "int16"
    HALVES = "bfloat16"

    @property
    def group(self) -> int:
        return {Dot.PLAIN: 1, Dot.BYTES: 4}.get(self, 2)

    @property
    def label(self) -> str:
        return "" if self is Dot.PLAIN else f" {self.value}"

    @property
    def weights(self) -> DType:
        if self is Dot.HALVES:
            import ml_dtypes  # noqa: F401  (it teaches NumPy the name)
        return np.dtype(self.value)

    def sums(self, inputs: DType) -> DType:
        return {Dot.PLAIN: inputs, Dot.HALVES: FLOAT32}.get(self, INT32)

    def saturates(self, target: Target) -> bool:
        return self is Dot.BYTES and target.arch == "x86_64" and "vnni" not in target.extensions

    def has_matrices(self, target: Target) -> bool:
        """Whether the target has `matrix_product` for these numbers."""
        return self in (Dot.BYTES, Dot.HALVES) and "i8mm" in target.extensions

    def spare_registers(self, target: Target) -> int:
        """For the products and a constant, where it takes more than one instruction."""
        if "vnni" in target.extensions:
            return 0
        return 2 if self.saturates(target) else int(self is Dot.SHORTS)

    def add(self, total: Val, x: Val, w: Val) -> Val:
        k, lanes = total.k, total.lanes
        if self is Dot.PLAIN:
            return k.fma(x, w, total) if total.type.kind == "f" else total + x * w
        if self is Dot.HALVES or not {"vnni", "dotprod"}.isdisjoint(k.target.extensions):
            return in_one_instruction(self, total, x, w)
        x, w = (word.bitcast(_I8 if self is Dot.BYTES else _I16) for word in (x, w))
        if self is Dot.BYTES:
            x = k.call(_I16.times(2 * lanes), f"llvm.x86.{_BYTE_PAIRS[lanes]}", x, w)
            w = k.const(x.type, 1)
        return total + k.call(total.type, f"llvm.x86.{_WORD_PAIRS[lanes]}", x, w)


def byte_inputs(target: Target) -> DType:
    """The dtype of `x` in `Dot.BYTES`: Arm multiplies signed by signed."""
    return np.dtype(np.uint8 if target.arch == "x86_64" else np.int8)


def in_one_instruction(dot: Dot, total: Val, x: Val, w: Val) -> Val:
    k, bits = total.k, 32 * total.lanes
    if k.target.arch == "aarch64":
        name, narrow = (
            ("bfdot.v4f32.v8bf16", _BF16) if dot is Dot.HALVES else ("sdot.v4i32.v16i8", _I8)
        )
        name = f"llvm.aarch64.neon.{name}"
    elif dot is Dot.HALVES:
        name, narrow = f"llvm.x86.avx512bf16.dpbf16ps.{bits}", _BF16
    else:
        name, narrow = f"llvm.x86.avx512.vpdp{'busd' if dot is Dot.BYTES else 'wssd'}.{bits}", I32
    return k.call(total.type, name, total, x.bitcast(narrow), w.bitcast(narrow))


def matrix_product(dot: Dot, total: Val, x: Val, w: Val) -> Val:
    """Twice the work of a dot product: `total[2i + j] += x[2i:][:2] · w[2j:][:2]`, in words."""
    name, narrow = ("bfmmla", _BF16) if dot is Dot.HALVES else ("smmla.v4i32.v16i8", _I8)
    operands = total, x.bitcast(narrow), w.bitcast(narrow)
    return total.k.call(total.type, f"llvm.aarch64.neon.{name}", *operands)
