"""Normalizations, built from moments and elementwise ops so that they fuse."""

from collections.abc import Sequence

from cenote.frontends.onnx.container import dtype_of
from cenote.frontends.onnx.converters.operands import (
    axes_of,
    axis_of,
    build,
    channels_first,
    channels_last,
    require,
    reshaped,
    spatial_axes,
)
from cenote.frontends.onnx.converters.table import converts
from cenote.frontends.onnx.converters.windows import bounded
from cenote.graph import Value
from cenote.ops import Term
from cenote.ops.arithmetic import Abs, Sqrt
from cenote.ops.movement import Broadcast, Reshape
from cenote.ops.normalization import BatchNorm, Moments
from cenote.ops.pooling import SumPool
from cenote.ops.reduction import Max
from cenote.spec import DType
from cenote.window import Axis


def _moments(x: Term, axes: Sequence[int]) -> tuple[Term, ...]:
    return x.apply_all(Moments(tuple(axes)))


def _inverse_spread(variance: Term, epsilon: float) -> Term:
    return 1 / (variance + epsilon).apply(Sqrt())


def _per_channel(vector: Term, x: Term) -> Term:
    return reshaped(vector, (1, x.shape[1], *[1] * (x.ndim - 2))).astype(x.dtype)


def _normalize(x: Term, mean: Term, variance: Term, scale: Term, bias: Term, eps: float) -> Term:
    factor = _inverse_spread(variance, eps) * _per_channel(scale, x)
    return (x - mean) * factor + _per_channel(bias, x)


@converts("BatchNormalization", ignoring=["spatial"])  # the statistics' shape says the same
def batch_norm(
    x: Term, *vectors: Term, epsilon: float, momentum: float, outputs: int, training_mode: int = 0
) -> Term | list[Term]:
    scale, bias, mean, variance = (vector.astype(x.dtype) for vector in vectors)
    # Before opset 14, more outputs meant training. NFNets standardize their weights that way.
    if training_mode or outputs > 1:
        moments = _moments(x, (0, *spatial_axes(x)))
        running = [
            old * momentum + new.reshape(old.shape).astype(old.dtype) * (1 - momentum)
            for old, new in zip(vectors[2:], moments, strict=True)
        ]
        saved = [moment.reshape(mean.shape) for moment in moments]
        return [_normalize(x, moments[0], moments[1], scale, bias, epsilon), *running, *saved]
    if x.ndim < 2 or scale.ndim > 1:
        return (x - mean) * _inverse_spread(variance, epsilon) * scale + bias
    return channels_first(channels_last(x).apply(BatchNorm(epsilon), scale, bias, mean, variance))


@converts("InstanceNormalization")
def instance_norm(x: Value, scale: Term, bias: Term, *, epsilon: float) -> Term:
    if x.node and isinstance(x.node.op, Reshape) and x.ndim == 3 and all(x.shape):
        # PyTorch spells GroupNorm on (N, groups, -1), a shape that would pin the layout.
        (image,), (batch, groups, _) = x.node.inputs, x.shape
        if image.ndim > 3 and image.shape[0] == batch and image.shape[1] % groups == 0:
            scale, bias = (reshaped(vector, (groups,)) for vector in (scale, bias))
            y = group_norm(image, scale, bias, epsilon=epsilon, num_groups=groups)
            return y.reshape(x.shape)
    mean, variance = _moments(x, spatial_axes(x))
    return _normalize(x, mean, variance, scale, bias, epsilon)


@converts("GroupNormalization", ignoring=["stash_type"])
def group_norm(x: Term, scale: Term, bias: Term, *, epsilon: float, num_groups: int) -> Term:
    # Each channel's moments first, so that the large tensor keeps whatever layout it has.
    means, variances = _moments(x, spatial_axes(x))
    batch, channels = x.shape[:2]
    require(
        num_groups > 0 and channels % num_groups == 0,
        f"num_groups={num_groups} does not divide the {channels} channels",
    )
    grouped = (batch, num_groups, channels // num_groups)
    mean, between = _moments(means.reshape(grouped), (2,))
    variance = variances.reshape(grouped).mean((2,)) + between
    mean, variance = (m.broadcast_to(grouped).reshape(means.shape) for m in (mean, variance))
    if scale.shape != (channels,):  # before opset 21 there was one scale a group
        repeat = Broadcast(grouped[1:])
        scale, bias = (build(repeat, reshaped(v, (num_groups, 1))) for v in (scale, bias))
    return _normalize(x, mean, variance, scale, bias, epsilon)


@converts("LayerNormalization")
def layer_norm(
    x: Term,
    scale: Term,
    bias: Term | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    dtypes: Sequence[DType],
) -> list[Term]:
    mean, variance = _moments(x, range(axis_of(axis, x.ndim), x.ndim))
    factor = _inverse_spread(variance, epsilon)
    y = (x - mean) * factor * scale
    statistics = (value.astype(dtype_of(stash_type, "stash_type")) for value in (mean, factor))
    return [(y if bias is None else y + bias).astype(dtypes[0]), *statistics]


@converts("RMSNormalization", ignoring=["stash_type"])
def rms_norm(x: Term, scale: Term, *, axis: int, epsilon: float) -> Term:
    power = (x * x).mean(range(axis_of(axis, x.ndim), x.ndim))
    return (x * _inverse_spread(power, epsilon)).astype(scale.dtype) * scale


@converts("MeanVarianceNormalization")
def mean_variance_norm(x: Term, *, axes: Sequence[int], epsilon: float = 1e-9) -> Term:
    mean, variance = _moments(x, sorted(axes_of(axes, x.ndim) or range(x.ndim)))
    return (x - mean) / (variance.apply(Sqrt()) + epsilon)


@converts("LpNormalization")
def lp_norm(x: Term, *, axis: int, p: int) -> Term:
    require(p in (1, 2), f"p={p} must be 1 or 2")
    axes = (axis_of(axis, x.ndim),)
    peak = x.apply(Abs()).apply(Max(axes))
    unit = x / peak  # so that the squares neither overflow nor vanish
    norm = unit.apply(Abs()).sum(axes) if p == 1 else (unit * unit).sum(axes).apply(Sqrt())
    return x.where(peak.equals(0), unit / norm)


@converts("LRN")
def local_response_norm(x: Term, *, alpha: float, beta: float, bias: float, size: int) -> Term:
    require(size > 0 and x.ndim > 1, f"size={size} does not fit shape {x.shape}")
    window = bounded((Axis.same(x.shape[1], size),))
    return x / ((x * x).apply(SumPool(window, (1,))) * (alpha / size) + bias) ** beta
