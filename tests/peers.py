"""Importing the frameworks that cenote is compared with."""

import functools
import importlib
import sys

import torch


@functools.cache
def _placeholder_operators():
    library = torch.library.Library("torchvision", "FRAGMENT")
    for operator in ("nms", "qnms"):
        library.define(f"{operator}(Tensor boxes, Tensor scores, float threshold) -> Tensor")
    return library  # cached, because torch drops the operators with this object


def import_torchvision():
    """torchvision, even where its compiled operators were built for another build of torch.

    Its import fails then, as it registers shape rules for detection operators that did not load.
    Classifiers use none of them. timm imports torchvision, so call this first for timm too.
    """
    try:
        return importlib.import_module("torchvision")
    except RuntimeError as error:
        if "nms" not in str(error):
            raise
    for name in [name for name in sys.modules if name.startswith("torchvision.")]:
        del sys.modules[name]
    _placeholder_operators()
    return importlib.import_module("torchvision")


@functools.cache
def detection_models():
    """torchvision's detectors, with stand-ins for two operators, which export only traces."""
    torchvision = import_torchvision()
    if not torchvision.extension._has_ops():
        library = detection_models.library = torch.library.Library("torchvision", "FRAGMENT")
        library.define(
            "roi_align(Tensor x, Tensor rois, float scale, SymInt height, SymInt width, "
            "int samples, bool aligned) -> Tensor"
        )
        stand_ins = {
            "nms": lambda boxes, scores, overlap: scores.argsort(descending=True)[:50],
            "roi_align": lambda x, rois, scale, h, w, *_: torch.rand(len(rois), x.shape[1], h, w),
        }
        for operator, function in stand_ins.items():
            library.impl(operator, function, "CompositeExplicitAutograd")
        torchvision.extension._has_ops = _has_ops
        sys.modules["torchvision.ops.roi_align"]._has_ops = _has_ops
    return torchvision.models.detection


def _has_ops() -> bool:
    return True
