"""Running a long program in pieces, so that Python gets to see Ctrl-C in between.

A step's estimated cycles can be wrong a hundredfold, so they size only its first piece, and the
clock sizes the rest. Units are independent, so the cuts change no result.
"""

import array
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from cenote.native import layouts

# Work of this many estimated cycles is short even if the estimate is far off.
SHORT_CYCLES = 2_000_000
# Threads wait for each other at the end of each piece, which is lost in the noise at this length.
PIECE_SECONDS = 0.25

Table: TypeAlias = "array.array[int]"


def step_starts(table: Table) -> range:
    end = layouts.HEADER_WORDS + table[layouts.STEP_COUNT] * layouts.STEP_WORDS
    return range(layouts.HEADER_WORDS, end, layouts.STEP_WORDS)


def estimated_cycles(table: Table) -> int:
    starts = step_starts(table)
    return sum(table[starts.start + layouts.CYCLES : starts.stop : starts.step])


def table_of(header: Table, steps: Sequence[Table]) -> Table:
    """A table that runs only these steps. Their arguments stay in the table that they are from."""
    table = header[: layouts.HEADER_WORDS]
    table[layouts.STEP_COUNT] = len(steps)
    for step in steps:
        table += step
    return table


class Pace:
    """What the runs of one plan have shown about its estimates, for its other sizes."""

    def __init__(self) -> None:
        self._short_cycles = 0.0

    def is_short(self, cycles: int) -> bool:
        return cycles <= max(SHORT_CYCLES, self._short_cycles)

    def learn(self, cycles: int, seconds: float) -> None:
        self._short_cycles = cycles * min(PIECE_SECONDS / max(seconds, 1e-6), 64)


class Pacer:
    def __init__(self, table: Table) -> None:
        self._header = table[: layouts.HEADER_WORDS]
        starts = step_starts(table)
        self._steps = [table[start : start + layouts.STEP_WORDS] for start in starts]
        # For each step, the share of a piece that one of its units takes.
        self._costs = [
            max(step[layouts.CYCLES], 1) / SHORT_CYCLES / max(step[layouts.UNITS], 1)
            for step in self._steps
        ]

    def run(self, runner: Callable[[int, bytes], None], arrays: bytes) -> float:
        """Run every step, and say how many seconds that took."""
        began = time.thread_time()  # waiting for the GIL between pieces must not count
        for parts, expected in self._pieces():
            table = table_of(self._header, [step for _, step in parts])
            start = time.perf_counter()
            runner(table.buffer_info()[0], arrays)
            taken = max(time.perf_counter() - start, 1e-6) / PIECE_SECONDS
            for index in {index for index, _ in parts}:
                self._costs[index] *= taken / expected
        return time.thread_time() - began

    def _pieces(self) -> Iterator[tuple[list[tuple[int, Table]], float]]:
        """Whole steps or parts of one, each with its step's index, and their cost together."""
        parts: list[tuple[int, Table]] = []
        total = 0.0
        for index, whole in enumerate(self._steps):
            units, tasks = whole[layouts.UNITS], whole[layouts.TASKS]
            threads, first = min(self._header[layouts.THREADS], tasks), 0
            while first < units:
                cost = self._costs[index]
                count = min(math.ceil(1 / cost / threads) * threads, units - first)
                if parts and total + count * cost > 1:
                    yield parts, total
                    parts, total = [], 0.0
                    continue  # the costs have changed
                step = whole[:]
                step[layouts.FIRST], step[layouts.UNITS] = first, count
                step[layouts.TASKS] = min(tasks, count)
                parts.append((index, step))
                first, total = first + count, total + count * cost
        if parts:
            yield parts, total
