"""A model's inputs, as it declares them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cenote.errors import ArgumentError
from cenote.spec import DType, Spec


class Port(NamedTuple):
    """A model's input or output. A size given as text, such as "batch", is chosen by each call.

    `shape` is None where the source does not even say how many axes there are.
    """

    name: str
    shape: tuple[int | str, ...] | None
    dtype: DType

    def __str__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.name}: {self.dtype.name}[{sizes}]"

    def _size_names(self, ndim: int) -> list[str | None]:
        """Of the free sizes, with None for the others."""
        shape = ["?"] * ndim if self.shape is None else self.shape
        names = (f"{self.name}.shape[{i}]" if n == "?" else n for i, n in enumerate(shape))
        return [name if isinstance(name, str) else None for name in names]

    def _fits(self, shape: Sequence[int]) -> bool:
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(isinstance(n, str) or n == m for n, m in zip(self.shape, shape, strict=True))
        )

    def _check(self, spec: Spec, why_fixed: str = "") -> None:
        """Refuse an array that this input does not take, and say how to mend it."""
        if not self._fits(shape := spec.shape):
            fix, last = "pass an array of that shape", spec.ndim - 1
            if self._fits((1, *shape)):
                fix = "add a batch axis with x[None]"
            elif spec.ndim > 2:
                layouts = {"first": (0, last, *range(1, last)), "last": (0, *range(2, last + 1), 1)}
                for side, order in layouts.items():
                    if self._fits([shape[axis] for axis in order]):
                        fix = f"it takes channels {side}: pass x.transpose{order}"
            wanted = ", ".join(map(str, self.shape or ()))
            raise ArgumentError(
                f"input {self.name!r} has shape {shape}, but the model takes ({wanted}); {fix}"
                + (why_fixed and f" ({why_fixed})")
            )
        if spec.dtype != self.dtype:
            raise ArgumentError(
                f"input {self.name!r} is {spec.dtype.name}, but the model takes {self.dtype.name}; "
                f"scale it as the model expects and pass x.astype({self.dtype.name!r})"
            )


class Details(NamedTuple):
    """What an ONNX file says of itself, besides its inputs and metadata."""

    outputs: tuple[Port | None, ...]
    """None where it does not give the dtype."""
    sequences: tuple[str, ...]
    """The outputs that are lists of arrays."""
    overridable: tuple[Port, ...]
    """The initializers that it lists as inputs too."""
    about: dict[str, Any]
