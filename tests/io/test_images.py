import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from cenote import FileError
from cenote.io import images
from cenote.io.images import find_photos, read_image
from cenote.runtime.preprocessing import Preprocessing
from cenote.zoo.photos import SAMPLE_PHOTO
from tests.peers import import_torchvision


@pytest.fixture(scope="module")
def cat():
    return read_image(SAMPLE_PHOTO).resize((150, 100))


def distance(a, b):
    assert (a.mode, a.size) == ("RGB", b.size)
    return np.abs(np.asarray(a, float) - np.asarray(b.convert("RGB"), float)).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, cat, orientation, suffix):
    tagged = cat.copy()
    exif = tagged.getexif()
    exif[0x0112] = orientation
    cat.save(tmp_path / f"a.{suffix}", exif=exif)
    assert distance(read_image(tmp_path / f"a.{suffix}"), ImageOps.exif_transpose(tagged)) < 5


def test_damaged_exif_is_passed_over(tmp_path, cat):
    cat.save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert distance(read_image(tmp_path / "a.png"), cat) == 0


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *(("L", "a.jpg"), ("1", "a.png"), ("P", "a.gif"), ("P", "a.PNG"), ("LA", "a.png")),
        *(("RGBA", "a.WebP"), ("RGB", "a.bmp"), ("CMYK", "a.JPEG"), ("CMYK", "a.tif")),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, cat, mode, name):
    cat.convert(mode).save(tmp_path / name)
    assert distance(read_image(tmp_path / name), cat.convert(mode)) < 5


def cyan_only_profile():
    """An ICC profile under which cyan prints black, and the other inks do not show."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    corners = bytes([255, 128, 128] * 8 + [0, 128, 128] * 8)  # as L, a, b
    table = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 2 << 24, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize(("inks", "seen"), [((255, 0, 0, 0), "black"), ((0, 255, 0, 0), "white")])
def test_cmyk_goes_through_its_profile(tmp_path, inks, seen):
    Image.new("CMYK", (8, 8), inks).save(tmp_path / "a.jpg", icc_profile=cyan_only_profile())
    assert distance(read_image(tmp_path / "a.jpg"), Image.new("RGB", (8, 8), seen)) < 2


def test_cmyk_with_a_useless_profile_still_reads(tmp_path, cat):
    cat.convert("CMYK").save(tmp_path / "a.tif", icc_profile=b"not a profile")
    assert distance(read_image(tmp_path / "a.tif"), cat) == 0


def test_the_contents_decide_the_format_not_the_name(tmp_path, cat):
    cat.save(tmp_path / "a.jpg", "WEBP", lossless=True)
    assert distance(read_image(tmp_path / "a.jpg"), cat) == 0


@pytest.mark.parametrize(
    ("dtype", "white", "name"),
    [
        *(("<u2", 65535, "a.png"), (">u2", 65535, "a.tif"), ("<u2", 65535, "a.pgm")),
        *(("int32", 255, "a.tif"), ("float32", 1, "a.tif"), ("float32", 255, "a.tif")),
    ],
)
def test_deep_grey_is_scaled_not_clipped(tmp_path, cat, dtype, white, name):
    grey = cat.convert("L")
    Image.fromarray((np.asarray(grey) * (white / 255)).astype(dtype)).save(tmp_path / name)
    assert distance(read_image(tmp_path / name), grey) == 0


def test_transparency_is_shown_on_white(tmp_path):
    pixels = np.array([[[9, 9, 9, 0], [0, 0, 0, 51], [1, 2, 3, 255]]], np.uint8)
    Image.fromarray(pixels).save(tmp_path / "rgba.png")
    palette = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    palette.putpalette(pixels[..., :3].tobytes())
    palette.save(tmp_path / "palette.png", transparency=pixels[..., 3].tobytes())
    for path in tmp_path.iterdir():
        assert np.asarray(read_image(path)).tolist() == [[[255] * 3, [204] * 3, [1, 2, 3]]]


def test_a_huge_jpeg_is_decoded_smaller(tmp_path, cat, monkeypatch):
    monkeypatch.setattr(images, "_MAX_FULL_SIZE_PIXELS", 10_000)
    monkeypatch.setattr(images, "_DRAFT_SIZE", (40, 40))
    cat.save(tmp_path / "a.jpg", quality=95)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)  # as a phone's 200 million pass it
    small = read_image(tmp_path / "a.jpg")
    monkeypatch.setattr(images, "MAX_JPEG_PIXELS", cat.width * cat.height - 1)
    with pytest.raises(FileError, match="too many pixels"):
        read_image(tmp_path / "a.jpg")
    monkeypatch.undo()
    assert distance(small, cat.reduce(2)) < 3


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("empty.jpg", b"", "not an image"),
        ("page.png", b"<html>", "not an image"),
        ("drawing.jpg", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        ("half.jpg", SAMPLE_PHOTO.read_bytes()[:9000], "damaged"),
        ("vast.ppm", b"P6 90000 90000 255\n", "too many pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_named(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(FileError, match=f"{name}: .*{message}"):
        read_image(tmp_path / name)


def test_a_folder_gives_its_photos_in_order(tmp_path):
    photos = [tmp_path / name for name in ("a.JPG", "b/c.webp", "d.Png")]
    others = [tmp_path / name for name in ("._a.JPG", "notes.txt", ".thumbnails/e.jpg")]
    for path in [*reversed(photos), *others]:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert find_photos(tmp_path) == photos
    assert find_photos(others[1]) == [others[1]]


def test_linked_folders_are_followed_and_none_is_listed_twice(tmp_path):
    for name in ("photos/real/a.jpg", "elsewhere/b.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    links = {"alias": "real", "broken": "nowhere", "linked": "../elsewhere", "real/loop": ".."}
    try:
        for name, target in links.items():
            (tmp_path / "photos" / name).symlink_to(target, target_is_directory=True)
    except OSError:
        pytest.skip("this user cannot make links")
    with pytest.warns(UserWarning, match="is left out") as notes:
        found = find_photos(tmp_path / "photos")
    assert found == [tmp_path / "photos/linked/b.jpg", tmp_path / "photos/real/a.jpg"]
    assert len(notes) == 3


@pytest.mark.parametrize(
    ("depth", "kind", "row", "key", "other"),
    [
        (2, 0, b"\x60", [1], 170),
        (4, 0, b"\x12", [1], 34),
        (8, 0, b"\1\2", [1], 2),
        (16, 0, b"\1\2\1\3", [258], 1),
        (16, 2, b"\1\2" * 3 + b"\2\1" * 3, [258] * 3, 2),
    ],
)
def test_a_transparent_key_shows_white_at_any_depth(tmp_path, depth, kind, row, key, other):
    chunks = {
        b"IHDR": struct.pack(">II5B", 2, 1, depth, kind, 0, 0, 0),
        b"tRNS": struct.pack(f">{len(key)}H", *key),
        b"IDAT": zlib.compress(b"\0" + row),
        b"IEND": b"",
    }
    parts = (len(x).to_bytes(4) + n + x + zlib.crc32(n + x).to_bytes(4) for n, x in chunks.items())
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    assert np.asarray(read_image(tmp_path / "a.png")).tolist() == [[[255] * 3, [other] * 3]]


def test_heic_is_read_with_its_plugin_and_else_names_it(tmp_path, cat, monkeypatch):
    import pillow_heif

    pillow_heif.from_pillow(cat).save(tmp_path / "phone.HEIC", quality=90)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        patch.delitem(Image.OPEN, "HEIF", raising=False)
        with pytest.raises(FileError, match="pip install pillow-heif"):
            read_image(tmp_path / "phone.HEIC")
    assert distance(read_image(tmp_path / "phone.HEIC"), cat) < 5


def test_a_path_without_photos_is_an_error(tmp_path):
    with pytest.raises(FileError, match="holds no photos"):
        find_photos(tmp_path)
    with pytest.raises(FileError, match="cannot find"):
        find_photos(tmp_path / "a.jpg")


@pytest.mark.parametrize("size", [(451, 300), (300, 452), (235, 235), (17, 31), (238, 235)])
@pytest.mark.parametrize("crop", [(224, 224), (48, 192), (100, 75)])
@pytest.mark.parametrize("recipe", [Preprocessing(), Preprocessing(0.95, "bicubic", (0.5,) * 3)])
def test_preprocessing_is_timms_to_the_bit(cat, size, crop, recipe):
    import_torchvision()
    from timm.data import create_transform

    image = cat.resize(size)
    expected = create_transform(**vars(recipe) | {"input_size": (3, *crop)})(image).permute(1, 2, 0)
    np.testing.assert_array_equal(recipe.normalize(np.asarray(recipe.crop(image, *crop))), expected)


def test_a_thin_strip_is_cropped_alike_without_being_enlarged_whole(cat, monkeypatch):
    strip = cat.resize((400, 10))
    shortcut = Preprocessing().crop(strip, 64, 64)
    monkeypatch.setattr("cenote.runtime.preprocessing._MAX_ASPECT", 1000)
    assert distance(shortcut, Preprocessing().crop(strip, 64, 64)) < 0.1


def test_preprocessing_travels_as_metadata():
    recipe = Preprocessing(1.0, "nearest", (0.0,), (0.5, 0.25, 1 / 255))
    assert Preprocessing.from_metadata(recipe.to_metadata()) == recipe
    assert Preprocessing.from_metadata({"mean": "0.5,0.5, 0"}) == Preprocessing(mean=(0.5, 0.5, 0))


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("mean", "[124, 117, 104]"),
        ("std", "0"),
        ("std", "[1, 1]"),
        ("crop_pct", "most"),
        ("interpolation", "area"),
    ],
)
def test_bad_metadata_is_named(key, text):
    with pytest.raises(FileError, match=f"metadata has {key}="):
        Preprocessing.from_metadata({key: text})
