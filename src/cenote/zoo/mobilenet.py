"""MobileNetV3 (Howard et al., 2019)."""

from typing import Any, NamedTuple

import numpy as np

from cenote import nn
from cenote.tensor import Tensor
from cenote.zoo.layers import PooledClassifier, conv_norm


class Row(NamedTuple):
    """One block, as in the paper's tables 1 and 2."""

    kernel: int
    expanded: int
    outputs: int
    squeezed: int  # the width inside squeeze-and-excite, or 0 for a block without it
    activation: type[nn.ReLU | nn.Hardswish]
    stride: int


_RE, _HS = nn.ReLU, nn.Hardswish

# A list a stage, since timm numbers its blocks that way.
STAGES = {
    "small": [
        [Row(3, 16, 16, 8, _RE, 2)],
        [Row(3, 72, 24, 0, _RE, 2), Row(3, 88, 24, 0, _RE, 1)],
        [Row(5, 96, 40, 24, _HS, 2), Row(5, 240, 40, 64, _HS, 1), Row(5, 240, 40, 64, _HS, 1)],
        [Row(5, 120, 48, 32, _HS, 1), Row(5, 144, 48, 40, _HS, 1)],
        [Row(5, 288, 96, 72, _HS, 2), Row(5, 576, 96, 144, _HS, 1), Row(5, 576, 96, 144, _HS, 1)],
    ],
    "large": [
        [Row(3, 16, 16, 0, _RE, 1)],
        [Row(3, 64, 24, 0, _RE, 2), Row(3, 72, 24, 0, _RE, 1)],
        [Row(5, 72, 40, 24, _RE, 2), Row(5, 120, 40, 32, _RE, 1), Row(5, 120, 40, 32, _RE, 1)],
        [Row(3, 240, 80, 0, _HS, 2), *(Row(3, wide, 80, 0, _HS, 1) for wide in (200, 184, 184))],
        [Row(3, 480, 112, 120, _HS, 1), Row(3, 672, 112, 168, _HS, 1)],
        [Row(5, 672, 160, 168, _HS, 2), *[Row(5, 960, 160, 240, _HS, 1)] * 2],
    ],
}
_HIDDEN = {"small": 1024, "large": 1280}
_STEM = 16
TORCHVISION_EPS, TIMM_EPS = 1e-3, 1e-5
EPS_KEY = "norm_eps"


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc1 = nn.Conv2d(channels, squeezed, 1)
        self.fc2 = nn.Conv2d(squeezed, channels, 1)
        self.activation, self.scale_activation = nn.ReLU(), nn.Hardsigmoid()

    def forward(self, x: Tensor) -> Any:
        return x * self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(x)))))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, row: Row, eps: float) -> None:
        wide = row.expanded
        parts: list[nn.Module] = []
        if wide != inputs:
            parts.append(nn.Sequential(*conv_norm(inputs, wide, 1, eps=eps), row.activation()))
        depthwise = conv_norm(wide, wide, row.kernel, row.stride, groups=wide, eps=eps)
        parts.append(nn.Sequential(*depthwise, row.activation()))
        if row.squeezed:
            parts.append(SqueezeExcite(wide, row.squeezed))
        self.block = nn.Sequential(*parts, nn.Sequential(*conv_norm(wide, row.outputs, 1, eps=eps)))
        self.residual = row.stride == 1 and inputs == row.outputs

    def forward(self, x: Tensor) -> Any:
        y = self.block(x)
        return y + x if self.residual else y


class MobileNetV3(PooledClassifier):
    def __init__(self, num_classes: int, size: str, eps: float = TORCHVISION_EPS) -> None:
        layers: list[nn.Module] = [nn.Sequential(*conv_norm(3, _STEM, 3, 2, eps=eps), _HS())]
        channels = _STEM
        for stage in STAGES[size]:
            for row in stage:
                layers.append(InvertedResidual(channels, row, eps))
                channels = row.outputs
        layers.append(nn.Sequential(*conv_norm(channels, 6 * channels, 1, eps=eps), _HS()))
        classifier = nn.Sequential(
            *(nn.Linear(6 * channels, _HIDDEN[size]), _HS(), nn.Dropout(0.2)),
            nn.Linear(_HIDDEN[size], num_classes),
        )
        super().__init__(nn.Sequential(*layers), 1, classifier)
        if eps != TORCHVISION_EPS:  # saved with the weights, whose names no longer tell it
            self.register_buffer(EPS_KEY, np.array(eps))


def timm_names(size: str) -> dict[str, str]:
    """Each layer's name in timm, and here."""
    names = {"conv_stem": "features.0.0", "bn1": "features.0.1"}
    stages, number = STAGES[size], 1
    for stage, rows in enumerate(stages):
        for place, row in enumerate(rows):
            if stage == 0:  # the one block that does not expand
                parts = [{"conv_dw": "0", "bn1": "1"}, {"conv_pw": "0", "bn2": "1"}]
            else:
                convs = enumerate(("conv_pw", "conv_dw", "conv_pwl"), 1)
                parts = [{conv: "0", f"bn{count}": "1"} for count, conv in convs]
            if row.squeezed:
                parts.insert(-1, {"se.conv_reduce": "fc1", "se.conv_expand": "fc2"})
            for index, part in enumerate(parts):
                for old, new in part.items():
                    names[f"blocks.{stage}.{place}.{old}"] = (
                        f"features.{number}.block.{index}.{new}"
                    )
            number += 1
    return names | {
        f"blocks.{len(stages)}.0.conv": f"features.{number}.0",
        f"blocks.{len(stages)}.0.bn1": f"features.{number}.1",
        "conv_head": "classifier.0",
        "classifier": "classifier.3",
    }
