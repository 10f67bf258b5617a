"""Normalizations and dropout."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.backends.resident import Resident
from cenote.errors import ArgumentError, UnsupportedError
from cenote.functional.layouts import from_channels_last, is_channels_first, to_channels_last
from cenote.ops.elementwise import Elementwise
from cenote.ops.group_norm import GroupNorm
from cenote.ops.layer_norm import LayerNorm
from cenote.ops.normalization import BatchNorm, BatchNormTraining, LocalResponseNorm
from cenote.ops.random import KEY, Dropout
from cenote.tensor import Tensor
from cenote.tensor.arguments import integers
from cenote.tensor.dispatch import apply, apply_all, as_operand
from cenote.tensor.modes import tracer
from cenote.tensor.numbers import real, whole
from cenote.tensor.random import stream

__all__ = [
    "batch_norm",
    "dropout",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
]


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    layout: str = "channels_last",
    device: str | None = None,
) -> Any:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with one of each for a channel.

    With `training`, the statistics are the batch's, and the running ones, which may then be None,
    move towards them in place by `momentum`.
    """
    x = to_channels_last("batch_norm", as_operand(x, "batch_norm: x"), layout, device)
    y = normalize(x, (running_mean, running_var), weight, bias, training, momentum, eps, device)
    return from_channels_last(y, layout, device)


def normalize(
    x: Any,
    running: tuple[Any, Any],
    weight: Any,
    bias: Any,
    training: bool,
    momentum: float,
    eps: float,
    device: str | None = None,
    activation: Elementwise | None = None,
) -> Any:
    """`batch_norm` with channels last, and then `activation`."""
    if x.ndim < 2:
        raise ArgumentError(f"batch_norm: x has shape {x.shape}; it needs a batch and channels")
    eps = real(eps, "batch_norm: eps", 0)
    weight, bias = _affine(x, weight, bias)
    tracked = _tracked("batch_norm", running, training)
    if not training:
        y = apply(BatchNorm(eps), x, weight, bias, *running, device=device)
        return apply(activation, y) if activation else y
    op = BatchNormTraining(eps, real(momentum, "batch_norm: momentum", 0, 1), activation)
    statistics = tracked or [np.zeros(x.shape[-1], x.dtype)] * 2
    y, _, _, *moved = apply_all(op, x, weight, bias, *statistics, device=device)
    _update("batch_norm", tracked, moved)
    return y


def _affine(x: Any, weight: Any, bias: Any) -> tuple[Any, Any]:
    weight = np.ones(x.shape[-1:], x.dtype) if weight is None else weight
    return weight, np.zeros(x.shape[-1:], x.dtype) if bias is None else bias


def _tracked(caller: str, running: tuple[Any, Any], training: bool) -> list[Any]:
    """The running statistics, if there are any, once it is sure that they can do their part."""
    tracked = [vector for vector in running if vector is not None]
    if len(tracked) == 1 or not (tracked or training):
        raise ArgumentError(
            f"{caller}: running_mean or running_var is None; give both, or neither when training"
        )
    for vector in tracked if training else ():
        _refuse_tracing(caller)
        array = vector._data if isinstance(vector, Tensor) else vector
        if not (isinstance(array, np.ndarray | Resident) and array.flags.writeable):
            raise ArgumentError(
                f"{caller}: training updates running_mean and running_var in place; "
                "pass writable arrays or tensors, or None"
            )
    return tracked


def _update(caller: str, tracked: Sequence[Any], moved: Sequence[Any]) -> None:
    for old, new in zip(tracked, moved, strict=False):
        values = new._data if isinstance(new, Tensor) else new
        if isinstance(old, Tensor):
            old._overwrite(values, caller)
        else:
            old[...] = values


def group_norm(
    x: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    layout: str = "channels_last",
    device: str | None = None,
) -> Any:
    """Each group of an image's channels to mean 0 and variance 1, then `* weight + bias`."""
    x = to_channels_last("group_norm", as_operand(x, "group_norm: x"), layout, device)
    op = GroupNorm(whole(num_groups, "group_norm: num_groups"), real(eps, "group_norm: eps", 0))
    y = apply_all(op, x, *_affine(x, weight, bias), device=device)[0]
    return from_channels_last(y, layout, device)


def instance_norm(
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    layout: str = "channels_last",
    device: str | None = None,
) -> Any:
    """`group_norm` with a group for each channel. Running statistics are as in `batch_norm`."""
    name, running = "instance_norm", (running_mean, running_var)
    tracked = _tracked(name, running, use_input_stats)
    if not use_input_stats:
        return batch_norm(x, *running, weight, bias, eps=eps, layout=layout, device=device)
    x = to_channels_last(name, as_operand(x, f"{name}: x"), layout, device)
    if (count := math.prod(x.shape[1:-1])) < 2:
        raise ArgumentError(
            f"{name}: an input of shape {x.shape} has too few values a channel for their variance; "
            "pass (N, *spatial, C) with more than one pixel"
        )
    op = GroupNorm(x.shape[-1], real(eps, f"{name}: eps", 0))
    y, mean, variance = apply_all(op, x, *_affine(x, weight, bias), device=device)
    if tracked:
        rate = real(momentum, f"{name}: momentum", 0, 1)
        pairs = zip(tracked, (mean, variance * (count / (count - 1))), strict=True)
        _update(name, tracked, [old * (1 - rate) + new.mean(0) * rate for old, new in pairs])
    return from_channels_last(y, layout, device)


def layer_norm(
    x: Any,
    normalized_shape: int | Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    device: str | None = None,
) -> Any:
    """The last axes, of `normalized_shape`, to mean 0 and variance 1, then `* weight + bias`."""
    name = "layer_norm"
    x, shape = as_operand(x, f"{name}: x"), integers(normalized_shape, f"{name}: normalized_shape")
    vectors = [None if v is None else as_operand(v, f"{name}: weight") for v in (weight, bias)]
    found = {"the input ends in": x.shape[-len(shape) :]} | {
        f"{part} has shape": vector.shape
        for part, vector in zip(("weight", "bias"), vectors, strict=True)
        if vector is not None
    }
    for what, sizes in found.items():
        if sizes != shape or not shape:
            raise ArgumentError(
                f"{name}: normalized_shape={normalized_shape!r}, but {what} {sizes}; make them "
                "equal. An image's last axes are (H, W, C)"
            )
    op = LayerNorm(real(eps, f"{name}: eps", 0))
    if len(shape) == 1:
        return apply(op, x, *_affine(x, *vectors), device=device)
    rows = x.reshape((*x.shape[: -len(shape)], math.prod(shape)))
    flat = (None if vector is None else vector.reshape(rows.shape[-1:]) for vector in vectors)
    return apply(op, rows, *_affine(rows, *flat), device=device).reshape(x.shape)


def _refuse_tracing(caller: str) -> None:
    if tracer.get():
        raise UnsupportedError(
            f"compile: {caller} is called with training=True, but a compiled model only infers; "
            "pass training=self.training"
        )


def local_response_norm(
    x: Any,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    layout: str = "channels_last",
    device: str | None = None,
) -> Any:
    """`x / (k + alpha * m) ** beta`, with `m` the mean square of `size` neighbouring channels."""
    name = "local_response_norm"
    x = as_operand(x, f"{name}: x")
    op = LocalResponseNorm(
        1 if is_channels_first(name, layout) else x.ndim - 1,
        whole(size, f"{name}: size"),
        real(alpha, f"{name}: alpha"),
        real(beta, f"{name}: beta"),
        real(k, f"{name}: k"),
    )
    return apply(op, x, device=device)


def dropout(x: Any, p: float = 0.5, training: bool = True, *, device: str | None = None) -> Any:
    """Zero each element with probability `p`, and divide the others by `1 - p`.

    Without `training`, this is `x` itself. The masks follow `cenote.manual_seed`.
    """
    return drop(as_operand(x, "dropout: x"), real(p, "dropout: p", 0, 1), training, (), device)


def drop_channels(caller: str, rank: int, x: Any, rate: float, training: bool) -> Any:
    x = as_operand(x, f"{caller}: x")
    if x.ndim != rank + 2:
        wanted = f"(N, {'D, ' * (rank - 2)}H, W, C)"
        raise ArgumentError(f"{caller}: the input has shape {x.shape}; pass {wanted}")
    return drop(x, real(rate, f"{caller}: p", 0, 1), training, tuple(range(1, rank + 1)))


def drop(
    x: Any, rate: float, training: bool, shared: tuple[int, ...], device: str | None = None
) -> Any:
    if not training or rate == 0:
        return x
    _refuse_tracing("dropout")
    key = np.array(divmod(stream.next_key(), 2**32), KEY.dtype)
    return apply(Dropout(rate, shared), x, key, device=device)
