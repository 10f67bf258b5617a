"""Uniform random numbers, hashed from their positions."""

from dataclasses import dataclass

from cenote.backends.cpu.codegen import F32, I32, U32, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.mapping import UNIT_ELEMENTS
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.random import MIX_ROUNDS, Noise, Uniform
from cenote.window import ceil_div


def _mix(bits: Val) -> Val:
    for shift, multiplier in MIX_ROUNDS:
        bits = (bits ^ bits >> shift) * multiplier
    return bits


@dataclass(frozen=True)
class Draw(Kernel):
    def emit(self, k: KernelBuilder) -> None:
        lanes, first = k.target.lanes(k["y"].dtype), k.begin * UNIT_ELEMENTS
        added, mixed_in = k["key"][0], k["key"][1]
        for offset, count in k.vectors(k.minimum(k.end * UNIT_ELEMENTS, k["size"]) - first, lanes):
            positions = k.iota(lanes, U32) + (first + offset).to(U32)
            bits = _mix(_mix(positions + added) ^ mixed_in) >> 8
            (k["y"] + first + offset).store(bits.to(I32).to(F32) * 2.0**-24, count)


@dataclass(frozen=True)
class Reseed(Kernel):
    def emit(self, k: KernelBuilder) -> None:
        now = k.clock() + k["salt"]
        low = _mix(now.to(U32))
        k["fresh"][0], k["fresh"][1] = (
            k["key"][0] ^ low,
            k["key"][1] ^ _mix((now >> 32).to(U32) ^ low),
        )


@lowers(Uniform, Noise, dtypes=["uint32"])
def lower_uniform(lowering: Lowering, node: Node) -> None:
    key, y = lowering.dense(node.inputs[0]), lowering.output(node.output)
    if isinstance(node.op, Noise):
        # Arm's clock may not tick between two nodes, so each has its own salt.
        fresh, salt = lowering.temporary(*key.spec), len(lowering.steps) << 40
        lowering.call(Reseed(), 1, 100, key=key, fresh=fresh, salt=salt)
        key = fresh
    lowering.call(Draw(), ceil_div(y.size, UNIT_ELEMENTS), y.size, key=key, y=y, size=y.size)
