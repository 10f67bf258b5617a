"""Conditions as people read them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from cenote.sizes.numbers import Atom, Real, Size, Terms

# Expressions share their parts, so written out in full they could grow exponentially.
_DEPTH = 5
_HUGE = 1 << 20


def describe(
    atoms: Sequence[Atom], terms: Terms, bounds: tuple[float, float, frozenset[int]]
) -> Iterator[str]:
    (low, high, holes), text = bounds, _sum(atoms, terms, 0, _DEPTH)
    if low == high:
        yield f"{text} = {low}"
    elif low > -math.inf and high < _HUGE:
        yield f"{low} <= {text} <= {high}"
    elif low > -math.inf or high < _HUGE:
        yield f"{text} >= {low}" if low > -math.inf else f"{text} <= {high}"
    yield from (f"{text} != {hole}" for hole in sorted(holes) if low <= hole <= high)


def _sum(atoms: Sequence[Atom], terms: Terms, constant: int, depth: int) -> str:
    text = ""
    for product, factor in (*terms, *[((), constant)] * bool(constant)):
        parts = [str(abs(factor))] * (abs(factor) != 1 or not product)
        parts += (_atom(atoms, atom, depth) for atom in product)
        text += (" - " if factor < 0 else " + ") + " * ".join(parts)
    return text.removeprefix(" + ").strip()


def _atom(atoms: Sequence[Atom], number: int, depth: int) -> str:
    kind, operands, _ = atoms[number]
    if kind == "input":
        return str(operands[0])
    if not depth:
        return "..."
    texts = [_number(atoms, operand, depth - 1) for operand in operands]
    if kind in ("sum", "float", "single"):
        return texts[0]
    return f"{kind}({', '.join(texts)})" if kind.isalpha() else f"({f' {kind} '.join(texts)})"


def _number(atoms: Sequence[Atom], number: Any, depth: int) -> str:
    if type(number) is Real:
        return _atom(atoms, number.atom, depth)
    if type(number) is not Size:
        return str(number)
    text = _sum(atoms, number.terms, number.constant, depth)
    is_one_atom = number.terms == ((number.terms[0][0][:1], 1),) and not number.constant
    return text if is_one_atom else f"({text})"
