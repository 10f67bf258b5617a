"""Which function is converting a tensor to an array, where NumPy has no protocol that says."""

import dis
import functools
from types import CodeType, FrameType

_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_NAME")


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def converter(frame: FrameType) -> tuple[str, int]:
    """The name that was called from outside NumPy, and how many frames above `frame` that was.

    The name is empty for cenote's own calls, and where the code does not show one.
    """
    depth = 0
    while _package(frame) == "numpy" and frame.f_back:
        frame, depth = frame.f_back, depth + 1
    return "" if _package(frame) == "cenote" else _callee(frame.f_code, frame.f_lasti), depth


@functools.lru_cache(maxsize=256)
def _callee(code: CodeType, offset: int) -> str:
    """A function in C has no frame, but its name starts in the source where the call does."""
    names, start = {}, None
    for instruction in dis.get_instructions(code):
        if instruction.offset > offset:
            break
        place = instruction.positions
        start = (place.lineno, place.col_offset) if place else None
        if instruction.opname in _LOADS and start and None not in start:
            names[start] = str(instruction.argval)
    return names.get(start, "") if start else ""
