"""From a record of sizes to the instructions that work them out. `filler` follows those."""

import math
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cenote.native.layouts import Instruction
from cenote.sizes.numbers import Real, Size
from cenote.sizes.record import Record
from cenote.spec import INT64, Array

_INSTRUCTIONS = {
    "//": Instruction.DIVIDE,
    "min": Instruction.LEAST,
    "max": Instruction.MOST,
    "float": Instruction.TO_FLOAT,
    "floor": Instruction.FLOOR,
    "single": Instruction.ROUND_TO_SINGLE,
    "+": Instruction.FLOAT_ADD,
    "*": Instruction.FLOAT_MULTIPLY,
    "/": Instruction.FLOAT_DIVIDE,
    "<": Instruction.FLOAT_LESS,
}


class Given(NamedTuple):
    """One of the addresses that the values start with."""

    number: int


def word_of(number: float) -> int:
    """A float as its bits."""
    return struct.unpack("q", struct.pack("d", number))[0] if isinstance(number, float) else number  # type: ignore[no-any-return]


def _atoms_in(numbers: Iterable[Any]) -> set[int]:
    found: set[int] = set()
    for number in numbers:
        if type(number) is Size:
            found.update(atom for atoms, _ in number.terms for atom in atoms)
        elif type(number) is Real:
            found.add(number.atom)
    return found


class Recipe:
    def __init__(self, address_count: int, record: Record | None) -> None:
        self._record = record or Record()
        self._address_count, self._given = address_count, address_count + len(self._record.free)
        self._values: dict[tuple[int, int, int], int] = {}  # in the order that they are computed
        self._atoms: dict[int, int] = {}

    def finish(self, patches: Sequence[tuple[int, Given | float]]) -> Array:
        required = self._record.required
        sizes = [self._record.size(terms, 0) for terms in required]
        self._compute(_atoms_in(sizes))  # the conditions come first, so that refusing is quick
        for size, (low, high, holes) in zip(sizes, required.values(), strict=True):
            value = self._value(size)
            if math.isfinite(low):
                self._add(Instruction.REQUIRE, self._value(int(low)), value)
            if math.isfinite(high):
                self._add(Instruction.REQUIRE, value, self._value(int(high)))
            for hole in holes:
                differs = self._add(Instruction.DIFFERS, value, self._value(hole))
                self._add(Instruction.REQUIRE, self._value(1), differs)
        self._compute(_atoms_in(number for _, number in patches))
        for position, number in patches:
            value = number.number if isinstance(number, Given) else self._value(number)
            self._add(Instruction.PATCH, position, value)
        words = [word for instruction in self._values for word in instruction]
        return np.array([self._given, len(self._values), *words], INT64)

    def _compute(self, wanted: set[int]) -> None:
        """Oldest first, without recursion: an arena's offsets form a chain as long as the net."""
        atoms = self._record.atoms
        for number in reversed(range(len(atoms))):
            if number in wanted:
                wanted |= _atoms_in(atoms[number].operands)
        for number in sorted(wanted):
            kind, operands, _ = atoms[number]
            if kind == "input":
                self._atoms[number] = self._address_count + operands[1]
            elif kind == "sum":
                self._atoms[number] = self._value(operands[0])
            else:
                self._atoms[number] = self._add(_INSTRUCTIONS[kind], *map(self._value, operands))

    def _add(self, code: Instruction, a: int, b: int = 0) -> int:
        return self._values.setdefault((code, a, b), self._given + len(self._values))

    def _value(self, number: Any) -> int:
        if type(number) is Real:
            return self._atoms[number.atom]
        if type(number) is not Size:
            return self._add(Instruction.NUMBER, word_of(number))
        total = None
        for (first, *others), factor in number.terms:
            term = self._atoms[first]
            for value in [self._atoms[atom] for atom in others]:
                term = self._add(Instruction.MULTIPLY, term, value)
            if factor != 1:
                term = self._add(Instruction.MULTIPLY, term, self._value(factor))
            total = term if total is None else self._add(Instruction.ADD, total, term)
        assert total is not None
        if number.constant:
            return self._add(Instruction.ADD, total, self._value(number.constant))
        return total
