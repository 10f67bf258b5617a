"""Any chunking gives the result in memory. Most cases run on the reference, to save compiling."""

import contextlib
import functools
import threading

import dask
import dask.array as da
import numpy as np
import pytest

import cenote
from cenote.chunked import blocks
from tests.chunked.chunking import assert_same, computed, in_chunks
from tests.sampling import Draw

DTYPES = ["float32", "float32", "float64", ">f4", "float16", "uint8", "int64", "bool"]


def volume(draw):
    """An array and the axes to pool, in any order."""
    ndim = draw.randint(1, 3)
    x = draw.array(draw.each(ndim, 1, (40, 16, 8)[ndim - 1]))
    dtype = np.dtype(draw.choice(DTYPES))
    if dtype.kind == "f" and draw.flag():
        x[x == -5] = np.nan
    x = np.abs(x) if dtype.kind == "u" else x
    return x.astype(dtype), tuple(draw.sample(range(ndim), draw.randint(1, ndim)))


def window(draw, rank):
    pads = [draw.each(2, 0, 5) for _ in range(rank)]
    return {
        "kernel": draw.each(rank, 1, draw.choice([3, 3, 9])),
        "stride": draw.choice([None, draw.each(rank, 1, 5)]),
        "padding": draw.choice([0, 1, "same", "same_lower", pads]),
        "dilation": draw.choice([1, 1, draw.each(rank, 1, 3)]),
    }


def sliding(function, **choices):
    def case(draw):
        x, axes = volume(draw)
        options = {name: draw.choice(values) for name, values in choices.items()}
        options |= window(draw, len(axes))
        return functools.partial(function, axes=axes, ceil_mode=draw.flag(), **options), [x]

    return case


def adaptive(function, **choices):
    def case(draw):
        x, axes = volume(draw)
        options = {name: draw.choice(values) for name, values in choices.items()}
        if "keepdims" not in options:
            options["output_size"] = draw.each(len(axes), 1, draw.choice([3, 12]))
        return functools.partial(function, axes=axes, **options), [x]

    return case


def unpooling(draw):
    while True:
        x, axes = volume(draw)
        geometry = window(draw, len(axes)) | {"axes": axes}
        try:
            options = {"ceil_mode": draw.flag(), "return_indices": True, "device": "reference"}
            y, indices = cenote.max_pool(x, **geometry, **options)
        except cenote.ArgumentError:
            continue
        if indices.min() >= 0:
            break
    size = {"output_size": [x.shape[axis] for axis in axes]}
    options = draw.choice([geometry | size, geometry | size, size | {"axes": axes}])
    with contextlib.suppress(cenote.ArgumentError):
        if cenote.max_unpool(y, indices, **geometry, device="reference").shape == x.shape:
            options = geometry
    return functools.partial(cenote.max_unpool, **options), [draw.array(y.shape), indices]


def convolving(function):
    def case(draw):
        rank, groups = draw.randint(1, 2), draw.randint(1, 2)
        options, inner = window(draw, rank), draw.randint(1, 2)
        x = draw.array((draw.randint(1, 2), *draw.each(rank, 1, 14), 2 * groups))
        options["stride"], kernel = options["stride"] or 1, options.pop("kernel")
        if function is cenote.conv:
            weight = draw.array((inner * groups, *kernel, 2))
        else:
            weight = draw.array((2 * groups, *kernel, inner))
            options["padding"] = [draw.each(2, 0, 4) for _ in range(rank)]
            options["output_padding"] = draw.choice([0, 0, 1, draw.each(rank, 0, 3)])
        if draw.flag():
            x, weight = np.moveaxis(x, -1, 1), np.moveaxis(weight, -1, 1)
            options["layout"] = "channels_first"
        bias = draw.choice([None, draw.array(inner * groups)])
        return functools.partial(function, weight=weight, bias=bias, groups=groups, **options), [x]

    return case


BOTH = [False, True]
CASES = {
    "max": sliding(cenote.max_pool, return_indices=BOTH, skip_nan=BOTH),
    "min": sliding(cenote.min_pool, skip_nan=BOTH),
    "avg": sliding(cenote.avg_pool, count_padding=BOTH, divisor=[None, None, 3], skip_nan=BOTH),
    "sum": sliding(cenote.sum_pool, skip_nan=BOTH),
    "lp": sliding(cenote.lp_pool, p=[1, 2], rescale=BOTH),
    "mode": sliding(cenote.mode_pool, skip_nan=BOTH, ties=["smallest", "first"], ignore=[None, 0]),
    "adaptive_max": adaptive(cenote.adaptive_max_pool, return_indices=BOTH, skip_nan=BOTH),
    "adaptive_avg": adaptive(cenote.adaptive_avg_pool, skip_nan=BOTH),
    "global_max": adaptive(cenote.global_max_pool, keepdims=BOTH, skip_nan=BOTH),
    "global_avg": adaptive(cenote.global_avg_pool, keepdims=BOTH, skip_nan=BOTH),
    "unpool": unpooling,
    "conv": convolving(cenote.conv),
    "conv_transpose": convolving(cenote.conv_transpose),
}


def check(name, seed, device):
    draw = Draw(f"{name} {seed}")
    function, arrays = CASES[name](draw)
    function = functools.partial(function, device=device)
    # Sums are exact here. A kernel may multiply by the divisor's inverse, which can cost a bit.
    rtol = 0 if device == "reference" else 2e-3 if arrays[0].itemsize == 2 else 3e-7
    try:
        return assert_same(function, arrays, [in_chunks(draw, x) for x in arrays], rtol)
    except BaseException as error:
        error.add_note(f"seed {seed}: {arrays[0].dtype}{arrays[0].shape} {function.keywords}")
        raise


@pytest.mark.parametrize("name", CASES)
def test_any_chunking_gives_the_result_in_memory(name):
    assert sum(check(name, seed, "reference") for seed in range(30)) >= 12


@pytest.mark.parametrize("name", CASES)
def test_the_kernels_give_it_too(name):
    assert any(check(name, seed, "cpu") for seed in range(100, 110))


def test_sliding_windows():
    accepted = 0
    for draw in map(Draw, range(20)):
        x, axes = volume(draw)
        options = window(draw, len(axes))
        del options["padding"]
        function = functools.partial(cenote.sliding_windows, axes=axes, **options)
        accepted += assert_same(function, [x], [in_chunks(draw, x)])
    assert accepted >= 8


@pytest.mark.parametrize("shape", [(0, 4, 4, 2), (2, 4, 4, 0), (2, 0, 4, 2)])
def test_empty_arrays(shape):
    x = np.zeros(shape, np.float32)
    function = functools.partial(cenote.max_pool, kernel=2, padding=1, return_indices=True)
    assert assert_same(function, [x], [da.from_array(x, 2)])


def test_rank_named_forms_and_layers_stay_lazy(rng):
    x = rng.standard_normal((6, 8, 3), np.float32)
    for function in (functools.partial(cenote.max_pool2d, kernel=2), cenote.nn.MaxPool2d(2)):
        assert assert_same(function, [x], [da.from_array(x, 3)])


class Watched:
    """A stored array that notes which of its 8×8 chunks are read."""

    def __init__(self, shape):
        self.shape, self.ndim, self.dtype, self.reads = shape, len(shape), np.dtype("float32"), []

    def __getitem__(self, box):
        self.reads.append(tuple(cells.start // 8 for cells in box))
        return np.ones([cells.stop - cells.start for cells in box], self.dtype)


def test_a_corner_of_the_result_reads_only_its_own_chunks():
    stored = Watched((64, 64))
    x = da.from_array(stored, 8, name=False, meta=np.empty((0, 0), stored.dtype))
    y = cenote.sum_pool(x, 3, 2, padding=1, axes=(0, 1), device="reference")
    assert not stored.reads
    assert y[4, 0].compute(scheduler="sync") == 6
    assert sorted(stored.reads) == [(0, 0), (1, 0)]


def test_global_pooling_never_gathers_the_array(monkeypatch):
    sizes, run = [], blocks._run
    monkeypatch.setattr(blocks, "_run", lambda *given: sizes.append(given[2].size) or run(*given))
    for function in (cenote.global_max_pool, cenote.global_avg_pool):
        assert computed(function(da.ones((1, 40, 40, 1), chunks=10), device="reference")) == 1
    assert set(sizes) == {100}


def test_tasks_keep_to_one_thread_each(monkeypatch):
    seen, compile_op = set(), blocks.compile_op

    def noting(op, specs, device, threads):
        seen.add((threads, threading.current_thread() is threading.main_thread()))
        return compile_op(op, specs, device, threads)

    monkeypatch.setattr(blocks, "compile_op", noting)
    cenote.max_pool(da.ones((8, 8), chunks=4), 2, axes=(0, 1), device="reference").compute()
    assert seen == {(1, False)}


def test_calls_that_differ_do_not_share_tasks(rng):
    x = rng.standard_normal((1, 8, 2), np.float32)
    weights = rng.standard_normal((2, 2, 3, 2), np.float32)
    calls = [functools.partial(cenote.conv, weight=weight) for weight in weights]
    calls += [functools.partial(cenote.avg_pool, kernel=3, divisor=n) for n in (1, 2)]
    lazy = [call(da.from_array(x, 4), device="reference") for call in calls]
    expected = [call(x, device="reference") for call in calls]
    weights[...] = 0  # a result has the weights as they were at the call
    for got, wanted in zip(dask.compute(*lazy), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


X = da.ones((1, 8, 2), chunks=2, dtype=np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cenote.max_pool(X[:, X[0, :, 0] > 0], 2), "compute_chunk_sizes"),
        (lambda: cenote.max_pool(X.astype(complex), 2), "complex"),
        (lambda: cenote.sliding_windows(da.ma.masked_equal(X, 0), 2), "masked"),
        (lambda: cenote.max_pool(X, 2, out=np.empty((1, 4, 2))), "store"),
        (lambda: cenote.max_pool(X, 2, device="abacus"), "abacus"),
        (lambda: cenote.max_unpool(X, X, 2), "indices"),
        (lambda: cenote.conv(X, cenote.Tensor(np.ones((1, 1, 2), np.float32))), "map_batches"),
        (lambda: cenote.conv(X, np.ones((1, 1, 3), np.float32)), "channels"),
    ],
)
def test_mistakes_are_refused_before_anything_is_computed(call, message):
    with pytest.raises(cenote.ArgumentError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cenote.max_unpool(X, X.astype(int) * 16, 2), "holds 16"),
        (lambda: cenote.max_unpool(X, X.astype(int), 2), "outside its own window"),
        (lambda: cenote.sum_pool(X.astype(np.int64) * 2**62, 2), "does not fit int64"),
        (lambda: cenote.sum_pool(X.astype(np.int64) * 2**61, 8), "does not fit int64"),
    ],
)
def test_bad_values_are_refused_when_they_are_met(call, message):
    y = call()
    with pytest.raises(cenote.ArgumentError, match=message):
        y.compute(scheduler="sync")
