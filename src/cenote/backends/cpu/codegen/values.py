"""Registers and their types. Python's operators on them write instructions."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from cenote.spec import DType, compute_dtype

if TYPE_CHECKING:
    from cenote.backends.cpu.codegen.builder import Builder


class Type(NamedTuple):
    """A scalar (`lanes == 1`) or a vector of floats, signed or unsigned integers, or pointers.

    Kind "b" is bfloat16, which only some intrinsics take.
    """

    kind: Literal["f", "i", "u", "p", "b"]
    bits: int
    lanes: int = 1

    @classmethod
    def of(cls, dtype: DType, lanes: int = 1) -> Type:
        """What values of `dtype` are in a register: bool is a mask, 16-bit floats are float32."""
        dtype = compute_dtype(dtype)
        if dtype.kind == "b":
            return MASK.times(lanes)
        kinds: dict[str, Literal["f", "i", "u"]] = {"f": "f", "i": "i", "u": "u"}
        return cls(kinds[dtype.kind], dtype.itemsize * 8, lanes)

    def times(self, lanes: int) -> Type:
        return self if lanes == self.lanes else Type(self.kind, self.bits, lanes)

    @property
    def scalar(self) -> Type:
        return self.times(1)

    @property
    def dtype(self) -> DType:
        return np.dtype(f"{self.kind}{self.bits // 8}")

    @property
    def suffix(self) -> str:
        """The type as it is spelled in an intrinsic's name."""
        scalar = f"{'f' if self.kind == 'f' else 'i'}{self.bits}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def literal(self, number: float) -> str:
        if self.kind == "f":
            with np.errstate(over="ignore"):
                exact = float(np.float32(number)) if self.bits == 32 else float(number)
            return "0x" + struct.pack(">d", exact).hex().upper()
        wrapped = int(number) % (1 << self.bits)
        return str(
            wrapped - (wrapped >> (self.bits - 1) << self.bits) if self.bits > 1 else wrapped
        )

    @functools.cache  # noqa: B019 - there are few types, and a kernel spells them thousands of times
    def __str__(self) -> str:
        if self.kind == "f":
            scalar = {16: "half", 32: "float", 64: "double"}[self.bits]
        else:
            scalar = {"p": "ptr", "b": "bfloat"}.get(self.kind, f"i{self.bits}")
        return scalar if self.lanes == 1 else f"<{self.lanes} x {scalar}>"


F32, F64 = Type("f", 32), Type("f", 64)
I32, I64 = Type("i", 32), Type("i", 64)
U32, U64 = Type("u", 32), Type("u", 64)
MASK = Type("u", 1)
ADDRESS = Type("p", 64)

# One spelling each for floats, signed integers and unsigned integers.
_INSTRUCTIONS = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("", "srem", "urem"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
    "unordered": ("fcmp uno", "", ""),
}


class Val:
    """A value in generated code. Beside it, a number takes its type and a scalar is spread.

    `//` and `%` round toward zero, as in C, and are undefined for a zero divisor.
    """

    __slots__ = ("k", "text", "type")

    def __init__(self, k: Builder, type: Type, text: str) -> None:
        self.k, self.type, self.text = k, type, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet; branch with Builder.when")

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def _binary(self, symbol: str, left: Operand, right: Operand) -> Val:
        a, b = self.k.unify(left, right)
        instruction = _INSTRUCTIONS[symbol]["fiu".index(a.type.kind)]
        assert instruction, f"{a.type} has no {symbol}"
        result = MASK.times(a.lanes) if "cmp" in instruction else a.type
        return self.k.emit(result, f"{instruction} {a}, {b.text}")

    def __add__(self, other: Operand) -> Val:
        return self._binary("+", self, other)

    def __sub__(self, other: Operand) -> Val:
        return self._binary("-", self, other)

    def __rsub__(self, other: Operand) -> Val:
        return self._binary("-", other, self)

    def __mul__(self, other: Operand) -> Val:
        return self._binary("*", self, other)

    def __truediv__(self, other: Operand) -> Val:
        return self._binary("/", self, other)

    def __rtruediv__(self, other: Operand) -> Val:
        return self._binary("/", other, self)

    def __mod__(self, other: Operand) -> Val:
        return self._binary("%", self, other)

    def __and__(self, other: Operand) -> Val:
        return self._binary("&", self, other)

    def __or__(self, other: Operand) -> Val:
        return self._binary("|", self, other)

    def __xor__(self, other: Operand) -> Val:
        return self._binary("^", self, other)

    def __lshift__(self, other: Operand) -> Val:
        return self._binary("<<", self, other)

    def __rshift__(self, other: Operand) -> Val:
        return self._binary(">>", self, other)

    def __lt__(self, other: Operand) -> Val:
        return self._binary("<", self, other)

    def __le__(self, other: Operand) -> Val:
        return self._binary("<=", self, other)

    def __gt__(self, other: Operand) -> Val:
        return self._binary("<", other, self)

    def __ge__(self, other: Operand) -> Val:
        return self._binary("<=", other, self)

    __radd__, __rmul__ = __add__, __mul__
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__

    def __neg__(self) -> Val:
        return self.k.emit(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def eq(self, other: Operand) -> Val:
        return self._binary("==", self, other)

    def ne(self, other: Operand) -> Val:
        return self._binary("!=", self, other)

    def unordered(self, other: Val) -> Val:
        """Where either of the two is NaN."""
        return self._binary("unordered", self, other)

    def is_nan(self) -> Val:
        return self.unordered(self)

    def within(self, size: Operand) -> Val:
        """`0 <= self < size`, in one comparison."""
        a, b = self.k.unify(self, size)
        return self.k.emit(MASK.times(a.lanes), f"icmp ult {a}, {b.text}")

    def to(self, type: Type) -> Val:
        """The same numbers in another scalar type. Floats round toward zero."""
        source, target = self.type, type.times(self.lanes)
        if target.bits == 1 and source.bits > 1:
            return self.ne(0)
        if source.kind == "f" and target.kind != "f":
            # Out of range, the result is poison; frozen, it is merely some integer.
            verb = "fptosi" if target.kind == "i" else "fptoui"
            return self.k.emit(
                target, f"freeze {self.k.emit(target, f'{verb} {self} to {target}')}"
            )
        if target.kind == "f" and source.kind != "f":
            verb = "sitofp" if source.kind == "i" else "uitofp"
        elif source.bits == target.bits:
            return Val(self.k, target, self.text)
        elif source.kind == "f":
            verb = "fpext" if target.bits > source.bits else "fptrunc"
        else:
            verb = "trunc" if target.bits < source.bits else {"i": "sext", "u": "zext"}[source.kind]
        return self.k.emit(target, f"{verb} {self} to {target}")

    def bitcast(self, type: Type) -> Val:
        """The same bits as another scalar type; the lane count follows from the widths."""
        target = type.times(self.type.bits * self.lanes // type.bits)
        return self.k.emit(target, f"bitcast {self} to {target}")

    def splat(self, lanes: int) -> Val:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"cannot spread {self.type} over {lanes} lanes"
        vector = self.type.times(lanes)
        first = self.k.emit(vector, f"insertelement {vector} poison, {self}, i32 0")
        return first.shuffle([0] * lanes)

    def lane(self, index: Index) -> Val:
        if self.lanes == 1:
            return self
        return self.k.emit(self.type.scalar, f"extractelement {self}, {self.k.index(index)}")

    def shuffle(self, indices: Sequence[int], other: Val | None = None) -> Val:
        """Lanes picked from `self` followed by `other`. An index of -1 means any value."""
        assert len(indices) > 1
        picks = ", ".join(f"i32 {index if index >= 0 else 'poison'}" for index in indices)
        second = f"{self.type} poison" if other is None else other
        text = f"shufflevector {self}, {second}, {I32.times(len(indices))} <{picks}>"
        return self.k.emit(self.type.times(len(indices)), text)

    def any(self) -> Val:
        """Whether any lane of a mask is set."""
        return self if self.lanes == 1 else self.bitcast(Type("u", self.lanes)).ne(0)


Operand: TypeAlias = Val | float
Index: TypeAlias = Val | int


class Variable:
    """A value that changes across loops and branches. It ends up in a register."""

    def __init__(self, k: Builder, initial: Val) -> None:
        self.k, self.type = k, initial.type
        self.slot = k.alloca(str(self.type))
        self.value = initial

    @property
    def value(self) -> Val:
        return self.k.emit(self.type, f"load {self.type}, {self.slot}")

    @value.setter
    def value(self, new: Val) -> None:
        assert new.type == self.type, f"{new.type} does not go into a variable of {self.type}"
        self.k.line(f"store {new}, {self.slot}")
