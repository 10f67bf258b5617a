"""The weight gradient with a fraction of the multiplications: a quarter for a 3×3 kernel.

It is a correlation too, in which the output's gradient is the filter and the weights are the
results. So a 4×4 patch of `dy` and the 6×6 inputs under it give 36 planes, each plane's products
are summed over all the patches, and only those sums are transformed back.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import F32, Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.epilogue import fetch
from cenote.backends.cpu.kernels.convolution.packing import skewed
from cenote.backends.cpu.kernels.convolution.tiles import Tile
from cenote.backends.cpu.kernels.convolution.winograd.kernels import both_ways
from cenote.backends.cpu.kernels.convolution.winograd.matrices import (
    Form,
    Line,
    Matrix,
    evaluate,
    interpolate,
    matrices,
)
from cenote.backends.cpu.kernels.convolution.winograd.schedule import (
    LEAST_CHANNELS,
    TRANSFORM_CYCLES,
)
from cenote.backends.cpu.kernels.reduction import reduce_views
from cenote.backends.cpu.lowering import Lowering
from cenote.backends.cpu.target import Target
from cenote.ops.reduction import Sum
from cenote.sizes import hint
from cenote.spec import FLOAT32, INT64
from cenote.window import Window, ceil_div

POINTS = 6
# A unit's output channels, and the patches that it transforms at a time. With 64 input channels,
# its sums and planes then take 0.7 MB, which a second-level cache holds.
OUTPUTS, CHUNK = 32, 32
# Where the channels make fewer units than this, the patches are split too.
LEAST_UNITS = 8


@dataclass(frozen=True)
class WinogradGradient(Kernel):
    """A unit is a block of inputs × a block of outputs, for one split of the patches.

    A vector that would pass the last channel is moved back, and so gives some weights again.
    """

    form: Form
    tile: Tile

    def emit(self, k: KernelBuilder) -> None:
        tile, plane_count = self.tile, self.form.planes
        sums = k.scratch(FLOAT32)
        inputs = sums + plane_count * _pitch(OUTPUTS, tile.width)
        slopes = inputs + plane_count * _pitch(CHUNK, tile.width)
        with k.units() as unit:
            split, block, row = k.unravel(unit, [0, *k["blocks"]])
            with k.loop(0, plane_count * _pitch(OUTPUTS, tile.width), tile.lanes) as offset:
                (sums + offset).store(k.const(F32.times(tile.lanes), 0))
            begin, end = (index * k["patch_count"] // k["splits"] for index in (split, split + 1))
            with k.loop(begin, end, CHUNK) as first:
                count = k.minimum(end - first, CHUNK)
                with k.loop(count, nonempty=True) as patch:
                    place = k.unravel(first + patch, k["patches"])
                    self._transform(k, "x", place, block, tile.width, inputs + patch * tile.width)
                    self._transform(k, "dy", place, row, OUTPUTS, slopes + patch * OUTPUTS)
                with k.loop(plane_count, nonempty=True) as plane:
                    with k.loop(plane, CHUNK, plane_count) as patch:
                        self._fetch(k, first + CHUNK + patch, block, row)
                    self._multiply(k, plane, inputs, slopes, count, sums)
            self._finish(k, sums, split, block, row)

    def _channel(self, k: KernelBuilder, name: str, wanted: Val) -> Val:
        return k.minimum(wanted, k[f"{name}_shape"][-1] - self.tile.lanes)

    def _transform(
        self, k: KernelBuilder, name: str, place: Sequence[Val], block: Val, width: int, to: Pointer
    ) -> None:
        lanes, (image, *patch) = self.tile.lanes, place
        down, across = (
            getattr(matrices(n), "input" if name == "x" else "filter") for n in self.form
        )
        top, left = (
            at * line.taps - (before if name == "x" else 0)
            for at, line, before in zip(patch, self.form, k["before"], strict=True)
        )
        load = _reader(k, name, image, top, left, down, across)
        with k.loop(0, width, lanes, nonempty=True) as offset:
            channel = self._channel(k, name, block * width + offset)
            columns = both_ways(
                evaluate, down, across, lambda i, j: (load(i, j) + channel).load(lanes)
            )
            for j, column in enumerate(columns):
                for i, value in enumerate(column):
                    (to + offset + (i * len(across) + j) * _pitch(CHUNK, width)).store(value)

    def _fetch(self, k: KernelBuilder, patch: Val, block: Val, row: Val) -> None:
        """Ask for a later patch's slopes, and for the inputs that no patch before it reads."""
        image, top, left = k.unravel(patch, k["patches"])
        down, across = (line.taps for line in self.form)
        with k.loop(down) as i, k.loop(across) as j:
            for name, index, width, shift in (
                ("x", block, self.tile.width, 1),
                ("dy", row, OUTPUTS, 0),
            ):
                cell = [image, top * down + i + shift, left * across + j + shift]
                fetch(k[name] + k.dot(cell, k[f"{name}_strides"][:3]) + index * width, width)

    def _multiply(
        self,
        k: KernelBuilder,
        plane: Val,
        inputs: Pointer,
        slopes: Pointer,
        count: Val,
        sums: Pointer,
    ) -> None:
        tile, offsets = self.tile, range(0, self.tile.width, self.tile.lanes)
        with k.loop(0, OUTPUTS, tile.pixels, nonempty=True) as first:
            corner = sums + (plane * _pitch(OUTPUTS, tile.width) + first * tile.width)
            places = [[corner + (p * tile.width + v) for v in offsets] for p in range(tile.pixels)]
            totals = [[k.variable(place.load(tile.lanes)) for place in line] for line in places]
            with k.loop(count, nonempty=True) as patch:
                x = inputs + (plane * _pitch(CHUNK, tile.width) + patch * tile.width)
                dy = slopes + (plane * _pitch(CHUNK, OUTPUTS) + patch * OUTPUTS + first)
                columns = [(x + offset).load(tile.lanes) for offset in offsets]
                for p, line in enumerate(totals):
                    slope = dy[p].splat(tile.lanes)
                    for total, column in zip(line, columns, strict=True):
                        total.value = k.fma(slope, column, total.value)
            for row, line in zip(places, totals, strict=True):
                for place, total in zip(row, line, strict=True):
                    place.store(total.value)

    def _finish(self, k: KernelBuilder, sums: Pointer, split: Val, block: Val, row: Val) -> None:
        tile, (down, across) = self.tile, (matrices(line).output for line in self.form)
        inputs, outputs = k["x_shape"][-1], k["dy_shape"][-1]
        with (
            k.loop(OUTPUTS, nonempty=True) as index,
            k.loop(0, tile.width, tile.lanes, nonempty=True) as offset,
        ):
            lane = index & (tile.lanes - 1)
            output = self._channel(k, "dy", row * OUTPUTS + index - lane) + lane
            weights = k["result"] + self._channel(k, "x", block * tile.width + offset)
            weights += (split * outputs + output) * len(down) * len(across) * inputs
            start, pitch = sums + (index * tile.width + offset), _pitch(OUTPUTS, tile.width)

            def load(i: int, j: int) -> Val:
                return (start + (i * len(across[0]) + j) * pitch).load(tile.lanes)

            for j, column in enumerate(both_ways(interpolate, down, across, load)):
                for i, value in enumerate(column):
                    (weights + (i * len(across) + j) * inputs).store(value)

    def __str__(self) -> str:
        return f"winograd weight gradient {self.form} {self.tile}"


def _pitch(rows: int, width: int) -> int:
    return skewed(rows * width)


def _reader(
    k: KernelBuilder, name: str, image: Val, top: Val, left: Val, down: Matrix, across: Matrix
) -> Callable[[int, int], Pointer]:
    """Where each of a patch's pixels lies. Those outside the image lie in zeros."""
    (_, height, width, _), strides, pitch = k[f"{name}_shape"], k[f"{name}_strides"], len(across[0])
    pixels, columns = k.stack(INT64, len(down[0]) * pitch + 8), k.iota(8) + left
    with k.loop(len(down[0]), nonempty=True) as index:
        start = k[name] + k.dot([image, top + index], strides[:2])
        inside = columns.within(width) & (top + index).within(height)
        (pixels + index * pitch).store_pointer(
            (start + columns * strides[2]).where(inside, k["zeros"])
        )
    return lambda i, j: (pixels + (i * pitch + j)).follow(FLOAT32)


def _form(window: Window) -> Form:
    return Form(
        *(Line(a.kernel, POINTS + 1 - a.kernel) if a.kernel > 1 else Line(1, 1) for a in window)
    )


def _tile(target: Target, inputs: int) -> Tile:
    """Its height must divide `OUTPUTS`."""
    tile = Tile.choose(target, FLOAT32, 8, inputs)
    return tile._replace(pixels=8 if tile.pixels == 8 else 4, last=tile.width)


def _cycles(form: Form, tile: Tile, patches: int, inputs: int, outputs: int) -> float:
    transforming = TRANSFORM_CYCLES * (tile.vectors + OUTPUTS / tile.lanes)
    each = patches * (OUTPUTS * tile.vectors + transforming) + 6 * OUTPUTS * tile.vectors
    return tile.block_count(inputs) * ceil_div(outputs, OUTPUTS) * form.planes * each


def _patches(images: int, window: Window) -> tuple[int, ...]:
    pairs = zip(window, _form(window), strict=True)
    return images, *(ceil_div(axis.length, line.taps) for axis, line in pairs)


def pays(target: Target, images: int, window: Window, inputs: int, outputs: int) -> bool:
    """For a float32 layer of one group."""
    if len(window) != 2 or min(inputs, outputs) < LEAST_CHANNELS:
        return False
    if any(axis.stride > 1 or axis.dilation > 1 or axis.kernel >= POINTS for axis in window):
        return False
    tile = _tile(target, inputs)
    plain = hint(images * math.prod(axis.length * axis.kernel for axis in window))
    cycles = _cycles(
        _form(window), tile, hint(math.prod(_patches(images, window))), inputs, outputs
    )
    return cycles < plain * outputs * ceil_div(inputs, tile.lanes)


def winograd_gradient(lowering: Lowering, x: View, dy: View, window: Window, result: View) -> None:
    """`x` and `dy` are images with their channels side by side, and `result` is dense."""
    inputs, outputs, form = x.shape[-1], dy.shape[-1], _form(window)
    tile, patches = _tile(lowering.target, inputs), _patches(x.shape[0], window)
    blocks, count = (tile.block_count(inputs), ceil_div(outputs, OUTPUTS)), math.prod(patches)
    splits = max(min(ceil_div(LEAST_UNITS, math.prod(blocks)), hint(count) // (2 * CHUNK)), 1)
    sums = result if splits == 1 else lowering.temporary((splits, *result.shape), FLOAT32)
    plane = _pitch(OUTPUTS, tile.width) + _pitch(CHUNK, tile.width) + _pitch(CHUNK, OUTPUTS)
    lowering.call(
        WinogradGradient(form, tile),
        splits * math.prod(blocks),
        _cycles(form, tile, count, inputs, outputs),
        form.planes * plane * FLOAT32.itemsize,
        x=x,
        x_shape=x.shape,
        x_strides=x.strides,
        dy=dy,
        dy_shape=dy.shape,
        dy_strides=dy.strides,
        zeros=lowering.zeros(max(inputs, outputs), FLOAT32),
        before=[axis.before for axis in window],
        patches=patches,
        patch_count=count,
        blocks=blocks,
        splits=splits,
        result=sums,
    )
    if splits > 1:
        reduce_views(lowering, Sum, [sums], [result.reshaped((1, *result.shape))])
