"""`cenote run` from and to the files of `cenote pool`."""

import warnings
from pathlib import Path

import ngff_zarr
import numpy as np
import onnx
import pytest
import tifffile
import zarr
from PIL import Image

import cenote
from tests.cli.invoking import invoke
from tests.frontends.onnx.building import model_of, noise

pytestmark = pytest.mark.usefixtures("small_tiles_in_a_folder")

SMOOTH = "y = Conv <pads = [1, 1, 1, 1]> (x, w)"
HALVE = "y = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w)"


def network(body, inputs=1, outputs=2, results="y"):
    model = model_of(f"g (float[N, {inputs}, H, W] x) => ({results}) {{ {body} }}")
    weight = noise(outputs, inputs, 3, 3)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, "net.onnx")
    return lambda x: cenote.load("net.onnx", "reference")(x.astype("float32"))


def run(line):
    with warnings.catch_warnings(action="ignore"):
        return invoke("run", "net.onnx", *line.split(), "--device", "reference")


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, 1e-5, 1e-5, strict=True)


def test_a_stack_goes_a_plane_at_a_time_and_keeps_its_scale():
    model, x = network(HALVE), (noise(3, 40, 50) * 9 + 40).astype("uint16")
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    tifffile.imwrite("in.ome.tif", x, metadata=sizes, compression="zlib", photometric="minisblack")
    expected = model(x[:, None])
    result = run("in.ome.tif -o out.ome.zarr --tile 16")
    assert f"{expected.max():.6g}" in result.stdout
    (image,) = ngff_zarr.from_ngff_zarr("out.ome.zarr", validate=True).images
    assert_close(np.asarray(image.data), expected.transpose(1, 0, 2, 3))
    assert image.scale == {"c": 1, "z": 2, "y": 1, "x": 1}
    assert run("in.ome.tif -o out.tif --tile 16").exit_code == 0
    assert_close(tifffile.imread("out.tif"), expected)


@pytest.mark.parametrize(
    ("shape", "channels", "to_model", "from_model"),
    [
        ((2, 3, 20, 30), 3, lambda x: x, lambda y: y),
        ((3, 20, 30), 3, lambda x: x[None], lambda y: y[0]),
        ((20, 30, 3), 3, lambda x: x.transpose(2, 0, 1)[None], lambda y: y[0].transpose(1, 2, 0)),
        ((20, 30), 1, lambda x: x[None, None], lambda y: y[0]),
        ((4, 20, 30), 1, lambda x: x[:, None], lambda y: y),
    ],
    ids=["as the model takes it", "no batch", "channels last", "a plane", "a stack"],
)
def test_a_result_is_laid_out_as_its_input(shape, channels, to_model, from_model):
    model = network(SMOOTH, channels)
    np.save("in.npy", x := noise(*shape).astype("float64"))
    assert run("in.npy -o out.zarr --tile 16").exit_code == 0
    assert_close(zarr.open_array("out.zarr")[...], from_model(model(to_model(x))))


def test_a_photo_gives_labels_and_each_output_its_file():
    body = (
        f"{SMOOTH} \n best = ArgMax <axis = 1, keepdims = 0> (y) \n labels = Cast <to = 2> (best)"
    )
    model = network(body, 3, 4, "y, labels")
    Image.fromarray(x := (noise(20, 30, 3) * 30 + 128).astype("uint8")).save("in.png")
    assert run("in.png -o out.tif").exit_code == 0
    scores, labels = model(x.transpose(2, 0, 1)[None])
    np.testing.assert_allclose(tifffile.imread("out-1.tif"), scores[0].transpose(1, 2, 0), 1e-4)
    np.testing.assert_array_equal(tifffile.imread("out-2.tif"), labels[0], strict=True)


@pytest.mark.parametrize(("name", "dtype"), [("out.png", "uint8"), ("out.ome.tif", "int32")])
def test_an_arg_max_goes_into_formats_without_64_bits(name, dtype):
    body = f"{SMOOTH} \n best = ArgMax <axis = 1, keepdims = 0> (y)"
    model = network(body, 1, 4, "best")
    np.save("in.npy", x := noise(20, 30))
    assert run(f"x=in.npy -o {name} --tile 16").exit_code == 0
    got = np.asarray(Image.open(name))
    np.testing.assert_array_equal(got, model(x[None, None])[0].astype(dtype), strict=True)
    network(f"{body} \n n = Constant <value_int = {2**40}> () \n far = Add (best, n)", 1, 4, "far")
    assert f"this format holds {dtype}" in run(f"in.npy -o {name} --tile 16").stderr
    np.testing.assert_array_equal(Image.open(name), got)


def test_bands_that_were_saved_as_pages_are_the_channels():
    model = network(SMOOTH, 6)
    tifffile.imwrite("in.tif", x := noise(6, 20, 30))
    assert run("x=in.tif -o out.tif").exit_code == 0
    assert_close(tifffile.imread("out.tif"), model(x[None])[0])


def test_the_masked_cells_of_an_array_reach_the_model_as_nan():
    model, x = network(SMOOTH), np.ma.masked_greater(noise(1, 1, 20, 30), 2)
    y = cenote.map_tiles(cenote.load("net.onnx", "reference"), x, 8)
    assert x.mask.any()
    assert_close(y.compute(), model(x.filled(np.nan)))


def test_a_map_stays_in_its_place_and_its_gaps_stay_gaps():
    model, x = network("y = Conv (x, w)"), np.ones((20, 30), "int16")
    x[5, 5] = -9999
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 500, 900, 0))]
    tifffile.imwrite("in.tif", x, extratags=[*tags, (42113, "s", 0, "-9999")])
    assert run("in.tif -o out.tif --tile 8").exit_code == 0
    with tifffile.TiffFile("out.tif") as file:
        assert_close(file.asarray(), model(np.where(x < 0, np.nan, x)[None, None])[0])
        assert file.pages[0].tags[33922].value == (0, 0, 0, 510, 890, 0)
        assert (file.pages[0].samplesperpixel, file.pages[0].tags[42113].value) == (2, "nan")


def test_a_layer_that_sees_everything_asks_for_an_overlap():
    network("s = Conv <pads = [1, 1, 1, 1]> (x, w) \n m = GlobalAveragePool (s) \n y = Sub (s, m)")
    np.save("in.npy", noise(40, 40))
    assert "pass --overlap 64" in run("in.npy -o out.npy --tile 16").stderr
    assert run("in.npy -o out.npy --tile 16 --overlap 4").exit_code == 0
    assert np.load("out.npy").shape == (2, 40, 40)


@pytest.mark.parametrize("name", ["o.zarr", "o.ome.zarr/0", "o.tif"])
def test_a_whole_call_writes_the_format_that_is_named(name):
    model = network(SMOOTH)
    np.save("in.npy", x := noise(1, 1, 8, 8))
    assert run(f"in.npy -o {name.removesuffix('/0')}").exit_code == 0
    assert_close(tifffile.imread(name) if "tif" in name else zarr.open_array(name)[...], model(x))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("in.npy --tile 8", "-o with"),
        ("in.npy -o out.npz --tile 8", "-o with"),
        ("in.npy -o out.csv", "no known format"),
        ("in.npy -o out.npy --tile eight", "whole numbers"),
        ("z=in.npy -o out.npy --tile 8", "inputs are ['x']"),
        ("colour.png -o out.npy", "1 channels"),
        ("broken.zarr -o out.npy --tile 8", "damaged"),
    ],
)
def test_a_mistake_gets_one_message_and_the_old_result_stays(tmp_path, line, words):
    network(SMOOTH)
    np.save("in.npy", x := noise(1, 1, 20, 20))
    Path("out.npy").write_text("old")
    Image.new("RGB", (9, 9)).save("colour.png")
    zarr.create_array("broken.zarr", data=x[0, 0], chunks=(10, 10))
    Path("broken.zarr/c/1/1").write_bytes(b"noise")
    before, result = sorted(tmp_path.iterdir()), run(line)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert words in result.stderr
    assert (sorted(tmp_path.iterdir()), Path("out.npy").read_text()) == (before, "old")
