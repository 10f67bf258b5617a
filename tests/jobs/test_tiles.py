import functools
import tracemalloc

import dask.array as da
import numpy as np
import onnx
import pytest
import xarray as xr
import zarr

import cenote
from cenote.runtime.planner import Planner
from cenote.selftest.drawing import pick


def compiled(function, shape=(1, 48, 48, 2)):
    return cenote.compile(function, np.zeros(shape, "float32"), device="reference")


def filters(rng, kernel, inputs=2, outputs=2):
    """Positive, so that every tap shows in the result and none cancels another."""
    weight = rng.uniform(0.5, 1.5, (outputs, *kernel, inputs)).astype("float32")
    return weight / weight[0].sum()


def computed(lazy):
    y = lazy.compute(scheduler="sync")
    assert (y.shape, y.dtype) == (lazy.shape, lazy.dtype)
    return y


def assert_seamless(model, x, tile, source=None):
    lazy, whole = cenote.map_tiles(model, x if source is None else source, tile), model(x)
    pairs = zip(lazy, whole, strict=True) if isinstance(whole, tuple) else [(lazy, whole)]
    for part, expected in pairs:
        np.testing.assert_allclose(computed(part), expected, 1e-5, 1e-6, strict=True)
    return lazy


def random_layer(rng, rank):
    def each(low, high):
        return tuple(rng.integers(low, high + 1, rank).tolist())

    def cropped(x, like):
        return x[(slice(None), *map(slice, like.shape[1:-1]))]

    kernel, pads = each(1, 4), list(zip(each(0, 2), each(0, 2), strict=True))
    weight, padding = filters(rng, kernel), pick(rng, ["same", "valid", pads])
    window = {"stride": each(1, 2 + (rank == 1)), "padding": padding, "dilation": each(1, 2)}
    match pick(rng, ["conv", "conv", "transposed", "pool", "resize", "pad", "slice", "skip"]):
        case "transposed":
            return functools.partial(
                cenote.conv_transpose, weight=weight, **window | {"padding": pads}
            )
        case "pool":
            pool, ceil = pick(rng, [cenote.max_pool, cenote.avg_pool]), rng.random() < 0.5
            return lambda x: pool(x, 3, window["stride"], 1, ceil_mode=bool(ceil))
        case "resize":
            mode = pick(rng, ["nearest", "linear", "bicubic"][: rank + 1])
            return functools.partial(
                cenote.upsample, scale_factor=pick(rng, [2, 0.5, 1.5]), mode=mode
            )
        case "pad":
            mode = pick(rng, ["constant", "reflect", "edge"])
            return lambda x: cenote.pad(x, [(0, 0), *pads, (0, 0)], mode)
        case "slice":
            steps = zip(pads, window["stride"], strict=True)
            where = (slice(None), *(slice(a, -b or None, step) for (a, b), step in steps))
            return lambda x: x[where]
        case "skip":
            merge, joins = filters(rng, each(1, 3), 4), rng.random() < 0.5

            def skip(x):
                low = cenote.conv(x, weight, stride=2, padding="same")
                up = cropped(cenote.upsample(low, scale_factor=2, mode="linear"), x)
                return cenote.conv(cenote.concat([x, up], -1), merge) if joins else x * up

            return skip
    return functools.partial(cenote.conv, weight=weight, **window)


@pytest.mark.parametrize("seed", range(24))
def test_random_networks_in_any_tiles_and_chunks_equal_one_call(seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 2
    layers = [random_layer(rng, rank) for _ in range(6 - 2 * rank + seed % 3)]
    sizes = rng.integers(500, 900, 1) if rank == 1 else rng.integers(70, 110, 2)
    x = rng.random((1 + seed % 3 // 2, *sizes, 2), "float32")
    model = compiled(lambda x: functools.reduce(lambda y, f: f(y), layers, x), x.shape)
    chunks = [int(rng.integers(n // 4, n)) + 1 for n in x.shape]
    source = da.from_array(x, chunks) if seed % 4 > 1 else x
    lazy = assert_seamless(model, x, rng.integers(sizes // 8, sizes // 2).tolist(), source)
    assert lazy.npartitions > len(x)


def test_the_halo_is_no_wider_than_the_layers_need_and_a_task_has_one_thread(rng, monkeypatch):
    weight, seen, run = filters(rng, (3, 5)), set(), Planner.run

    def noting(planner, inputs, threads):
        seen.add((inputs[0].shape, threads))
        return run(planner, inputs, threads)

    monkeypatch.setattr(Planner, "run", noting)
    model = compiled(lambda x: cenote.conv(cenote.conv(x, weight, padding="same"), weight))
    lazy = cenote.map_tiles(model, np.ones((1, 98, 100, 2), "float32"), 32)
    assert (lazy.chunks, seen) == (((1,), (32, 32, 32), (32, 32, 32), (2,)), set())
    lazy.compute()
    assert max(seen) == ((1, 32 + 4, 32 + 8, 2), 1)


def test_pixel_shuffles_unpooling_labels_and_outputs_of_several_scales(rng):
    weight, wide = filters(rng, (3, 3)), filters(rng, (3, 3), outputs=8)

    def network(x):
        low, indices = cenote.max_pool2d(cenote.conv(x, weight, padding=1), 2, return_indices=True)
        low = cenote.conv(low, weight, padding=1)
        n, h, w, _ = low.shape
        blocks = cenote.conv(low, wide, padding=1).reshape(n, h, w, 2, 2, 2)
        shuffled = blocks.transpose(0, 1, 3, 2, 4, 5).reshape(n, 2 * h, 2 * w, 2)
        return cenote.max_unpool2d(low, indices, 2), shuffled, cenote.softmax(low).argmax(-1)

    assert_seamless(compiled(network), rng.random((1, 66, 50, 2), "float32"), 15)


def test_a_volume_from_a_store(rng):
    weight, x = filters(rng, (3, 3, 3), 1), rng.random((1, 21, 30, 9, 1), "float32")
    model = compiled(lambda x: cenote.conv(x, weight, stride=(1, 2, 1), padding="same"), x.shape)
    assert_seamless(model, x, (8, 12, 64), zarr.array(x, chunks=(1, 7, 7, 7, 1)))


@pytest.mark.parametrize("scale", [1, 0.5])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda x, attrs: zarr.create_array({}, data=x, attributes=attrs),
        lambda x, attrs: xr.DataArray(x, attrs=attrs),
        lambda x, attrs: xr.DataArray(x, attrs=attrs).chunk(5),
    ],
)
def test_a_stores_marks_and_scale_are_applied(rng, wrap, scale):
    x = rng.random((1, 12, 12, 1), "float32")
    x[0, 5, 5] = -9999
    model = compiled(lambda x: cenote.avg_pool(x, 3, 1), x.shape)
    attrs = {"_FillValue": -9999, "scale_factor": scale}
    if scale != 1:  # a Python float unpacks to float64
        model = cenote.compile(lambda x: cenote.avg_pool(x, 3, 1), x.astype(float), "reference")
    expected = cenote.avg_pool(np.where(x < 0, np.nan, x * scale), 3, 1, device="reference")
    np.testing.assert_allclose(cenote.map_tiles(model, wrap(x, attrs), 4), expected, 1e-6)


def u_net(rng, middle=lambda x: x, **upsampling):
    weight = filters(rng, (3, 3))

    def network(x):
        low = middle(cenote.conv(cenote.max_pool(x, 4), weight, padding=1))
        size = {"size": x.shape[1:3]} if upsampling else {"scale_factor": 4}
        return x + cenote.upsample(low, **size, **upsampling)

    return compiled(network)


def test_a_size_that_the_model_refuses_is_mirrored_out_to_the_next(rng):
    model = u_net(rng)
    for shape in [(1, 61, 3, 2), (1, 50, 64, 2)]:
        x = rng.random(shape, "float32")
        padded = np.pad(x, [(0, 0), *((0, -n % 4) for n in shape[1:3]), (0, 0)], "symmetric")
        expected = model(padded)[:, : shape[1], : shape[2]]
        np.testing.assert_allclose(computed(cenote.map_tiles(model, x, 16)), expected, 1e-5)


def box_filter(path, sides):
    text = f"""<ir_version: 8, opset_import: ["" : 18]>
    g (float[1, 1, {sides}] x) => (float[1, 1, h, w] y) {{
        y = AveragePool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]> (x)
    }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return cenote.load(path)


def test_a_model_of_one_size_with_channels_first(tmp_path, rng):
    fixed, free = box_filter(tmp_path / "a.onnx", "24, 20"), box_filter(tmp_path / "b.onnx", "H, W")
    x = rng.random((2, 1, 70, 45), "float32")
    expected = np.concatenate([free(item[None]) for item in x])
    lazy = cenote.map_tiles(fixed, x)
    assert lazy.chunksize == (1, 1, 20, 16)
    np.testing.assert_allclose(computed(lazy), expected, 1e-5)
    with pytest.raises(cenote.ArgumentError, match=r"takes only 20 cells on axis 3.*share 20"):
        cenote.map_tiles(fixed, x, overlap=20)


class Excited(cenote.nn.Module):
    def __init__(self):
        super().__init__()
        self.squeeze = cenote.nn.GlobalAvgPool2d(keepdims=True)

    def forward(self, x):
        return x * self.squeeze(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (Excited(), r"layer 'squeeze' \(\w+\) sees the whole image.*pass overlap="),
        (lambda x: x - x.mean((1, 2), keepdims=True), "mean sees the whole image"),
        (lambda x: x[:, ::-1], "slice depends on where"),
        (lambda x: x + np.arange(x.shape[2], dtype="float32")[:, None], "add depends on where"),
        (lambda x: x / x.shape[1], "div depends on the size"),
        (lambda x: cenote.max_pool(x, 2, return_indices=True)[1], "indices depends on where"),
        (lambda x: cenote.upsample(x, None, 2, "linear", True), "resize depends on the size"),
        (lambda x: cenote.upsample(x, (1024, 1024)), "resize depends on the size"),
        (lambda x: cenote.max_pool(x, 3, 1, 1) if x.shape[1] > 4000 else -x, "depends on the size"),
        (lambda x: x.mean((1, 2)), "does not keep axis 1.*map_batches"),
    ],
)
def test_a_layer_that_no_halo_makes_exact_is_named(function, message):
    with pytest.raises(cenote.ArgumentError, match=message):
        cenote.map_tiles(compiled(function), da.ones((1, 5000, 90, 2), dtype="float32"), 32)


def test_resizing_to_a_skip_is_exact_at_the_sizes_where_the_ratio_is_whole(rng):
    model, x = u_net(rng, mode="linear"), rng.random((1, 64, 66, 2), "float32")
    assert_seamless(model, x[:, :, :60], 16)
    with pytest.raises(cenote.ArgumentError, match="or make axis 2 a multiple of 4"):
        cenote.map_tiles(model, x, 16)


@pytest.mark.parametrize(("size", "tile", "overlap"), [(101, 16, 6), (90, 8, 30), (47, 20, 0)])
def test_blending_weighs_each_cell_once(rng, size, tile, overlap):
    """The mean makes the layers no less local, so every tile agrees with the whole call."""
    weight, x = filters(rng, (3, 3)), rng.random((1, size, 53, 2), "float32")

    def network(x):
        y = cenote.conv(x + 0 * x.mean((1, 2), keepdims=True), weight, stride=2)
        return y, y.argmax(-1)

    model = compiled(network)
    for lazy, whole in zip(
        cenote.map_tiles(model, x, tile, overlap=overlap), model(x), strict=True
    ):
        np.testing.assert_allclose(computed(lazy), whole, 1e-5, strict=True)


def test_blending_fades_from_one_tile_to_the_next():
    def instance_mean(x):
        flat = x.reshape(1, -1)
        return (0 * flat + flat.mean(1, keepdims=True)).reshape(x.shape)

    ramp = np.broadcast_to(np.arange(208, dtype="float32")[:, None], (1, 4, 208, 2))
    model = compiled(lambda x: instance_mean(cenote.max_pool(x, 1)))
    steps = np.diff(computed(cenote.map_tiles(model, ramp, 32, overlap=16))[0, 0, :, 0])
    assert steps.sum() == pytest.approx(160)  # from the first tile's mean to the last's
    assert 0 <= steps.min() + 1e-4 < steps.max() < 32 / 7


@pytest.mark.parametrize("overlap", [None, 8])
def test_memory_is_the_same_for_an_image_ten_times_as_large(overlap):
    model = cenote.compile(lambda x: cenote.max_pool(x, 3, 1, 1), np.zeros((1, 8, 8, 16), "f4"))

    def peak(rows):
        x = np.broadcast_to(np.float32(1), (1, rows, 512, 16))
        total = cenote.map_tiles(model, x, 256, overlap=overlap).max()
        tracemalloc.start()
        assert total.compute(scheduler="sync") == pytest.approx(1)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(768)  # compiles
    assert peak(7680) < 1.5 * peak(768)


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((90, 90, 2), "float32", {}, r"add a batch axis with x\[None\]"),
        ((1, 2, 90, 90), "float32", {}, "it takes channels last"),
        ((1, 90, 90, 2), "uint8", {}, r"pass x.astype\('float32'\)"),
        ((1, 0, 90, 2), "float32", {}, "with cells in it"),
        ((1, 90, 90, 2), "float32", {"tile": 0}, "tile=0 is too small"),
        ((1, 90, 90, 2), "float32", {"overlap": (1, 2, 3)}, "3 entries for 2 spatial axes"),
    ],
)
def test_bad_arguments(rng, shape, dtype, options, message):
    with pytest.raises(cenote.ArgumentError, match=message):
        cenote.map_tiles(u_net(rng), np.zeros(shape, dtype), **options)
