"""Convolution, pooling and resizing, and their gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cenote.frontends.torch.converters.table import channels_first, channels_last, converts
from cenote.ops import Term
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.pooling import AvgPool, MaxPool, MaxPoolWithIndices, MaxUnpool, Pool
from cenote.ops.reduction import Mean
from cenote.ops.resize import Resize, Sampling, scaled_size
from cenote.window import AdaptiveAxis, Axis, Rounding, Window

Sizes = Sequence[int]


def _each(value: int | Sizes, rank: int) -> Sizes:
    values: Any = value if isinstance(value, list | tuple) else [value]
    return list(values) * (rank // len(values))


def _convolution(x: Term, weight: Term, *options: Any) -> Conv | ConvTranspose:
    stride, padding, dilation, transposed, extra, groups = options
    rank = x.ndim - 2
    pads = [(pad, pad) for pad in _each(padding, rank)]
    geometry = x.shape[2:], weight.shape[2:], _each(stride, rank), _each(dilation, rank), pads
    if transposed:
        return ConvTranspose(tuple(map(Axis.transposed, *geometry, _each(extra, rank))), groups)
    return Conv(tuple(map(Axis.padded, *geometry)), groups)


@converts("convolution")
def convolution(x: Term, weight: Term, bias: Term | None, *options: Any) -> Term:
    operands = [channels_last(weight), *([] if bias is None else [bias])]
    return channels_first(channels_last(x).apply(_convolution(x, weight, *options), *operands))


@converts("convolution_backward")
def convolution_backward(dy: Term, x: Term, weight: Term, *options: Any) -> list[Term | None]:
    op, mask = _convolution(x, weight, *options[1:-1]), options[-1]
    dy = channels_last(dy)
    pair = op.gradient(dy, dy, channels_last(x), channels_last(weight))
    gradients = [*map(channels_first, pair), dy.sum_to(dy.shape[-1:])]
    return [term if wanted else None for term, wanted in zip(gradients, mask, strict=True)]


def _plane(rank: int, x: Term) -> tuple[int, ...]:
    return tuple(range(x.ndim - rank, x.ndim))


def _window(
    rank: int, x: Term, kernel: Sizes, stride: Sizes, padding: Any, dilation: Any, ceil: bool
) -> Window:
    rounding: list[Rounding] = ["ceil_drop" if ceil else "floor"] * rank
    geometry = (_each(value, rank) for value in (kernel, stride or kernel, dilation))
    pads = [(pad, pad) for pad in _each(padding, rank)]
    return tuple(map(Axis.padded, x.shape[-rank:], *geometry, pads, rounding))


def _max(
    rank: int,
    x: Term,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil: bool = False,
) -> Pool:
    return MaxPool(_window(rank, x, kernel, stride, padding, dilation, ceil), _plane(rank, x))


def _average(
    rank: int,
    x: Term,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Any = 0,
    ceil: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Pool:
    window = _window(rank, x, kernel, stride, padding, 1, ceil)
    return AvgPool(window, _plane(rank, x), count_padding, divisor)


def _adaptive(kind: type[Pool], rank: int, x: Term, lengths: Sizes) -> Pool | Mean:
    if kind is AvgPool and all(length == 1 for length in lengths):
        return Mean(_plane(rank, x))
    return kind(tuple(map(AdaptiveAxis.fit, x.shape[-rank:], lengths)), _plane(rank, x))


def _pooling(name: str, make: Callable[..., Any], options: Callable[..., Sequence[Any]]) -> None:
    """`options(dy, *arguments)` picks the forward op's arguments from the backward op's."""

    @converts(name)
    def forward(x: Term, *arguments: Any) -> Any:
        op = make(x, *arguments)
        if isinstance(op, MaxPool):  # the second op is dropped unless the indices are read
            return [x.apply(op), x.apply_all(MaxPoolWithIndices(op.window, op.axes))[1]]
        return x.apply(op)

    @converts(f"{name}_backward")
    def backward(dy: Term, x: Term, *arguments: Any) -> Any:
        return make(x, *options(dy, *arguments)).gradient(dy, dy, x)[0]


def _unpool(rank: int, x: Term, indices: Term, sizes: Sizes, *geometry: Sizes) -> Term:
    return x.apply(MaxUnpool(tuple(sizes), _plane(rank, x)), indices)


def _register(rank: int) -> None:
    def lengths(dy: Term, *indices: Term) -> list[Sizes]:
        return [dy.shape[-rank:]]

    _pooling(f"max_pool{rank}d_with_indices", functools.partial(_max, rank), lambda *a: a[1:-1])
    _pooling(f"avg_pool{rank}d", functools.partial(_average, rank), lambda *a: a[1:])
    _pooling(f"_adaptive_avg_pool{rank}d", functools.partial(_adaptive, AvgPool, rank), lengths)
    _pooling(f"adaptive_max_pool{rank}d", functools.partial(_adaptive, MaxPool, rank), lengths)
    converts(f"max_unpool{rank}d")(functools.partial(_unpool, rank))


_register(2)
_register(3)


def _resizing(
    shape: Sizes, lengths: Sizes, mode: str, corners: bool, scales: Any, antialias: bool
) -> Resize:
    kind: Any = next(name for name in ("nearest", "linear", "cubic") if name in mode)
    axes = range(2, len(shape))
    op = Resize.upsampling(tuple(shape), axes, lengths, kind, align_corners=corners, scales=scales)

    def adjusted(sampling: Sampling) -> Sampling:
        if mode == "nearest-exact":
            return sampling._replace(coordinates="tf_half_pixel_for_nn")
        if antialias:  # as Pillow does it
            return sampling._replace(antialias=True, exclude_outside=True, cubic=-0.5)
        return sampling

    return Resize(tuple(map(adjusted, op.samplings)), op.axes)


@converts("cenote.resize")
def resize(x: Term, lengths: Sizes, *options: Any) -> Term:
    return x.apply(_resizing(x.shape, lengths, *options))


@converts("cenote.resize_backward")
def resize_backward(dy: Term, shape: Sizes, *options: Any) -> Term:
    return _resizing(shape, dy.shape[2:], *options).gradient(dy, dy, dy)[0]


def _upsample(mode: str, antialias: bool, x: Term, lengths: Sizes | None, *options: Any) -> Term:
    *corners, scales = options
    lengths = lengths or list(map(scaled_size, x.shape[2:], scales))
    return resize(x, lengths, mode, any(corners), scales, antialias)


# ATen's op for each of `interpolate`'s modes, by rank and by whether it antialiases.
UPSAMPLINGS = {
    **{("nearest", rank, False): f"upsample_nearest{rank}d" for rank in (1, 2, 3)},
    **{("nearest-exact", rank, False): f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)},
    ("linear", 1, False): "upsample_linear1d",
    ("trilinear", 3, False): "upsample_trilinear3d",
    **{(mode, 2, False): f"upsample_{mode}2d" for mode in ("bilinear", "bicubic")},
    **{(mode, 2, True): f"_upsample_{mode}2d_aa" for mode in ("bilinear", "bicubic")},
}
for (_mode, _, _antialias), _name in UPSAMPLINGS.items():
    converts(f"{_name}.vec")(functools.partial(_upsample, _mode, _antialias))
