"""What the zoo holds. These are facts alone, so reading them loads no layer."""

from typing import NamedTuple

from cenote.errors import ArgumentError
from cenote.runtime.preprocessing import Preprocessing


class Entry(NamedTuple):
    family: str
    head: str
    """The path of the layer with one output a class."""
    repository: str | None = None
    preprocessing: Preprocessing = Preprocessing()
    variant: tuple[object, ...] = ()
    """What the family's class takes after the number of classes."""


_BICUBIC = Preprocessing(interpolation="bicubic")

# The repositories are timm's default for each architecture, and the preprocessing is theirs.
_ENTRIES = {
    "alexnet": Entry("alexnet", "classifier.6"),
    "densenet121": Entry("densenet", "classifier", "timm/densenet121.ra_in1k", _BICUBIC),
    # torchvision's trained GoogLeNet undoes ImageNet's normalisation and applies this one.
    "googlenet": Entry("googlenet", "fc", None, Preprocessing(mean=(0.5,) * 3, std=(0.5,) * 3)),
    **{
        f"mobilenet_v3_{size}": Entry(
            "mobilenet",
            "classifier.3",
            f"timm/mobilenetv3_{size}_100.{recipe}_in1k",
            _BICUBIC,
            (size,),
        )
        for size, recipe in {"small": "lamb", "large": "ra"}.items()
    },
    **{
        f"resnet{depth}": Entry(
            "resnet",
            "fc",
            f"timm/resnet{depth}.{recipe}_in1k",
            Preprocessing(0.95, "bicubic"),
            (depth,),
        )
        for depth, recipe in {18: "a1", 34: "a1", 50: "a1", 101: "a1h", 152: "a1h"}.items()
    },
    "squeezenet1_1": Entry("squeezenet", "classifier.1"),
    **{
        f"vgg{depth}{suffix}": Entry(
            "vgg", "classifier.6", f"timm/vgg{depth}{suffix}.tv_in1k", variant=(depth, bool(suffix))
        )
        for depth in (11, 13, 16, 19)
        for suffix in ("", "_bn")
    },
}


def names() -> list[str]:
    """The names that `create` and `cenote.load` know."""
    return list(_ENTRIES)


def find(name: str) -> Entry:
    if isinstance(name, str) and name in _ENTRIES:
        return _ENTRIES[name]
    import difflib

    close = difflib.get_close_matches(str(name).lower(), _ENTRIES, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise ArgumentError(f"model {name!r} is unknown{hint}; the zoo has {', '.join(_ENTRIES)}")
