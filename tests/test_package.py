import subprocess
import sys

import pytest

import cenote

HEAVY = ("llvmlite", "onnx", "PIL", "huggingface_hub", "click", "rich", "ml_dtypes")


def loaded_by(code):
    script = f"import sys, cenote\n{code}\nprint(*{{name.split('.')[0] for name in sys.modules}})"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_loads_nothing_heavy():
    assert not loaded_by("cenote.nn, cenote.zoo, cenote.compat.torch") & {*HEAVY, "torch"}


def test_the_zoos_facts_load_no_layer():
    code = """
from cenote import settings, zoo
from cenote.zoo import catalog, hub, photos
zoo.names(), zoo.imagenet_labels(), catalog.find("resnet18").preprocessing
assert not {f"cenote.{name}" for name in ("nn", "tensor", "ops", "graph")} & set(sys.modules)
"""
    assert not loaded_by(code) & set(HEAVY)


def test_pooling_loads_only_the_compiler():
    loaded = loaded_by("cenote.max_pool([[1.0, 2.0]], 2, axes=(1,))")
    assert loaded & set(HEAVY) == {"llvmlite"}


def test_a_habit_from_another_framework_gets_a_hint():
    with pytest.raises(AttributeError, match=r"use cenote\.concat"):
        cenote.cat  # noqa: B018


@pytest.mark.parametrize("name", cenote.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(cenote, name).__doc__
