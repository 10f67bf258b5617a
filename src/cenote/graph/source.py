"""Where a model's graphs come from. A graph has fixed shapes; a source makes one for any."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from cenote.errors import ArgumentError
from cenote.graph.graph import Graph
from cenote.spec import DType, Spec


class Port(NamedTuple):
    """A model's input. A size given as text, such as "batch", is chosen by each call.

    `shape` is None where the source does not even say how many axes there are.
    """

    name: str
    shape: tuple[int | str, ...] | None
    dtype: DType

    def __str__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.name}: {self.dtype.name}[{sizes}]"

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


def numbered(name: str, count: int) -> list[str]:
    """Names for inputs or outputs that have none of their own."""
    return [name] if count == 1 else [f"{name}{index}" for index in range(count)]


class Source(Protocol):
    @property
    def inputs(self) -> Sequence[Port]: ...

    @property
    def output_names(self) -> Sequence[str]: ...

    @property
    def metadata(self) -> Mapping[str, str]:
        """Text that travels with the model, such as its preprocessing."""

    @property
    def example(self) -> Sequence[Spec] | None:
        """Input specs that are known to work, to compile for before the first call."""

    def graph(self, specs: Sequence[Spec]) -> Graph:
        """The graph for these inputs. Every call must wrap the same weight array objects."""


class Savable(Source, Protocol):
    """What a `Model` is made from."""

    def save(self, path: str | os.PathLike[str], more: Mapping[str, str] | None = None) -> None:
        """Write the network as an ONNX file, with `more` added to its metadata."""
