"""A compiled plan as plain data. Nothing in it is an address, so it can be written to disk."""

from typing import NamedTuple

from cenote.spec import Array, DType


class Code(NamedTuple):
    """One function that runs wherever it is put, from a page's start. It calls no library."""

    name: str
    text: bytes
    entry: int


class Runtime(NamedTuple):
    """The functions that every plan needs besides its kernels."""

    fill: Code
    enter: Code
    work: Code


class Output(NamedTuple):
    dtype: DType
    extents: range
    """Where the table holds its shape."""


class Fault(NamedTuple):
    """What to say when a kernel has left a number in its word: `message.format(that, *more)`."""

    message: str
    more: range
    """Where the table holds them."""


class Image(NamedTuple):
    runtime: Runtime
    kernels: tuple[Code, ...]
    constants: tuple[Array, ...]
    """Packed weights, and other tables that kernels read."""
    table: Array
    """As in `layouts`, but for what `recipe` adds: addresses, and what follows from free sizes."""
    recipe: Array
    inputs: tuple[tuple[int | None, ...], ...]
    """Each input's shape, with None for a free size."""
    outputs: tuple[Output, ...]
    faults: tuple[Fault, ...]
    conditions: tuple[str, ...] = ()
    """What the recipe requires of the free sizes, for people to read."""
