"""A long window that moves along a signal one cell at a time, at a cost that ignores its length.

It is van Herk's method with scans in registers. The windows of a block all hold the cell at the
block's end, so each is a suffix of the block merged with a prefix of what follows. Nothing is
subtracted, so sums do not drift and a NaN stays in its own windows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from cenote.backends.cpu.codegen import Index, Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.pooling.folds import (
    Fold,
    Folder,
    Running,
    State,
    attempts,
    shuffled,
)
from cenote.backends.cpu.kernels.pooling.layout import Pooling
from cenote.backends.cpu.kernels.pooling.spans import Span, lanes_between, read_window
from cenote.window import Axis, ceil_div

# A unit is about this many windows, or one block.
UNIT_WINDOWS = 4096
AHEAD_BYTES = 2048


@dataclass(frozen=True)
class RollingPool(Kernel):
    fold: Fold
    lanes: int

    def __str__(self) -> str:
        return f"rolling {self.fold}"

    def emit(self, k: KernelBuilder) -> None:
        (span,), (block, blocks) = read_window(k, ["plain"]), k["blocks"]
        span = span._replace(stride=k.index(1))
        # Shifted in as a constant, a 0 becomes `vexpand`, which on Zen awaits its own last result.
        kept = _Kept(k, self.fold, self.lanes)
        kept[-self.lanes] = Folder(k, self.fold).neutral(self.lanes)
        with k.units() as unit:
            outer, piece = k.unravel(unit, [k["outer"], k.ceil_div(span.length, block * blocks)])
            start = piece * block * blocks
            stop = k.minimum(start + block * blocks, span.length)
            for folder in attempts(k, self.fold, self.lanes):
                with k.loop(start, stop, block, nonempty=True) as first:
                    end = span.start(first) + block + span.kernel + self.lanes
                    for is_inner in k.either((span.start(first) >= 0) & (end <= span.size)):
                        _Block(folder, kept, self.lanes, span, outer, first, is_inner).run(block)


@dataclass(frozen=True)
class _Kept:
    """States in scratch memory: a neutral one, and from 0 on a block's suffixes."""

    k: KernelBuilder
    fold: Fold
    lanes: int

    def _parts(self, at: Index) -> Iterator[Pointer]:
        dtypes = self.fold.dtypes
        for part, dtype in enumerate(dtypes):
            yield self.k.scratch(dtype) + ((at + self.lanes) * len(dtypes) + part * self.lanes)

    def __getitem__(self, at: Index) -> State:
        return tuple(part.load(self.lanes) for part in self._parts(at))

    def __setitem__(self, at: Index, state: State) -> None:
        for part, value in zip(self._parts(at), state, strict=True):
            part.store(value)


@dataclass(frozen=True)
class _Block:
    """Windows from `first` on. Offsets count from that window, or from its first cell."""

    folder: Folder
    kept: _Kept
    lanes: int
    span: Span
    outer: Val
    first: Val
    is_inner: bool
    """Whether all that it reads is in the input, so that nothing needs a mask."""

    def run(self, windows: Val) -> None:
        folder, k, lanes = self.folder, self.folder.k, self.lanes
        total = Running(folder.neutral(lanes))
        with k.loop(0, windows, lanes, nonempty=True) as done:
            at = windows - lanes - done
            self.kept[at] = self._scan(total, self._read(at), backwards=True)
        # The cells between the block and the first window's last one are in every window.
        total.state, last = folder.neutral(lanes), self.span.kernel - 1
        with k.loop(windows, last, lanes) as at:
            shared = folder.only(lanes_between(k, lanes, 0, last - at), self._read(at))
            total.state = folder.merge(total.state, shared)
        total.state = tuple(part.splat(lanes) for part in folder.across_lanes(total.state))
        with k.loop(0, windows, lanes, nonempty=True) as at:
            prefixes = self._scan(total, self._read(last + at, prefetch=True), backwards=False)
            self._store(at, folder.merge(self.kept[at], prefixes))

    def _read(self, at: Val, *, prefetch: bool = False) -> State:
        folder, k, span = self.folder, self.folder.k, self.span
        cell = span.start(self.first) + at
        source: Pointer = k["x"] + (self.outer * span.size + cell)
        if prefetch:
            (source + AHEAD_BYTES // source.dtype.itemsize).prefetch()
        inside = None if self.is_inner else lanes_between(k, self.lanes, -cell, span.size - cell)
        (state,) = folder.lift([source.load(self.lanes, inside)], [0])
        return state if inside is None else folder.only(inside, state)

    def _scan(self, total: Running, state: State, *, backwards: bool) -> State:
        """Each lane merged with those before it and with `total`, which then takes in them all."""
        folder, lanes, neutral = self.folder, self.lanes, self.kept[-self.lanes]
        for shift in (1 << n for n in range(lanes.bit_length() - 1)):
            low, start, high = (
                (state, shift, neutral) if backwards else (neutral, lanes - shift, state)
            )
            state = folder.merge(shuffled(low, range(start, start + lanes), high), state)
        before = total.state
        total.state = folder.merge(before, shuffled(state, [0 if backwards else lanes - 1] * lanes))
        return folder.merge(before, state)

    def _store(self, at: Val, state: State) -> None:
        folder, k, span, window = self.folder, self.folder.k, self.span, self.first + at
        pixel = self.outer * span.length + window
        if self.is_inner:
            folder.store(state, pixel, 0, folder.divisor(span.kernel))
            return
        divisor = folder.divisor(span.divisor(k.iota(self.lanes) + window))
        folder.store(
            state, pixel, 0, divisor, lanes_between(k, self.lanes, 0, span.length - window)
        )


def plan_rolling(pooling: Pooling) -> bool:
    layout, lanes, (axis, *others) = pooling.layout, pooling.lanes, pooling.layout.window
    if others or layout.channels > 1 or pooling.fold.index_dtype or not pooling.is_dense:
        return False
    if not isinstance(axis, Axis) or (axis.stride, axis.dilation) != (1, 1):
        return False
    # Two scans take 2 log2(lanes) steps, where the wide kernel takes log2(kernel).
    if axis.kernel <= max(lanes * lanes // 4, lanes) or axis.kernel > axis.size:
        return False
    block = min((axis.kernel - 1) // lanes, ceil_div(axis.length, lanes)) * lanes
    blocks, dtypes = max(UNIT_WINDOWS // block, 1), pooling.fold.dtypes
    pooling = pooling.with_fixed_divisor()
    pooling.call(
        RollingPool(pooling.fold, lanes),
        layout.outer * ceil_div(axis.length, block * blocks),
        layout.inputs / lanes * 16 * len(dtypes),
        (block + lanes) * sum(dtype.itemsize for dtype in dtypes),
        blocks=(block, blocks),
    )
    return True
