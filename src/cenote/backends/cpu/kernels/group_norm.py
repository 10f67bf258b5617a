"""Statistics for each channel of an image, and group norm and its gradient, which rest on them.

An image is cut into pieces of rows, and goes through three stages:

    sums    each piece to two numbers a channel; the piece is read from memory once
    finish  all its pieces' numbers, and its groups', to a few vectors
    apply   each piece again, with those vectors

With enough images for the threads, one unit takes an image through all three while it is in cache.
Otherwise the stages run apart. The arithmetic is the same either way.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import F64, Count, Pointer, Type, Val
from cenote.backends.cpu.kernel import Argument, Kernel, KernelBuilder
from cenote.backends.cpu.kernels.copying import fill
from cenote.backends.cpu.kernels.layer_norm import fetch_ahead, reciprocal_deviation
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.group_norm import Grouped, GroupNorm, GroupNormGrad
from cenote.sizes import hint
from cenote.spec import FLOAT64, WIDE_FLOATS, DType
from cenote.window import ceil_div

Stage = Literal["all", "sums", "finish", "apply"]
# From a tensor's name to a vector's place in one of its rows.
Row = Callable[[str], Pointer]

# A piece of this many elements stays in the first-level cache. But with under 64 rows, finishing
# costs as much as summing, and over 512, a float32 sum loses digits.
PIECE_ELEMENTS, PIECE_ROWS = 8192, (64, 512)
# Rows that share one load and store of the sums, or one load of the vectors.
WAYS = 4


@dataclass(frozen=True)
class ChannelMoments(Kernel):
    """The mean and the variance of each channel's group. Pieces are joined in float64."""

    stage: Stage
    lanes: int
    grouped: bool
    label = "moments"

    def emit(self, k: KernelBuilder) -> None:
        pieces = k["pieces"]
        with k.units() as unit:
            if self.stage == "sums":
                self._sums(k, *k.unravel(unit, [0, pieces]))
            elif self.stage == "finish":
                self._finish(k, unit)
            elif self.stage == "apply":
                self._apply(k, *k.unravel(unit, [0, pieces]))
            else:
                with k.loop(pieces, nonempty=True) as piece:
                    self._sums(k, unit, piece)
                self._finish(k, unit)
                with k.loop(pieces, nonempty=True) as piece:
                    self._apply(k, unit, piece)

    def __str__(self) -> str:
        return self.label if self.stage == "all" else f"{self.label} {self.stage}"

    # What the stages are made of. Scratch and `partials` have whole vectors, and need no masks.

    def _height(self, k: KernelBuilder, piece: Val) -> Val:
        return k.minimum(k["pixels"] - piece * k["piece"], k["piece"])

    def _places(
        self, k: KernelBuilder, image: Val, piece: Val
    ) -> Iterator[tuple[list[Row], Val, Count]]:
        """Loops over a piece in memory's order."""
        height = self._height(k, piece)
        for begin, end, ways in ((0, height & -WAYS, WAYS), (height & -WAYS, height, 1)):
            with k.loop(begin, end, ways) as row:
                for offset, used in k.vectors(k["width"], self.lanes):

                    def place(name: str, way: int, offset: Val = offset) -> Pointer:
                        index = [image, piece * k["piece"] + row + way]
                        start: Pointer = k[name]
                        return start + k.dot(index, k[f"{name}_strides"]) + offset

                    yield [functools.partial(place, way=way) for way in range(ways)], offset, used

    def _add_up(
        self,
        k: KernelBuilder,
        image: Val,
        piece: Val,
        totals: Sequence[Pointer],
        terms: Callable[[Row, Val, Count], list[Val]],
    ) -> None:
        """Sum over a piece's rows each of `terms(row, offset, used)`."""
        with k.loop(0, k["width"], self.lanes, nonempty=True) as offset:
            for total in totals:
                (total + offset).store(k.const(Type.of(total.dtype, self.lanes), 0))
        for rows, offset, used in self._places(k, image, piece):
            by_row = [terms(row, offset, used) for row in rows]
            for total, parts in zip(totals, zip(*by_row, strict=True), strict=True):
                place = total + offset
                place.store(place.load(self.lanes) + functools.reduce(Val.__add__, parts))

    def _scratch(self, k: KernelBuilder, dtype: DType, count: int) -> list[Pointer]:
        return [k.scratch(dtype) + index * k["padded"] for index in range(count)]

    def _partials(self, k: KernelBuilder, image: Val, piece: Val) -> list[Pointer]:
        first = k["partials"] + (image * k["pieces"] + piece) * 2 * k["padded"]
        return [first, first + k["padded"]]

    def _vector(self, k: KernelBuilder, name: str, image: Val, offset: Val) -> Pointer:
        pointer: Pointer = k[name] + image * k["width"] + offset
        return pointer

    def _over_pieces(
        self, k: KernelBuilder, image: Val, offset: Val, term: Callable[[Val, Val, Val], Val]
    ) -> Val:
        """The sum of `term(rows, first partial, second partial)`."""
        total = k.variable(k.const(F64.times(self.lanes), 0))
        with k.loop(k["pieces"], nonempty=True) as piece:
            partials = [(p + offset).load(self.lanes) for p in self._partials(k, image, piece)]
            total.value += term(self._height(k, piece).to(F64), *partials)
        return total.value

    def _average_groups(self, k: KernelBuilder, values: Pointer) -> None:
        """Replace each channel's value by its group's mean."""
        if not self.grouped:
            return
        size, lanes = k["group"], k.target.lanes(FLOAT64)
        with k.loop(0, k["width"], size, nonempty=True) as start:
            total = k.variable(k.const(F64.times(lanes), 0))
            for offset, used in k.vectors(size, lanes):
                total.value += (values + start + offset).load(lanes, used)
            mean = (k.across_lanes(total.value, Val.__add__) / size.to(F64)).splat(lanes)
            for offset, used in k.vectors(size, lanes):
                (values + start + offset).store(mean, used)

    # The stages

    def _sums(self, k: KernelBuilder, image: Val, piece: Val) -> None:
        """The piece's means, and its sums of squares about them."""
        lanes, height = self.lanes, self._height(k, piece)
        rough, excess, squares = self._scratch(k, k["x"].dtype, 3)
        self._add_up(k, image, piece, [rough], lambda row, _, used: [row("x").load(lanes, used)])
        share = 1 / height.to(Type.of(rough.dtype))
        with k.loop(0, k["width"], lanes, nonempty=True) as offset:
            (rough + offset).store((rough + offset).load(lanes) * share)

        def distances(row: Row, offset: Val, used: Count) -> list[Val]:
            (row("x") + k["piece"] * k["x_strides"][1]).prefetch(level=2)  # the next piece
            distance = row("x").load(lanes, used) - (rough + offset).load(lanes)
            return [distance, distance * distance]

        self._add_up(k, image, piece, [excess, squares], distances)
        means, spreads = self._partials(k, image, piece)
        with k.loop(0, k["width"], lanes, nonempty=True) as offset:
            mean, left, total = ((p + offset).load(lanes).to(F64) for p in (rough, excess, squares))
            error = k.select(left.is_nan(), 0, left) * (1 / height.to(F64))  # an infinity stays
            (means + offset).store(mean + error)
            (spreads + offset).store(k.maximum(0, total - left * error))

    def _finish(self, k: KernelBuilder, image: Val) -> None:
        lanes, pixels = self.lanes, k["pixels"].to(F64)
        means, variances = self._scratch(k, FLOAT64, 2)
        with k.loop(0, k["width"], lanes, nonempty=True) as offset:
            total = self._over_pieces(k, image, offset, lambda rows, mean, _: rows * mean)
            (means + offset).store(total / pixels)
        self._average_groups(k, means)
        with k.loop(0, k["width"], lanes, nonempty=True) as offset:
            whole = (means + offset).load(lanes)
            total = self._over_pieces(
                k,
                image,
                offset,
                lambda rows, mean, own: own + rows * (mean - whole) * (mean - whole),
            )
            (variances + offset).store(total / pixels)
        self._average_groups(k, variances)
        for offset, used in k.vectors(k["width"], lanes):
            moments = [(p + offset).load(lanes) for p in (means, variances)]
            self._keep(k, image, offset, used, **self._vectors(k, offset, used, *moments))

    def _vectors(
        self, k: KernelBuilder, offset: Val, used: Count, mean: Val, variance: Val
    ) -> dict[str, Val]:
        return {"mean": mean, "variance": variance}

    def _keep(self, k: KernelBuilder, image: Val, offset: Val, used: Count, **values: Val) -> None:
        for name, value in values.items():
            self._vector(k, name, image, offset).store(value.to(Type.of(k["x"].dtype)), used)

    def _kept(
        self, k: KernelBuilder, image: Val, offset: Val, used: Count, *names: str
    ) -> list[Val]:
        return [self._vector(k, name, image, offset).load(self.lanes, used) for name in names]

    def _apply(self, k: KernelBuilder, image: Val, piece: Val) -> None:
        pass


@dataclass(frozen=True)
class NormalizeGroups(ChannelMoments):
    label = "group norm"

    def _vectors(
        self, k: KernelBuilder, offset: Val, used: Count, mean: Val, variance: Val
    ) -> dict[str, Val]:
        scale = (k["scale"] + offset).load(self.lanes, used).to(F64)
        return {
            "mean": mean,
            "variance": variance,
            "factor": scale * reciprocal_deviation(k, variance),
        }

    def _apply(self, k: KernelBuilder, image: Val, piece: Val) -> None:
        for rows, offset, used in self._places(k, image, piece):
            mean, factor = self._kept(k, image, offset, used, "mean", "factor")
            bias = (k["bias"] + offset).load(self.lanes, used)
            for row in rows:
                fetch_ahead(map(row, ("x", "y")))
                row("y").store(k.fma(row("x").load(self.lanes, used) - mean, factor, bias), used)


@dataclass(frozen=True)
class NormalizeGroupsBack(ChannelMoments):
    label = "group norm gradient"

    def _sums(self, k: KernelBuilder, image: Val, piece: Val) -> None:
        def terms(row: Row, offset: Val, used: Count) -> list[Val]:
            fetch_ahead(places := [row("x"), row("dy")])
            x, dy = (place.load(self.lanes, used) for place in places)
            return [dy, dy * (x - self._kept(k, image, offset, used, "mean")[0])]

        totals = self._scratch(k, k["x"].dtype, 2)
        self._add_up(k, image, piece, totals, terms)
        with k.loop(0, k["width"], self.lanes, nonempty=True) as offset:
            for partial, total in zip(self._partials(k, image, piece), totals, strict=True):
                (partial + offset).store((total + offset).load(self.lanes).to(F64))

    def _finish(self, k: KernelBuilder, image: Val) -> None:
        shifts, slopes = self._scratch(k, FLOAT64, 2)
        for offset, used in k.vectors(k["width"], self.lanes):
            (variance,) = self._kept(k, image, offset, used, "variance")
            reciprocal = reciprocal_deviation(k, variance.to(F64))
            factor = (k["scale"] + offset).load(self.lanes, used).to(F64) * reciprocal
            d_bias = self._over_pieces(k, image, offset, lambda rows, plain, _: plain)
            d_scale = (
                self._over_pieces(k, image, offset, lambda rows, _, weighted: weighted) * reciprocal
            )
            self._keep(k, image, offset, used, d_bias=d_bias, d_scale=d_scale, factor=factor)
            share = factor * (-1 / k["pixels"].to(F64))  # `reciprocal` is alike in a group
            (shifts + offset).store(d_bias * share)
            (slopes + offset).store(d_scale * share * reciprocal)
        for values in (shifts, slopes):
            self._average_groups(k, values)
        for offset, used in k.vectors(k["width"], self.lanes):
            shift, slope = ((values + offset).load(self.lanes) for values in (shifts, slopes))
            self._keep(k, image, offset, used, shift=shift, slope=slope)

    def _apply(self, k: KernelBuilder, image: Val, piece: Val) -> None:
        for rows, offset, used in self._places(k, image, piece):
            mean, factor, slope, shift = self._kept(
                k, image, offset, used, "mean", "factor", "slope", "shift"
            )
            for row in rows:
                fetch_ahead(map(row, ("x", "dy", "y")))
                x, dy = (row(name).load(self.lanes, used) for name in ("x", "dy"))
                row("y").store(k.fma(dy, factor, k.fma(x - mean, slope, shift)), used)


def run_stages(
    lowering: Lowering,
    kind: type[ChannelMoments],
    groups: int,
    tensors: dict[str, View],
    **others: Argument,
) -> None:
    """Each of `tensors` is (images, pixels, channels), with dense rows."""
    images, pixels, width = (x := tensors["x"]).shape
    lanes = min(lowering.target.lanes(x.dtype), max(1 << (hint(width) - 1).bit_length(), 2))
    piece = min(max(PIECE_ELEMENTS // hint(width), PIECE_ROWS[0]), PIECE_ROWS[1])
    pieces, padded = ceil_div(pixels, piece), ceil_div(width, lanes) * lanes
    others |= tensors | {f"{name}_strides": view.strides[:2] for name, view in tensors.items()}
    others["partials"] = lowering.temporary((images, pieces, 2, padded), FLOAT64)
    others |= {"pixels": pixels, "width": width, "padded": padded, "group": width // groups}
    work, finishing = 5 * images * pixels * padded / lanes, images * padded * (10 + pieces / 2)
    stages: dict[Stage, tuple[int, float]] = {"all": (images, len(tensors) * work + finishing)}
    if hint(images) % lowering.threads and hint(images) < 4 * lowering.threads:
        stages = {"sums": (images * pieces, work), "finish": (images, finishing)}
        stages |= {"apply": (images * pieces, work)} if "y" in tensors else {}
    for stage, (units, cycles) in stages.items():
        kernel = kind(stage, lanes, groups < width)
        lowering.call(kernel, units, cycles, 24 * padded, piece=piece, pieces=pieces, **others)


def _as_images(view: View) -> View:
    return view.reshaped((view.shape[0], math.prod(view.shape[1:-1]), view.shape[-1]))


def _lower(
    lowering: Lowering,
    node: Node,
    kind: type[ChannelMoments],
    inputs: Sequence[str],
    results: Sequence[str],
    temporaries: Sequence[str],
) -> None:
    """The names are those under which the kernel finds the operands, and the results after `y`."""
    op, (y, *statistics) = node.op, node.outputs
    assert isinstance(op, Grouped)
    vectors = dict(zip(results, map(lowering.output, statistics), strict=True))
    tensors = {"y": _as_images(lowering.output(y, pitched=True))}
    if not y.spec.size:  # images without pixels
        for vector in vectors.values():
            fill(lowering, math.nan if kind is NormalizeGroups else 0, vector)
        return
    for name, value in zip(inputs, node.inputs, strict=True):
        if name in ("x", "dy"):
            tensors[name] = _as_images(lowering.rows(value))
        else:
            vectors[name] = lowering.dense(value)
    vectors |= {name: lowering.temporary(*statistics[0].spec) for name in temporaries}
    run_stages(lowering, kind, op.groups, tensors, epsilon=float(op.epsilon), **vectors)


@lowers(GroupNorm, dtypes=WIDE_FLOATS)
def lower_group_norm(lowering: Lowering, node: Node) -> None:
    _lower(
        lowering, node, NormalizeGroups, ("x", "scale", "bias"), ("mean", "variance"), ["factor"]
    )


@lowers(GroupNormGrad, dtypes=WIDE_FLOATS)
def lower_group_norm_gradient(lowering: Lowering, node: Node) -> None:
    inputs, temporaries = ("dy", "x", "scale", "mean", "variance"), ("factor", "slope", "shift")
    _lower(lowering, node, NormalizeGroupsBack, inputs, ("d_scale", "d_bias"), temporaries)
