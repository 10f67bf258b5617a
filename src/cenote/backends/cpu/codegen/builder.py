"""One function of LLVM IR, written a statement at a time."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from cenote.backends.cpu.codegen.pointers import Count, Pointer
from cenote.backends.cpu.codegen.values import (
    ADDRESS,
    I32,
    I64,
    Index,
    Operand,
    Type,
    Val,
    Variable,
)
from cenote.backends.cpu.target import Target
from cenote.spec import DType

# Without these, LLVM splits each 512-bit vector in two, and may turn loops into libc calls.
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" "no-builtins"'
_NAME = re.compile(r"%\w+")


class Builder:
    """Python loops unroll; `with k.loop(...)` and `with k.when(...)` run in the generated code."""

    def __init__(self, target: Target, parameters: Sequence[Type]) -> None:
        self.target = target
        self.parameters = [Val(self, type, f"%p{i}") for i, type in enumerate(parameters)]
        self._declarations: dict[str, None] = {}
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._prologue: list[str] = []
        self._fixed: set[str] = set()
        self._hoisted: dict[str, str] = {}
        self._is_hoisting = False

    def finish(self, name: str) -> str:
        parameters = ", ".join(map(str, self.parameters))
        body = "\n".join([*self._allocas, *self._prologue, *self._lines, "  ret void"])
        # For Windows, which grows a stack a page at a time. On x86 LLVM knows when it is there.
        probing = ' "probe-stack"="inline-asm"' * (self.target.arch == "aarch64")
        function = f"define void @{name}({parameters}) {_ATTRIBUTES}{probing} {{\n{body}\n}}\n"
        return "\n".join([*self._declarations, function])

    # Raw text

    def line(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def emit(self, type: Type, text: str) -> Val:
        name = f"%v{next(self._numbers)}"
        if not (self._is_hoisting and self._fixed.issuperset(_NAME.findall(text))):
            self.line(f"{name} = {text}")
            return Val(self, type, name)
        if text not in self._hoisted:
            self._prologue.append(f"  {name} = {text}")
            self._fixed.add(name)
            self._hoisted[text] = name
        return Val(self, type, self._hoisted[text])

    def end_prologue(self) -> None:
        """What has been written so far, with no branch in it, is fixed for the whole call."""
        self._prologue, self._lines = self._lines, []
        self._fixed = {line.split(None, 1)[0] for line in self._prologue}

    @contextlib.contextmanager
    def hoisting(self, wanted: bool = True) -> Iterator[None]:
        """What is written here from fixed values alone runs once, in the prologue.

        LLVM leaves it in a loop that is short of registers. It must be safe to run early.
        """
        self._is_hoisting = wanted
        yield
        self._is_hoisting = False

    def alloca(self, what: str) -> Val:
        name = f"%v{next(self._numbers)}"
        self._allocas.append(f"  {name} = alloca {what}")
        return Val(self, ADDRESS, name)

    def _call_text(self, result: object, function: str | Pointer, arguments: Sequence[Val]) -> str:
        if isinstance(function, str):
            types = ", ".join(str(argument.type) for argument in arguments)
            self._declarations[f"declare {result} @{function}({types})"] = None
        callee = f"@{function}" if isinstance(function, str) else function.address.text
        return f"call {result} {callee}({', '.join(map(str, arguments))})"

    def call(self, result: Type, function: str | Pointer, *arguments: Val) -> Val:
        return self.emit(result, self._call_text(result, function, arguments))

    def call_void(self, function: str | Pointer, *arguments: Val) -> None:
        self.line(self._call_text("void", function, arguments))

    # Values

    def const(self, type: Type, number: float) -> Val:
        literal = type.literal(number)
        return Val(self, type, literal if type.lanes == 1 else f"splat ({type.scalar} {literal})")

    def vector(self, type: Type, numbers: Sequence[float]) -> Val:
        """A constant with one number a lane."""
        if len(numbers) == 1:
            return self.const(type.scalar, numbers[0])
        lanes = ", ".join(f"{type.scalar} {type.literal(number)}" for number in numbers)
        return Val(self, type.times(len(numbers)), f"<{lanes}>")

    def iota(self, lanes: int, type: Type = I64) -> Val:
        return self.vector(type, range(lanes))

    def index(self, value: Index) -> Val:
        return value if isinstance(value, Val) else self.const(I64, value)

    def unify(self, *operands: Operand) -> list[Val]:
        """The operands in one type: that of the values among them, with the most lanes."""
        types = [operand.type for operand in operands if isinstance(operand, Val)] or [I64]
        type = max(types)  # they differ in lanes alone
        assert min(types)[:2] == type[:2], f"mixed types: {types}"
        return [
            x.splat(type.lanes) if isinstance(x, Val) else self.const(type, x) for x in operands
        ]

    def first_lanes(self, lanes: int, count: Index) -> Val:
        """The mask of the first `count` lanes, for a count from 0 to `lanes`."""
        narrow = I32 if lanes <= 16 else Type("i", 8)
        return self.iota(lanes, narrow) < (count.to(narrow) if isinstance(count, Val) else count)

    def variable(self, initial: Index) -> Variable:
        return Variable(self, self.index(initial))

    def stack(self, dtype: DType, count: int) -> Pointer:
        """A small array."""
        return Pointer(self.alloca(f"[{count * dtype.itemsize} x i8], align 64"), dtype)

    # Arithmetic

    def select(self, condition: Val, yes: Operand, no: Operand) -> Val:
        a, b = self.unify(yes, no)
        a, b = (x.splat(max(x.lanes, condition.lanes)) for x in (a, b))
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def intrinsic(self, name: str, *operands: Operand) -> Val:
        """An overloaded LLVM intrinsic whose operands and result have one type."""
        values = self.unify(*operands)
        return self.call(values[0].type, f"llvm.{name}.{values[0].type.suffix}", *values)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Val:
        """`a * b + c`, in one instruction where the target has it."""
        return self.intrinsic("fmuladd", a, b, c)

    def maximum(self, a: Operand, b: Operand) -> Val:
        """`a if a > b else b`, so `b` where either is NaN: one instruction on x86."""
        x, y = self.unify(a, b)
        return self.select(x > y, x, y)

    def minimum(self, a: Operand, b: Operand) -> Val:
        """`a if a < b else b`, so `b` where either is NaN: one instruction on x86."""
        x, y = self.unify(a, b)
        return self.select(x < y, x, y)

    def abs(self, x: Val) -> Val:
        return self.intrinsic("fabs", x) if x.type.kind == "f" else self.select(x < 0, -x, x)

    def ceil_div(self, a: Val, b: Index) -> Val:
        return (a + b - 1) // b

    def across_lanes(self, x: Val, combine: Callable[[Val, Val], Val]) -> Val:
        """Fold a vector of a power of two lanes into a scalar."""
        while x.lanes > 2:
            half = x.lanes // 2
            x = combine(x.shuffle(range(half)), x.shuffle(range(half, x.lanes)))
        return x if x.lanes == 1 else combine(x.lane(0), x.lane(1))

    def unravel(self, flat: Val, sizes: Sequence[Index]) -> list[Val]:
        """A row-major position as one index an axis. The first axis's size is not used."""
        indices = []
        for size in reversed(sizes[1:]):
            outer = flat // size
            indices.append(flat - outer * size)
            flat = outer
        return [flat, *reversed(indices)] if sizes else []

    def dot(self, indices: Sequence[Index], strides: Sequence[Index]) -> Index:
        total: Index = 0
        for index, stride in zip(indices, strides, strict=True):
            total = total + index * stride
        return total

    def pause(self) -> None:
        """Tell the core that this is a spin loop."""
        if self.target.arch == "x86_64":
            self.call_void("llvm.x86.sse2.pause")
        else:
            self.call_void("llvm.aarch64.isb", self.const(I32, 15))  # `yield` is a no-op on most

    def clock(self) -> Val:
        """A count that rises many times a microsecond, and that any program may read."""
        if self.target.arch == "x86_64":
            return self.call(I64, "llvm.readcyclecounter")
        read = "i64 @llvm.read_volatile_register.i64"  # Arm's cycle counter is for the system only
        self._declarations[f"declare {read}(metadata)"] = None
        return self.emit(I64, f'call {read}(metadata !{{!"cntvct_el0"}})')

    # Control flow

    def _labels(self, count: int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in range(count)]

    def _branch(self, condition: Val | None, yes: str, no: str, *, next: str) -> None:
        targets = (
            f"label %{yes}" if condition is None else f"{condition}, label %{yes}, label %{no}"
        )
        self._lines += [f"  br {targets}", f"{next}:"]

    @contextlib.contextmanager
    def when(self, condition: Val | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        body, done = self._labels(2)
        self._branch(
            self.const(Type("u", 1), 0) if condition is False else condition, body, done, next=body
        )
        yield
        self._branch(None, done, done, next=done)

    def either(self, condition: Val) -> Iterator[bool]:
        """`for holds in k.either(c):` writes the branch where it holds, then the other."""
        yes, no, done = self._labels(3)
        self._branch(condition, yes, no, next=yes)
        yield True
        self._branch(None, done, done, next=no)
        yield False
        self._branch(None, done, done, next=done)

    @contextlib.contextmanager
    def loop(
        self, start: Index, stop: Index | None = None, step: Index = 1, *, nonempty: bool = False
    ) -> Iterator[Val]:
        """Like `range`, for a positive step. `nonempty` promises at least one round."""
        first, limit = (0, start) if stop is None else (start, stop)
        counter = self.variable(first)
        body, done = self._labels(2)
        self._branch(None if nonempty else counter.value < limit, body, done, next=body)
        index = counter.value
        yield index
        counter.value = following = index + step
        self._branch(following < limit, body, done, next=done)

    @contextlib.contextmanager
    def forever(self) -> Iterator[Callable[[Val], None]]:
        """A loop that ends where the function that it yields is given a true condition."""
        body, done = self._labels(2)

        def leave_if(condition: Val) -> None:
            (rest,) = self._labels(1)
            self._branch(condition, done, rest, next=rest)

        self._branch(None, body, body, next=body)
        yield leave_if
        self._branch(None, body, body, next=done)

    def vectors(
        self, length: Val, lanes: int, *, whole: bool = False
    ) -> Iterator[tuple[Val, Count]]:
        """`for offset, count in k.vectors(n, lanes):` whole vectors, then one masked tail.

        `whole` promises that there is no tail.
        """
        end = length if lanes == 1 or whole else length & -lanes
        with self.loop(0, end, lanes) as offset:
            yield offset, None
        if end is not length:
            with self.when(end < length):
                yield end, self.first_lanes(lanes, length - end)
