"""What the zoo holds: each name's architecture, pretrained weights and preprocessing."""

import difflib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cenote import nn
from cenote.errors import ArgumentError
from cenote.io.images import Preprocessing
from cenote.zoo.alexnet import AlexNet
from cenote.zoo.densenet import DenseNet
from cenote.zoo.googlenet import GoogLeNet
from cenote.zoo.mobilenet import MobileNetV3
from cenote.zoo.namings import (
    Translation,
    densenet_state,
    googlenet_state,
    mobilenet_state,
    same_state,
    vgg_state,
)
from cenote.zoo.resnet import ResNet
from cenote.zoo.squeezenet import SqueezeNet
from cenote.zoo.vgg import VGG


class Entry(NamedTuple):
    build: Callable[..., nn.Module]
    """Takes the number of classes, and the options that `translate` finds."""
    head: str
    """The path of the layer with one output a class."""
    repository: str | None = None
    preprocessing: Preprocessing = Preprocessing()
    translate: Translation = same_state


_BICUBIC = Preprocessing(interpolation="bicubic")

# The repositories are timm's default for each architecture, and the preprocessing is theirs.
_ENTRIES = {
    "alexnet": Entry(AlexNet, "classifier.6"),
    "densenet121": Entry(
        DenseNet, "classifier", "timm/densenet121.ra_in1k", _BICUBIC, densenet_state
    ),
    # torchvision's trained GoogLeNet undoes ImageNet's normalisation and applies this one.
    "googlenet": Entry(
        GoogLeNet, "fc", None, Preprocessing(mean=(0.5,) * 3, std=(0.5,) * 3), googlenet_state
    ),
    **{
        f"mobilenet_v3_{size}": Entry(
            partial(MobileNetV3, size=size),
            "classifier.3",
            f"timm/mobilenetv3_{size}_100.{recipe}_in1k",
            _BICUBIC,
            partial(mobilenet_state, size),
        )
        for size, recipe in {"small": "lamb", "large": "ra"}.items()
    },
    **{
        f"resnet{depth}": Entry(
            partial(ResNet, depth=depth),
            "fc",
            f"timm/resnet{depth}.{recipe}_in1k",
            Preprocessing(0.95, "bicubic"),
        )
        for depth, recipe in {18: "a1", 34: "a1", 50: "a1", 101: "a1h", 152: "a1h"}.items()
    },
    "squeezenet1_1": Entry(SqueezeNet, "classifier.1"),
    **{
        f"vgg{depth}{suffix}": Entry(
            partial(VGG, depth=depth, batch_norm=bool(suffix)),
            "classifier.6",
            f"timm/vgg{depth}{suffix}.tv_in1k",
            translate=vgg_state,
        )
        for depth in (11, 13, 16, 19)
        for suffix in ("", "_bn")
    },
}


def names() -> list[str]:
    """The names that `create` and `cenote.load` know."""
    return list(_ENTRIES)


def find(name: str) -> Entry:
    if isinstance(name, str) and name in _ENTRIES:
        return _ENTRIES[name]
    close = difflib.get_close_matches(str(name).lower(), _ENTRIES, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise ArgumentError(f"model {name!r} is unknown{hint}; the zoo has {', '.join(_ENTRIES)}")
