"""Zarr stores in folders. A new one takes an old one's place only when it is whole."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cenote.errors import FileError, UnsupportedError
from cenote.spec import Shape, Spec
from cenote.support.files import drafting

# The attribute that marks a group as a pyramid of ours, which a later one may replace.
_PYRAMID = "cenote_pyramid"


def _zarr() -> Any:
    try:
        import zarr
    except ImportError as error:
        raise UnsupportedError(
            "Zarr stores need the zarr package; install it with: pip install 'cenote[dask]'"
        ) from error
    return zarr


def is_store(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in ("zarr.json", ".zarray", ".zgroup"))


def open_array(path: Path) -> Any:
    zarr = _zarr()
    if not is_store(path):
        raise FileError(f"{path} is not a Zarr store; name a folder that holds a Zarr array")
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Group):
        names = sorted(node.keys())
        raise FileError(
            f"{path} is a Zarr group that holds {names}; "
            f"name one array, as in {path / next(iter(names), '0')}"
        )
    return node


@contextlib.contextmanager
def creating(path: Path, is_pyramid: bool) -> Iterator[Callable[[int, Spec, Shape], Any]]:
    """Yield what makes the array, or in a pyramid's group, each level's."""
    zarr, final = _zarr(), Path(os.path.realpath(path))
    version = 2 if os.path.isfile(final.parent / ".zgroup") else 3  # a group sees only its own

    def create(level: int, spec: Spec, chunks: Shape) -> Any:
        place = draft / str(level) if is_pyramid else draft
        return zarr.create_array(
            place, shape=spec.shape, dtype=spec.dtype, chunks=chunks, zarr_format=version
        )

    try:
        _require_replaceable(path)
        with drafting(final) as draft:
            draft.mkdir()
            if is_pyramid:
                zarr.create_group(draft, attributes={_PYRAMID: True}, zarr_format=version)
            yield create
            _swap(draft, final)
        _warn_of_stale_lists(final)
    except OSError as error:
        raise FileError(
            f"cannot write {path}: {error.strerror or error}; "
            "choose a name in an existing folder that is writable and has room"
        ) from error


def _warn_of_stale_lists(array: Path) -> None:
    for folder in itertools.takewhile(is_store, array.parents):
        with contextlib.suppress(ValueError, TypeError, LookupError):  # raised if there is none
            _zarr().open_consolidated(folder, mode="r")
            warnings.warn(
                f"the consolidated metadata of {folder} is now out of date; "
                "call zarr.consolidate_metadata on it",
                stacklevel=1,
            )


def _swap(draft: Path, final: Path) -> None:
    """A folder cannot be renamed over another. The old one is a draft only once it is replaced."""
    old = draft.with_suffix(".old")
    try:
        if final.exists():
            final.rename(old)
        draft.rename(final)
    finally:
        if old.exists():
            old.rename(draft if final.exists() else final)


def _require_replaceable(path: Path) -> None:
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    zarr = _zarr()
    with contextlib.suppress(ValueError, TypeError, LookupError):
        node = zarr.open(path, mode="r") if is_store(path) else None
        if isinstance(node, zarr.Array) or (node is not None and _PYRAMID in node.attrs):
            return
    raise FileError(
        f"{path} holds something other than a Zarr array or a pyramid from cenote; "
        "remove it yourself, or choose another name"
    )
