"""Several ops as one, so that what passes between them stays in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from cenote.ops.base import Op
from cenote.ops.elementwise import Elementwise
from cenote.ops.reduction import Reduction
from cenote.spec import Array, Spec

T = TypeVar("T")

# Beyond this a formula's operands no longer fit in registers, and its kernel is slow to compile.
MAX_INSTRUCTIONS = 24


class Instruction(NamedTuple):
    """`operands` count through the formula's inputs, then the earlier instructions' results."""

    op: Elementwise
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Formula(Op):
    """Elementwise ops in one pass over memory. Every output has the same shape."""

    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    @classmethod
    def single(cls, op: Elementwise) -> Formula:
        return cls((Instruction(op, tuple(range(op.arity))),), (op.arity,))

    def walk(self, inputs: Sequence[T], apply: Callable[[Elementwise, list[T]], T]) -> list[T]:
        """The inputs, then each instruction's result, where `apply` says what an op does."""
        values = list(inputs)
        for op, operands in self.instructions:
            values.append(apply(op, [values[index] for index in operands]))
        return values

    def run(self, inputs: Sequence[T], apply: Callable[[Elementwise, list[T]], T]) -> tuple[T, ...]:
        values = self.walk(inputs, apply)
        return tuple(values[index] for index in self.outputs)

    def infer(self, *inputs: Spec) -> tuple[Spec, ...]:
        specs = self.run(inputs, lambda op, operands: op.infer(*operands))
        self.require(
            all(spec.shape == specs[0].shape for spec in specs), "its outputs differ in shape"
        )
        return specs

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        return self.run(inputs, lambda op, operands: op.evaluate(operands)[0])

    def flops(self, *inputs: Spec) -> int:
        return len(self.instructions) * self.infer(*inputs)[0].size

    def __str__(self) -> str:
        return " + ".join(str(op) for op, _ in self.instructions)


IDENTITY = Formula((), (0,))


@dataclass(frozen=True)
class Fused(Op):
    """`tail(head(*inputs[:arity]), *inputs[arity:])`: a producer and its epilogue.

    Each of the tail's own operands is a scalar, one value a channel, or of the result's shape.
    """

    head: Op
    arity: int
    tail: Formula

    def infer(self, *inputs: Spec) -> tuple[Spec, ...]:
        return self.tail.infer(*self.head.results(inputs[: self.arity]), *inputs[self.arity :])

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        return self.tail.reference(*self.head.evaluate(inputs[: self.arity]), *inputs[self.arity :])

    def flops(self, *inputs: Spec) -> int:
        operands = (*self.head.results(inputs[: self.arity]), *inputs[self.arity :])
        return self.head.flops(*inputs[: self.arity]) + self.tail.flops(*operands)

    def __str__(self) -> str:
        return f"{self.head} + {self.tail}"


class Parts(NamedTuple, Generic[T]):
    head: Op
    operands: Sequence[T]
    tail: Formula
    extras: Sequence[T]


def parts_of(op: Op, inputs: Sequence[T] = ()) -> Parts[T]:
    """Any op as a producer and its epilogue, each with its own share of `inputs`."""
    if isinstance(op, Fused):
        return Parts(op.head, inputs[: op.arity], op.tail, inputs[op.arity :])
    return Parts(op, inputs, IDENTITY, ())


@dataclass(frozen=True)
class Reduced(Op):
    """`reduction` of each result of `terms`, which are alike in dtype too."""

    reduction: Reduction
    terms: Formula

    def infer(self, *inputs: Spec) -> tuple[Spec, ...]:
        return tuple(map(self.reduction.infer, self.terms.infer(*inputs)))

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        return tuple(map(self.reduction.reference, self.terms.reference(*inputs)))

    def flops(self, *inputs: Spec) -> int:
        return self.terms.flops(*inputs) + sum(term.size for term in self.terms.infer(*inputs))

    def __str__(self) -> str:
        return f"{self.terms} + {self.reduction}"
