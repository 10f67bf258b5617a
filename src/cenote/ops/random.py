"""Random numbers as a function of a key and a position, so the same on any device or threads."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.base import Op
from cenote.spec import FLOAT32, Array, Shape, Spec, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term

KEY = Spec((2,), np.dtype(np.uint32))

# The finalizer of MurmurHash3: each (shift, multiplier) is `h = (h ^ h >> shift) * multiplier`.
MIX_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1))


def _mix(bits: Array) -> Array:
    for shift, multiplier in MIX_ROUNDS:
        bits = (bits ^ bits >> shift) * np.uint32(multiplier)
    return bits


@dataclass(frozen=True)
class Uniform(Op):
    """float32 in [0, 1): element `i` is `(mix(mix(i + key[0]) ^ key[1]) >> 8) / 2**24`."""

    shape: Shape

    def infer(self, key: Spec) -> Spec:
        self.require(key == KEY, f"the key is {key}; it must be {KEY}")
        return Spec(self.shape, FLOAT32)

    def reference(self, key: Array) -> Any:
        positions = np.arange(math.prod(self.shape)).astype(np.uint32)
        bits = _mix(_mix(positions + key[0]) ^ key[1])
        return ((bits >> 8) / 2**24).reshape(self.shape)


@dataclass(frozen=True)
class Noise(Uniform):
    """Other numbers on every run. They come from a clock, so they are not for secrets."""

    is_pure = False

    def reference(self, key: Array) -> Any:
        return super().reference(key ^ np.array([time.perf_counter_ns()]).view(np.uint32))


@dataclass(frozen=True)
class Dropout(Op):
    """Zeroes each element with probability `rate`, and scales the rest to keep the mean.

    One draw serves all places along the `shared` axes. Backward draws the mask again from the key.
    """

    rate: float
    shared: tuple[int, ...] = ()

    def infer(self, x: Spec, key: Spec) -> Spec:
        self.require(is_float(x.dtype), f"the input is {x.dtype}; cast it to a float dtype")
        self._draws(x.shape).infer(key)
        return x

    def _draws(self, shape: Shape) -> Uniform:
        return Uniform(tuple(1 if i in self.shared else n for i, n in enumerate(shape)))

    @property
    def _gain(self) -> float:
        return 1 / (1 - self.rate) if self.rate < 1 else 0.0

    def reference(self, x: Array, key: Array) -> Any:
        (draws,) = self._draws(x.shape).evaluate([key])
        return x * np.where(draws >= np.float32(self.rate), self._gain, 0).astype(x.dtype)

    def expand(self, x: Term, key: Term) -> Sequence[Term]:
        return (x * x.lift(self._gain).where(key.apply(self._draws(x.shape)) >= self.rate, 0),)

    def gradient(self, dy: Term, y: Term, x: Term, key: Term) -> Sequence[Term | None]:
        return dy.apply(self, key), None
