"""The loop of a recurrent layer. The inputs' part of every step is one `Linear` before it.

A cell's arithmetic is written once, on anything that has operators: NumPy arrays for the reference,
terms for a device that unrolls the loop, and registers for a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from cenote.errors import UnsupportedError
from cenote.ops import activation as act
from cenote.ops.arithmetic import Abs
from cenote.ops.base import Op
from cenote.ops.linear import Linear
from cenote.ops.logic import Less, Where
from cenote.ops.movement import Concat, Slice
from cenote.ops.quantized import quantized_on_its_range, saturate
from cenote.ops.term import Term
from cenote.spec import FLOAT32, INT32, Array, Spec, is_float

T = TypeVar("T")
# `apply(op, *operands)` runs an elementwise op. A number takes the dtype of the others.
Apply: TypeAlias = Callable[..., Any]

# Each step is some ten dispatches, so a longer loop would take minutes to plan.
MAX_UNROLLED_STEPS = 16_384

# By ONNX's names: the defaults of its parameters, and the function.
ACTIVATIONS: dict[str, tuple[tuple[float, ...], Callable[..., Any]]] = {
    "Affine": ((1, 0), lambda apply, x, alpha, beta: x * alpha + beta),
    "Elu": ((1,), lambda apply, x, alpha: apply(act.Elu(alpha), x)),
    "HardSigmoid": ((0.2, 0.5), lambda apply, x, *line: apply(act.HardSigmoid(*line), x)),
    "LeakyRelu": ((0.01,), lambda apply, x, alpha: apply(act.LeakyRelu(alpha), x)),
    "Relu": ((), lambda apply, x: apply(act.Relu(), x)),
    "ScaledTanh": ((1, 1), lambda apply, x, alpha, beta: apply(act.Tanh(), x * beta) * alpha),
    "Sigmoid": ((), lambda apply, x: apply(act.Sigmoid(), x)),
    "Softplus": ((), lambda apply, x: apply(act.Softplus(), x)),
    "Softsign": ((), lambda apply, x: x / (apply(Abs(), x) + 1)),
    "Tanh": ((), lambda apply, x: apply(act.Tanh(), x)),
    "ThresholdedRelu": (
        (1,),
        lambda apply, x, alpha: apply(Where(), apply(Less(), alpha, x), x, 0),
    ),
}


class Activation(NamedTuple):
    name: str
    parameters: tuple[float, ...] = ()


class Direction(NamedTuple):
    backwards: bool
    activations: tuple[Activation, ...]


class Operands(NamedTuple, Generic[T]):
    """With D directions, G gates and H hidden units."""

    given: T
    """(steps, batch, D * G * H): what the input and the biases add to each gate."""
    weight: T
    """(D, G * H, H)"""
    states: Sequence[T]
    """Each (D, batch, H). The first is `h`, which is also a step's output."""
    vectors: T | None
    """(D, 3 * H), for the cells that have some."""
    lengths: T | None
    """(batch,) int32. From there on a sequence keeps its states, and its output is 0."""
    grid: Sequence[T]
    """For a weight of codes: its scales and zero points, each (D, G * H)."""


class Cell(NamedTuple):
    """What a cell computes with."""

    apply: Apply
    activations: Sequence[Activation]
    clip: float | None

    def activate(self, index: int, x: Any) -> Any:
        name, parameters = self.activations[index]
        return ACTIVATIONS[name][1](self.apply, x, *parameters)

    def gate(self, index: int, x: Any) -> Any:
        bounded = x if self.clip is None else self.apply(act.Clip(-self.clip, self.clip), x)
        return self.activate(index, bounded)


@dataclass(frozen=True)
class Recurrence(Op):
    """Gives each step's `h` as (steps, batch, D, H), and then the last states."""

    directions: tuple[Direction, ...]
    clip: float | None = None
    has_lengths: bool = False

    gates: ClassVar[int]
    state_count: ClassVar[int] = 1
    is_quantized: ClassVar[bool] = False

    @property
    def has_vectors(self) -> bool:
        return False

    @property
    def stages(self) -> Sequence[range]:
        """A step's matrix products, by their gates. Each multiplies the first value held."""
        return [range(self.gates)]

    def advance(
        self, cell: Cell, stage: int, given: Any, sums: Any, held: Any, vectors: Any
    ) -> Sequence[Any]:
        """What is held after a stage, from that stage's gates. The last one gives the states."""
        raise NotImplementedError

    def operands(self, inputs: Sequence[T]) -> Operands[T]:
        given, weight, *others = inputs
        states, rest = others[: self.state_count], iter(others[self.state_count :])
        vectors = next(rest) if self.has_vectors else None
        lengths = next(rest) if self.has_lengths else None
        return Operands(given, weight, states, vectors, lengths, list(rest))

    def infer(self, *inputs: Spec) -> tuple[Spec, ...]:
        given, weight, states, vectors, lengths, grid = self.operands(inputs)
        self.require(is_float(given.dtype), f"the input is {given.dtype}; cast it to a float dtype")
        self.require(given.ndim == weight.ndim == 3, "the input and the weights need 3 axes")
        (steps, batch, _), sides, hidden = given.shape, len(self.directions), weight.shape[-1]
        dtype, rows = FLOAT32 if self.is_quantized else given.dtype, self.gates * hidden
        stored = np.dtype(np.int8) if self.is_quantized else dtype
        state = Spec((sides, batch, hidden), dtype)
        for role, found, wanted in (
            ("the recurrent weight", weight, Spec((sides, rows, hidden), stored)),
            ("the input's product", given, Spec((steps, batch, sides * rows), dtype)),
            *(("an initial state", found, state) for found in states),
            ("a bias or peephole", vectors, Spec((sides, 3 * hidden), dtype)),
            ("the list of lengths", lengths, Spec((batch,), INT32)),
            *(("a scale or zero point", found, Spec((sides, rows), dtype)) for found in grid),
        ):
            if found is not None and found != wanted:
                self.require(False, f"{role} is {found}; it needs to be {wanted}")
        return Spec((steps, batch, sides, hidden), dtype), *states

    def flops(self, given: Spec, weight: Spec, *others: Spec) -> int:
        return 2 * given.size * weight.shape[-1]

    def details(self) -> str:
        return ", ".join("backwards" if d.backwards else "forwards" for d in self.directions)

    def _step(
        self, cell: Cell, given: Sequence[T], held: Any, vectors: Any, multiply: Callable[..., Any]
    ) -> Sequence[T]:
        for stage, gates in enumerate(self.stages):
            part = given[gates.start : gates.stop]
            held = self.advance(cell, stage, part, multiply(held[0], gates), held, vectors)
        return list(held)

    def _multiplier(self, operands: Operands[Array], side: int) -> Callable[..., Any]:
        weights = np.split(operands.weight[side].astype(np.float64), self.gates)
        return lambda h, gates: [h @ weights[gate].T for gate in gates]

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        x = self.operands(inputs)
        (steps, batch, _), (sides, _, hidden) = x.given.shape, x.weight.shape
        given = x.given.reshape(steps, batch, sides, self.gates, hidden).transpose(2, 0, 3, 1, 4)
        lengths = np.full(batch, steps) if x.lengths is None else x.lengths
        y, last = np.zeros((steps, batch, sides, hidden)), np.array(x.states, np.float64)
        for side, (backwards, activations) in enumerate(self.directions):
            cell = Cell(lambda op, *values: op.function(*values), activations, self.clip)
            vectors = () if x.vectors is None else np.split(x.vectors[side], 3)
            multiply, states = self._multiplier(x, side), last[:, side]
            for step in range(steps)[:: -1 if backwards else 1]:
                after = self._step(cell, given[side, step], states, vectors, multiply)
                live = (step < lengths)[:, None]
                y[step, :, side] = np.where(live, after[0], 0)
                states[...] = np.where(live, after, states)
        return y, *last

    def _unrolled_product(self, x: Operands[Term], side: int) -> Callable[..., Any]:
        weight, hidden = _row(x.weight, side), x.weight.shape[-1]
        parts = {
            gates: _cut(weight, 0, range(gates.start * hidden, gates.stop * hidden))
            for gates in self.stages
        }
        return lambda h, gates: _parts(h.apply(Linear(), parts[gates]), len(gates))

    def expand(self, *inputs: Term) -> Sequence[Term] | None:
        x = self.operands(inputs)
        (steps, batch, _), (sides, _, hidden) = x.given.shape, x.weight.shape
        if x.given.dtype.itemsize < 4:
            return None  # it is widened first
        if steps > MAX_UNROLLED_STEPS:
            raise UnsupportedError(
                f"{self.name}: this device unrolls the loop, and {steps} steps are over its "
                f"{MAX_UNROLLED_STEPS}; use device='cpu', or pass the sequence in pieces"
            )
        if not steps:
            return [x.given.reshape((0, batch, sides, hidden)), *x.states]

        def apply(op: Op, *values: Term | float) -> Term:
            first, *others = map(x.given.lift, values)
            return first.apply(op, *others)

        sequences, last = [], []
        for side, (backwards, activations) in enumerate(self.directions):
            cell, multiply = Cell(apply, activations, self.clip), self._unrolled_product(x, side)
            vectors = () if x.vectors is None else _parts(_row(x.vectors, side), 3)
            given, outputs = _parts(x.given, sides)[side], {}
            states: Sequence[Term] = [_row(state, side) for state in x.states]
            for step in range(steps)[:: -1 if backwards else 1]:
                gates = _parts(_row(given, step), self.gates)
                after = self._step(cell, gates, states, vectors, multiply)
                outputs[step] = after[0]
                if x.lengths is not None:
                    live = x.lengths.reshape((batch, 1)) > step
                    outputs[step] = after[0].where(live, 0)
                    after = [new.where(live, old) for new, old in zip(after, states, strict=True)]
                states = after
            joined = _joined([outputs[step] for step in range(steps)], 0)
            sequences.append(joined.reshape((steps, batch, 1, hidden)))
            last.append([state.reshape((1, batch, hidden)) for state in states])
        return [_joined(sequences, 2), *(_joined(each, 0) for each in zip(*last, strict=True))]


def _cut(x: Term, axis: int, kept: range) -> Term:
    return x if len(kept) == x.shape[axis] else x.apply(Slice.along(x.shape, axis, kept))


def _row(x: Term, index: int) -> Term:
    return _cut(x, 0, range(index, index + 1)).reshape(x.shape[1:])


def _parts(x: Term, count: int) -> list[Term]:
    size = x.shape[-1] // count
    return [_cut(x, x.ndim - 1, range(i * size, (i + 1) * size)) for i in range(count)]


def _joined(parts: Sequence[Term], axis: int) -> Term:
    return parts[0].apply(Concat(axis), *parts[1:]) if parts[1:] else parts[0]


@dataclass(frozen=True)
class Rnn(Recurrence):
    gates = 1

    def advance(
        self, cell: Cell, stage: int, given: Any, sums: Any, held: Any, vectors: Any
    ) -> Sequence[Any]:
        return [cell.gate(0, given[0] + sums[0])]


@dataclass(frozen=True)
class Gru(Recurrence):
    """The gates are update, reset and candidate.

    With `resets_product`, as in PyTorch, the reset gate scales the candidate's product, and the
    vectors are the products' biases. Otherwise it scales `h`, which takes a second stage.
    """

    resets_product: bool = False

    gates = 3

    @property
    def has_vectors(self) -> bool:
        return self.resets_product

    @property
    def stages(self) -> Sequence[range]:
        return [range(3)] if self.resets_product else [range(2), range(2, 3)]

    def advance(
        self, cell: Cell, stage: int, given: Any, sums: Any, held: Any, vectors: Any
    ) -> Sequence[Any]:
        if stage:
            _, keep, h = held
            candidate = given[0] + sums[0]
        else:
            (h,) = held
            if self.resets_product:
                sums = [total + bias for total, bias in zip(sums, vectors, strict=True)]
            keep, reset = (cell.gate(0, given[i] + sums[i]) for i in (0, 1))
            if not self.resets_product:
                return [reset * h, keep, h]
            candidate = given[2] + reset * sums[2]
        return [(1 - keep) * cell.gate(1, candidate) + keep * h]


@dataclass(frozen=True)
class Lstm(Recurrence):
    """The gates are input, output, forget and candidate; the vectors, the first three's peepholes.

    With `coupled` it forgets as much as it admits.
    """

    has_peepholes: bool = False
    coupled: bool = False

    gates = 4
    state_count = 2

    @property
    def has_vectors(self) -> bool:
        return self.has_peepholes

    def advance(
        self, cell: Cell, stage: int, given: Any, sums: Any, held: Any, vectors: Any
    ) -> Sequence[Any]:
        def gate(index: int, c: Any) -> Any:
            total = given[index] + sums[index]
            return cell.gate(0, total + vectors[index] * c if self.has_peepholes else total)

        admit, candidate = gate(0, held[1]), cell.gate(1, given[3] + sums[3])
        c = (1 - admit if self.coupled else gate(2, held[1])) * held[1] + admit * candidate
        return [gate(1, c) * cell.activate(2, c), c]


@dataclass(frozen=True)
class QuantizedLstm(Lstm):
    """Its weight is int8. Each step rounds `h` to uint8, on the range of the whole batch."""

    is_quantized = True

    def _multiplier(self, operands: Operands[Array], side: int) -> Callable[..., Any]:
        scales, zeros = (numbers[side] for numbers in operands.grid)
        weight = operands.weight[side].astype(np.float64) - zeros[:, None]

        def multiply(wide: Array, gates: range) -> Any:
            h = wide.astype(FLOAT32)
            scale = (h.max(initial=0) - h.min(initial=0)) / np.float32(255) or np.float32(1)
            zero = saturate(-h.min(initial=0) / scale, np.zeros((), np.uint8))
            centered = saturate(h / scale, zero).astype(INT32) - zero
            return np.split((centered @ weight.T) * (scale * scales), self.gates, axis=1)

        return multiply

    def _unrolled_product(self, x: Operands[Term], side: int) -> Callable[..., Any]:
        scales, zeros = (_row(numbers, side) for numbers in x.grid)
        weight = _row(x.weight, side).astype(FLOAT32) - zeros.reshape((*zeros.shape, 1))

        def multiply(h: Term, gates: range) -> Any:
            codes, scale, zero = quantized_on_its_range(h)
            centered = codes.astype(FLOAT32) - zero.astype(FLOAT32)
            return _parts(centered.apply(Linear(), weight) * (scale * scales), self.gates)

        return multiply
