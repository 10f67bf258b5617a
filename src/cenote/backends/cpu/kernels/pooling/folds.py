"""What is computed over a window, apart from the order in which a kernel visits its cells."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias, cast

from cenote.backends.cpu.codegen import F32, I32, Count, Index, Pointer, Type, Val, Variable
from cenote.backends.cpu.kernel import KernelBuilder
from cenote.ops.pooling.sums import largest_mean
from cenote.ops.reduction import extreme
from cenote.spec import DType

# The value so far; then its index, or the number of NaNs that an average has left out.
State: TypeAlias = tuple[Val, ...]


class Fold(NamedTuple):
    """Merging is associative and commutative: of equal winners, the lowest index stays."""

    kind: Literal["max", "min", "sum"]
    dtype: DType
    """Of the running value."""
    identity: float
    skip_nan: bool = False
    index_dtype: DType | None = None
    divisor: Literal["fixed", "power of two", "counted"] | None = None
    empty_nan: bool = False
    keeps_values: bool = True

    @classmethod
    def extremum(cls, source: DType, dtype: DType, *, largest: bool, skip_nan: bool) -> Fold:
        identity = math.nan if skip_nan else extreme(source, largest=not largest)
        return cls("max" if largest else "min", dtype, identity, skip_nan)

    @property
    def dtypes(self) -> tuple[DType, ...]:
        if self.index_dtype is not None:
            return self.dtype, self.index_dtype
        return (self.dtype,) * (2 if self.skip_nan and self.divisor == "counted" else 1)

    @property
    def is_idempotent(self) -> bool:
        """Whether a cell may be merged twice."""
        return self.kind != "sum"

    def __str__(self) -> str:
        return ("average" if self.divisor else self.kind) + (
            " with indices" if self.index_dtype else ""
        )


class Running:
    """A state that changes across loops and branches."""

    def __init__(self, initial: State) -> None:
        self._parts = [Variable(part.k, part) for part in initial]

    @property
    def state(self) -> State:
        return tuple(part.value for part in self._parts)

    @state.setter
    def state(self, new: State) -> None:
        for part, value in zip(self._parts, new, strict=True):
            part.value = value


def shuffled(state: State, picks: Sequence[int], other: State | None = None) -> State:
    others: Sequence[Val | None] = other or [None] * len(state)
    if len(picks) == 1:
        return tuple(part.lane(picks[0]) for part in state)
    return tuple(a.shuffle(picks, b) for a, b in zip(state, others, strict=True))


def _tree(combine: Callable[[Val, Val], Val], values: Sequence[Val]) -> Val:
    half = len(values) // 2
    if not half:
        return values[0]
    return combine(_tree(combine, values[:half]), _tree(combine, values[half:]))


def _shifted_to_even(total: Val, divisor: Val) -> Val:
    """`total` over a power of two, with halves rounded to even."""
    k = total.k
    bits = k.intrinsic("ctpop", divisor - 1).to(total.type)
    is_odd = (total >> bits) & k.minimum(bits, 1)
    return (total + is_odd + ((divisor - 1) >> 1).to(total.type)) >> bits


class Folder:
    """Writes a fold's instructions. With a `probe`, it takes for granted that there is no NaN."""

    def __init__(self, k: KernelBuilder, fold: Fold, probe: Variable | None = None) -> None:
        self.k, self.fold, self._probe = k, fold, probe
        self._minds_nan = probe is None and fold.dtype.kind == "f"

    def neutral(self, lanes: int) -> State:
        fold = self.fold
        numbers = fold.identity, self.no_index if fold.index_dtype else 0
        types = (Type.of(dtype, lanes) for dtype in fold.dtypes)
        return tuple(map(self.k.const, types, numbers))

    @property
    def no_index(self) -> int:
        """Above every index if read as unsigned, and negative even after an index is added."""
        return -(1 << (8 * self.fold.dtypes[-1].itemsize - 1))

    def lift(self, cells: Sequence[Val], places: Sequence[Index]) -> list[State]:
        """The states of cells that were just loaded. `places` are their indices."""
        k, fold = self.k, self.fold
        values = [cell.to(Type.of(fold.dtype)) for cell in cells]
        if self._probe is not None:
            self._probe.value += _tree(operator.add, values)
        if fold.index_dtype is not None:
            indices = (k.index(place).to(Type.of(fold.index_dtype)) for place in places)
            return [(v, i.splat(v.lanes)) for v, i in zip(values, indices, strict=True)]
        if fold.kind == "sum" and fold.skip_nan:
            states = ((k.select(v.is_nan(), 0, v), v.is_nan().to(v.type)) for v in values)
            return [state[: len(fold.dtypes)] for state in states]
        return [(value,) for value in values]

    def only(self, inside: Val, state: State, places: Val | None = None) -> State:
        """Neutral in the lanes that are not `inside`. `places` are added to the indices."""
        if places is not None and self.fold.index_dtype is not None:
            state = state[0], state[1] + places.to(state[1].type)
        pairs = zip(state, self.neutral(state[0].lanes), strict=True)
        return tuple(self.k.select(inside, part, neutral) for part, neutral in pairs)

    def _winner(self, earlier: Val, later: Val) -> Val:
        k, largest = self.k, self.fold.kind == "max"
        if self._minds_nan and k.target.arch == "aarch64" and not self.fold.skip_nan:
            return k.intrinsic("maximum" if largest else "minimum", earlier, later)
        plain = (k.maximum if largest else k.minimum)(later, earlier)  # `earlier` if either is NaN
        if not self._minds_nan:
            return plain
        plain = k.intrinsic("arithmetic.fence", plain)  # or LLVM trades the max for 3 instructions
        return k.select((earlier if self.fold.skip_nan else later).is_nan(), later, plain)

    def merge(self, *states: State) -> State:
        parts = list(zip(*states, strict=True))
        if len(states) == 1:
            return states[0]
        if self.fold.kind == "sum":
            return tuple(_tree(operator.add, part) for part in parts)
        k, best = self.k, _tree(self._winner, parts[0])
        if self.fold.index_dtype is None:
            return (best,)
        signed = parts[1][0].type
        unsigned = signed._replace(kind="u")
        first = k.const(unsigned, self.no_index)
        for number, (value, index) in enumerate(states):
            wins, place = value.eq(best), index.to(unsigned)
            if self._minds_nan:
                wins |= (best if self.fold.skip_nan else value).is_nan()
            first = k.select(wins, k.minimum(first, place) if number else place, first)
        return best, first.to(signed)

    def doubled(self, cell: State, width: int, shifted: Callable[[State, int], State]) -> State:
        """Windows of `width` cells in about log2(width) merges. `shifted` moves by whole cells."""
        state, covered = cell, 1
        if self.fold.is_idempotent:
            while covered < width:
                step = min(covered, width - covered)
                state, covered = self.merge(shifted(state, step), state), covered + step
            return state
        for bit in f"{width:b}"[1:]:
            state, covered = self.merge(shifted(state, covered), state), 2 * covered
            if bit == "1":
                state, covered = self.merge(shifted(state, 1), cell), covered + 1
        return state

    def history(self, state: State, slots: Sequence[Running]) -> list[State]:
        """What `state` was in the loop's last rounds, the oldest first, and then itself."""
        states = [*(slot.state for slot in slots), state]
        for slot, later in zip(slots, states[1:], strict=True):
            slot.state = later
        return states

    def across_lanes(self, state: State) -> State:
        while (half := state[0].lanes // 2) > 0:
            state = self.merge(shuffled(state, range(half)), shuffled(state, range(half, 2 * half)))
        return state

    def divisor(self, *counts: Val) -> Val | None:
        """The product of taps counted along axes, as `store` takes it."""
        if self.fold.divisor != "counted":
            return None
        factors = (count.to(Type.of(self.fold.dtype)) for count in counts)
        return functools.reduce(operator.mul, factors)

    def _mean(self, state: State, divisor: Val | None) -> Val:
        k, fold, total = self.k, self.fold, state[0]
        if fold.dtype.kind != "f":
            if fold.divisor == "power of two":
                return _shifted_to_even(total, k["divisor"].to(I32))
            total = total.to(F32)
        if fold.divisor == "power of two":
            return total * cast("Val", k["reciprocal"].to(total.type))
        if fold.divisor == "fixed" or divisor is None:
            return total / cast("Val", k["divisor"].to(total.type))
        if fold.skip_nan:
            return total / (divisor - state[1])
        divisor = divisor.to(total.type)  # a window that counts nothing has summed to 0
        return total / (divisor if fold.empty_nan else k.maximum(divisor, 1))

    def store(
        self, state: State, pixel: Val, channel: Index, divisor: Val | None, count: Count = None
    ) -> None:
        k, fold = self.k, self.fold
        if fold.keeps_values:
            y: Pointer = k["y"]
            value = self._mean(state, divisor) if fold.divisor else state[0]
            if fold.divisor and value.type.kind == "f" and y.dtype.kind in "iu":
                value = k.intrinsic("roundeven", value)
                if y.dtype.itemsize == 8:
                    value = k.minimum(value, largest_mean(y.dtype))
                elif y.dtype.itemsize < 4:
                    value = value.to(I32)  # what x86 converts to
            (y + (pixel * k["y_pitch"] + channel)).store(value.to(Type.of(y.dtype)), count)
        if fold.index_dtype is not None:
            indices: Pointer = k["indices"]
            found = k.maximum(state[1], -1).to(Type.of(indices.dtype))
            (indices + (pixel * k["channels"] + channel)).store(found, count)


def attempts(k: KernelBuilder, fold: Fold, lanes: int) -> Iterator[Folder]:
    """`for folder in attempts(...)`: a quick version of the body, redone with care if it met NaN.

    On x86, a max that keeps NaN takes a comparison on the max's own pipes. The quick version
    instead adds up all that it loads, on pipes that would be idle, and looks at the total.
    """
    if k.target.arch != "x86_64" or fold.kind == "sum" or fold.dtype.kind != "f" or fold.skip_nan:
        yield Folder(k, fold)
        return
    probe = k.variable(k.const(Type.of(fold.dtype, lanes), 0))
    yield Folder(k, fold, probe)
    with k.when(probe.value.is_nan().any()):
        yield Folder(k, fold)
