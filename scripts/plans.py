"""Writes tests/plans.txt: what each zoo model is fused into, and which kernels run it.

Nothing is compiled or packed, and the machine is a fixed one, so the text is the same everywhere.
"""

import contextlib
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from cenote.backends import get_backend
from cenote.backends.cpu import backend
from cenote.backends.cpu.lowering import Lowering
from cenote.backends.cpu.target import AVX512, cache_bytes
from cenote.compiling import module_source
from cenote.nn import Parameter
from cenote.spec import FLOAT32, Spec
from cenote.zoo.catalog import find, names
from cenote.zoo.creation import build

PINNED = Path(__file__).resolve().parents[1] / "tests" / "plans.txt"
HEADER = """\
# Each zoo model for one 224×224 image, on one Zen 4 core with 1 MiB of cache: how many steps, of
# which ops, on which kernels. Written by `python3 dev.py refresh`.
"""
PHOTO = Spec((1, 224, 224, 3), FLOAT32)
# These repeat the blocks of a shallower one.
DEEPER = ("resnet34", "resnet101", "resnet152", "vgg13", "vgg16", "vgg19")


@contextlib.contextmanager
def cache_of(kibibytes):
    """Plan as if a core's cache had this size, which tiles and bands follow."""

    def pretend(size):
        cache_bytes.cache_clear()
        with mock.patch("cenote.host.second_level_cache", return_value=size << 10):
            assert cache_bytes() == size << 10

    usual = cache_bytes() >> 10
    pretend(kibibytes)
    try:
        yield
    finally:
        pretend(usual)


def _overlapping_weights(parameter):
    """Noise that takes no time to draw and no room, since its rows overlap."""
    noise = np.random.default_rng(0).standard_normal(sum(parameter.shape), np.float32)
    return np.lib.stride_tricks.as_strided(noise, parameter.shape, noise.strides * parameter.ndim)


def _unpacked(lowering, value, form, spec, fill):
    return lowering.temporary(*spec)


def steps_of(name):
    get_backend("cpu")
    with (
        cache_of(1024),
        mock.patch.object(backend, "current_target", return_value=replace(AVX512, has_adders=True)),
        mock.patch.object(Parameter, "_draw", _overlapping_weights),
        mock.patch.object(Lowering, "prepared", _unpacked),
    ):
        source = module_source(build(find(name), 1000).eval(), [PHOTO], copy=False)
        lowered = backend.lower(source.graph([PHOTO]), 1, {})
    for node, numbers in lowered.steps:
        calls = (lowered.calls[number] for number in numbers)
        kernels = (str(inner.kernel) for call in calls for inner in call.innermost)
        # A tile's size is a matter of tuning, and a window's is the model's own.
        kinds = dict.fromkeys(re.sub(r",? [\d×]+( channels)?$", "", kernel) for kernel in kernels)
        yield re.sub(r"\[.*?\]", "", str(node.op)), ", ".join(kinds) or "view"


def text():
    lines = [HEADER]
    for name in (name for name in names() if not name.startswith(DEEPER)):
        counts = sorted(Counter(steps_of(name)).items())
        lines += [f"[{name}]", *(f"{n:3} {ops}: {kernels}" for (ops, kernels), n in counts), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PINNED.write_text(text(), encoding="utf-8", newline="\n")
