"""Three multiply-adds from two multiplications, on cores whose adders would otherwise be idle.

Winograd's inner product (1968) is `x0*w0 + x1*w1 = (x0 + w1)*(x1 + w0) - x0*x1 - w0*w1`. The third
term is summed once for each row of inputs, and the fourth when the weights are packed. The first
two thirds of a row go in such pairs and the last third singly, which keeps the multipliers and the
adders equally busy.

`x + w` would lose the digits of the smaller, so both are brought near 1 by powers of two: each
output channel's weights, each input channel's, and each row of inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cenote.backends.cpu.codegen import F32, I32, Builder, Index, Pointer, Val
from cenote.backends.cpu.codegen.inner_product import MAX_ROWS, add_inner_products
from cenote.backends.cpu.kernels.convolution.tiles import (
    Lookahead,
    Tile,
    accumulate,
)
from cenote.backends.cpu.target import Target
from cenote.spec import FLOAT32, Array
from cenote.window import ceil_div

# The tile's time over the plain tile's. On Zen 5 it is 0.75 at best, and 1 or more if the core's
# other hardware thread is busy.
TIME_SHARE = 0.84
# Cycles to scale and sum a row of inputs: for the row, and for each of its vectors.
ROW_CYCLES, VECTOR_CYCLES = 120, 16
# A row whose mean square is not within this factor of 1 is all zeros, is not finite, or could
# underflow or overflow. Its tile takes plain sums.
ENERGY_RANGE = 2.0**80


def paired_tile(target: Target, channels: int) -> Tile:
    """Beside the totals, it holds two rows of weights, two inputs and two sums."""
    lanes = target.lanes(FLOAT32)
    needed = ceil_div(channels, lanes)
    vectors = needed if needed <= 4 else 3  # the second-level cache cannot keep up with four
    pixels = min((target.registers - 2 * vectors - 4) // vectors, MAX_ROWS)
    return Tile(pixels, vectors, lanes, (channels - 1) % (vectors * lanes) + 1)


def balance(panels: Array, inputs: Array, outputs: Array) -> None:
    """Bring packed weights, (blocks, depth, width), near 1 in place, and fill in their tables.

    `inputs` is (2, depth or more): each input's factor, and 0.5 for those that have a partner.
    `outputs` is (blocks, 2, width): each output's factor, and its sum of `-w0*w1`.
    """
    depth, paired = panels.shape[1], panels.shape[1] // 3 * 2
    with np.errstate(all="ignore"):
        sizes = np.abs(panels)
        by_output = _power_of_two(sizes.mean(1))
        by_input = _power_of_two((sizes @ _inverse(by_output)[..., None]).mean(0)[:, 0])
        by_input /= by_input.max(initial=1)
        # Rectified inputs are all positive. With these signs their `x0*x1` mostly cancel.
        by_input[1:paired:4] *= -1
        by_output = _power_of_two(np.abs(_inverse(by_input)) @ sizes / depth)
        panels *= _inverse(by_output)[:, None]
        panels *= _inverse(by_input)[:, None]
        firsts, seconds = panels[:, 0:paired:2], panels[:, 1:paired:2]
        outputs[:, 0], outputs[:, 1] = by_output, -np.einsum("bdw,bdw->bw", firsts, seconds)
    inputs[...] = 0
    inputs[0, :depth], inputs[1, :paired] = by_input, 0.5


def _power_of_two(sizes: Array) -> Array:
    """The next one up; 0 for 0, so that weights of zero leave no rounding error behind."""
    exponents = np.frexp(sizes)[1].clip(-60, 60)
    return np.asarray(np.ldexp((sizes != 0).astype(FLOAT32), exponents))


def _inverse(factors: Array) -> Array:
    return np.where(factors == 0, 0, 1 / factors)


class Sum:
    """A sum of products in several parts, taken in turn, so that none waits for the one before."""

    def __init__(self, k: Builder, lanes: int) -> None:
        self._parts = [k.variable(k.const(F32.times(lanes), 0)) for _ in range(3)]

    def add(self, a: Val, b: Val) -> None:
        oldest, *others = (part.value for part in self._parts)
        for part, value in zip(self._parts, [*others, a.k.fma(a, b, oldest)], strict=True):
            part.value = value

    def total(self) -> Val:
        first, *others = (part.value for part in self._parts)
        return first.k.across_lanes(sum(others, first), Val.__add__)


class Row(NamedTuple):
    """What the tile needs to know of a row of inputs. It is stored in the row's last places."""

    factor: Val
    correction: Val
    """The sum of `x0*x1`, or NaN if the row cannot go in pairs."""

    @classmethod
    def load(cls, end: Pointer) -> Row:
        return cls(end[-2], end[-1])

    def store(self, end: Pointer) -> None:
        end[-2], end[-1] = self


def normalise(
    k: Builder, row: Pointer, lanes: int, depth: Val, squares: Val, halves: Pointer
) -> Row:
    """Bring a row near 1 in place. It goes on with zeros to a whole number of vectors."""
    energy = squares * (1 / depth.to(F32))
    is_tame = (energy > 1 / ENERGY_RANGE) & (energy < ENERGY_RANGE)
    exponent = k.select(is_tame, ((energy.bitcast(I32) >> 23) - 125) >> 1, 0)
    factor, inverse = (((127 + n) << 23).bitcast(F32) for n in (exponent, -exponent))
    total = Sum(k, lanes)
    with k.loop(0, depth, lanes, nonempty=True) as offset:
        x = (row + offset).load(lanes) * inverse
        (row + offset).store(x)
        partners = x.shuffle([lane ^ 1 for lane in range(lanes)])
        total.add(x * (halves + offset).load(lanes), partners)
    return Row(factor, k.select(is_tame, total.total(), np.nan))


def multiply_rows(
    k: Builder,
    tile: Tile,
    vectors: int,
    rows: Sequence[Pointer],
    pitch: Index,
    weights: Pointer,
    outputs: Pointer,
    depth: Val,
    lookahead: Lookahead,
) -> list[list[Val]]:
    """Normalised rows by a balanced panel, short of each output's factor."""
    corrections = [Row.load(row + pitch).correction for row in rows]
    is_plain = sum(corrections[1:], corrections[0]).is_nan()
    by_weights = [
        (outputs + (tile.width + v * tile.lanes)).load(tile.lanes) for v in range(vectors)
    ]
    totals = tile.totals(k, FLOAT32, [None] * vectors)
    steps = k.select(is_plain, 0, depth // 3)
    with k.when(~is_plain):
        for row, line in zip(rows, totals, strict=True):
            correction = Row.load(row + pitch).correction
            for total, start in zip(line, by_weights, strict=True):
                total.value = start - correction
        fetched, half = lookahead.start + lookahead.position.value, (3 * lookahead.step + 1) >> 1
        add_inner_products(totals, rows, weights, tile.width, steps, fetched, half)
        lookahead.position.value += 2 * half * steps
    with k.when((done := 3 * steps) < depth):
        rest = [row + done for row in rows]
        accumulate(k, tile, totals, rest, weights + done * tile.width, depth - done, None)
    factors = (Row.load(row + pitch).factor for row in rows)
    return [
        [total.value * factor for total in line]
        for line, factor in zip(totals, factors, strict=True)
    ]
