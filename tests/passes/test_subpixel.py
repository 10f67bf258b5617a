import numpy as np
import pytest

from cenote.backends import get_backend
from cenote.backends.cpu.backend import lower
from cenote.ops.convolution import ConvTranspose
from cenote.passes import subpixel
from cenote.window import Axis
from tests.kernels import assert_close, check, graph_of, random_array


def test_it_equals_the_transposed_convolution(rng, monkeypatch):
    monkeypatch.setattr(subpixel, "MOST_PHASES", 0)
    for _ in range(40):
        rank, groups = rng.integers(1, 4).item(), rng.integers(1, 3).item()
        geometry = rng.integers(1, (5, 8, 5), (rank, 3)).tolist()
        pads = [(rng.integers(k).item() // 2, rng.integers(k).item() // 2) for _, k, _ in geometry]
        window = tuple(
            Axis.transposed(n, kernel, stride, 1, pair, rng.integers(stride).item())
            for (n, kernel, stride), pair in zip(geometry, pads, strict=True)
        )
        op = ConvTranspose(window, groups)
        shapes = (2, *op.lengths, 2 * groups), (2 * groups, *op.kernel, 3), (3 * groups,)
        arrays = [random_array(rng, shape) for shape in shapes]
        arrays[0].flat[3] = np.inf
        graph = subpixel.to_subpixels(graph_of(op, arrays))
        assert not any(isinstance(node.op, ConvTranspose) for node in graph.nodes)
        (y,) = get_backend("reference").compile(graph, 1, {}).run(arrays)
        assert_close(y, op.evaluate(arrays)[0], context=str(op))


@pytest.mark.parametrize(("kernel", "dilation"), [(3, 1), (3, 2), (128, 1), (200, 1)])
def test_a_large_stride_takes_few_calls(rng, kernel, dilation):
    op = ConvTranspose((Axis.transposed(8, kernel, 128, dilation),) * 2)
    arrays = random_array(rng, (1, 8, 8, 3)), random_array(rng, (3, kernel, kernel, 2))
    get_backend("cpu")
    assert len(lower(graph_of(op, arrays), 1, {}).calls) < 50


@pytest.mark.parametrize("kernel", [2, 7])
def test_on_the_cpu(rng, kernel):
    op = ConvTranspose((Axis.transposed(3, kernel, 5, 1, (1, 0), 2),) * 2)
    check(op, *(random_array(rng, s) for s in [(2, 3, 3, 3), (3, kernel, kernel, 2), (2,)]))


def test_few_channels_take_it_at_a_small_stride(rng):
    window = (Axis.transposed(5, 2, 2, 1, (0, 0), 0),) * 2
    for outputs, is_kept in ((1, False), (16, True)):
        arrays = [random_array(rng, shape) for shape in ((1, 5, 5, 8), (8, 2, 2, outputs))]
        graph = subpixel.to_subpixels(graph_of(ConvTranspose(window), arrays))
        assert any(isinstance(node.op, ConvTranspose) for node in graph.nodes) == is_kept
