"""What a C program sees of a model."""

import enum
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cenote.spec import Spec


class Status(enum.IntEnum):
    OK = 0
    ERROR_ARGUMENT = 1
    ERROR_CPU = 2
    ERROR_SIZES = 3
    ERROR_THREADS = 4
    ERROR_INDEX = 5


class FreeAxis(NamedTuple):
    input: int
    axis: int
    name: str


class Interface(NamedTuple):
    prefix: str
    inputs: Sequence[tuple[str, Spec]]
    outputs: Sequence[tuple[str, Spec]]
    max_threads: int
    notes: Mapping[str, str]
    free: Sequence[FreeAxis] = ()
    """The sizes that the second pair of functions takes. Without any, there is no such pair."""

    @property
    def usual_sizes(self) -> list[int]:
        return [self.inputs[input][1].shape[axis] for input, axis, _ in self.free]

    @property
    def output_axes(self) -> int:
        return sum(spec.ndim for _, spec in self.outputs)


def prefix_for(name: str) -> str:
    """A C identifier that neither C nor C++ keeps for itself."""
    plain = "".join(x for x in unicodedata.normalize("NFKD", name) if not unicodedata.combining(x))
    spelled = re.sub(r"[^\W\x00-\x7f]", lambda match: f"u{ord(match[0]):04x}", plain)
    words = re.findall(r"[A-Za-z0-9]+", spelled)
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])
