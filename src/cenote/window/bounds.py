"""How far a window may go, so that a slip of a few digits fails at once."""

from collections.abc import Sequence

from cenote.errors import ArgumentError
from cenote.sizes import hint, most
from cenote.window.geometry import AdaptiveAxis, PoolAxis

# A kernel nests a loop for each axis, and compiling deep nests takes seconds.
MAX_AXES = 12
# How far pads and adaptive sizes may go beyond the input's own size. Tables and row buffers grow
# with them, and would take all the memory before they failed.
MAX_EXCESS = 2**16
# Keeps a position, times the bytes between rows, within 64 bits.
MAX_STEP = 2**31


def check_bounds(caller: str, window: Sequence[PoolAxis]) -> None:
    if len(window) > MAX_AXES:
        raise ArgumentError(
            f"{caller}: the window has {len(window)} axes; slide it along {MAX_AXES} at most"
        )
    for axis in window:
        limit = most(axis.size, MAX_EXCESS)
        if isinstance(axis, AdaptiveAxis):
            numbers = [("output_size", axis.length, limit)]
        else:
            numbers = [
                ("stride", axis.stride, most(axis.size, MAX_STEP)),
                ("dilation", axis.dilation, most(axis.size, MAX_STEP)),
                ("padding", most(axis.before, axis.after), limit),
                ("the kernel's reach past the padding", axis.overhang - axis.after, limit),
            ]
        for name, value, highest in numbers:
            if hint(value) > hint(highest):
                raise ArgumentError(
                    f"{caller}: {name} comes to {value} on an axis of size {axis.size}; "
                    f"keep it to {highest} at most"
                )
