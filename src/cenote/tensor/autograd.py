"""The recorded history, and the walk back through it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Protocol, TypeAlias

import numpy as np

from cenote.backends.devices import place
from cenote.errors import GradientError
from cenote.ops.arithmetic import Add
from cenote.runtime import eager
from cenote.spec import Array
from cenote.tensor.derivative import Derivative
from cenote.tensor.memory import Kept


class Leaf(Protocol):
    def _accumulate(self, gradient: Array, is_new: bool) -> None: ...


# Where a gradient goes: to one result of a recorded op, or into a leaf's `.grad`.
Edge: TypeAlias = "tuple[Record, int] | Leaf"

_ADD = Add()
_serial_numbers = itertools.count()


class Record:
    """One application of an op. `kept` is None once backward has freed it."""

    __slots__ = ("derivative", "edges", "kept", "serial")

    def __init__(
        self, derivative: Derivative, edges: Sequence[Edge | None], kept: list[Kept]
    ) -> None:
        self.derivative, self.edges = derivative, edges
        self.kept: list[Kept] | None = kept
        self.serial = next(_serial_numbers)

    def check(self) -> None:
        if self.derivative.failure:
            raise GradientError(f"backward: {self.derivative.failure}")
        if self.kept is None:
            raise GradientError(
                f"backward: an earlier backward freed the history of {self.derivative.op.name}; "
                "run the forward pass again, or pass retain_graph=True the first time"
            )
        for kept in self.kept:
            if kept.version != kept.memory.version:
                raise GradientError(
                    f"backward: the gradient of {self.derivative.op.name} needs a value that "
                    f"{kept.memory.writer} has since changed in place; make the change after "
                    "backward, or on a clone()"
                )

    def gradients(self, incoming: list[Array | None]) -> list[Array | None]:
        """The list that the derivative's routes point into."""
        derivative = self.derivative
        if not derivative.computes:
            return incoming
        arrays = [
            np.zeros(*derivative.results[index]) if (dy := incoming[index]) is None else dy
            for index in derivative.seeds
        ]
        arrays += [kept.array for kept in self.kept or ()]
        pairs = zip(arrays, derivative.shapes, strict=True)
        shaped = [x if x.shape == shape else x.reshape(shape) for x, shape in pairs]
        return [*incoming, *derivative.executable.run(shaped)]


def summed(a: Array, b: Array, device: str) -> Array:
    return eager.run(_ADD, a.reshape(-1), b.reshape(-1), device=device)[0]


def _history(last: Record) -> list[Record]:
    """Every record that `last` depends on, oldest first, checked before any gradient moves."""
    found, unvisited = {last}, [last]
    while unvisited:
        record = unvisited.pop()
        record.check()
        for edge in record.edges:
            if type(edge) is tuple and edge[0] not in found:
                found.add(edge[0])
                unvisited.append(edge[0])
    return sorted(found, key=operator.attrgetter("serial"))


def backward(start: Edge, seed: Array, retain_graph: bool) -> None:
    """Send `seed` back from `start`, and free each record as soon as it has been used."""
    pending: dict[Record, list[Array | None]] = {}

    def send(edge: Edge, gradient: Array, is_new: bool) -> None:
        if not isinstance(edge, tuple):
            edge._accumulate(gradient, is_new)
            return
        record, index = edge
        gradient = place(gradient, record.derivative.device)
        slots = pending.get(record)
        if slots is None:
            slots = pending[record] = [None] * len(record.derivative.results)
        so_far = slots[index]
        slots[index] = (
            gradient if so_far is None else summed(so_far, gradient, record.derivative.device)
        )

    def visit(record: Record) -> None:
        gradients = record.gradients(pending.pop(record))
        for index, source, is_new in record.derivative.routes:
            edge, gradient = record.edges[index], gradients[source]
            if edge is not None and gradient is not None:
                send(edge, gradient, is_new)

    records = _history(start[0]) if isinstance(start, tuple) else []
    send(start, seed, False)
    while records:
        record = records.pop()
        if record in pending:
            visit(record)
        if not retain_graph:
            record.kept, record.edges = None, ()
