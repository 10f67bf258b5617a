"""Images as arrays with their own depth and channels, where `images` gives what a viewer shows."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.errors import FileError
from cenote.io.description import Colours
from cenote.io.images import as_seen, known_formats, load, upright_turn, why_unread
from cenote.spec import Array, Spec

if TYPE_CHECKING:
    from PIL.Image import Image

_GREY, _COLOUR, _ALPHA = ("uint8", 1), ("uint8", 3), ("uint8", 4)
_PNG = (_GREY, _COLOUR, _ALPHA, ("uint8", 2), ("uint16", 1), ("bool", 1))
# Pillow's name for each suffix's format, and the dtypes and channel counts that it holds.
FORMATS = {
    ".png": ("PNG", _PNG),
    **dict.fromkeys((".jpg", ".jpeg"), ("JPEG", (_GREY, _COLOUR))),
    ".webp": ("WEBP", (_GREY, _COLOUR, _ALPHA)),
    ".bmp": ("BMP", (_GREY, _COLOUR)),
}
_OPTIONS: dict[str, dict[str, int]] = {
    "JPEG": {"quality": 95},
    "WEBP": {"lossless": True, "exact": True},
}
_BITS_TAG = 258  # TIFF's BitsPerSample


def read(path: Path, as_labels: bool) -> tuple[Array, Colours, Any]:
    """Upright, as (H, W) or (H, W, C), and the value or colour that is transparent, if any.

    Inks become RGB, as does a palette unless `as_labels`.
    """
    image = _load(path)
    colours, turn = Colours(image.info.get("icc_profile")), upright_turn(image)
    if as_labels and image.mode == "P":
        colours = colours._replace(palette=image.getpalette())
    elif image.mode.startswith("P") and image.has_transparency_data:
        image = image.convert("RGBA")
    elif not image.mode.startswith(("1", "L", "I", "F", "RGB")) or image.mode == "LAB":
        return np.asarray(as_seen(image)), colours if image.mode == "P" else Colours(), None
    key = None if image.mode in ("P", "RGBA", "1") else image.info.get("transparency")
    return np.asarray(image if turn is None else image.transpose(turn)), colours, key


def _load(path: Path) -> "Image":
    import PIL.Image

    with path.open("rb") as file:
        start = file.peek(32)
        try:
            image = PIL.Image.open(file, formats=known_formats(start))
        except PIL.Image.DecompressionBombError as error:
            raise FileError(f"{path} has too many pixels; save it as .npy or Zarr") from error
        except PIL.UnidentifiedImageError as error:
            reason = why_unread(path.name) or "it is not an image; check the file"
            raise FileError(f"cannot read {path}: {reason}") from error
        if image.format not in ("MPO", "HEIF") and getattr(image, "n_frames", 1) > 1:  # one photo
            raise FileError(f"{path} has several frames; save them as TIFF, .npy or Zarr")
        tags = getattr(image, "tag_v2", {})
        bits = start[24] if image.format == "PNG" else np.max(tags.get(_BITS_TAG, 1))
        if bits > 8 and len(image.getbands()) > 1:
            raise FileError(
                f"{path} has several channels of {bits} bits, of which Pillow reads only 8; "
                "save it as TIFF, .npy or Zarr"
            )
        load(image)
    return image


def check(path: Path, x: Array) -> None:
    spec, (name, holds) = Spec.of(x), FORMATS[path.suffix.lower()]
    channels = {2: 1, 3: spec.shape[-1]}.get(spec.ndim)
    if (spec.dtype.name, channels) not in holds:
        raise FileError(f"cannot write {path}: {name} cannot hold {spec}; use .tif, .npy or .zarr")


def write(path: Path, x: Array, suffix: str, colours: Colours, transparent: Any) -> None:
    import PIL.Image

    name, _ = FORMATS[suffix.lower()]
    image = PIL.Image.fromarray(x[..., 0] if x.shape[2:] == (1,) else x)
    if colours.palette:
        image.putpalette(colours.palette)
        image = image.convert("RGB") if name == "JPEG" else image
    # Pooling the channels leaves grey, and WebP has only colour. A profile names its kind.
    kind = b"RGB " if image.mode.startswith(("RGB", "P")) or name == "WEBP" else b"GRAY"
    profile = colours.profile if (colours.profile or b"")[16:20] == kind else None
    is_keyed = name == "PNG" and x.ndim == 2 and transparent is not None
    options = {"transparency": transparent} if is_keyed else _OPTIONS.get(name, {})
    try:
        image.save(path, name, icc_profile=profile, **options)
    except ValueError as error:  # a side that is too long for the format
        raise OSError(error) from error
