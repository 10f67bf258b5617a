"""SqueezeNet 1.1 (Iandola et al., 2016)."""

from typing import Any

from cenote import nn
from cenote.functional.movement import concat
from cenote.tensor import Tensor
from cenote.zoo.layers import flatten_channels_first


class Fire(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        narrow = outputs // 8
        self.squeeze = nn.Conv2d(inputs, narrow, 1)
        self.squeeze_activation = nn.ReLU()
        self.expand1x1 = nn.Conv2d(narrow, outputs // 2, 1)
        self.expand1x1_activation = nn.ReLU()
        self.expand3x3 = nn.Conv2d(narrow, outputs // 2, 3, padding=1)
        self.expand3x3_activation = nn.ReLU()

    def forward(self, x: Tensor) -> Any:
        x = self.squeeze_activation(self.squeeze(x))
        first = self.expand1x1_activation(self.expand1x1(x))
        return concat([first, self.expand3x3_activation(self.expand3x3(x))], axis=-1)


class SqueezeNet(nn.Module):
    def __init__(self, num_classes: int) -> None:
        layers: list[nn.Module] = [nn.Conv2d(3, 64, 3, stride=2), nn.ReLU()]
        channels = 64
        for widths in ((128, 128), (256, 256), (384, 384, 512, 512)):
            layers.append(nn.MaxPool2d(3, 2, ceil_mode=True))
            for width in widths:
                layers.append(Fire(channels, width))
                channels = width
        self.features = nn.Sequential(*layers)
        self.classifier = nn.Sequential(
            nn.Dropout(0.5), nn.Conv2d(channels, num_classes, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
        )

    def forward(self, x: Tensor) -> Any:
        return flatten_channels_first(self.classifier(self.features(x)))
