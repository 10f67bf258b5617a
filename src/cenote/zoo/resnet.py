"""ResNet (He et al., 2015), with a bottleneck's stride on its 3×3 layer ("v1.5")."""

from typing import Any

from cenote import nn
from cenote.tensor import Tensor
from cenote.zoo.layers import conv_norm, flatten_channels_first


def _projection(inputs: int, outputs: int, stride: int) -> nn.Module | None:
    if stride == 1 and inputs == outputs:
        return None
    return nn.Sequential(*conv_norm(inputs, outputs, 1, stride))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.conv1, self.bn1 = conv_norm(inputs, outputs, 3, stride)
        self.relu = nn.ReLU()
        self.conv2, self.bn2 = conv_norm(outputs, outputs, 3)
        self.downsample = _projection(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Any:
        shortcut = x if self.downsample is None else self.downsample(x)
        x = self.relu(self.bn1(self.conv1(x)))
        return self.relu(self.bn2(self.conv2(x)) + shortcut)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        narrow = outputs // 4
        self.conv1, self.bn1 = conv_norm(inputs, narrow, 1)
        self.conv2, self.bn2 = conv_norm(narrow, narrow, 3, stride)
        self.conv3, self.bn3 = conv_norm(narrow, outputs, 1)
        self.relu = nn.ReLU()
        self.downsample = _projection(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Any:
        shortcut = x if self.downsample is None else self.downsample(x)
        x = self.relu(self.bn1(self.conv1(x)))
        x = self.relu(self.bn2(self.conv2(x)))
        return self.relu(self.bn3(self.conv3(x)) + shortcut)


_BLOCKS_A_STAGE = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


class ResNet(nn.Module):
    def __init__(self, num_classes: int, depth: int) -> None:
        block, first_width = (BasicBlock, 64) if depth < 50 else (Bottleneck, 256)
        self.conv1, self.bn1 = conv_norm(3, 64, 7, stride=2)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, 2, padding=1)
        stages, channels = [], 64
        for stage, count in enumerate(_BLOCKS_A_STAGE[depth]):
            width = first_width * 2**stage
            first = block(channels, width, stride=2 if stage else 1)
            stages.append(nn.Sequential(first, *(block(width, width, 1) for _ in range(count - 1))))
            channels = width
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(flatten_channels_first(self.avgpool(x)))
