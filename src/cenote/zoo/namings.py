"""From the names in timm's files, and in old ones, to those of torchvision, which the zoo uses."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from cenote.spec import Array
from cenote.zoo.catalog import Entry
from cenote.zoo.mobilenet import EPS_KEY, TIMM_EPS, timm_names

State: TypeAlias = dict[str, Array]

_TIMM_VGG = {
    "pre_logits.fc1": "classifier.0",
    "pre_logits.fc2": "classifier.3",
    "head.fc": "classifier.6",
}


def _renamed(state: State, layers: Mapping[str, str]) -> State:
    renamed = {}
    for key, array in state.items():
        layer, dot, field = key.rpartition(".")
        layer = layers.get(layer, layer)
        if layer.startswith("classifier.") and array.ndim == 4 and array.size:
            array = array.reshape(len(array), -1)  # timm makes these layers convolutions
        renamed[layer + dot + field] = array
    return renamed


def translated(entry: Entry, state: State) -> tuple[State, dict[str, Any]]:
    """The renamed state, and the options to build its architecture with."""
    match entry.family:
        case "vgg":
            state = _renamed(state, _TIMM_VGG)
        case "densenet":  # torchvision's file dates from when a layer could be called "norm.1"
            dotted = re.compile(r"(denselayer\d+\.(?:norm|conv))\.")
            state = {dotted.sub(r"\1", key): array for key, array in state.items()}
        case "googlenet":
            state = {key: x for key, x in state.items() if not key.startswith(("aux1.", "aux2."))}
        case "mobilenet":
            if "conv_stem.weight" in state:
                state = _renamed(state, timm_names(str(entry.variant[0])))
                state[EPS_KEY] = np.array(TIMM_EPS)
            if (eps := state.get(EPS_KEY)) is not None and eps.ndim == 0:
                return state, {"eps": float(eps)}
    return state, {}
