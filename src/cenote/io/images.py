"""Photos as people have them, turned into what a network takes."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.errors import FileError
from cenote.spec import Array

if TYPE_CHECKING:
    from PIL.Image import Image

# A closed list, since Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "HEIF")
HEIF_SUFFIXES = (".heic", ".heif", ".hif")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".ppm", ".pgm", ".webp"),
    *(".tif", ".tiff", ".avif", ".jp2", *HEIF_SUFFIXES),
)

_JPEG_START = b"\xff\xd8\xff"

MAX_JPEG_PIXELS = 500_000_000
# Pillow takes 4 bytes a pixel, twice over to rotate. A larger JPEG is decoded at a smaller scale.
_MAX_FULL_SIZE_PIXELS = 13_000_000
_DRAFT_SIZE = (1500, 1500)


def find_photos(path: Path) -> list[Path]:
    """The file itself, or the photos in a folder and below it, sorted, less hidden ones."""
    if not os.path.exists(path):
        raise FileError(f"cannot find {path}; check the path")
    if not os.path.isdir(path):
        return [path]
    found = files_below(path, _SUFFIXES)
    if not found:
        raise FileError(f"{path} holds no photos; they must end in one of {' '.join(_SUFFIXES)}")
    return found


def files_below(top: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Sorted, less hidden ones. Links are followed last, and no folder is listed twice."""
    found: list[Path] = []
    unlisted: list[OSError] = []
    roots, seen = [top], set[str]()
    for root in roots:
        for folder, folders, files in os.walk(root, onerror=unlisted.append):
            if (real := os.path.realpath(folder)) in seen:
                warnings.warn(f"{folder!r} is left out: it is {real!r} again", stacklevel=1)
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            roots += filter(os.path.islink, (Path(folder, name) for name in folders))
            for path in (Path(folder, name) for name in files if not name.startswith(".")):
                if path.name.lower().endswith(suffixes):
                    found.append(path)
                elif not path.suffix and not os.path.exists(path):
                    warnings.warn(f"{str(path)!r} is left out: its link is broken", stacklevel=1)
    # Reading a folder that cannot be listed will say what is wrong.
    return sorted([*found, *(Path(error.filename) for error in unlisted)])


def read_image(path: str | os.PathLike[str], enough: int | None = None) -> Image:
    """A photo as a viewer shows it: upright, 8-bit RGB, and on white where it is transparent.

    A JPEG is decoded at a smaller scale, which is quicker, if that leaves `enough` pixels a side.
    """
    import PIL.Image

    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            image = _open(file)
            if enough or image.width * image.height > _MAX_FULL_SIZE_PIXELS:
                image.draft(None, (enough, enough) if enough else _DRAFT_SIZE)
            load(image)
            return as_seen(image)
    except PIL.UnidentifiedImageError as error:
        reason = why_unread(name) or "it is not an image; use JPEG, PNG, WebP or TIFF"
        raise FileError(f"cannot read {name}: {reason}") from error
    except PIL.Image.DecompressionBombError as error:
        raise FileError(f"cannot read {name}: it has too many pixels; shrink it first") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise all kinds on damaged data
        reason = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise FileError(f"cannot read {name}: {reason}") from error


def _open(file: io.BufferedReader) -> Image:
    import PIL.Image
    from PIL.JpegImagePlugin import JpegImageFile

    start = file.peek(8)
    if not start.startswith(_JPEG_START):
        return PIL.Image.open(file, formats=known_formats(start))
    # Pillow's bound on pixels is below a phone's 200 million, and we decode those at an eighth.
    image = JpegImageFile(file)
    if image.width * image.height > MAX_JPEG_PIXELS:
        raise PIL.Image.DecompressionBombError
    return image


def known_formats(start: bytes) -> list[str]:
    """Those of `_FORMATS` that this Pillow has. Loading its rarer plugins takes a while."""
    import PIL.Image

    PIL.Image.preinit()
    if not start.startswith((_JPEG_START, b"\x89PNG")):
        PIL.Image.init()
    if start[4:8] == b"ftyp":
        with contextlib.suppress(ImportError):
            importlib.import_module("pillow_heif").register_heif_opener()
    return [kind for kind in _FORMATS if kind in PIL.Image.OPEN]


def why_unread(name: str) -> str:
    """What to install, if that is why Pillow does not know the file."""
    lacks = name.lower().endswith(HEIF_SUFFIXES) and not importlib.util.find_spec("pillow_heif")
    return "HEIC needs a plugin; install it with: pip install pillow-heif" if lacks else ""


def load(image: Any) -> None:
    """Decode it. Pillow brings a PNG's pixels to 8 bits, but not its transparent key."""
    layout = image.tile[0].args if image.format == "PNG" and image.tile else None
    image.load()
    if (key := image.info.get("transparency")) is None:
        return
    if layout == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif layout in ("L;2", "L;4") and key < (levels := 1 << int(layout[-1])):
        image.info["transparency"] = key * 255 // (levels - 1)


def as_seen(image: Image) -> Image:
    """An image of any mode and EXIF orientation as upright RGB. It may be the same object."""
    import PIL.Image

    turn = upright_turn(image)
    if image.mode.startswith("I") or image.mode == "F":
        grey = np.asarray(image)
        shown = _to_8_bits(grey)
        shown[grey == image.info.get("transparency", np.nan)] = 255
        image = PIL.Image.fromarray(shown)
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _through_profile(image)
    elif image.has_transparency_data:
        colors = image.convert("RGBA")
        image = PIL.Image.new("RGB", image.size, "white")
        image.paste(colors, mask=colors)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def upright_turn(image: Image) -> Any:
    # Not ImageOps.exif_transpose: it writes the tags back, and fails on some cameras' odd ones.
    from PIL.Image import Transpose

    turns = {
        2: Transpose.FLIP_LEFT_RIGHT,
        3: Transpose.ROTATE_180,
        4: Transpose.FLIP_TOP_BOTTOM,
        5: Transpose.TRANSPOSE,
        6: Transpose.ROTATE_270,
        7: Transpose.TRANSVERSE,
        8: Transpose.ROTATE_90,
    }
    image.load()  # a TIFF turns itself as it loads, and drops the tag
    try:
        return turns.get(image.getexif().get(0x0112, 1))
    except (SyntaxError, ValueError, TypeError, OSError):
        return None  # viewers, too, show the pixels as they lie when the tags are damaged


def _to_8_bits(grey: Array) -> Array:
    """Pillow would clip these at 255. Wide types have no one range, so the values tell it."""
    values = np.nan_to_num(grey.astype(np.float32), posinf=0, neginf=0)
    ranges = (65535,) if grey.itemsize == 2 else (1, 255, 65535)
    brightest = float(values.max())
    white = next((top for top in ranges if brightest <= top * 1.5), brightest)
    return np.asarray(np.rint(np.clip(values * (255 / white), 0, 255)), np.uint8)


def _through_profile(image: Image) -> Image:
    """Inks have no colour without their profile; plain arithmetic gives garish ones."""
    from PIL import ImageCms

    try:
        profile = io.BytesIO(image.info["icc_profile"])
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    except (ImageCms.PyCMSError, ImportError):
        return image
