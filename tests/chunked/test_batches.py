import dask
import dask.array as da
import numpy as np
import pytest

import cenote
from cenote.runtime.planner import Planner
from tests.chunked.chunking import computed, in_chunks
from tests.sampling import Draw
from tests.zoo.classifiers import colour_model


def compiled(function, *shapes, **options):
    example = tuple(np.zeros(shape, np.float32) for shape in shapes)
    return cenote.compile(function, example, device="reference", **options)


@pytest.mark.parametrize("seed", range(4))
def test_several_inputs_and_outputs_in_any_chunks(seed):
    draw = Draw(seed)
    model = compiled(lambda a, b: (a.sum(1) + b, a * 2), (1, 5, 3), (1, 3))
    inputs = draw.array((19, 5, 3)), draw.array((19, 3))
    lazy = cenote.map_batches(model, *(in_chunks(draw, x) for x in inputs), batch_size=4)
    for got, wanted in zip(lazy, model(*inputs), strict=True):
        np.testing.assert_array_equal(computed(got), wanted, strict=True)


def test_a_model_with_a_fixed_batch_takes_any_number_of_items(tmp_path, rng):
    model = cenote.load(colour_model(tmp_path / "m.onnx", "4, 3, 8, 8"))
    x = rng.random((11, 3, 8, 8), np.float32)
    y = cenote.map_batches(model, da.from_array(x, (6, 3, 4, 8)))
    assert y.chunks == ((6, 5), (3,))
    np.testing.assert_allclose(computed(y), x.mean((2, 3)), 1e-6)


@pytest.mark.parametrize(("threads", "each"), [(None, 1), (2, 2)])
def test_a_task_runs_small_batches_on_one_thread_unless_told(monkeypatch, threads, each):
    seen, execute = set(), Planner.run

    def noting(planner, inputs, threads):
        seen.add((threads, len(inputs[0])))
        return execute(planner, inputs, threads)

    monkeypatch.setattr(Planner, "run", noting)
    y = cenote.map_batches(compiled(abs, (1, 2), threads=threads), da.ones((20, 2), dtype="f4"))
    assert not seen
    y.compute()
    assert seen == {(each, 8), (each, 4)}


def test_two_models_on_one_array_stay_apart():
    x = da.ones((2, 1), dtype=np.float32)
    lazy = [cenote.map_batches(compiled(lambda x, n=n: x * n, (1, 1)), x).sum() for n in (2, 3)]
    assert dask.compute(*lazy) == (4, 6)


X = da.ones((6, 2), chunks=2, dtype=np.float32)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([np.ones((6, 2), np.float32)], {}, "pass a Dask array"),
        ([X, X], {}, "got 2 inputs"),
        ([X[:0]], {}, "at least one"),
        ([X[X[:, 0] > 0]], {}, "compute_chunk_sizes"),
        ([X[:, :1]], {}, "the model takes"),
        ([X.astype(np.uint8)], {}, "astype"),
        ([X], {"batch_size": 0}, "batch_size"),
    ],
)
def test_mistakes_are_refused_before_anything_is_computed(inputs, options, message):
    with pytest.raises(cenote.ArgumentError, match=message):
        cenote.map_batches(compiled(abs, (1, 2)), *inputs, **options)


def test_a_model_must_give_a_row_for_each_item():
    with pytest.raises(cenote.ArgumentError, match="model is a str"):
        cenote.map_batches("resnet18", X)
    for size in (8, 2):  # the second is also the length of the result
        with pytest.raises(cenote.ArgumentError, match="a row for each item"):
            cenote.map_batches(compiled(lambda x: x.sum(0), (1, 2)), X, batch_size=size)
