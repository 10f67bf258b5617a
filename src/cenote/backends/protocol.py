"""What a backend must provide."""

from __future__ import annotations

from collections.abc import Callable, Hashable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeAlias

from cenote.spec import Array, Shape

if TYPE_CHECKING:  # running a saved plan imports no graph
    from cenote.graph import Graph

# Constants in the form that a backend's kernels read, shared by all the plans of one model.
WeightStore: TypeAlias = MutableMapping[Hashable, Array]


@dataclass(frozen=True)
class Step:
    """One layer of a plan, as a person would want to read it."""

    name: str
    """The layer's name in the model."""
    op: str
    """The op, and those fused into it, joined by " + "."""
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    flops: int
    nbytes: int
    """The size of everything that the step reads and writes, weights included."""
    kernel: str
    """How it runs: the kernels and their tiles, "view" for no work, or "reference" for NumPy."""
    scratch: int = 0
    """Bytes of working memory a thread."""
    dtypes: tuple[str, ...] = ()
    """Of the outputs."""
    weight_bytes: int = 0
    """The part of `nbytes` that is constant."""
    stage: int = 1
    """Which stage it is in, if the model runs in stages; 0 is between two."""
    emit: Callable[[], str] = field(default=str, repr=False, compare=False)

    @property
    def source(self) -> str:
        """The generated code: LLVM IR on the CPU, and WGSL on a GPU."""
        return self.emit()


class Runnable(Protocol):
    """A graph that is ready to run, from any number of Python threads at once."""

    @property
    def arena_bytes(self) -> int:
        """The memory that one run needs beyond its inputs, outputs and weights."""

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> Sequence[Array]:
        """The outputs, in new arrays or in `out`.

        Nothing is checked here. All arrays must have the graph's specs and be C-contiguous.
        An `out` may be an input only if one elementwise op or formula computes it from that.
        If an input is `Resident` on this device, so are the outputs, and nothing is waited for.
        """


class Executable(Runnable, Protocol):
    """One that knows its steps."""

    @property
    def steps(self) -> Sequence[Step]: ...

    def time_steps(self, inputs: Sequence[Array]) -> list[float]:
        """Run once, and return the seconds that each step took."""


class Backend(Protocol):
    @property
    def precisions(self) -> tuple[str, ...]:
        """What a float32 graph can be computed in on this device."""

    def describe(self) -> dict[str, str]:
        """Facts about the device, for `cenote devices`."""

    def compile(
        self, graph: Graph, threads: int, weights: WeightStore, precision: str = "float32"
    ) -> Executable:
        """Optimise and compile a graph, or raise `UnsupportedError` with all that it lacks.

        `precision` is one of `precisions`. It changes no input's or output's dtype.
        """
