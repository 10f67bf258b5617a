"""DenseNet-121 (Huang et al., 2016)."""

from typing import Any

from cenote import nn
from cenote.functional.activation import relu
from cenote.functional.movement import concat
from cenote.functional.pooling import adaptive_avg_pool2d
from cenote.tensor import Tensor
from cenote.zoo.layers import conv_norm, flatten_channels_first

_GROWTH = 32
_LAYERS_A_BLOCK = (6, 12, 24, 16)


class DenseLayer(nn.Module):
    def __init__(self, inputs: int) -> None:
        self.norm1, self.relu1 = nn.BatchNorm2d(inputs), nn.ReLU()
        self.conv1, self.norm2 = conv_norm(inputs, 4 * _GROWTH, 1)
        self.relu2 = nn.ReLU()
        self.conv2 = nn.Conv2d(4 * _GROWTH, _GROWTH, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Any:
        narrow = self.conv1(self.relu1(self.norm1(x)))
        return self.conv2(self.relu2(self.norm2(narrow)))


class DenseBlock(nn.Sequential):
    """Each layer's new channels go after all those before."""

    def forward(self, x: Tensor) -> Any:
        for layer in self:
            x = concat([x, layer(x)], axis=-1)
        return x


def _transition(channels: int) -> nn.Module:
    return nn.Sequential(
        norm=nn.BatchNorm2d(channels),
        relu=nn.ReLU(),
        conv=nn.Conv2d(channels, channels // 2, 1, bias=False),
        pool=nn.AvgPool2d(2),
    )


class DenseNet(nn.Module):
    def __init__(self, num_classes: int) -> None:
        channels = 64
        layers: dict[str, nn.Module] = {}
        layers["conv0"], layers["norm0"] = conv_norm(3, channels, 7, stride=2)
        layers["relu0"], layers["pool0"] = nn.ReLU(), nn.MaxPool2d(3, 2, padding=1)
        for block, count in enumerate(_LAYERS_A_BLOCK, 1):
            layers[f"denseblock{block}"] = DenseBlock(
                {f"denselayer{n + 1}": DenseLayer(channels + n * _GROWTH) for n in range(count)}
            )
            channels += count * _GROWTH
            if block < len(_LAYERS_A_BLOCK):
                layers[f"transition{block}"] = _transition(channels)
                channels //= 2
        self.features = nn.Sequential(layers, norm5=nn.BatchNorm2d(channels))
        self.classifier = nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Any:
        pooled = adaptive_avg_pool2d(relu(self.features(x)), 1)
        return self.classifier(flatten_channels_first(pooled))
