"""The common ground of ops that work one element at a time, with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cenote.errors import ArgumentError
from cenote.ops.base import Op, Order
from cenote.sizes import matches, surely
from cenote.spec import Array, DType, Shape, Spec, compute_dtype, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term


def broadcast(op: Op, shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] is size or surely(result[axis], 1):
                result[axis] = size
                continue
            if surely(size, 1) or matches(size, result[axis]):
                continue
            if size != 1 and result[axis] not in (1, size):
                raise ArgumentError(
                    f"{op.name}: shapes {' and '.join(map(str, shapes))} do not broadcast; "
                    "counted from the last axis, sizes must be equal or 1"
                )
            result[axis] = result[axis] if size == 1 else size
    return tuple(result)


@dataclass(frozen=True)
class Elementwise(Op):
    """Subclasses give `function` and `partials`; shapes and broadcasting are handled here."""

    arity: ClassVar[int] = 1
    floats_only: ClassVar[bool] = False

    def function(self, *inputs: Any, **unused: Any) -> Any:
        """The result for arrays in which 16-bit floats have been widened."""
        raise NotImplementedError

    def partials(self, *terms: Any, **unused: Any) -> Sequence[Term | None]:
        """`partials(dy, y, *inputs)`: each input's gradient, at the result's shape."""
        return (None,) * self.arity

    def result_dtype(self, *inputs: Spec) -> DType:
        dtype = self.common_dtype(*inputs)
        if self.floats_only and not is_float(dtype):
            raise ArgumentError(f"{self.name}: the input is {dtype}; cast it to a float dtype")
        return dtype

    def infer(self, *inputs: Spec) -> Spec:
        self.require(len(inputs) == self.arity, f"needs {self.arity} operands")
        return Spec(broadcast(self, [x.shape for x in inputs]), self.result_dtype(*inputs))

    def reference(self, *inputs: Array) -> Array:
        wide = (x.astype(compute_dtype(x.dtype), copy=False) for x in inputs)
        return np.asarray(self.function(*wide))

    def gradient(self, dy: Term, y: Term, *inputs: Term) -> Sequence[Term | None]:
        pairs = zip(self.partials(dy, y, *inputs), inputs, strict=True)
        return [None if partial is None else partial.sum_to(x.shape) for partial, x in pairs]

    def moved(self, order: Order) -> Op:
        return self

    def flops(self, *inputs: Spec) -> int:
        return self.infer(*inputs).size


@dataclass(frozen=True)
class Binary(Elementwise):
    arity = 2


@dataclass(frozen=True)
class FloatFunction(Elementwise):
    floats_only = True
