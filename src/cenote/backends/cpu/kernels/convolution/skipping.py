"""A large linear layer on one row of inputs, which only waits for its weights to arrive.

After a ReLU most inputs are zero, and their weights need not be read at all. For that each input's
weights lie together, in runs long enough that the processor does not fetch ahead into the next.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import F32, I64, Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.epilogue import Epilogue, Output
from cenote.backends.cpu.kernels.convolution.layer import Layer, Method
from cenote.backends.cpu.kernels.convolution.packing import skewed
from cenote.backends.cpu.kernels.copying import copy, fill
from cenote.backends.cpu.lowering import Lowering
from cenote.graph import Constant, Value
from cenote.spec import FLOAT32, INT64
from cenote.window import ceil_div

# Smaller weights may well be in a cache, and are not worth a second layout.
LEAST_BYTES = 12 << 20
LEAST_OUTPUTS = 512
# Rows that are read side by side. On Zen 4, one at a time takes up to twice as long.
STREAMS = 8
# The share of its weights that a layer is taken to read.
DENSITY = 0.75


@dataclass(frozen=True)
class Skipping(Kernel):
    """A unit is a run of one pixel's outputs. Its sums and the inputs' list are in the scratch."""

    lanes: int
    epilogue: Epilogue

    def emit(self, k: KernelBuilder) -> None:
        sums, lanes = k.scratch(FLOAT32), self.lanes
        wanted = (sums + k["run"]).cast(INT64)
        with k.units() as unit:
            pixel, piece = k.unravel(unit, [0, k["pieces"]])
            x, first = k["x"] + pixel * k["x_pitch"], piece * k["run"]
            length = k.minimum(k["outputs"] - first, k["run"])
            count = self._list(k, x, wanted)
            with k.loop(0, length, lanes, nonempty=True) as offset:
                (sums + offset).store(k.const(F32.times(lanes), 0))
            with k.loop(0, count, STREAMS) as start:
                streams = []
                for place in (start + n for n in range(STREAMS)):
                    index, is_real = wanted[k.minimum(place, count - 1)], place < count
                    row = (k["weights"] + (index * k["pitch"] + first)).where(is_real, k["zeros"])
                    streams.append((k.select(is_real, x[index], 0).splat(lanes), row))
                with k.loop(0, length, lanes, nonempty=True) as offset:
                    total = (sums + offset).load(lanes)
                    for factor, row in streams:
                        total = k.fma(factor, (row + offset).load(lanes), total)
                    (sums + offset).store(total)
            place = k["first_pixel"] + pixel * k["pixel_steps"][0]
            for offset, used in k.vectors(length, lanes):
                total = (sums + offset).load(lanes)
                bias = self.epilogue.bias(k, first + offset, lanes, used)
                total = total if bias is None else total + bias
                self.epilogue.store(k, total, place, first + offset, used)

    def _list(self, k: KernelBuilder, x: Pointer, wanted: Pointer) -> Val:
        """Write down which inputs are not zero, and count them."""
        count = k.variable(0)
        with k.loop(k["depth"], nonempty=True) as index:
            wanted[count.value] = index
            count.value += x[index].ne(0).to(I64)
        return count.value

    def __str__(self) -> str:
        return "skipping zeros"


def offers(layer: Layer) -> Iterator[Method]:
    filters = layer.filters
    if (
        not (layer.is_strict or layer.in_bfloat16)
        and not layer.window
        and isinstance(filters.value, Constant)
        and filters.dtype == FLOAT32
        and layer.weight_bytes >= LEAST_BYTES
        and filters.outputs >= LEAST_OUTPUTS
    ):
        cycles = DENSITY * layer.pixels * filters.depth * layer.vectors(filters.outputs)
        read = int(DENSITY * layer.weight_bytes) * layer.pixels
        yield Method(cycles, read, functools.partial(_lower, layer))


def _lower(layer: Layer, lowering: Lowering, value: Value, output: Output) -> None:
    filters, lanes, x = layer.filters, layer.lanes, lowering.rows(value)
    depth, outputs, pitch = filters.depth, filters.outputs, skewed(filters.outputs)

    def write(source: View, packed: View) -> None:
        fill(lowering, 0, packed.along(1, range(outputs, pitch)))
        by_input = source.reshaped((outputs, depth)).transpose([1, 0])
        copy(lowering, by_input, packed.along(1, range(outputs)))

    run = ceil_div(outputs, min(lowering.threads, outputs // 256) * lanes) * lanes
    lowering.call(
        Skipping(lanes, output.epilogue),
        output.pixels * ceil_div(outputs, run),
        output.pixels * layer.weight_bytes / 8,
        4 * run + 8 * depth,
        x=x,
        x_pitch=x.pitch or 0,
        weights=filters.prepared(lowering, "by input", (depth, pitch), write),
        zeros=lowering.zeros(run, FLOAT32),
        pitch=pitch,
        depth=depth,
        outputs=outputs,
        run=run,
        pieces=ceil_div(outputs, run),
        **output.arguments(),
    )
