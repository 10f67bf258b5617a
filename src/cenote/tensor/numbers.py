"""Checking the plain numbers that layers, losses and optimizers take."""

import math
import numbers

from cenote.errors import ArgumentError
from cenote.sizes import as_index


def is_real(value: object) -> bool:
    return type(value) is float or (type(value) is not bool and isinstance(value, numbers.Real))


def real(
    value: object, name: str, low: float = -math.inf, high: float = math.inf, *, below: bool = False
) -> float:
    """`value` as a float from `low` to `high`, or with `below` short of `high`."""
    number = float(value) if is_real(value) else math.nan  # type: ignore[arg-type]
    if not low <= number <= high or (below and number == high):
        span = f" from {low:g}" if low > -math.inf else ""
        if high < math.inf:
            span += f" to {'below ' * below}{high:g}"
        raise ArgumentError(f"{name}={value!r} cannot be used; give a number{span}")
    return number


def whole(value: object, name: str, least: int = 1) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or as_index(value) < least
    ):
        raise ArgumentError(f"{name}={value!r} cannot be used; give a whole number from {least}")
    return as_index(value)
