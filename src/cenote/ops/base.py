"""What every op is: a frozen dataclass with a shape rule, a NumPy reference and a gradient."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from cenote.errors import ArgumentError, GradientError
from cenote.spec import Array, DType, Spec
from cenote.support.limits import enough_memory

# A permutation of axes, as `numpy.transpose` takes it.
Order: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Op:
    """Subclasses name their operands: `infer(x, weight)`, `reference(x, weight)`.

    An op with several results returns a tuple from both. Axes are never negative.
    """

    is_pure: ClassVar[bool] = True
    """Whether its operands decide its results, so that constant ones can be folded."""

    @property
    def name(self) -> str:
        return _snake_case(type(self).__name__)

    def infer(self, *inputs: Any, **unused: Any) -> Spec | tuple[Spec, ...]:
        """The results' specs. Raises `ArgumentError` for operands that do not fit."""
        raise NotImplementedError

    def reference(self, *inputs: Any, **unused: Any) -> Any:
        """The op's meaning, in plain NumPy. `evaluate` rounds it to the dtype of `infer`."""
        raise NotImplementedError

    def gradient(self, *terms: Any, **unused: Any) -> Sequence[Any]:
        """`gradient(dy, y, *inputs)`: one term an input, or None, written in other ops.

        `dy` and `y` are tuples if the op has several results. This is traced, not run, so what
        a caller does not need costs nothing, and only the values used are kept for backward.
        """
        raise GradientError(f"{self.name} has no gradient; detach() its inputs")

    def expand(self, *terms: Any, **unused: Any) -> Sequence[Any] | None:
        """`expand(*inputs)`: the results in simpler ops, for a backend that has no kernel."""
        return None

    def moved(self, order: Order) -> Op | None:
        """The op with `self(x.transpose(order)) == moved(x).transpose(order)`, if there is one.

        It must hold with every operand and result transposed alike. The layout pass uses it.
        """
        return None

    def flops(self, *inputs: Any, **unused: Any) -> int:
        """Floating-point operations by the textbook method; a multiply-add counts as two."""
        return 0

    def results(self, inputs: Sequence[Spec]) -> tuple[Spec, ...]:
        specs = self.infer(*inputs)
        return (specs,) if isinstance(specs, Spec) else specs

    def evaluate(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        """Run the reference. Like every kernel, it is silent about overflow and NaN."""
        specs = self.results([Spec.of(array) for array in inputs])
        with np.errstate(all="ignore"), enough_memory():
            values = self.reference(*inputs)
            pairs = zip(values if isinstance(values, tuple) else (values,), specs, strict=True)
            return tuple(np.asarray(value).astype(spec.dtype, copy=False) for value, spec in pairs)

    def details(self) -> str:
        """The attributes, as the graph printer shows them."""
        fields = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return ", ".join(
            f"{field.name}={value:.6g}" if isinstance(value, float) else f"{field.name}={value}"
            for field, value in fields
            if field.default is dataclasses.MISSING or value != field.default
        )

    def __str__(self) -> str:
        details = self.details()
        return f"{self.name}[{details}]" if details else self.name

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise ArgumentError(f"{self.name}: {problem}")

    def common_dtype(self, *inputs: Spec | None) -> DType:
        """The one dtype that all these operands must have."""
        dtypes = [spec.dtype for spec in inputs if spec is not None]
        if any(dtype != dtypes[0] for dtype in dtypes):
            listed = " and ".join(dict.fromkeys(dtype.name for dtype in dtypes))
            raise ArgumentError(
                f"{self.name}: the operands are {listed}; cast them to one dtype, "
                "as with astype('float32')"
            )
        return dtypes[0]

    def require_axes(self, axes: Sequence[int], x: Spec) -> None:
        if len(set(axes)) < len(axes) or not all(0 <= axis < x.ndim for axis in axes):
            raise ArgumentError(
                f"{self.name}: axes={tuple(axes)} do not fit an input of shape {x.shape}; "
                f"use distinct axes below {x.ndim}"
            )


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))
