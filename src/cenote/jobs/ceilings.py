"""How fast this machine can multiply and read, measured with the kernels' own instructions."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import Type
from cenote.backends.cpu.codegen.dots import Dot
from cenote.backends.cpu.kernel import Call, Kernel, KernelBuilder
from cenote.backends.cpu.link import program_of
from cenote.backends.cpu.target import Target, cache_bytes, current_target
from cenote.backends.protocol import Step
from cenote.native import pool
from cenote.spec import FLOAT32, INT32

# Enough independent sums to cover an instruction's latency, and few enough for 16 registers.
_WAYS = 12
_ROUNDS = 200_000
_READ_BYTES = 128 << 20
_TRIES = 5


@dataclass(frozen=True)
class Multiplying(Kernel):
    dot: Dot

    def emit(self, k: KernelBuilder) -> None:
        lanes, sums = k.target.lanes(FLOAT32), self.dot.sums(FLOAT32)
        words = k["data"].cast(FLOAT32 if self.dot is Dot.PLAIN else INT32)
        x, w = words.load(lanes), (words + lanes).load(lanes)
        totals = [k.variable((k["data"].cast(sums) + i * lanes).load(lanes)) for i in range(_WAYS)]
        with k.units(), k.loop(_ROUNDS, nonempty=True):
            for total in totals:
                # Where the products are an instruction of their own, LLVM would work them out once.
                fresh = total.value if self.dot.saturates(k.target) else x
                total.value = self.dot.add(total.value, fresh, w)
        for i, total in enumerate(totals):
            (k.scratch(sums) + i * lanes).store(total.value)


@dataclass(frozen=True)
class Reading(Kernel):
    """A unit reads its own part of the data, several times."""

    def emit(self, k: KernelBuilder) -> None:
        lanes = k.target.lanes(INT32)
        totals = [k.variable(k.const(Type.of(INT32, lanes), 0)) for _ in range(4)]
        with k.units() as unit, k.loop(k["passes"]), k.loop(0, k["part"], 4 * lanes) as offset:
            start = k["data"] + (unit * k["part"] + offset)
            for i, total in enumerate(totals):
                total.value += (start + i * lanes).load(lanes)
        for i, total in enumerate(totals):
            (k.scratch(INT32) + i * lanes).store(total.value)


class Ceilings(NamedTuple):
    """All are for one second, and for all the threads together."""

    operations: dict[str, float]
    """By the dtype that is multiplied."""
    cache_bytes: float
    """Read from the cores' own caches."""
    memory_bytes: float
    """Read from as much memory as the model touches."""

    def least_seconds(self, step: Step) -> float:
        """What a step would take at the limit that binds it. Winograd can beat that."""
        dtype = next((name for name in self.operations if name in step.kernel), "float32")
        cached = min(step.nbytes - step.weight_bytes, cache_bytes())
        reading = cached / self.cache_bytes + (step.nbytes - cached) / self.memory_bytes
        return max(step.flops / self.operations[dtype], reading)


def _seconds(call: Call, target: Target, threads: int) -> float:
    program, times = program_of([call], target, threads), []
    for _ in range(_TRIES):
        start = time.perf_counter()
        program.run([])
        times.append(time.perf_counter() - start)
    return min(times)


def measure(threads: int, footprint: int) -> Ceilings:
    target = current_target()
    footprint = max(min(footprint, _READ_BYTES), cache_bytes() * threads)
    data = pool.allocate((footprint // 4,), INT32)
    data[...] = 0

    def rate(work: int, kernel: Kernel, **arguments: int) -> float:
        call = Call(kernel, threads, 1e9, 1024, {"data": View.of(data), **arguments})
        return work * threads / _seconds(call, target, threads)

    def reading(nbytes: int) -> float:
        part, passes = nbytes // 256 * 64, max(_READ_BYTES // 4 // nbytes, 1)
        return rate(4 * part * passes, Reading(), part=part, passes=passes)

    dots = {"float32": Dot.PLAIN}
    if "bf16" in target.extensions:
        dots["bfloat16"] = Dot.HALVES
    if target.arch == "x86_64" or "dotprod" in target.extensions:
        dots["int8"] = Dot.BYTES
    products = _ROUNDS * _WAYS * target.lanes(FLOAT32)
    return Ceilings(
        {name: rate(2 * products * dot.group, Multiplying(dot)) for name, dot in dots.items()},
        reading(cache_bytes() // 2),
        reading(footprint // threads),
    )
