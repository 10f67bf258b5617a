"""Layer norm and its gradient. A row is read from memory once, and then again from cache."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import Count, Pointer, Type, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.copying import fill
from cenote.backends.cpu.kernels.reduction import reduce_views
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.fused import Formula
from cenote.ops.layer_norm import LayerNorm, LayerNormGrad
from cenote.ops.reduction import Sum
from cenote.sizes import hint
from cenote.spec import WIDE_FLOATS
from cenote.window import ceil_div

# A longer run is summed by itself and then added, so that rounding errors do not pile up.
RUN = 2048
# The rows whose gradients of scale and bias a unit adds up, before all units' are added.
SPAN = 32
# In elements. With under 1,000, short rows on Zen 5 still waited for memory.
AHEAD = 4096


@dataclass(frozen=True)
class Rows(Kernel):
    """Works on `height` rows at once: a short row is mostly waiting, for sums and a root."""

    lanes: int
    height: int

    def _means(
        self, k: KernelBuilder, terms: Callable[[Val, Count], list[Val]], count: int
    ) -> list[Val]:
        """The mean along a row of each of the `count` values that `terms(offset, lanes)` gives."""
        zero, width = k.const(Type.of(k["x"].dtype, self.lanes), 0), k["width"]
        totals = [k.variable(zero) for _ in range(count)]
        with k.loop(0, width, RUN, nonempty=True) as start:
            sums = [k.variable(zero) for _ in totals]
            for offset, used in k.vectors(k.minimum(width - start, RUN), self.lanes):
                for total, term in zip(sums, terms(start + offset, used), strict=True):
                    total.value += k.select(used, term, 0) if isinstance(used, Val) else term
            for total, part in zip(totals, sums, strict=True):
                total.value += part.value
        return [k.across_lanes(t.value, Val.__add__) / width.to(zero.type) for t in totals]

    def _rows(self, k: KernelBuilder, name: str, first: Val) -> list[Pointer]:
        """Past the end, the last row stands in."""
        numbers = (k.minimum(first + n, k["rows"] - 1) for n in range(self.height))
        return [k[name] + number * k[f"{name}_pitch"] for number in numbers]

    def _load(self, rows: Sequence[Pointer], offset: Val, used: Count) -> list[Val]:
        return [(row + offset).load(self.lanes, used) for row in rows]

    def _centering(
        self, k: KernelBuilder, xs: Sequence[Pointer]
    ) -> Callable[[Val, Count], list[Val]]:
        means = self._means(k, lambda offset, used: self._load(xs, offset, used), self.height)

        def centered(offset: Val, used: Count) -> list[Val]:
            return [x - mean for x, mean in zip(self._load(xs, offset, used), means, strict=True)]

        return centered


def fetch_ahead(places: Iterable[Pointer]) -> None:
    """Memory would lie idle during the passes that read from cache, and then be waited for."""
    for place in places:
        (place + AHEAD).prefetch(level=2)


def reciprocal_deviation(k: KernelBuilder, variance: Val) -> Val:
    return 1 / k.intrinsic("sqrt", variance + k["epsilon"].to(variance.type))


@dataclass(frozen=True)
class NormalizeRows(Rows):
    """A unit is `height` rows."""

    def emit(self, k: KernelBuilder) -> None:
        with k.units() as unit:
            xs, ys = (self._rows(k, name, unit * self.height) for name in "xy")
            centered = self._centering(k, xs)
            variances = self._means(k, lambda *at: [d * d for d in centered(*at)], self.height)
            factors = [reciprocal_deviation(k, variance) for variance in variances]
            for offset, used in k.vectors(k["width"], self.lanes):
                fetch_ahead(row + offset for row in (*xs, *ys))
                scale, bias = self._load([k["scale"], k["bias"]], offset, used)
                for y, d, factor in zip(ys, centered(offset, used), factors, strict=True):
                    (y + offset).store(k.fma(d * factor, scale, bias), used)

    def __str__(self) -> str:
        return "layer norm"


@dataclass(frozen=True)
class NormalizeRowsBack(Rows):
    """A unit is `SPAN` rows, and a row of each of `totals`: its part of the vectors' gradients."""

    def emit(self, k: KernelBuilder) -> None:
        with k.units() as unit:
            totals = [total + unit * k["width"] for total in k["totals"]]
            for offset, used in k.vectors(k["width"], self.lanes):
                for total in totals:
                    (total + offset).store(k.const(Type.of(total.dtype, self.lanes), 0), used)
            end = k.minimum((unit + 1) * SPAN, k["rows"])
            with k.loop(unit * SPAN, end, self.height, nonempty=True) as first:
                self._tile(k, first, totals)

    def _tile(self, k: KernelBuilder, first: Val, totals: Sequence[Pointer]) -> None:
        xs, dys, dxs = (self._rows(k, name, first) for name in ("x", "dy", "y"))
        centered = self._centering(k, xs)

        def terms(offset: Val, used: Count) -> list[Val]:
            scale, *gradients = self._load([k["scale"], *dys], offset, used)
            pairs = zip(centered(offset, used), (dy * scale for dy in gradients), strict=True)
            return [term for d, scaled in pairs for term in (d * d, scaled, scaled * d)]

        means = self._means(k, terms, 3 * self.height)
        factors, shifts = [reciprocal_deviation(k, v) for v in means[::3]], means[1::3]
        slopes = [-mean * factor for mean, factor in zip(means[2::3], factors, strict=True)]
        for offset, used in k.vectors(k["width"], self.lanes):
            fetch_ahead(row + offset for row in (*xs, *dys, *dxs))
            scale, d_scale, d_bias, *gradients = self._load(
                [k["scale"], *totals, *dys], offset, used
            )
            for n, (d, dy) in enumerate(zip(centered(offset, used), gradients, strict=True)):
                normal, counts = d * factors[n], first + n < k["rows"]
                dx = k.fma(normal, slopes[n], k.fma(dy, scale, -shifts[n])) * factors[n]
                (dxs[n] + offset).store(dx, used)
                d_scale = k.select(counts, k.fma(dy, normal, d_scale), d_scale)
                d_bias = k.select(counts, d_bias + dy, d_bias)
            for total, value in zip(totals, (d_scale, d_bias), strict=True):
                (total + offset).store(value, used)

    def __str__(self) -> str:
        return "layer norm gradient"


def _as_rows(**views: View) -> dict[str, View | int]:
    x = views["x"]
    pitches = {f"{name}_pitch": view.pitch or 0 for name, view in views.items()}
    return {**views, **pitches, "width": x.shape[-1], "rows": x.size // x.shape[-1]}


def _tile(lowering: Lowering, x: View) -> tuple[int, int]:
    """Lanes and rows. Four rows' twelve sums and four means want 32 registers."""
    height = 1 if hint(x.shape[-1]) > RUN else lowering.target.registers // 8
    return lowering.target.lanes(x.dtype), height


@lowers(LayerNorm, dtypes=WIDE_FLOATS)
def lower_layer_norm(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, LayerNorm)
    x, (scale, bias) = lowering.rows(node.inputs[0]), map(lowering.dense, node.inputs[1:])
    kernel, rows = NormalizeRows(*_tile(lowering, x)), x.size // x.shape[-1]
    lowering.call(
        kernel,
        ceil_div(rows, kernel.height),
        x.size / kernel.lanes * 6 + 30 * rows,
        scale=scale,
        bias=bias,
        epsilon=float(node.op.epsilon),
        **_as_rows(x=x, y=lowering.output(node.output, pitched=True)),
    )


@lowers(LayerNormGrad, dtypes=WIDE_FLOATS)
def lower_layer_norm_gradient(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, LayerNormGrad)
    dy, x, scale = *map(lowering.rows, node.inputs[:2]), lowering.dense(node.inputs[2])
    dx, *vectors = map(lowering.output, node.outputs)
    if not x.size:
        for vector in vectors:
            fill(lowering, 0, vector)
        return
    kernel, rows = NormalizeRowsBack(*_tile(lowering, x)), x.size // x.shape[-1]
    totals = [lowering.temporary((ceil_div(rows, SPAN), x.shape[-1]), x.dtype) for _ in vectors]
    lowering.call(
        kernel,
        ceil_div(rows, SPAN),
        x.size / kernel.lanes * 12 + 50 * rows,
        scale=scale,
        totals=totals,
        epsilon=float(node.op.epsilon),
        **_as_rows(x=x, dy=dy, y=dx),
    )
    vectors = [vector.reshaped((1, vector.size)) for vector in vectors]
    reduce_views(lowering, Sum, totals, vectors, Formula((), (0, 1)))
