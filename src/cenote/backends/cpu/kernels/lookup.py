"""A table of 256 bytes, held in registers and applied to a whole vector of bytes at once."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from cenote.backends.cpu.codegen import Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.mapping import UNIT_ELEMENTS
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.quantized import Lookup
from cenote.sizes import least
from cenote.spec import BYTE, CODES
from cenote.window import ceil_div

_SHUFFLES = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}

Reader = Callable[[Val], Val]


def _by_permutes(table: Pointer, lanes: int) -> Reader:
    k, quarters = table.k, [(table + start).load(64) for start in range(0, 256, 64)]

    def read(codes: Val) -> Val:
        low, high = (
            k.call(codes.type, "llvm.x86.avx512.vpermi2var.qi.512", first, codes, second)
            for first, second in (quarters[:2], quarters[2:])
        )
        return k.select(codes >= 128, high, low)

    return read


def _by_shuffles(table: Pointer, lanes: int) -> Reader:
    """A shuffle reads 16 entries, and gives 0 for a negative index.

    So with each 16 stored as their XOR with the 16 before, the shuffles of a code less 0, 16, 32
    and so on combine to its entry.
    """
    k, spread = table.k, [lane % 16 for lane in range(lanes)]
    halves = []
    for half in (0, 128):
        rows = [(table + (half + start)).load(16).shuffle(spread) for start in range(0, 128, 16)]
        halves.append([rows[0], *itertools.starmap(operator.xor, itertools.pairwise(rows))])

    def read(codes: Val) -> Val:
        indices = [(codes & 127) - start for start in range(0, 128, 16)]
        shuffle = functools.partial(k.call, codes.type, f"llvm.x86.{_SHUFFLES[lanes]}")
        low, high = (functools.reduce(operator.xor, map(shuffle, rows, indices)) for rows in halves)
        return k.select(codes >= 128, high, low)

    return read


def _by_tables(table: Pointer, lanes: int) -> Reader:
    k, rows = table.k, [(table + start).load(16) for start in range(0, 256, 16)]

    def read(codes: Val) -> Val:
        result = codes
        for start in range(0, 16, 4):  # an index past its 64 entries keeps the result so far
            operands = result, *rows[start : start + 4], codes - 16 * start
            result = k.call(codes.type, "llvm.aarch64.neon.tbx4.v16i8", *operands)
        return result

    return read


@dataclass(frozen=True)
class TableLookup(Kernel):
    """A unit is some rows, or a piece of a long one."""

    def emit(self, k: KernelBuilder) -> None:
        lanes, (height, width), (rows, columns) = k.target.vector_bytes, k["shape"], k["unit"]
        x86 = _by_permutes if "vbmi" in k.target.extensions else _by_shuffles
        read = (x86 if k.target.arch == "x86_64" else _by_tables)(k["table"], lanes)
        with k.units() as unit:
            band, piece = k.unravel(unit, [0, k.ceil_div(width, columns)])
            left = piece * columns
            with k.loop(band * rows, k.minimum((band + 1) * rows, height), nonempty=True) as row:
                x, y = (k[name] + (row * k[f"{name}_pitch"] + left) for name in "xy")
                for offset, count in k.vectors(k.minimum(width - left, columns), lanes):
                    (y + offset).store(read((x + offset).load(lanes, count)), count)

    def __str__(self) -> str:
        return "table"


@lowers(Lookup, dtypes=CODES)
def lower_lookup(lowering: Lowering, node: Node) -> None:
    codes, table = node.inputs
    views = [lowering.rows(codes), lowering.output(node.output, pitched=True)]
    shape = (math.prod(codes.shape[:-1]), math.prod(codes.shape[-1:]))
    if all(view.is_dense for view in views):
        shape = (1, codes.spec.size)
    x, y = (view.reshaped(shape)._replace(dtype=BYTE) for view in views)
    columns = least(shape[1], UNIT_ELEMENTS)
    rows = UNIT_ELEMENTS // columns
    lowering.call(
        TableLookup(),
        ceil_div(shape[0], rows) * ceil_div(shape[1], columns),
        x.size / 3,
        x=x,
        y=y,
        table=lowering.dense(table)._replace(dtype=BYTE),
        x_pitch=x.strides[0],
        y_pitch=y.strides[0],
        shape=shape,
        unit=(rows, columns),
    )
