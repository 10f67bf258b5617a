"""Random networks through every pass and the CPU backend. `--networks N` tries N of them."""

import random
from unittest import mock

import pytest

from cenote import passes
from cenote.backends import get_backend, registry
from cenote.graph import Constant
from cenote.passes import affine, patterns
from cenote.runtime.model import Model
from cenote.spec import Spec
from scripts.plans import cache_of
from tests.random_networks import RandomNetwork

QUICK = {"passes": 120, "kernels": 6}


def pytest_generate_tests(metafunc):
    for name, quick in QUICK.items():
        if f"{name}_seed" in metafunc.fixturenames:
            metafunc.parametrize(f"{name}_seed", range(metafunc.config.option.networks or quick))


def check_passes(seed):
    network, draw = RandomNetwork(seed), random.Random(seed)
    x = network.input(draw.randint(1, 2), draw.randint(1, 9), draw.randint(1, 9))
    get_backend("cpu")  # which fills the registry
    graph = network.graph([Spec.of(x)])
    graph = passes.fuse(passes.simplify(graph, lambda node: not registry.lacking("cpu", node)))
    network.check(x, get_backend("reference").compile(graph, 1, {}).run([x]))


def test_the_passes_keep_the_results(passes_seed):
    check_passes(passes_seed)


def test_the_cpu_agrees_with_the_reference(kernels_seed):
    network, draw = RandomNetwork(kernels_seed), random.Random(kernels_seed)
    # Maps this large leave the smaller caches, and so are cut into bands.
    largest = 75 if kernels_seed % 2 else 20
    sizes = (draw.randint(largest // 2 if kernels_seed % 2 else 1, largest) for _ in range(2))
    x = network.input(draw.randint(1, 3), *sizes)
    with cache_of((256, 2048, 512)[kernels_seed % 3]):
        network.check(x, Model(network, threads=draw.randint(1, 3))(x))


def test_a_seed_is_one_network_at_every_size():
    def weights(network, *sizes):
        graph = network.as_written([Spec.of(network.input(*sizes))])
        return [x.key for node in graph.nodes for x in node.inputs if isinstance(x, Constant)]

    for network in map(RandomNetwork, range(20)):
        assert weights(network, 1, 1, 1) == weights(network, 3, 17, 30)


def _scales_only_the_weight(layer, step, vector, absorb=affine._absorb):
    y = absorb(layer, step, vector)
    return y.node.reading((*y.node.inputs[:2], *(layer.inputs[2:] or y.node.inputs[2:]))).output


@pytest.mark.parametrize(
    "bug",
    [
        mock.patch.object(affine, "_absorb", _scales_only_the_weight),
        mock.patch.object(patterns, "_near", lambda value, *_: value is not None),
        mock.patch("cenote.passes.pooling_first._keeps_a_bias", return_value=True),
        mock.patch("cenote.passes.integers._clamped", lambda codes, *_: codes),
    ],
    ids=["a bias is left", "any number matches", "padding takes a bias", "a clamp is lost"],
)
def test_a_planted_bug_is_seen(bug):
    with bug, pytest.raises(AssertionError, match="Mismatched elements"):
        list(map(check_passes, range(QUICK["passes"])))
