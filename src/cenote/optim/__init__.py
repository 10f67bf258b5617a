"""Optimizers, learning-rate schedules and gradient clipping, under PyTorch's names."""

from cenote.support.importing import lazily as _lazily

_HABITS = {
    "ExponentialLR": "optim.StepLR(optimizer, 1, gamma)",
    "LambdaLR": "a subclass of optim.Schedule that defines rate(initial, step)",
    "lr_scheduler": "the schedules in cenote.optim itself, such as optim.OneCycleLR",
}

__getattr__, __dir__ = _lazily(__name__, _HABITS)
