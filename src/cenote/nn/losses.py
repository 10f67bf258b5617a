"""Losses, as functions and as modules. `reduction` is "mean", "sum" or "none"."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from cenote.backends.devices import has_own_memory
from cenote.errors import ArgumentError, UnsupportedError
from cenote.nn.module import Module
from cenote.ops import loss as ops
from cenote.ops.movement import Broadcast
from cenote.spec import INT64, Array, is_float
from cenote.tensor import Tensor
from cenote.tensor.dispatch import apply, as_operand
from cenote.tensor.numbers import real
from cenote.tensor.spellings import also_takes

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "MSELoss", "NLLLoss",
    "SmoothL1Loss", "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy",
    "l1_loss", "mse_loss", "nll_loss", "smooth_l1_loss",
]  # fmt: skip


def _values(x: Any) -> Array:
    return np.asarray(x._data if isinstance(x, Tensor) else x)


def _like(x: Any, value: Any, name: str) -> Any:
    operand = as_operand(value, name)
    return operand if operand.dtype == x.dtype else operand.astype(x.dtype)


@also_takes(input="logits", target="labels")
def cross_entropy(
    logits: Any,
    labels: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    device: str | None = None,
) -> Any:
    """The cross-entropy of `softmax(logits)`, whose classes are the last axis.

    `labels` holds one class number for each row of logits, or is probabilities of their shape.
    `weight` has one factor a class. Labels equal to `ignore_index` count for nothing.
    """
    op = ops.CrossEntropy(reduction, real(label_smoothing, "cross_entropy: label_smoothing", 0, 1))
    return _class_loss(op, logits, labels, weight, ignore_index, device)


@also_takes(input="x", target="labels")
def nll_loss(
    x: Any,
    labels: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    device: str | None = None,
) -> Any:
    """`cross_entropy` for what `log_softmax` gives, and class numbers."""
    if is_float((labels := as_operand(labels, "nll_loss: labels")).dtype):
        raise ArgumentError(f"nll_loss: labels is {labels.dtype}; pass class numbers as integers")
    return _class_loss(ops.NllLoss(reduction), x, labels, weight, ignore_index, device)


def _class_loss(
    op: ops.CrossEntropy, x: Any, labels: Any, weight: Any, ignore_index: int, device: str | None
) -> Any:
    x, labels = as_operand(x, f"{op.name}: logits"), as_operand(labels, f"{op.name}: labels")
    if is_float(labels.dtype):
        labels = _like(x, labels, "labels")
    elif labels.shape == x.shape[:-1] and x.ndim:
        labels = _checked_labels(op.name, _values(labels), x.shape[-1], ignore_index)
    return apply(op, x, labels, *_weights(x, weight, f"{op.name}: weight"), device=device)


def _weights(x: Any, weight: Any, name: str) -> list[Any]:
    if getattr(weight, "requires_grad", False):
        raise UnsupportedError(f"{name} has no gradient; pass weight.detach()")
    return [] if weight is None else [_like(x, weight, name)]


def _on_any_device(buffer: Tensor | None) -> Any:
    """An array, where it can be one: a loss is seldom moved along with its network."""
    return buffer if buffer is None or has_own_memory(buffer.device) else buffer._data


def _checked_labels(caller: str, labels: Array, classes: int, ignore_index: int) -> Array:
    ignored = labels == ignore_index
    wrong = ((labels < 0) | (labels >= classes)) & ~ignored
    if wrong.any():
        place = ", ".join(map(str, np.argwhere(wrong)[0]))
        raise ArgumentError(
            f"{caller}: labels[{place}] is {labels[wrong][0]}, but the logits have {classes} "
            f"classes on their last axis; use labels from 0 to {classes - 1}"
        )
    return np.where(ignored, -1, labels.astype(INT64))


def _pair_loss(
    op: ops.PairLoss, x: Any, target: Any, device: str | None, weight: Any = None
) -> Any:
    x = as_operand(x, f"{op.name}: x")
    others = _like(x, target, f"{op.name}: target"), *_weights(x, weight, f"{op.name}: pos_weight")
    return apply(op, x, *others, device=device)


def _weighted_loss(op: ops.PairLoss, weight: Any, *operands: Any) -> Any:
    if weight is None:
        return _pair_loss(op, *operands)
    each = _pair_loss(dataclasses.replace(op, reduction="none"), *operands)
    (factors,) = _weights(each, weight, f"{op.name}: weight")
    each = each * apply(Broadcast(each.shape), factors)
    return each if op.reduction == "none" else getattr(each, op.reduction)()


@also_takes(input="x")
def l1_loss(x: Any, target: Any, *, reduction: str = "mean", device: str | None = None) -> Any:
    """The absolute difference of two arrays of one shape."""
    return smooth_l1_loss(x, target, reduction=reduction, beta=0, device=device)


@also_takes(input="x")
def smooth_l1_loss(
    x: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0, device: str | None = None
) -> Any:
    """`l1_loss` less `beta / 2`, and for differences under `beta` their square over `2 * beta`."""
    op = ops.SmoothL1Loss(reduction, real(beta, "smooth_l1_loss: beta", 0))
    return _pair_loss(op, x, target, device)


@also_takes(input="x")
def mse_loss(x: Any, target: Any, *, reduction: str = "mean", device: str | None = None) -> Any:
    """The squared difference of two arrays of one shape."""
    return _pair_loss(ops.MseLoss(reduction), x, target, device)


@also_takes(input="x")
def binary_cross_entropy(
    x: Any, target: Any, weight: Any = None, *, reduction: str = "mean", device: str | None = None
) -> Any:
    """The cross-entropy of probabilities `x`. The form with logits is more accurate.

    `weight` multiplies each element's loss, and is broadcast to the shape of `x`.
    """
    for name, operand in (("x", x), ("target", target)):
        values = _values(as_operand(operand, name))
        if (outside := values[~((values >= 0) & (values <= 1))]).size:
            raise ArgumentError(
                f"binary_cross_entropy: {name} holds {outside[0]}; it takes probabilities from "
                "0 to 1, and binary_cross_entropy_with_logits takes logits"
            )
    return _weighted_loss(ops.BinaryCrossEntropy(reduction), weight, x, target, device)


@also_takes(input="x")
def binary_cross_entropy_with_logits(
    x: Any,
    target: Any,
    weight: Any = None,
    *,
    reduction: str = "mean",
    pos_weight: Any = None,
    device: str | None = None,
) -> Any:
    """`binary_cross_entropy(sigmoid(x), target, weight)`, exact for logits of any size.

    `pos_weight` multiplies the positive examples' part: one number, or one for each class.
    """
    op = ops.BinaryCrossEntropyWithLogits(reduction)
    return _weighted_loss(op, weight, x, target, device, pos_weight)


class _ClassLoss(Module):
    weight: Tensor | None

    def __init__(
        self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        self.register_buffer("weight", weight)
        self.ignore_index, self.reduction = ignore_index, reduction

    def _wrap(self, array: Any, inputs: tuple[Any, ...]) -> Any:
        # Class numbers are checked on the host, so on a GPU they would only be read back.
        return super()._wrap(array, inputs) if is_float(array.dtype) else array

    def _options(self) -> dict[str, Any]:
        weight = _on_any_device(self.weight)
        return {"weight": weight, "ignore_index": self.ignore_index, "reduction": self.reduction}


class NLLLoss(_ClassLoss):
    """`nll_loss` as a module."""

    def forward(self, x: Any, labels: Any) -> Any:
        return nll_loss(x, labels, **self._options())


class CrossEntropyLoss(_ClassLoss):
    """`cross_entropy` as a module."""

    def __init__(
        self,
        weight: Any = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, ignore_index=ignore_index, reduction=reduction)
        self.label_smoothing = label_smoothing

    def forward(self, logits: Any, labels: Any) -> Any:
        return cross_entropy(
            logits, labels, label_smoothing=self.label_smoothing, **self._options()
        )


class _PairLoss(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, x: Any, target: Any) -> Any:
        return type(self)._function(x, target, reduction=self.reduction)


class MSELoss(_PairLoss):
    """`mse_loss` as a module."""

    _function = mse_loss


class BCELoss(Module):
    """`binary_cross_entropy` as a module."""

    weight: Tensor | None = None

    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        self.reduction = reduction
        self.register_buffer("weight", weight)

    def forward(self, x: Any, target: Any) -> Any:
        weight = _on_any_device(self.weight)
        return binary_cross_entropy(x, target, weight, reduction=self.reduction)


class L1Loss(_PairLoss):
    """`l1_loss` as a module."""

    _function = l1_loss


class SmoothL1Loss(Module):
    """`smooth_l1_loss` as a module."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        self.reduction, self.beta = reduction, real(beta, "SmoothL1Loss: beta", 0)

    def forward(self, x: Any, target: Any) -> Any:
        return smooth_l1_loss(x, target, reduction=self.reduction, beta=self.beta)


class BCEWithLogitsLoss(Module):
    """`binary_cross_entropy_with_logits` as a module."""

    weight: Tensor | None = None
    pos_weight: Tensor | None = None

    def __init__(
        self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
    ) -> None:
        self.reduction = reduction
        self.register_buffer("weight", weight)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, x: Any, target: Any) -> Any:
        weight, pos_weight = _on_any_device(self.weight), _on_any_device(self.pos_weight)
        return binary_cross_entropy_with_logits(
            x, target, weight, reduction=self.reduction, pos_weight=pos_weight
        )
