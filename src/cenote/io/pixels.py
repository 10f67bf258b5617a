"""Images as arrays with their own depth and channels, where `images` gives what a viewer shows."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cenote.errors import FileError
from cenote.io.images import as_seen, known_formats, upright_turn
from cenote.spec import Array, Spec

if TYPE_CHECKING:
    from PIL.Image import Image

_GREY, _COLOUR, _ALPHA = ("uint8", 1), ("uint8", 3), ("uint8", 4)
_PNG = (_GREY, _COLOUR, _ALPHA, ("uint8", 2), ("uint16", 1), ("bool", 1))
# Pillow's name for each suffix's format, and the dtypes and channel counts that it holds.
FORMATS = {
    ".png": ("PNG", _PNG),
    **dict.fromkeys((".tif", ".tiff"), ("TIFF", (*_PNG, ("int32", 1), ("float32", 1)))),
    **dict.fromkeys((".jpg", ".jpeg"), ("JPEG", (_GREY, _COLOUR))),
    ".webp": ("WEBP", (_GREY, _COLOUR, _ALPHA)),
    ".bmp": ("BMP", (_GREY, _COLOUR)),
}
_OPTIONS: dict[str, dict[str, int]] = {
    "JPEG": {"quality": 95},
    "WEBP": {"lossless": True, "exact": True},
}
_BITS_TAG, _FORMAT_TAG, _SIGNED = 258, 339, 2  # TIFF's BitsPerSample and SampleFormat


class Colours(NamedTuple):
    """What an image's numbers stand for, which an image made from them must say too."""

    profile: bytes | None = None
    palette: list[int] | None = None


def read(path: Path, as_labels: bool) -> tuple[Array, Colours]:
    """Upright, as (H, W) or (H, W, C). Inks become RGB, as does a palette unless `as_labels`."""
    image = _load(path)
    colours, turn = Colours(image.info.get("icc_profile")), upright_turn(image)
    if as_labels and image.mode == "P":
        colours = colours._replace(palette=image.getpalette())
    elif image.mode.startswith("P") and image.has_transparency_data:
        image = image.convert("RGBA")
    elif not image.mode.startswith(("1", "L", "I", "F", "RGB")) or image.mode == "LAB":
        return np.asarray(as_seen(image)), colours if image.mode == "P" else Colours()
    x = np.asarray(image if turn is None else image.transpose(turn))
    return _with_true_sign(x, image), colours


def _load(path: Path) -> "Image":
    import PIL.Image

    with path.open("rb") as file:
        start = file.peek(32)
        try:
            image = PIL.Image.open(file, formats=known_formats(start))
        except PIL.Image.DecompressionBombError as error:
            raise FileError(f"{path} has too many pixels; save it as .npy or Zarr") from error
        except PIL.UnidentifiedImageError as error:
            raise FileError(
                f"cannot read {path}: it is not an image, or has a type of pixel that Pillow "
                "lacks, such as float64; save it as .npy or Zarr"
            ) from error
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:  # an MPO is one photo
            raise FileError(f"{path} has several pages or frames; save them as .npy or Zarr")
        bits = start[24] if image.format == "PNG" else _tag(image, _BITS_TAG)
        if bits > 8 and len(image.getbands()) > 1:
            raise FileError(
                f"{path} has several channels of {bits} bits, of which Pillow reads only 8; "
                "save it as .npy or Zarr"
            )
        image.load()
    return image


def _tag(image: "Image", number: int) -> int:
    return int(np.max(getattr(image, "tag_v2", {}).get(number, 1)))


def _with_true_sign(x: Array, image: "Image") -> Array:
    """Pillow reads a TIFF's int8 as uint8, and its uint32 as int32."""
    is_signed = _tag(image, _FORMAT_TAG) == _SIGNED
    if is_signed and x.dtype == np.uint8:
        return x.view(np.int8).astype(np.int32)  # as int16 comes, and as `write` takes it
    if not is_signed and x.dtype == np.int32 and _tag(image, _BITS_TAG) == 32:
        return x.view(np.uint32)
    return x


def check(path: Path, spec: Spec) -> None:
    name, holds = FORMATS[path.suffix.lower()]
    channels = {2: 1, 3: spec.shape[-1]}.get(spec.ndim)
    if (spec.dtype.name, channels) not in holds:
        raise FileError(
            f"cannot write {path}: {name} cannot hold {spec}; use .npy or .zarr, or for an image "
            "with alpha or more than 8 bits, .tif"
        )


def write(path: Path, x: Array, suffix: str, colours: Colours) -> None:
    import PIL.Image

    name, _ = FORMATS[suffix.lower()]
    image = PIL.Image.fromarray(x[..., 0] if x.shape[2:] == (1,) else x)
    if colours.palette:
        image.putpalette(colours.palette)
        image = image.convert("RGB") if name == "JPEG" else image
    # Pooling the channels leaves grey, and WebP has only colour. A profile names its kind.
    kind = b"RGB " if image.mode.startswith(("RGB", "P")) or name == "WEBP" else b"GRAY"
    profile = colours.profile if (colours.profile or b"")[16:20] == kind else None
    try:
        image.save(path, name, icc_profile=profile, **_OPTIONS.get(name, {}))
    except ValueError as error:  # a side that is too long for the format
        raise OSError(error) from error
