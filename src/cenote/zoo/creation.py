"""Building a zoo model and giving it weights."""

import math
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from cenote import nn
from cenote.errors import ArgumentError, FileError
from cenote.io import safetensors
from cenote.nn import files, state
from cenote.nn.pytorch import convolution_layouts, from_pytorch
from cenote.spec import FLOAT32
from cenote.tensor.numbers import whole
from cenote.zoo.alexnet import AlexNet
from cenote.zoo.catalog import Entry, find, names
from cenote.zoo.densenet import DenseNet
from cenote.zoo.googlenet import GoogLeNet
from cenote.zoo.hub import locate
from cenote.zoo.mobilenet import MobileNetV3
from cenote.zoo.namings import State, translated
from cenote.zoo.resnet import ResNet
from cenote.zoo.squeezenet import SqueezeNet
from cenote.zoo.vgg import VGG

Weights: TypeAlias = str | os.PathLike[str] | None

_FAMILIES: dict[str, Callable[..., nn.Module]] = {
    "alexnet": AlexNet,
    "densenet": DenseNet,
    "googlenet": GoogLeNet,
    "mobilenet": MobileNetV3,
    "resnet": ResNet,
    "squeezenet": SqueezeNet,
    "vgg": VGG,
}
_IMAGENET_CLASSES = 1000
_DESCRIPTION_KEYS = ("crop_pct", "interpolation", "mean", "std", "labels")


def create(name: str, weights: Weights = None, *, num_classes: int | None = None) -> nn.Module:
    """One of `names()` as a module in eval mode, from (N, H, W, 3) to logits.

    `weights` is "pretrained", a safetensors file from torchvision, timm or cenote, or None for
    random ones. `num_classes` defaults to the weights' own number, or 1000; any other number gives
    a new last layer, to be trained, on the same body.
    """
    return create_described(name, weights, num_classes)[0]


def create_described(
    name: str, weights: Weights, num_classes: int | None = None
) -> tuple[nn.Module, dict[str, str]]:
    """The module, and the metadata that says how to prepare its photos."""
    entry = find(name)
    if num_classes is not None:
        num_classes = whole(num_classes, "num_classes")
    description = entry.preprocessing.to_metadata()
    if weights is None:
        return _random(entry, num_classes or _IMAGENET_CLASSES).eval(), description
    path = locate(name, weights)
    arrays, metadata = safetensors.read(path)
    is_native = files.kind_of(path, metadata) is not None
    try:
        module, arrays = _fit(entry, arrays, is_native, num_classes)
    except ArgumentError as error:
        fits = (other for other in names() if _fits(find(other), arrays, is_native, num_classes))
        owner = next(fits, None)
        fix = f"; they fit {owner!r}, so use that name" if owner else f": {error}"
        raise FileError(f"{os.fspath(path)} does not hold weights of {name}{fix}") from None
    for key, array in arrays.items():  # one at a time, so that no more than one is held twice
        arrays[key] = np.asarray(array, array.dtype if array.ndim == 0 else FLOAT32, order="C")
    module.load_state_dict(arrays, strict=False, assign=True)
    return module.eval(), description | {k: metadata[k] for k in _DESCRIPTION_KEYS if k in metadata}


def build(entry: Entry, num_classes: int, **options: Any) -> nn.Module:
    return _FAMILIES[entry.family](num_classes, *entry.variant, **options)


def _random(entry: Entry, num_classes: int) -> nn.Module:
    """He's initialisation. Under the layers' own, a deep network's signal fades to nothing."""
    module = build(entry, num_classes)
    for path, layer in module.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and path != entry.head:
            layer.weight = nn.Parameter(layer.weight.detach().numpy() * math.sqrt(6))
    return module


def _fit(
    entry: Entry, arrays: State, is_native: bool, num_classes: int | None
) -> tuple[nn.Module, State]:
    """A module for the file's arrays, and views of them in its names and layouts."""
    arrays = {k.removeprefix("module."): x for k, x in files.without_optimizer(arrays).items()}
    arrays, options = translated(entry, arrays)
    head = (f"{entry.head}.weight", f"{entry.head}.bias")
    stored_classes = arrays[head[1]].size if head[1] in arrays else None
    module = build(entry, num_classes or stored_classes or _IMAGENET_CLASSES, **options)
    wanted = module.state_dict()
    if not is_native:
        arrays = from_pytorch(arrays, convolution_layouts(module))
    if num_classes not in (None, stored_classes):
        arrays = {key: array for key, array in arrays.items() if key not in head}
        wanted = {key: tensor for key, tensor in wanted.items() if key not in head}
    return module, state.matched(wanted, arrays)


def _fits(entry: Entry, arrays: State, is_native: bool, num_classes: int | None) -> bool:
    try:
        _fit(entry, arrays, is_native, num_classes)
    except ArgumentError:
        return False
    return True
