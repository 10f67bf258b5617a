"""The contract between a kernel and the plan that calls it.

A kernel is a frozen dataclass. Its fields are compile-time choices, and with the kinds of its
arguments they are the whole key of its machine code. Sizes belong in the arguments, so that
one compilation serves every input size.

The work is cut into *units* that are independent of each other. A kernel is called for a range
of them, on any thread, so results never depend on the number of threads.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cenote.backends.buffers import Buffer, View
from cenote.backends.cpu.codegen import F64, I64, Builder, Pointer, Val
from cenote.backends.cpu.codegen.values import ADDRESS
from cenote.backends.cpu.target import Target
from cenote.spec import BYTE, INT64, DType

# A whole number, a float, a pointer to a view's first element or to a plan, or a tuple of these.
Argument: TypeAlias = "int | float | View | Subplan | Sequence[Argument]"
Kind: TypeAlias = "type[int] | type[float] | DType | tuple[Kind, ...]"
Signature: TypeAlias = tuple[tuple[str, Kind], ...]
# Where each buffer is in a run: in which slot, and how many bytes into it.
Places: TypeAlias = Mapping[Buffer, tuple[int, int]]


@dataclass(frozen=True)
class Kernel:
    def emit(self, k: KernelBuilder) -> None:
        raise NotImplementedError

    def __str__(self) -> str:
        """A few words for `cenote inspect`."""
        return type(self).__name__.lower()


@dataclass(frozen=True, eq=False)
class Subplan:
    """Calls that a kernel makes on its own thread. It gets a pointer to their table."""

    calls: Sequence[Call]
    places: Places
    arena_bytes: int


class KernelBuilder(Builder):
    """`void kernel(arguments, slots, first unit, end unit, scratch)`."""

    def __init__(self, target: Target, signature: Signature) -> None:
        super().__init__(target, [ADDRESS, ADDRESS, I64, I64, ADDRESS])
        words, slots, self.begin, self.end, scratch = self.parameters
        self._next_word, self._slots = Pointer(words, INT64), Pointer(slots, INT64)
        self._scratch = scratch
        self._arguments = {name: self._read(kind) for name, kind in signature}
        self.end_prologue()

    def _word(self) -> Val:
        word, self._next_word = self._next_word.load(), self._next_word + 1
        return word

    def _read(self, kind: Kind) -> Any:
        if isinstance(kind, tuple):
            return [self._read(item) for item in kind]
        if isinstance(kind, np.dtype):
            return ((self._slots + self._word()).follow(BYTE) + self._word()).cast(kind)
        return self._word().bitcast(F64) if kind is float else self._word()

    def __getitem__(self, name: str) -> Any:
        """An argument: an i64 or f64 `Val`, a `Pointer`, or lists of them as they were nested."""
        return self._arguments[name]

    def scratch(self, dtype: DType) -> Pointer:
        """This thread's own memory, aligned to 64 bytes and not cleared."""
        return Pointer(self._scratch, dtype)

    @contextlib.contextmanager
    def units(self) -> Iterator[Val]:
        """A loop over this call's units."""
        with self.loop(self.begin, self.end, nonempty=True) as unit:
            yield unit


def kind_of(argument: Argument) -> Kind:
    if isinstance(argument, View):
        return argument.dtype
    if isinstance(argument, Subplan):
        return INT64
    if isinstance(argument, int | float):
        return float if isinstance(argument, float) else int
    return tuple(map(kind_of, argument))


def flatten(arguments: Sequence[Argument]) -> Iterator[int | float | View | Subplan]:
    """The arguments in the order that `KernelBuilder` reads them."""
    for argument in arguments:
        if isinstance(argument, int | float | View | Subplan):
            yield argument
        else:
            yield from flatten(argument)


class Call(NamedTuple):
    kernel: Kernel
    units: int
    cycles: float
    """A rough cost on one core. It only decides how many threads are worth waking."""
    scratch: int
    arguments: Mapping[str, Argument]

    @property
    def signature(self) -> Signature:
        return tuple((name, kind_of(value)) for name, value in self.arguments.items())

    @property
    def views(self) -> list[View]:
        return [item for item in flatten(list(self.arguments.values())) if isinstance(item, View)]

    @property
    def innermost(self) -> list[Call]:
        """The calls of its subplans, or else itself."""
        plans = (x for x in flatten(list(self.arguments.values())) if isinstance(x, Subplan))
        return [call for plan in plans for call in plan.calls] or [self]

    def source(self, target: Target, name: str = "kernel") -> str:
        k = KernelBuilder(target, self.signature)
        self.kernel.emit(k)
        return k.finish(name)
