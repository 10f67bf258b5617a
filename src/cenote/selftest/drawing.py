"""Random arrays, shapes and windows that favour what kernels get wrong."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import ml_dtypes  # noqa: F401  (it teaches NumPy the name "bfloat16")
import numpy as np

from cenote.ops.convolution import Conv
from cenote.spec import Array, DType, Shape, is_float
from cenote.window import AdaptiveAxis, Axis, PoolAxis, Window

T = TypeVar("T")
Rng: TypeAlias = np.random.Generator
# A window, the axes that it slides along, and the input's shape.
Pooling: TypeAlias = tuple[tuple[PoolAxis, ...], tuple[int, ...], Shape]


def pick(rng: Rng, choices: Sequence[T]) -> T:
    return choices[int(rng.integers(len(choices)))]


def random_array(rng: Rng, shape: Shape, dtype: str | DType = "float32") -> Array:
    """Floats are normal; integers span their whole range."""
    dtype = np.dtype(dtype)
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    limits = np.iinfo(dtype)
    values: Any = rng.integers(limits.min, limits.max, shape, dtype, True)
    return np.asarray(values)


def between(rng: Rng, low: float, high: float, shape: Shape, dtype: str = "float32") -> Array:
    return np.asarray(rng.uniform(low, high, shape)).astype(dtype)


def awkward(rng: Rng, shape: Shape, dtype: str = "float32", nans: float = 0.01) -> Array:
    """Values with many ties, and if they are floats, some infinities and NaN."""
    x = random_array(rng, shape, dtype)
    if not is_float(x.dtype):
        return x
    x = np.round(x.astype(np.float64) * 2)
    x[rng.random(shape) < 0.1] = -np.inf
    x[rng.random(shape) < nans] = np.nan
    return x.astype(dtype)


def few_labels(rng: Rng, shape: Shape, dtype: str) -> Array:
    """Four values from all over the dtype's range, so that windows often tie."""
    return awkward(rng, (4,), dtype, 0.3)[rng.integers(0, 4, shape)]


def random_shape(rng: Rng, sizes: Sequence[int] = (1, 2, 3, 4, 7, 16, 35)) -> Shape:
    return tuple(int(size) for size in rng.choice(sizes, rng.integers(1, 5)))


def random_ranges(rng: Rng, shape: Shape) -> tuple[range, ...]:
    steps = rng.choice([1, 1, 2, 3, -1, -2], len(shape))
    return tuple(range(n)[rng.integers(n) :][:: int(s)] for n, s in zip(shape, steps, strict=True))


def random_axis(rng: Rng) -> PoolAxis:
    size = pick(rng, [1, 2, 5, 9, 20])
    if rng.random() < 0.2:
        return AdaptiveAxis.fit(size, int(rng.integers(1, 8)))
    while True:
        kernel, stride, before, after = map(int, rng.integers([1, 1, 0, 0], [6, 4, 4, 4]))
        dilation = pick(rng, [1, 1, 2])
        rounding: Any = pick(rng, ["floor", "ceil"])
        axis = Axis.padded(size, kernel, stride, dilation, (before, after), rounding)
        if axis.length > 0:
            return axis


def random_pooling(rng: Rng) -> Pooling:
    """The axes come in any order, and with gaps between them."""
    window = tuple(random_axis(rng) for _ in range(pick(rng, [1, 2, 2, 3])))
    shape = [pick(rng, [1, 3, 19]), 2, 2, 3][: len(window) + rng.integers(0, 3)][::-1]
    axes = tuple(map(int, rng.permutation(len(shape))[: len(window)]))
    for index, axis in zip(axes, window, strict=True):
        shape[index] = axis.size
    return window, axes, tuple(shape)


def laid_out(window: Sequence[PoolAxis], channels: int, outer: int = 2) -> Pooling:
    """Channels last. One channel stands for channels first."""
    sizes = (axis.size for axis in window)
    return tuple(window), tuple(range(1, len(window) + 1)), (outer, *sizes, channels)


def square(sizes: Shape, kernel: int, stride: int, pad: int, rounding: Any = "floor") -> Window:
    return tuple(Axis.padded(size, kernel, stride, 1, (pad, pad), rounding) for size in sizes)


def random_window(rng: Rng, rank: int) -> Window:
    """A convolution's window."""

    def axis() -> Axis:
        while True:
            size, kernel = pick(rng, [1, 4, 7, 11]), pick(rng, [1, 2, 3, 3, 5])
            stride, dilation = pick(rng, [1, 1, 2, 3]), pick(rng, [1, 1, 1, 2])
            before, after = map(int, rng.choice([0, 0, 1, 3], 2))
            found = Axis.padded(size, kernel, stride, dilation, (before, after))
            if found.length > 0:
                return found

    return tuple(axis() for _ in range(rank))


def conv_operands(
    rng: Rng,
    window: Window,
    groups: int,
    inputs: int,
    outputs: int,
    batch: int = 2,
    dtype: str = "float32",
) -> list[Array]:
    """An input, a weight, and an array like the result. Channels are counted in one group."""
    op = Conv(window, groups)
    shapes = [
        (batch, *op.sizes, groups * inputs),
        (groups * outputs, *op.kernel, inputs),
        (batch, *op.lengths, groups * outputs),
    ]
    return [random_array(rng, shape, dtype) for shape in shapes]
