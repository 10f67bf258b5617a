import collections
import json
from pathlib import Path

import ngff_zarr
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from scipy import ndimage

import cenote
from cenote.chunked import streaming
from cenote.io import targets
from cenote.window import Axis
from tests.cli.pooling_files import assert_same, halved, noise, pool, refusal

pytestmark = pytest.mark.usefixtures("small_tiles_in_a_folder")


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(targets, "_VIEWER_CHUNKS", {2: (16, 16), 3: (4, 16, 16)})


def levels_of(path):
    return ngff_zarr.from_ngff_zarr(path, validate=True).images


def test_a_stack_becomes_a_pyramid_that_ngff_zarr_validates():
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2, "TimeIncrement": 5}
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["DAPI", "GFP"]}, **sizes}
    tifffile.imwrite("in.ome.tif", x := noise((2, 5, 2, 35, 21)), metadata=metadata)
    pool("in.ome.tif out.ome.zarr --levels 3")
    x, levels = x.transpose(0, 2, 1, 3, 4), levels_of("out.ome.zarr")
    for number, (level, depth) in enumerate(zip(levels, (1, 2, 4, 4), strict=True)):
        assert_same(np.asarray(level.data), x)
        width = 2**number
        assert level.scale == {"t": 5, "c": 1, "z": 2 * depth, "y": width / 4, "x": width / 4}
        offset = (width - 1) / 8
        assert level.translation == {"t": 0, "c": 0, "z": depth - 1, "y": offset, "x": offset}
        assert level.data.chunksize == tuple(map(min, x.shape, (1, 1, 4, 16, 16)))
        x = halved(x, (2, 3, 4) if x.shape[2] > 1 else (3, 4))
    assert levels[0].axes_units["x"] == "micrometer"
    assert levels[0].axes_units["t"] == "second"
    channels = zarr.open_group("out.ome.zarr").attrs["ome"]["omero"]["channels"]
    assert [channel["label"] for channel in channels] == ["DAPI", "GFP"]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_ome_zarr_is_an_input(version):
    x, place = noise((2, 4, 12, 12), "uint8") % 3, {"z": 7.0, "y": -1.0, "x": 0.0}
    scale, units = {"z": 2.0, "y": 0.5, "x": 0.5}, dict.fromkeys("zyx", "nanometer")
    image = ngff_zarr.to_ngff_image(x, "czyx", scale, place, axes_units=units)
    ngff_zarr.to_ngff_zarr("in.ome.zarr", ngff_zarr.to_multiscales(image, []), version=version)
    pool("in.ome.zarr out.ome.zarr --avg --kernel 2 --axes y,x")
    (level,) = levels_of("out.ome.zarr")
    assert_same(np.asarray(level.data), halved(x, (2, 3)))
    assert [level.scale[name] for name in "zyx"] == [2, 1, 1]
    assert [level.translation[name] for name in "zyx"] == [7, -0.75, 0.25]
    pool("out.ome.zarr/0 out.tif --avg --kernel 2")
    assert_same(tifffile.imread("out.tif"), halved(halved(x, (2, 3)), (1, 2, 3)))
    assert open_sizes("out.tif") == [2, 2, 4]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_level_in_a_group_of_its_own_keeps_its_axes(version):
    image = ngff_zarr.to_ngff_image(noise((4, 16, 16)), "cyx", {"y": 3.0, "x": 3.0})
    ngff_zarr.to_ngff_zarr("in.ome.zarr", ngff_zarr.to_multiscales(image, [2]), version=version)
    pool("in.ome.zarr/scale1/image out.ome.zarr --avg --kernel 2")
    (level,) = levels_of("out.ome.zarr")
    assert (level.data.shape, level.scale) == ((4, 4, 4), {"c": 1, "y": 12, "x": 12})


@pytest.mark.parametrize("name", ["in.zarr", "in.zarr/0"])
@pytest.mark.parametrize(
    ("members", "shape"),
    [({"version": "0.1"}, (2, 2, 1, 8, 8)), ({"version": "0.3", "axes": [*"cyx"]}, (2, 8, 8))],
)
def test_versions_before_scales_are_read(name, members, shape):
    metadata = {"multiscales": [{"datasets": [{"path": "0"}], **members}]}
    group = zarr.create_group("in.zarr", zarr_format=2, attributes=metadata)
    group.create_array("0", data=(x := noise(shape)))
    pool(f"{name} out.npy --avg --kernel 2 --keep-dtype")
    assert_same(np.load("out.npy"), halved(x, (-2, -1)))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("name", ["out.ome.zarr", "out.zarr"])
def test_a_tiff_of_wide_labels_becomes_a_pyramid(name, dtype):
    tifffile.imwrite("in.tif", x := noise((8, 8), dtype))
    pool(f"in.tif {name} --max --levels 1")
    assert_same(zarr.open_array(f"{name}/1")[...], x.reshape(4, 2, 4, 2).max((1, 3)))


def test_labels_that_were_added_to_a_pyramid_are_not_replaced_with_it(tmp_path):
    np.save("in.npy", noise((8, 8)))
    pool(line := "in.npy out.ome.zarr --levels 1")
    pool(line)
    zarr.open_group("out.ome.zarr").create_group("labels")
    assert "['labels'] besides its levels" in refusal(line, tmp_path)


def open_sizes(name):
    with tifffile.TiffFile(name) as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert pixels["PhysicalSizeXUnit"] == "nm"
    return [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"]


def test_a_photos_channels_come_first_and_an_old_group_gets_the_old_version():
    Image.fromarray(x := noise((20, 18, 3), "uint8")).save("in.png")
    zarr.create_group("old.zarr", zarr_format=2)
    for name in ("out.ome.zarr", "old.zarr/out.ome.zarr") * 2:
        assert not pool(f"in.png {name} --levels 1")
        assert_same(np.asarray(levels_of(name)[1].data), halved(x, (0, 1)).transpose(2, 0, 1))
    channels = zarr.open_group("out.ome.zarr").attrs["ome"]["omero"]["channels"]
    assert [channel["color"] for channel in channels] == ["FF0000", "00FF00", "0000FF"]


def test_a_pyramid_of_labels_says_so_and_is_never_averaged_unasked():
    np.save("in.npy", x := noise((8, 8)) % 2 * 10)
    pool("in.npy labels.ome.zarr --mode --levels 1")
    assert not pool("labels.ome.zarr again.ome.zarr --levels 1")
    expected = cenote.mode_pool(x, 2, axes=(0, 1), ties="first", device="reference")
    assert_same(np.asarray(levels_of("again.ome.zarr")[1].data), expected)


@pytest.mark.parametrize(
    "window",
    [(3, 2, 1, False), (2, 5, 0, False), (3, 3, 0, True), (1, 2, 3, False), (4, 1, 0, False)],
    ids=str,
)
def test_level_0_is_whole_whatever_the_window(window):
    np.save("in.npy", x := noise((107, 41)))
    line = "--kernel {} --stride {} --padding {}".format(*window) + " --ceil-mode" * window[3]
    pool(f"in.npy out.ome.zarr --max --levels 1 {line}")
    group = zarr.open_group("out.ome.zarr")
    assert_same(group["0"][...], x)
    expected = cenote.max_pool(x, *window[:3], ceil_mode=window[3], axes=(0, 1), device="reference")
    assert_same(group["1"][...], expected)


@pytest.mark.parametrize("chunks", [(10, 7), (24, 50), (101, 3)])
def test_each_chunk_of_the_input_is_read_once(monkeypatch, chunks):
    zarr.create_array("in.zarr", data=noise((101, 75)), chunks=chunks)
    reads, get = collections.Counter(), zarr.storage.LocalStore.get

    def counting(store, key, *more, **options):
        reads.update([key] * (store.root.name == "in.zarr" and key.startswith("c/")))
        return get(store, key, *more, **options)

    monkeypatch.setattr(zarr.storage.LocalStore, "get", counting)
    pool("in.zarr out.ome.zarr --levels 2")
    assert set(reads.values()) == {1}


@pytest.mark.parametrize("stored", [(1, 4096, 4096), (1, 37, 4096), (100, 100, 100), (1, 1, 4096)])
def test_a_tile_is_bounded_however_the_input_is_stored(stored):
    axes = [Axis.padded(size, 2, 2) for size in (1000, 4096, 4096)]
    grain = streaming.choose_grain(axes, stored, (64, 128, 128), 2)
    tile = [2 * streaming._least_step(*each) for each in zip(axes, stored, grain, strict=True)]
    assert np.prod(tile) * 2 <= streaming.MAX_TILE_BYTES
    assert all(size % chunk == 0 for size, chunk in zip(tile, stored, strict=True))


def test_a_pyramid_of_labels_keeps_its_foreground(rng, monkeypatch):
    monkeypatch.setattr(targets, "_VIEWER_CHUNKS", {2: (384, 384)})
    smooth = ndimage.gaussian_filter(rng.normal(size=(768, 768)), 5)
    np.save("in.npy", blobs := ndimage.label(smooth > np.quantile(smooth, 0.7))[0])

    def kept(options):
        pool(f"in.npy out.ome.zarr --mode --levels 4 {options}")
        return (zarr.open_array("out.ome.zarr/4")[...] > 0).mean() / (blobs > 0).mean()

    assert kept("--ties smallest") < 0.4 < 0.7 < kept("") < 1.1 < kept("--ignore 0")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda image: image["axes"].pop(), "not OME-Zarr"),
        (lambda image: image["datasets"][0].update(path="9"), "which is missing"),
        (lambda image: image["datasets"][0].update(path="flat"), "for shape (3,)"),
    ],
)
def test_contradictory_metadata_is_refused(tmp_path, change, words):
    np.save("in.npy", noise((4, 4, 4)))
    pool("in.npy in.ome.zarr --levels 1")
    zarr.create_array("in.ome.zarr/flat", data=np.ones(3))
    root = json.loads(Path("in.ome.zarr/zarr.json").read_text())
    change(root["attributes"]["ome"]["multiscales"][0])
    Path("in.ome.zarr/zarr.json").write_text(json.dumps(root))
    assert words in refusal("in.ome.zarr in.npy --max --kernel 2", tmp_path)


def test_axes_that_the_format_lacks_are_refused(tmp_path):
    for shape in [(8,), (2,) * 6]:
        np.save("in.npy", noise(shape))
        assert "cannot hold" in refusal("in.npy out.ome.zarr --levels 1", tmp_path)
