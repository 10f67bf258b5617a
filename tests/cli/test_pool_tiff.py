import importlib.resources
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import cenote
from cenote.io.volumes import open_volume
from tests.cli.pooling_files import assert_same, halved, noise, pool, refusal

pytestmark = pytest.mark.usefixtures("small_tiles_in_a_folder")

GREY = {"photometric": "minisblack"}
LAYOUTS = {
    "plain": ((40, 50), (0, 1), {}),
    "two bands": ((8, 8, 2), (0, 1), {**GREY, "planarconfig": "contig"}),
    "seven bands": ((40, 50, 7), (0, 1), {**GREY, "planarconfig": "contig", "tile": (16, 32)}),
    "colour": ((40, 50, 3), (0, 1), {"compression": "lzw", "rowsperstrip": 7, "predictor": True}),
    "planar": ((3, 40, 50), (1, 2), {"photometric": "rgb", "planarconfig": "separate"}),
    "planar tiles": ((5, 40, 50), (1, 2), {**GREY, "planarconfig": "separate", "tile": (16, 16)}),
    "stack": ((6, 40, 50), (0, 1, 2), {"compression": "zlib", "rowsperstrip": 9, "metadata": None}),
    "big-endian BigTIFF": ((6, 40, 50), (0, 1, 2), {"byteorder": ">", "bigtiff": True}),
    "volume": ((20, 40, 50), (0, 1, 2), {"volumetric": True, "tile": (4, 16, 16)}),
    "OME": ((2, 5, 3, 20, 30), (1, 3, 4), {"ome": True, "metadata": {"axes": "TZCYX"}, **GREY}),
    "ImageJ": (
        (5, 2, 20, 30),
        (2, 3),
        {"imagej": True, "metadata": {"axes": "TCYX"}, "truncate": True},
    ),
    "one plane": ((1, 1, 20, 30), (2, 3), {"compression": "zstd"}),
}


@pytest.mark.parametrize(("shape", "axes", "options"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_keeps_its_bands_and_its_kind(shape, axes, options):
    tifffile.imwrite("in.tif", x := noise(shape), **options)
    pool("in.tif out.tif --avg --kernel 2")
    with tifffile.TiffFile("in.tif") as source, tifffile.TiffFile("out.tif") as result:
        assert_same(result.asarray(), halved(x, axes))
        for fact in ("photometric", "samplesperpixel", "planarconfig", "is_ome", "is_imagej"):
            assert getattr(result.pages[0], fact) == getattr(source.pages[0], fact)


@pytest.mark.parametrize(
    "dtype", ["bool", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
)
def test_every_dtype_is_kept(dtype):
    tifffile.imwrite("in.tif", x := noise((9, 11), dtype))
    assert not pool("in.tif out.tif --max --kernel 1")
    assert_same(tifffile.imread("out.tif"), x)


@pytest.mark.parametrize("name", ["multipage.tif", "multipage_rgb.tif"])
def test_public_samples_read_as_tifffile_reads_them(name):
    path = importlib.resources.files("skimage") / "data" / name
    Path("in.tif").write_bytes(path.read_bytes())
    pool("in.tif out.npy --max --kernel 1")
    assert_same(np.load("out.npy"), tifffile.imread(path))


def test_bands_that_tifffile_saved_as_pages_are_bands():
    tifffile.imwrite("in.tif", x := noise((8, 8, 2)))
    pool("in.tif out.tif --avg --kernel 2")
    assert_same(tifffile.imread("out.tif"), halved(x, (0, 1)))


def test_a_dtype_that_ome_lacks_is_refused(tmp_path):
    np.save("in.npy", noise((8, 8), "int64"))
    assert "int64" in refusal("in.npy out.ome.tif --max --kernel 2", tmp_path)


def test_only_the_tiles_under_a_box_are_read():
    tifffile.imwrite("in.tif", x := noise((2, 64, 64)), tile=(16, 16), compression="zlib")
    with tifffile.TiffFile("in.tif") as file, open("in.tif", "rb+") as raw:
        raw.seek(file.pages[1].dataoffsets[0])
        raw.write(b"noise")
    box = np.s_[0:2, 20:40, 3:60]
    assert_same(open_volume(Path("in.tif")).read(box), x[box])


@pytest.mark.parametrize("mode", ["CMYK", "P", "1", "turned"])
def test_a_picture_is_read_as_it_looks(mode):
    image = Image.fromarray(x := noise((6, 8, 3), "uint8"))
    if mode == "turned":
        image.save("in.tif", tiffinfo={274: 6})
        x = np.rot90(x, -1)
    else:
        (image := image.convert(mode)).save("in.tif", compression="tiff_lzw")
        x = np.asarray(image if mode == "1" else image.convert("RGB"))
    pool("in.tif out.tif --max --kernel 1")
    with Image.open("out.tif") as result:
        np.testing.assert_array_equal(np.asarray(result), x)


def test_planar_colour_becomes_a_picture():
    tifffile.imwrite(
        "in.tif", x := noise((3, 8, 8), "uint8"), photometric="rgb", planarconfig="separate"
    )
    pool("in.tif out.png --avg --kernel 2")
    assert_same(np.asarray(Image.open("out.png")), halved(x, (1, 2)).transpose(1, 2, 0))


def test_pixel_sizes_grow_in_each_dialect():
    x = noise((6, 2, 8, 8))
    tifffile.imwrite("plain.tif", x[0, 0], resolution=(300, 150), resolutionunit="inch")
    imagej = {"axes": "ZCYX", "spacing": 3, "unit": "um", "mode": "composite"}
    tifffile.imwrite("imagej.tif", x, imagej=True, resolution=(4, 4), metadata=imagej)
    ome = {"axes": "ZCYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}
    tifffile.imwrite("in.ome.tif", x, metadata=ome | {"Channel": {"Name": ["DAPI", "GFP"]}})
    for name in ("plain.tif", "imagej.tif", "in.ome.tif"):
        pool(f"{name} out-{name} --max --kernel 2")
    assert "pixel size" in pool("imagej.tif out.npy --max --kernel 2")
    pool("imagej.tif converted.ome.tif --max --kernel 2 --levels 1")
    with tifffile.TiffFile("out-plain.tif") as file:
        assert (file.pages[0].resolution, file.pages[0].resolutionunit) == ((150, 75), 2)
    with tifffile.TiffFile("out-imagej.tif") as file:
        assert file.pages[0].resolution == (2, 2)
        assert (
            file.imagej_metadata.items()
            >= {"spacing": 6, "unit": "um", "mode": "composite"}.items()
        )
    for name in ("converted-1.ome.tif", "out-in.ome.tif"):
        with tifffile.TiffFile(name) as file:
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"] == [0.5, 0.5, 6]
        assert pixels["PhysicalSizeXUnit"] == "µm"
    assert [channel["Name"] for channel in pixels["Channel"]] == ["DAPI", "GFP"]


def place(name, column, row):
    """Where a pixel's centre lies on the map, by GeoTIFF's specification."""
    with tifffile.TiffFile(name) as file:
        tags = file.geotiff_metadata
    assert tags["ProjectedCSTypeGeoKey"] == 32633
    raster = np.add((column, row), 0.5 * (tags["GTRasterTypeGeoKey"] == 1))
    if "ModelTransformation" in tags:
        return (np.array(tags["ModelTransformation"]) @ [*raster, 0, 1])[:2]
    i, j, _, x, y, _ = tags["ModelTiepoint"]
    return np.add((x, y), (raster - (i, j)) * tags["ModelPixelScale"][:2] * (1, -1))


@pytest.mark.parametrize("is_point", [False, True])
@pytest.mark.parametrize(
    "placement",
    [
        {33550: (30, 20, 0), 33922: (1, 2, 0, 5e5, 4e6, 0)},
        {34264: (30, 3, 0, 5e5, 2, -20, 0, 4e6, 0, 0, 0, 0, 0, 0, 0, 1)},
    ],
    ids=["tie point", "matrix"],
)
def test_a_geotiff_stays_in_its_place(placement, is_point):
    keys = (1, 1, 0, 2, 1025, 0, 1, 1 + is_point, 3072, 0, 1, 32633)
    tags = [(code, "d", len(values), values) for code, values in placement.items()]
    tifffile.imwrite("in.tif", noise((12, 12)), extratags=[*tags, (34735, "H", 12, keys)])
    assert not pool("in.tif out.tif --max --kernel 3,4 --stride 2,4 --padding 1,0")
    np.testing.assert_allclose(place("out.tif", 2, 3), place("in.tif", 9.5, 6), 1e-12)
    assert "GeoTIFF placement" in pool("in.tif out.npy --max --kernel 2")


@pytest.mark.parametrize(
    ("dtype", "mark", "text"),
    [
        ("int16", -9999, "-9999"),
        ("float32", np.nan, "nan"),
        ("float32", np.finfo("f4").min, "-3.40282e+38"),
    ],
)
def test_gdals_mark_is_not_data(dtype, mark, text):
    x = np.array([[280, 281, mark, mark], [282, mark, mark, mark]], dtype)
    tifffile.imwrite("in.tif", x, extratags=[(42113, "s", 0, text)])
    pool("in.tif out.tif --avg --kernel 2")
    with tifffile.TiffFile("out.tif") as file:
        assert_same(file.asarray(), np.array([[281, mark]], dtype))
        np.testing.assert_equal(float(file.pages[0].tags[42113].value), float(mark))
    pool("in.tif out.npy --avg --kernel 2")
    np.testing.assert_array_equal(np.load("out.npy"), [[281, np.nan]])
    pool("in.tif out.npy --min --kernel 2 --nodata none")
    np.testing.assert_array_equal(np.load("out.npy"), [[mark, mark]])


@pytest.mark.parametrize("place", ["in.tif", "in.tif.msk"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_gdals_separate_mask_hides_cells(place, dtype):
    x, shown = noise((40, 48, 3), dtype), noise((40, 48)) > 70
    tifffile.imwrite("in.tif", x, metadata=None, photometric="rgb", tile=(16, 16))
    kind = {"subfiletype": 4, "photometric": "mask", "append": True} if place == "in.tif" else {}
    tifffile.imwrite(place, shown if kind else shown * np.uint8(255), metadata=None, **kind)
    windows = np.ma.masked_array(x, np.dstack([~shown] * 3)).reshape(20, 2, 24, 2, 3)
    if dtype == "uint8":
        notes = pool("in.tif out.tif --max --kernel 2")
        assert "a mask, which is not applied" in notes
        assert "separate images" not in notes
    assert not pool("in.tif out.tif --max --kernel 2" + " --nodata 255" * (dtype == "uint8"))
    mark = 255 if dtype == "uint8" else np.nan
    assert_same(tifffile.imread("out.tif"), windows.max((1, 3)).filled(mark))
    assert not pool("in.tif out.tif --max --kernel 2 --nodata none")
    assert_same(tifffile.imread("out.tif"), windows.data.max((1, 3)))


def test_an_overview_of_any_size_is_no_separate_image():
    tifffile.imwrite("in.tif", x := noise((64, 64)), metadata=None)
    tifffile.imwrite("in.tif", x[::32, ::32], metadata=None, subfiletype=1, append=True)
    assert not pool("in.tif out.tif --max --kernel 2")


@pytest.mark.parametrize(
    ("name", "words"), [("in.tfw", "world file"), ("in.tif.aux.xml", ".aux.xml file")]
)
def test_a_placement_beside_the_file_gets_a_note(name, words):
    tifffile.imwrite("in.tif", noise((8, 8)))
    Path(name).touch()
    assert words in pool("in.tif out.tif --max --kernel 2")


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"imagej": True}], ids=str)
def test_pages_that_were_saved_one_by_one_are_a_stack(options):
    for page in (x := noise((6, 20, 30))):
        tifffile.imwrite("in.tif", page, append="force", **options)
    assert not pool("in.tif out.tif --avg --kernel 2")
    assert_same(tifffile.imread("out.tif"), halved(x, (0, 1, 2)))


@pytest.mark.parametrize("shape", [(20, 30), (2, 20, 30)])
@pytest.mark.parametrize("is_ramp", [True, False])
def test_imagejs_lookup_table_keeps_amounts_apart_from_labels(shape, is_ramp):
    table = np.zeros((3, 256), "uint16")
    table[1] = np.arange(256) * 257 if is_ramp else noise(256) * 500
    tifffile.imwrite("in.tif", x := noise(shape, "uint8"), imagej=True, colormap=table)
    assert not pool("in.tif out.tif --levels 1")
    voted = cenote.mode_pool(x, 2, axes=(-2, -1), ties="first", device="reference")
    with tifffile.TiffFile("out-1.tif") as file:
        assert_same(file.asarray(), halved(x, (-2, -1)) if is_ramp else voted)
        assert_same(file.pages[0].colormap, table)
    if is_ramp:
        pool("in.tif out.tif --avg --kernel 2")
        assert_same(tifffile.imread("out.tif"), halved(x, (-2, -1)))


def test_a_palette_that_gdal_left_marked_as_grey_is_kept():
    table = noise((3, 256)) * 500
    tifffile.imwrite("in.tif", x := noise((8, 8), "uint8") % 3, colormap=table, metadata=None)
    with tifffile.TiffFile("in.tif", mode="r+") as file:
        file.pages[0].tags["PhotometricInterpretation"].overwrite(1)
    assert not pool("in.tif out.tif --levels 1")
    with tifffile.TiffFile("out-1.tif") as file:
        voted = cenote.mode_pool(x, 2, axes=(0, 1), ties="first", device="reference")
        assert_same(file.asarray(), voted)
        assert_same(file.pages[0].colormap, table)


def test_separate_images_are_named_by_number():
    for x in (noise((4, 4)), noise((6, 6))):
        tifffile.imwrite("in.tif", x, append=True)
    assert "in.tif:1" in pool("in.tif out.npy --max --kernel 1")
    assert not pool("in.tif:1 out.npy --max --kernel 1")
    assert_same(np.load("out.npy"), x)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"imagej": True},
        {"ome": True},
        {"compression": "zlib", "metadata": None},
    ],
    ids=str,
)
def test_a_cut_file_is_refused_and_the_old_result_stays(tmp_path, options):
    tifffile.imwrite("whole.tif", noise((6, 40, 50)), **options)
    pool("whole.tif out.tif --max --kernel 2")
    whole = Path("whole.tif").read_bytes()
    for size in (0, 6, 100, len(whole) // 2, len(whole) * 9 // 10, len(whole) - 300):
        Path("in.tif").write_bytes(whole[:size])
        assert "damaged" in refusal("in.tif out.tif --max --kernel 2", tmp_path)


@pytest.mark.parametrize(
    ("options", "old", "new"),
    [
        ({"ome": True, "metadata": {"axes": "ZYX"}}, b'SizeZ="6"', b'SizeZ="9"'),
        ({"ome": True, "metadata": {"axes": "ZYX"}}, b'SizeX="50"', b'SizeX="70"'),
        ({"imagej": True, "metadata": {"axes": "ZYX"}}, b"slices=6", b"slices=9"),
        ({}, b"[6, 40, 50]", b"[9, 40, 50]"),
        ({"extratags": [(42113, "s", 0, "-9999")]}, b"-9999", b"empty"),
    ],
    ids=lambda value: value.decode() if isinstance(value, bytes) else "",
)
def test_a_file_that_contradicts_itself_is_refused(tmp_path, options, old, new):
    tifffile.imwrite("in.tif", noise((6, 40, 50)), **options)
    Path("in.tif").write_bytes(Path("in.tif").read_bytes().replace(old, new))
    assert "damaged" in refusal("in.tif out.tif --max --kernel 2", tmp_path)


def test_a_full_disk_leaves_the_old_result(tmp_path, full_disk):
    tifffile.imwrite("in.tif", noise((40, 50)))
    pool("in.tif out.tif --max --kernel 2")
    with full_disk(2000):
        assert "cannot write" in refusal("in.tif out.tif --max --kernel 1", tmp_path)
