"""Optimizers, learning-rate schedules and gradient clipping, under PyTorch's names."""

from typing import TYPE_CHECKING

from cenote.optim.algorithms import SGD, Adam, AdamW
from cenote.optim.clipping import clip_grad_norm_, clip_grad_value_
from cenote.optim.optimizer import Optimizer
from cenote.optim.schedules import (
    CosineAnnealingLR,
    MultiStepLR,
    OneCycleLR,
    ReduceLROnPlateau,
    Schedule,
    StepLR,
)
from cenote.support.habits import hinting

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "MultiStepLR",
    "OneCycleLR",
    "Optimizer",
    "ReduceLROnPlateau",
    "Schedule",
    "StepLR",
    "clip_grad_norm_",
    "clip_grad_value_",
]

_HABITS = {
    "ExponentialLR": "optim.StepLR(optimizer, 1, gamma)",
    "LambdaLR": "a subclass of optim.Schedule that defines rate(initial, step)",
    "lr_scheduler": "the schedules in cenote.optim itself, such as optim.OneCycleLR",
}

if not TYPE_CHECKING:
    __getattr__ = hinting(__name__, _HABITS)
