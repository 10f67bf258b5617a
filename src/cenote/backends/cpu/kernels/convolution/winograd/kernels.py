"""The three stages: each alone, and all together on a chunk that stays in cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cenote.backends.cpu.codegen import F32, MASK, Count, Index, Pointer, Type, Val
from cenote.backends.cpu.codegen.dots import Dot
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.epilogue import LINE_BYTES, Epilogue, fetch
from cenote.backends.cpu.kernels.convolution.tiles import (
    Lookahead,
    Tile,
    accumulate,
)
from cenote.backends.cpu.kernels.convolution.winograd.matrices import (
    WHOLE,
    Form,
    Line,
    Matrices,
    Matrix,
    evaluate,
    interpolate,
    matrices,
    unscaled,
)
from cenote.spec import FLOAT32, INT64, DType, is_float

# The least of the usual no-data marks is -9999. This much in squares makes a patch a suspect.
SUSPECT_ENERGY = 9000.0**2


def _matrices(line: Line, dtype: DType) -> Matrices:
    return matrices(line) if is_float(dtype) else WHOLE


def _numbers(words: Pointer) -> Pointer:
    """Integers lie in words of two, and the transforms treat both alike."""
    return words if is_float(words.dtype) else words.cast(Dot.SHORTS.weights)


def both_ways(
    apply: Callable[[Matrix, Sequence[Val]], list[Val]],
    down: Matrix,
    across: Matrix,
    load: Callable[[int, int], Val],
) -> list[list[Val]]:
    """`down @ X @ across.T`, as a list of columns."""
    height, width = len(down[0]), len(across[0])
    rows = [apply(across, [load(i, j) for j in range(width)]) for i in range(height)]
    return [apply(down, column) for column in zip(*rows, strict=True)]


def locate(k: KernelBuilder, patch: Val, outputs: Sequence[Index]) -> list[Val]:
    """A patch's image, and the row and column of its first result. The next are a dilation on."""
    image, *place = k.unravel(patch, k["patches"])
    corner = [image]
    for at, size, dilation in zip(place, outputs, k["dilations"], strict=True):
        block, grid = k.unravel(at, [0, dilation])
        corner.append(block * size * dilation + grid)
    return corner


@dataclass(frozen=True)
class FilterTransform(Kernel):
    """From (blocks, taps, panel) to (blocks, planes, panel). A unit is a piece of one block."""

    form: Form
    lanes: int

    def emit(self, k: KernelBuilder) -> None:
        panel, piece, form = k["panel"], k["piece"], self.form
        with k.units() as unit:
            block, index = k.unravel(unit, [0, k.ceil_div(panel, piece)])
            with k.loop(index * piece, k.minimum((index + 1) * piece, panel), self.lanes) as offset:
                source: Pointer = k["source"] + (block * form.taps * panel + offset)
                target = k["target"] + (block * form.planes * k["plane"] + offset)

                def load(i: int, j: int) -> Val:
                    tap = _numbers(source + k.index((i * form.columns.taps + j) * panel))
                    return tap.load(self.lanes * source.dtype.itemsize // tap.dtype.itemsize)

                down, across = (_matrices(line, source.dtype).filter for line in form)
                for j, column in enumerate(both_ways(evaluate, down, across, load)):
                    for i, value in enumerate(column):
                        _numbers(target + (i * form.columns.points + j) * k["plane"]).store(value)

    def __str__(self) -> str:
        return "winograd filters"


@dataclass(frozen=True)
class InputTransform(Kernel):
    """A unit is one patch. On its own, it serves layers whose threads share one chunk.

    Each phase of a stride gives one run of the planes' channels.
    """

    form: Form
    lanes: int
    short_run: int | None
    """The length of a run that does not fill a vector. The next run overwrites the rest."""

    def emit(self, k: KernelBuilder) -> None:
        with k.units() as patch:
            self.transform(k, patch, k["planes"] + patch * k["patch_pitch"])

    def transform(self, k: KernelBuilder, patch: Val, planes: Pointer) -> None:
        image, *first = locate(k, patch, [line.outputs for line in self.form])
        suspect = k.variable(k.const(MASK.times(self.lanes), 0))
        with k.loop(k["strides"][0] * k["strides"][1], nonempty=True) as phase:
            offsets = k.unravel(phase, k["strides"])
            parts = zip(first, k["strides"], offsets, k["before"], strict=True)
            top, left = (at * stride + offset - before for at, stride, offset, before in parts)
            pixels = self._pixels(k, image, top, left)
            with k.loop(0, k["run"], self.lanes, nonempty=True) as position:
                channel = position if self.short_run else k.minimum(position, k["run"] - self.lanes)
                energy = self._vector(k, pixels, channel, planes + (phase * k["run"] + channel))
                suspect.value |= ~(energy < SUSPECT_ENERGY)
        k["suspects"][patch] = suspect.value.any()

    def _pixels(self, k: KernelBuilder, image: Val, top: Val, left: Val) -> Pointer:
        """A table of where each of the patch's pixels lies. Padding lies in zeros."""
        height, width = (line.points for line in self.form)
        pixels = k.stack(INT64, height * width + 8)
        down, across = (a * b for a, b in zip(k["strides"], k["dilations"], strict=True))
        columns = k.iota(8) * across + left
        offsets = columns * k["x_strides"][2]
        with k.loop(height, nonempty=True) as index:
            row = top + index * down
            start = k["x"] + k.dot([image, row], k["x_strides"][:2])
            inside = columns.within(k["sizes"][1]) & row.within(k["sizes"][0])
            (pixels + index * width).store_pointer((start + offsets).where(inside, k["zeros"]))
        return pixels

    def _vector(self, k: KernelBuilder, pixels: Pointer, channel: Val, planes: Pointer) -> Val:
        """Transform one vector of channels, and give the sum of its squares."""
        width = self.form.columns.points
        squares = [k.const(F32.times(self.lanes), 0)] * 2

        def load(i: int, j: int) -> Val:
            pixel = (pixels + (i * width + j)).follow(FLOAT32)
            x = (pixel + channel).load(self.lanes, self.short_run)
            squares.append(k.fma(x, x, squares.pop(0)))
            return x

        down, across = (matrices(line).input for line in self.form)
        for j, column in enumerate(both_ways(evaluate, down, across, load)):
            for i, value in enumerate(column):
                (planes + (i * width + j) * k["plane_pitch"]).store(value)
        return squares[0] + squares[1]

    def __str__(self) -> str:
        return "winograd input"


@dataclass(frozen=True)
class IntegerTransform(InputTransform):
    """From codes to 16 bits, at a stride of 1. It is exact, so no patch is a suspect."""

    def transform(self, k: KernelBuilder, patch: Val, planes: Pointer) -> None:
        image, top, left = locate(k, patch, [line.outputs for line in self.form])
        pixels = self._pixels(k, image, top - k["before"][0], left - k["before"][1])
        width = self.form.columns.points
        with k.loop(0, k["run"], self.lanes, nonempty=True) as position:
            channel = k.minimum(position, k["run"] - self.lanes)

            def load(i: int, j: int) -> Val:
                pixel = (pixels + (i * width + j)).follow(k["x"].dtype)
                codes: Val = (pixel + channel).load(self.lanes)
                return codes.to(Type.of(Dot.SHORTS.weights))

            for j, column in enumerate(both_ways(evaluate, WHOLE.input, WHOLE.input, load)):
                for i, value in enumerate(column):
                    (_numbers(planes + (i * width + j) * k["plane_pitch"]) + channel).store(value)


@dataclass(frozen=True)
class Products(Kernel):
    """A unit is one plane of all the patches, for one block of output channels."""

    form: Form
    tile: Tile

    def emit(self, k: KernelBuilder) -> None:
        plane_count = self.form.planes
        with k.units() as unit:
            block, plane = k.unravel(unit, [0, plane_count])
            products = k["products"] + block * plane_count * k["product_pitch"]
            self.multiply(k, k["planes"], block, products, plane, plane + 1)

    def multiply(
        self, k: KernelBuilder, planes: Pointer, block: Val, products: Pointer, *wanted: Index
    ) -> None:
        """`wanted` is the first plane and the one after the last."""
        tile, plane_count = self.tile, self.form.planes
        for counts in tile.blocks(k, (block + 1).eq(k["blocks"])):
            with k.loop(*wanted, nonempty=True) as plane:
                weights = k["weights"] + (block * plane_count + plane) * k["panel"]
                ahead = Lookahead.of(weights + k["panel"], k["lookahead"])
                with k.loop(0, k["chunk"], tile.pixels, nonempty=True) as position:
                    first = k.minimum(position, k["chunk"] - tile.pixels)
                    start = planes + (plane * k["plane_pitch"] + first * k["patch_pitch"])
                    rows = [start + p * k["patch_pitch"] for p in range(tile.pixels)]
                    totals = tile.totals(k, FLOAT32, [None] * len(counts))
                    accumulate(k, tile, totals, rows, weights, k["inputs"], ahead)
                    target = products + (plane * k["product_pitch"] + first * tile.width)
                    for p, line in enumerate(totals):
                        for v, total in enumerate(line):
                            (target + (p * tile.width + v * tile.lanes)).store(total.value)

    def __str__(self) -> str:
        return f"winograd {self.form} {self.tile}"


@dataclass(frozen=True)
class OutputTransform(Kernel):
    """A unit is one patch, for one block of output channels."""

    form: Form
    tile: Tile
    epilogue: Epilogue

    def emit(self, k: KernelBuilder) -> None:
        with k.units() as unit:
            patch, block = k.unravel(unit, [0, k["blocks"]])
            products = k["products"] + block * self.form.planes * k["product_pitch"]
            self.transform(k, patch, block, products + patch * self.tile.width)

    def transform(self, k: KernelBuilder, patch: Val, block: Val, products: Pointer) -> None:
        tile, channel = self.tile, block * self.tile.width
        channels = k.minimum(k["outputs"] - channel, tile.width)
        corner = locate(k, patch, [line.outputs for line in self.form])
        for offset, count in k.vectors(channels, tile.lanes, whole=tile.last % tile.lanes == 0):
            self._finish(k, products + offset, corner, channel + offset, count)

    def _finish(
        self, k: KernelBuilder, products: Pointer, corner: Sequence[Val], channel: Val, count: Count
    ) -> None:
        lanes, (_, top, left), (_, height, width) = self.tile.lanes, corner, k["lengths"]
        (rows, columns), (down, across) = self.form, k["dilations"]
        pitch: Val = k["product_pitch"]

        def load(i: int, j: int) -> Val:
            return (products + (i * columns.points + j) * pitch).load(lanes)

        bias = self.epilogue.bias(k, channel, lanes, count)
        results = k.stack(products.dtype, rows.outputs * columns.outputs * lanes)
        vertical, horizontal = (_matrices(line, products.dtype).output for line in self.form)
        sums = both_ways(interpolate, vertical, horizontal, load)
        for j, column in enumerate(sums):
            for i, value in enumerate(
                column if is_float(products.dtype) else map(unscaled, column)
            ):
                place = results + (i * columns.outputs + j) * lanes
                place.store(value if bias is None else value + bias)
        first, (_, row_step, step) = (
            k["first_pixel"] + k.dot(corner, k["pixel_steps"]),
            k["pixel_steps"],
        )
        with k.loop(rows.outputs, nonempty=True) as row, k.when(top + row * down < height):
            for j in range(columns.outputs):
                with k.when(left + j * across < width):
                    total = (results + (row * columns.outputs + j) * lanes).load(lanes)
                    pixel = first + row * down * row_step + j * across * step
                    self.epilogue.store(k, total, pixel, channel, count)

    def __str__(self) -> str:
        return "winograd output"


@dataclass(frozen=True)
class Winograd(Kernel):
    """A unit is a chunk of patches, for one block of output channels."""

    form: Form
    tile: Tile
    epilogue: Epilogue
    reading: InputTransform | None
    """None if a call before this one has transformed all the inputs."""

    def emit(self, k: KernelBuilder) -> None:
        tile, chunk, blocks = self.tile, k["chunk"], k["blocks"]
        products = k.scratch(k["weights"].dtype)
        with k.units() as unit:
            piece, block = k.unravel(unit, [0, blocks])
            first = k.minimum(piece * chunk, k["patch_count"] - chunk)
            if self.reading:
                planes = products + self.form.planes * k["product_pitch"]
                with k.when(block.eq(0) | unit.eq(k.begin)), k.loop(chunk, nonempty=True) as patch:
                    target = planes + patch * k["patch_pitch"]
                    self.reading.transform(k, first + patch, target)
            else:
                planes = k["planes"] + first * k["patch_pitch"]
            multiplying, plane_count = Products(self.form, tile), self.form.planes
            if self.epilogue.streams:
                with k.loop(plane_count, nonempty=True) as plane:
                    with k.loop(plane, chunk, plane_count) as patch:
                        self._fetch(k, first + patch, block)
                    multiplying.multiply(k, planes, block, products, plane, plane + 1)
            else:
                multiplying.multiply(k, planes, block, products, 0, plane_count)
            finishing = OutputTransform(self.form, tile, self.epilogue)
            with k.loop(chunk, nonempty=True) as patch:
                finishing.transform(k, first + patch, block, products + patch * tile.width)

    def _fetch(self, k: KernelBuilder, patch: Val, block: Val) -> None:
        """Ask for the lines of a patch's results, and for the inputs of one in the next chunk."""
        sizes, width = [line.outputs for line in self.form], self.tile.width
        first = k["first_pixel"] + k.dot(locate(k, patch, sizes), k["pixel_steps"])
        image, *corner = locate(k, patch + k["chunk"], sizes)
        with k.loop(sizes[0]) as i, k.loop(sizes[1]) as j:
            pixel = first + k.dot([i, j], k["pixel_steps"][1:])
            self.epilogue.prefetch(k, [pixel], block * width, width, level=2)
            if not self.reading:
                return
            pairs = zip(corner, (i, j), k["strides"], strict=True)
            cell = [image, *((at + n + 1) * stride for at, n, stride in pairs)]
            line = LINE_BYTES // k["x"].dtype.itemsize
            with k.when((block + 1).eq(k["blocks"])), k.loop(0, k["run"], line) as channel:
                fetch(k["x"] + k.dot(cell, k["x_strides"][:3]) + channel, 1)

    def __str__(self) -> str:
        return str(Products(self.form, self.tile))
