"""The register tile: pixels × vectors of output channels, summed over a run of input channels.

            weights: one row of `vectors` a step
                     +--------+--------+
    x[0], broadcast  | total  | total  |
    x[1], broadcast  | total  | total  |    each total += x[p] * weights[v]
    ...              +--------+--------+

Weights are packed so that a *panel*, all that one block of output channels needs, is read in order.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cenote.backends.cpu.codegen import I32, Builder, Index, Pointer, Type, Val, Variable, dots
from cenote.backends.cpu.codegen.dots import LEAST_LANES, Dot
from cenote.backends.cpu.kernel import KernelBuilder
from cenote.backends.cpu.target import Target, cache_bytes
from cenote.sizes import hint, is_free, least, most, require, surely
from cenote.spec import DType
from cenote.window import ceil_div

# Each pixel's address takes a general register, and x86 has about eight to spare.
MAX_PIXELS = 8
# Totals are rearranged before and after each run of paired words, which a short run does not repay.
LEAST_PAIRED_WORDS = 8
# A plan for many sizes takes tiles that still fit when the pixels are this many times fewer.
SHRINKING = 4

Totals = list[list[Variable]]


def _height(pixels: int, tallest: int) -> int:
    """A last tile overlaps the one before it, so there must be pixels for one at least."""
    if is_free(pixels):
        short = (n for n in (tallest, 4, 2) if n <= tallest and SHRINKING * n <= hint(pixels))
        height = next(short, 2 if surely(least(pixels, 2), 2) else 1)
        require(pixels >= height)
        return height
    tallest = min(tallest, pixels)
    # A quarter pixel stands for a tile's fixed cost. Among many tiles that is too little to be
    # worth another kernel.
    heights = range(tallest, max(tallest - 3, 0), -1) if pixels < 24 * tallest else [tallest]
    return min(heights, key=lambda n: ceil_div(pixels, n) * (n + 0.25))


class Tile(NamedTuple):
    pixels: int
    vectors: int
    lanes: int
    last: int
    """The channels in the last block, or 0 if only the run knows, from `k["outputs"]`."""
    dot: Dot = Dot.PLAIN
    paired: bool = False
    """Whether a step takes two pixels by two channels by two words, with Arm's matrix products.
    Each channel's two words then lie side by side in a panel."""

    @classmethod
    def choose(
        cls,
        target: Target,
        dtype: DType,
        pixels: int,
        channels: int,
        dot: Dot = Dot.PLAIN,
        *,
        is_tall: bool = False,
    ) -> "Tile":
        """The width depends on the channels alone, so packed weights suit every input size.

        One that `is_tall` reads the weights fewer times, and may end on a narrower block.
        """
        if is_free(channels):  # as in attention
            usual = 2 * target.lanes(dot.sums(dtype))
            return cls.choose(target, dtype, pixels, usual, dot)._replace(last=0)
        fewest = 1 if dot is Dot.PLAIN else LEAST_LANES
        lanes = min(target.lanes(dot.sums(dtype)), max(1 << (channels - 1).bit_length(), fewest))
        needed = ceil_div(channels, lanes)
        # With 32 registers 6×4, 8×3 and 5×5 fit; with 16, 6×2 and 4×3. All load less than they
        # multiply. Among them, take the one whose last block is the fullest.
        choices = (3,) if is_tall else (4, 3, 5) if target.registers == 32 else (2, 3)
        vectors = needed if needed <= max(choices) else min(choices, key=lambda n: -needed % n)
        free = target.registers - vectors - 1 - dot.spare_registers(target)
        height = _height(pixels, min(free // vectors, MAX_PIXELS))
        return cls(height, vectors, lanes, (channels - 1) % (vectors * lanes) + 1, dot)

    def for_runs(self, target: Target, numbers: int) -> "Tile":
        """This tile, paired if it may be where each `accumulate` sums so many products."""
        words, rest = divmod(numbers, self.dot.group)
        if not self.dot.has_matrices(target) or rest or words % 2 or words < LEAST_PAIRED_WORDS:
            return self
        return self._replace(pixels=max(self.pixels // 2 * 2, 1), paired=True)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def block_count(self, channels: int) -> int:
        return ceil_div(channels, self.width)

    def blocks(self, k: KernelBuilder, is_last: Val) -> Iterator[Sequence[Index]]:
        """Writes the code for a whole block, and for a narrower last one: each vector's lanes."""
        for last in k.either(is_last) if self.last < self.width else [False]:
            if last and not self.last:
                left = (k["outputs"] - 1) % self.width + 1
                starts = range(0, self.width, self.lanes)
                yield [k.minimum(k.maximum(left - start, 0), self.lanes) for start in starts]
                continue
            channels = self.last if last else self.width
            yield [min(self.lanes, channels - start) for start in range(0, channels, self.lanes)]

    def totals(self, k: Builder, dtype: DType, initial: Sequence[Val | None]) -> Totals:
        zero = k.const(Type.of(self.dot.sums(dtype), self.lanes), 0)
        row = [zero if value is None else value for value in initial]
        return [[k.variable(value) for value in row] for _ in range(self.pixels)]

    def __str__(self) -> str:
        return f"{self.pixels}×{self.width}{self.dot.label}{' paired' * self.paired}"


class Lookahead(NamedTuple):
    """Fetches the next panel, a little each step, while the tiles go over the present one.

    Otherwise the first tile of each panel would wait for memory, and the others leave it idle.
    """

    start: Pointer
    position: Variable
    step: Val

    @classmethod
    def of(cls, start: Pointer, step: Val) -> "Lookahead":
        return cls(start, start.k.variable(0), step)

    def advance(self) -> None:
        (self.start + self.position.value).prefetch(level=2)
        self.position.value += self.step


def lookahead_step(tile: Tile, tiles: int, panel_bytes: int) -> int:
    """Elements a step, or 0 where the next panel would only push the present one out."""
    fits = hint(tiles) > 1 and hint(panel_bytes) <= cache_bytes()
    return ceil_div(tile.width, tiles) if fits else 0


def accumulate(
    k: Builder,
    tile: Tile,
    totals: Totals,
    rows: Sequence[Pointer],
    weights: Pointer,
    depth: Index,
    lookahead: Lookahead | None,
    *,
    half_word: bool = False,
) -> None:
    """`totals[p][v] += sum(rows[p][i] * weights[i][v] for i < depth)`, where `depth > 0`.

    Where the tile's dot takes several numbers a lane, `i` counts words of them. With
    `half_word`, only the first half of a row's last word is read.
    """
    rows = [row.cast(weights.dtype) for row in rows]
    if tile.paired:
        _accumulate_pairs(k, tile, totals, rows, weights, depth, lookahead)
        return

    def step(i: Index, read: Callable[[Pointer], Val]) -> None:
        panel_row = weights + i * tile.width
        columns = [(panel_row + v * tile.lanes).load(tile.lanes) for v in range(len(totals[0]))]
        for row, line in zip(rows, totals, strict=True):
            x = read(row + i).splat(tile.lanes)
            for total, column in zip(line, columns, strict=True):
                total.value = tile.dot.add(total.value, x, column)
        if lookahead is not None:
            lookahead.advance()

    whole = depth - 1 if half_word else depth
    with k.loop(whole, nonempty=not half_word) as i:
        step(i, Pointer.load)
    if half_word:
        step(whole, lambda word: word.cast(np.dtype(np.uint16)).load().to(I32))


def _accumulate_pairs(
    k: Builder,
    tile: Tile,
    totals: Totals,
    rows: Sequence[Pointer],
    weights: Pointer,
    depth: Index,
    lookahead: Lookahead | None,
) -> None:
    if len(rows) == 1:  # it is paired with a copy of itself
        rows, totals = [*rows, *rows], [*totals, [k.variable(total.value) for total in totals[0]]]
    firsts = range(0, len(rows), 2)

    def exchange() -> None:
        """Between a pixel's four channels in each vector, and two pixels' two channels."""
        for p in firsts:
            for upper, lower in zip(totals[p], totals[p + 1], strict=True):
                a, b = upper.value, lower.value
                upper.value, lower.value = a.shuffle([0, 1, 4, 5], b), a.shuffle([2, 3, 6, 7], b)

    exchange()
    with k.loop(0, depth, 2, nonempty=True) as i:
        xs = [(rows[p] + i).load(2).shuffle(range(4), (rows[p + 1] + i).load(2)) for p in firsts]
        for v in range(len(totals[0])):
            for half in (0, 1):
                column = (weights + i * tile.width + (2 * v + half) * 4).load(4)
                for p, x in zip(firsts, xs, strict=True):
                    total = totals[p + half][v]
                    total.value = dots.matrix_product(tile.dot, total.value, x, column)
        if lookahead is not None:
            lookahead.advance()
            lookahead.advance()
    exchange()


def choose_span(
    tile: Tile, pixels: int, pixel_bytes: int, weight_bytes: int, other_units: int, threads: int
) -> int:
    """How many pixels a unit covers. Each of its blocks reads them again, from cache.

    Weights that outgrow the cache are read again for every span, so then spans are long.
    """
    cache = cache_bytes()
    budget = cache // 2 if hint(weight_bytes) > cache // 2 else cache // 32
    tiles = ceil_div(pixels, tile.pixels)
    longest = most(budget // (tile.pixels * most(pixel_bytes, 256)), 4)
    spans = ceil_div(tiles, longest)
    if threads > 1:
        spans = most(spans, ceil_div(4 * threads, other_units))
    return ceil_div(tiles, spans) * tile.pixels
