import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import zarr
from PIL import Image, ImageCms

import cenote
from cenote.chunked import streaming
from tests.cli.invoking import invoke
from tests.sampling import Draw

X = np.random.default_rng(0).integers(0, 255, (13, 22, 17), np.uint8)
ALL = (0, 1, 2)


pytestmark = pytest.mark.usefixtures("small_tiles_in_a_folder")


def save(name, x, chunks=(7, 9, 10), **options):
    if name.endswith(".npy"):
        np.save(name, x)
    else:
        zarr.create_array(name, data=x, chunks=chunks, overwrite=True, **options)
    return name


def load(name):
    return np.load(name) if name.endswith(".npy") else zarr.open_array(name, mode="r")[...]


def pool(line):
    result = invoke("pool", *line.split())
    assert (result.exit_code, result.output) == (0, "")


def assert_holds(name, expected):
    np.testing.assert_array_equal(load(name), expected, strict=True)


@pytest.mark.parametrize("source", ["in.npy", "in.zarr"])
@pytest.mark.parametrize("target", ["out.npy", "out.zarr"])
def test_each_format_into_each(source, target):
    pool(f"{save(source, X)} {target} --max --kernel 3 --stride 2 --padding 1")
    assert_holds(target, cenote.max_pool(X, 3, 2, 1, axes=ALL))


@pytest.mark.parametrize("seed", range(12))
def test_any_window_gives_the_result_in_memory(seed):
    draw = Draw(seed)
    axes, kind = draw.sample(ALL, draw.randint(1, 3)), draw.choice(["max", "min", "avg", "mode"])
    kernel, stride, padding = (draw.each(len(axes), low, 4) for low in (1, 1, 0))
    x = draw.choice([X, np.asfortranarray(X), X.astype(">i2")])
    numbers = {"kernel": kernel, "stride": stride, "padding": padding, "axes": axes}
    line = " ".join(f"--{name} {','.join(map(str, value))}" for name, value in numbers.items())
    source, target = save("in.npy", x), draw.choice(["out.npy", "out.zarr"])
    pool(f"{source} {target} --{kind} {line} --ceil-mode --device reference")
    function = getattr(cenote, f"{kind}_pool")
    assert_holds(target, function(x, **numbers, ceil_mode=True, device="reference"))


def test_older_and_sharded_stores():
    for options in ({"zarr_format": 2}, {"shards": (14, 18, 20)}):
        pool(f"{save('in.zarr', X, **options)} out.npy --max --kernel 2x2x2")
        assert_holds("out.npy", cenote.max_pool(X, 2, axes=ALL))


@pytest.mark.parametrize("version", [2, 3])
def test_a_new_array_beside_its_source_in_a_group(version):
    zarr.create_group("in.zarr", zarr_format=version).create_array("0", data=X)
    pool("in.zarr/0 in.zarr/1 --max --kernel 2")
    assert sorted(zarr.open_group("in.zarr").keys()) == ["0", "1"]
    assert_holds("in.zarr/1", cenote.max_pool(X, 2, axes=ALL))


def test_a_groups_stale_list_is_pointed_out():
    zarr.create_group("in.zarr", zarr_format=2).create_array("0", data=X)
    zarr.consolidate_metadata("in.zarr")
    with pytest.warns(UserWarning, match="consolidate_metadata"):
        pool("in.zarr/0 in.zarr/1 --max --kernel 2 --levels 1")
    zarr.consolidate_metadata("in.zarr")
    assert zarr.open_group("in.zarr")["1/1"].shape == (6, 11, 8)


def test_smoothing_need_not_darken_the_edges():
    save("in.npy", x := np.full((4, 5), 200.0))
    pool("in.npy out.npy --avg --kernel 3 --stride 1 --padding SAME --no-count-padding")
    np.testing.assert_allclose(load("out.npy"), x)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_the_largest_integers_do_not_wrap_around(dtype):
    save("in.npy", np.full(2, largest := np.iinfo(dtype).max, dtype))
    pool("in.npy out.npy --avg --kernel 2 --keep-dtype --device reference")
    assert 0 <= largest - load("out.npy").item() < 2048  # a step of float64


@pytest.mark.parametrize(
    ("target", "level"), [("out.zarr", "out.zarr/{}"), ("o.npy", "o-{}.npy")], ids=["zarr", "npy"]
)
def test_a_pyramid(target, level):
    for _ in range(2):  # the second replaces the first
        pool(f"{save('in.npy', X)} {target} --avg --kernel 2 --levels 3 --keep-dtype")
    y = X
    for number in (1, 2, 3):
        y = np.rint(cenote.avg_pool(y, 2, axes=ALL)).astype(np.uint8)
        assert_holds(level.format(number), y)


@pytest.mark.parametrize(
    ("suffix", "x"),
    [
        ("png", X[..., :4]),
        ("PNG", X[..., 0].astype(np.uint16) * 257),
        ("tif", X[..., 0] / np.float32(7)),
        ("webp", X[..., :3]),
    ],
)
def test_images_keep_their_depth_and_channels(suffix, x):
    Image.fromarray(x).save(f"in.{suffix}", lossless=True)
    pool(f"in.{suffix} out.{suffix} --avg --kernel 2 --device reference")
    mean = cenote.avg_pool(x, 2, axes=(0, 1), device="reference")
    with Image.open(f"out.{suffix}") as image:
        expected = mean if x.dtype.kind == "f" else np.rint(mean).astype(x.dtype)
        np.testing.assert_array_equal(np.asarray(image), expected, strict=True)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_a_palette_holds_labels(suffix):
    labels, palette = X[..., 0] % 3, [9, 9, 9, 128, 0, 0, 0, 128, 0]
    (image := Image.fromarray(labels)).putpalette(palette)
    image.save("in.png")
    pool(f"in.png out.{suffix} --mode --kernel 3 --device reference")
    with Image.open(f"out.{suffix}") as image:
        assert image.getpalette()[:9] == palette
        expected = cenote.mode_pool(labels, 3, axes=(0, 1), device="reference")
        np.testing.assert_array_equal(np.asarray(image), expected)


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "webp"])
def test_a_colour_profile_is_kept(suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(X[..., :3]).save("in.jpg", icc_profile=profile)
    pool(f"in.jpg out.{suffix} --avg --kernel 2 --device reference")
    with Image.open(f"out.{suffix}") as image:
        assert image.info["icc_profile"] == profile
    pool("in.jpg grey.png --avg --kernel 3 --axes 2 --device reference")
    with Image.open("grey.png") as image:
        assert "icc_profile" not in image.info


def test_colours_that_pillow_cannot_read_exactly_are_refused():
    Image.new("RGB", (1, 1)).save("in.png")
    png = bytearray(Path("in.png").read_bytes())
    png[24] = 16  # the header's depth, and then its checksum
    png[29:33] = zlib.crc32(png[12:29]).to_bytes(4)
    Path("in.png").write_bytes(png)
    assert "16 bits" in invoke("pool", "in.png", "out.npy", "--max", "--kernel", 1).stderr


def test_a_transparent_grey_is_not_data():
    Image.fromarray(np.array([[300, 500, 9, 9], [700, 9, 9, 9]], "uint16")).save(
        "in.png", transparency=9
    )
    pool("in.png out.png --avg --kernel 2 --device reference")
    with Image.open("out.png") as image:
        assert (np.asarray(image).tolist(), image.info["transparency"]) == ([[500, 9]], 9)


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(X[..., :3]).save("in.png", exif=exif)
    pool("in.png out.npy --max --kernel 1 --device reference")
    assert_holds("out.npy", np.rot90(X[..., :3], -1))


def test_memory_is_that_of_a_few_tiles(monkeypatch):
    monkeypatch.setattr(streaming, "TILE_BYTES", 1 << 19)
    x = np.ones((64, 512, 1024), np.uint8)
    line = f"{save('in.zarr', x, (32, 128, 128))} out.zarr --max --kernel 2 --threads 2"
    pool(f"{save('in.npy', X)} out.zarr --max --kernel 2")  # imports and compiles
    tracemalloc.start()
    try:
        pool(line)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert_holds("out.zarr", x[::2, ::2, ::2])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in.npy out.npy --kernel 2", "exactly one of"),
        ("in.npy out.npy --max --avg --kernel 2", "exactly one of"),
        ("in.npy out.npy --max --kernel two", "not whole numbers"),
        ("in.npy out.npy --max --kernel 0", "kernel"),
        ("in.npy out.npy --max --kernel 2,2", "kernel"),
        ("in.npy out.npy --max --kernel 99", "kernel"),
        ("in.npy out.npy --max --kernel 2 --axes 3", "axes"),
        ("in.npy out.npy --max --kernel 2 --padding full", "padding"),
        ("in.npy out.npy --max --kernel 2 --levels 9", "use 3 at most"),
        ("in.npy out.png --max --kernel 2", "PNG cannot hold"),
        ("in.npy out.npy --max", "--kernel 2"),
        ("in.npy out.nc --max --kernel 2", "only read"),
        ("in.npy out.npy --max --kernel 2 --axes y,x", "have no names"),
        ("in.npy out.ome.zarr --levels 1 --axes lat", "use 'z', 'y', 'x'"),
        ("in.npy out.npy --max --kernel 2 --nodata -1", "no uint8 value"),
        ("in.npy out.npy --max --kernel 2 --nodata null", "not a number"),
        ("in.npy out.npy --max --kernel 2 --min-count 9", "give nodata"),
        ("in.npy out.npy --max --kernel 2 --ties first", "give --mode"),
        ("in.npy out.npy --mode --kernel 2 --ties last", "no rule"),
        ("in.npy:x out.npy --max --kernel 2", "one array"),
        ("in.npy out.txt --max --kernel 2", "no known format"),
        ("in.npy in.npy --max --kernel 2", "would change in.npy"),
        ("in.npy nowhere/out.npy --max --kernel 2", "cannot write"),
        ("in.npy nowhere/out.zarr --max --kernel 2", "cannot write"),
        ("in.npy group.zarr --max --kernel 2", "remove it yourself"),
        ("missing.npy out.npy --max --kernel 2", "cannot find"),
        ("short.npy out.npy --max --kernel 2", "damaged"),
        ("text.npy out.npy --max --kernel 1", "floats, integers or bools"),
        ("group.zarr out.npy --max --kernel 2", "name one array"),
        ("group.zarr/0 group.zarr --max --kernel 2", "would change"),
        ("group.zarr/0 out.npy --max --kernel 2", "damaged"),
        ("colour.png out.png --mode --kernel 2", "invent colours"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(tmp_path, line, message):
    for name, x in {"in.npy": X, "out.npy": X, "text.npy": np.array(["a"])}.items():
        save(name, x)
    (tmp_path / "short.npy").write_bytes((tmp_path / "in.npy").read_bytes()[:-1])
    if "group" in line:
        zarr.create_group("group.zarr").create_array("0", data=X, chunks=(7, 22, 17))
        (tmp_path / "group.zarr/0/c/1/0/0").write_bytes(b"noise")
    Image.fromarray(X[..., :3]).save("colour.png")
    before = contents(tmp_path)
    result = invoke("pool", *line.split())
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("target", ["out.npy", "out.zarr"])
def test_a_full_disk_leaves_the_old_result(tmp_path, target, full_disk):
    save("in.npy", X)
    save(target, X[:2])
    before = contents(tmp_path)
    line = f"pool in.npy {target} --max --kernel 1 --device reference"
    with full_disk(2000):
        result = invoke(*line.split())
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert f"cannot write {target}" in result.stderr
    assert contents(tmp_path) == before
