"""Where a model's graphs come from. A graph has fixed shapes; a source makes one for any."""

import os
from collections.abc import Mapping, Sequence
from typing import Protocol

from cenote.graph.graph import Graph
from cenote.ports import Port
from cenote.spec import Spec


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
