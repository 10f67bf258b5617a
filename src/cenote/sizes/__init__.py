"""Sizes that record what is done with them, so that one plan can serve many.

A `Size` stands in a shape where an `int` would. Arithmetic on it gives another, and leaves an
expression. A comparison gives its true answer for this run, and leaves a condition. Whatever needs
a real `int` (indexing, `range`, hashing, NumPy) leaves the condition that the size is just that
number. So code that knows nothing of this makes a plan narrower, and never wrong.

The functions here take plain numbers too, and type checkers see only those.
"""

from cenote.sizes.choices import (
    any_free,
    as_index,
    bounds,
    clamped_parts,
    fits,
    hint,
    is_free,
    least,
    matches,
    most,
    pinned,
    plainest,
    require,
    single,
    surely,
)
from cenote.sizes.record import Record
from cenote.sizes.spans import length_of, sliced, span

__all__ = [
    "Record",
    "any_free",
    "as_index",
    "bounds",
    "clamped_parts",
    "fits",
    "hint",
    "is_free",
    "least",
    "length_of",
    "matches",
    "most",
    "pinned",
    "plainest",
    "require",
    "single",
    "sliced",
    "span",
    "surely",
]
