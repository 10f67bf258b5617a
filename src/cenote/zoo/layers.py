"""Pieces that several architectures share. Their layers are named as torchvision's are."""

from typing import Any

from cenote import nn
from cenote.tensor import Tensor


def conv_norm(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, eps: float = 1e-5
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    """A convolution that keeps the size, but for its stride, and the batch norm after it."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(outputs, eps=eps)


def flatten_channels_first(x: Tensor) -> Tensor:
    """(N, H, W, C) as (N, C × H × W): the order that PyTorch's linear layers were trained on."""
    _, height, width, channels = x.shape
    if height * width > 1:
        x = x.transpose((0, 3, 1, 2))
    return x.reshape((x.shape[0], channels * height * width))


class PooledClassifier(nn.Module):
    """Features, averaged down to `side` × `side` and flattened, then a classifier."""

    def __init__(self, features: nn.Module, side: int, classifier: nn.Module) -> None:
        self.features = features
        self.avgpool = nn.AdaptiveAvgPool2d(side)
        self.classifier = classifier
        first = next(layer for layer in classifier.modules() if isinstance(layer, nn.Linear))
        first._pytorch_image = (side, side, first.in_features // side**2)

    def forward(self, x: Tensor) -> Any:
        return self.classifier(flatten_channels_first(self.avgpool(self.features(x))))
