"""Writing an array, or the levels of a pyramid, in the format that a name's suffix gives."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cenote.errors import ArgumentError
from cenote.io import ome, pixels, stores, volumes
from cenote.io.description import CHANNEL, MAX_SAMPLES, OME_ZARR, SPACE, TIFF, Description
from cenote.io.images import HEIF_SUFFIXES
from cenote.io.volume import Level, Volume, in_memory, mapped, reserve, whole
from cenote.spec import Array, DType, Shape, Spec
from cenote.support.files import replacing, require_writable

# A viewer fetches whole chunks, so they are of about a million cells.
_VIEWER_CHUNKS = {2: (1024, 1024), 3: (64, 128, 128)}


class Target(NamedTuple):
    path: Path
    kind: str
    """As `volumes.kind_of`, or "ome"."""
    levels: int | None

    @classmethod
    def at(cls, path: Path, levels: int | None = None) -> "Target":
        kind = "ome" if path.name.lower().endswith(".ome.zarr") else volumes.kind_of(path)
        if kind == "netcdf" or path.suffix.lower() in (*HEIF_SUFFIXES, ".lsm", ".stk", ".svs"):
            raise ArgumentError(
                f"cannot write {path}: that format is only read; use .zarr, .ome.zarr, .tif or .npy"
            )
        return cls(path, kind, levels)

    @property
    def paths(self) -> list[Path]:
        """The files or stores that `creating` writes."""
        if self.levels is None or self.kind in ("zarr", "ome"):
            return [self.path]
        return [self._numbered(level) for level in range(1, self.levels + 1)]

    def _numbered(self, number: int) -> Path:
        stem = self.path.stem
        has_two = stem.lower().endswith(".ome") and self.kind in ("tiff", "ome")
        inner = stem[-4:] if has_two else ""
        return self.path.with_stem(f"{stem.removesuffix(inner)}-{number}{inner}")

    def each(self, count: int) -> list["Target"]:
        """Where that many arrays go: several are numbered from 1."""
        numbered = (self._replace(path=self._numbered(n + 1)) for n in range(count))
        return [self] if count == 1 else list(numbered)

    @property
    def is_image(self) -> bool:
        """Whether it is for viewers, which take an input's own dtype and show any mark."""
        return self.kind in ("image", "tiff", "ome")

    def for_labels(self, dtype: DType) -> DType:
        """An arg max gives 64-bit integers, which OME-TIFF and pictures lack."""
        if dtype.kind not in "iu" or dtype.itemsize < 8:
            return dtype
        is_ome_tiff = self.kind == "tiff" and self.path.stem.lower().endswith(".ome")
        return np.dtype("uint8" if self.kind == "image" else "int32" if is_ome_tiff else dtype)

    def require_apart(self, source: Path) -> None:
        for path in self.paths:
            real = [Path(os.path.realpath(x)) for x in (volumes.split(source)[0], path)]
            for outer, inner in (real, real[::-1]):
                around = filter(os.path.exists, (inner, *inner.parents))
                if os.path.exists(outer) and any(map(outer.samefile, around)):
                    raise ArgumentError(f"writing {path} would change {source}; choose another OUT")

    def named(self, description: Description, shape: Shape) -> Description:
        """Axes with no names get those that an image of this rank usually has."""
        if description.dimensions or not self.is_image or not 2 <= len(shape) <= 5:
            return description
        if len(shape) == 3 and (
            self.kind == "image" or (self.kind == "tiff" and shape[-1] <= MAX_SAMPLES)
        ):
            return description.named("yxc")
        return description.named("tczyx"[-len(shape) :])

    def usual_chunks(self, description: Description) -> Shape | None:
        """What the format's readers like, if they care."""
        kinds = [dimension.kind for dimension in description.dimensions]
        if self.kind != "ome" or kinds.count(SPACE) not in _VIEWER_CHUNKS:
            return None
        sizes = iter(_VIEWER_CHUNKS[kinds.count(SPACE)])
        return tuple(next(sizes) if kind == SPACE else 1 for kind in kinds)

    @contextlib.contextmanager
    def creating(self, levels: Sequence[Level]) -> Iterator[list[Volume]]:
        """Yield a volume for each level. They appear if the block succeeds."""
        with contextlib.ExitStack() as stack:
            if self.kind == "ome":
                yield stack.enter_context(stores.creating_ome(self.path, levels))
            elif self.kind == "zarr":
                yield stack.enter_context(
                    stores.creating(self.path, levels, self.levels is not None)
                )
            else:
                for path in self.paths:
                    require_writable(path)
                drafts = [stack.enter_context(replacing(path)) for path in self.paths]
                with contextlib.ExitStack() as files:  # all are finished before any is renamed
                    pairs = zip(drafts, levels, strict=True)
                    yield [files.enter_context(self._creating_file(*pair)) for pair in pairs]
        if lost := self._dropped(levels[0]):
            warnings.warn(f"{self.path} does not keep the input's {', '.join(lost)}", stacklevel=1)

    def write(self, arrays: Sequence[Array]) -> None:
        with contextlib.ExitStack() as stack:
            for target, x in zip(self.each(len(arrays)), arrays, strict=True):
                description = target.named(Description(), x.shape)
                usual = target.usual_chunks(description) or (1,) * (x.ndim - 2) + _VIEWER_CHUNKS[2]
                chunks = tuple(
                    max(min(pair), 1) for pair in zip(x.shape, usual[-x.ndim :], strict=False)
                )
                level = Level(Spec.of(x), chunks, description)
                stack.enter_context(target.creating([level]))[0].write(whole(x.shape), x)

    @contextlib.contextmanager
    def _creating_file(self, draft: Path, level: Level) -> Iterator[Volume]:
        spec, _, description = level
        if self.kind == "tiff":
            from cenote.io.tiff.writing import creating

            with creating(draft, self.path, spec, description) as volume:
                yield volume
        elif self.kind == "npy":
            with draft.open("wb") as file:
                header = {"descr": spec.dtype.str, "fortran_order": False, "shape": spec.shape}
                np.lib.format.write_array_header_1_0(file, header)
                offset = file.tell()
            reserve(draft, offset, spec.nbytes)
            yield mapped(draft, offset, spec)
        else:
            picture = _as_picture(values := np.empty(*spec), description)
            pixels.check(self.path, picture)
            yield in_memory(values)
            key = next(iter(description.marks), None)
            pixels.write(draft, picture, self.path.suffix, description.colours, key)

    def _dropped(self, level: Level) -> list[str]:
        spec, _, description = level
        own, kept = None, ["no-data mark"] * (self.kind == "zarr")
        if self.kind == "ome":
            own, kept = OME_ZARR, list(ome.KEEPS)
        elif self.kind == "tiff":
            from cenote.io.tiff import writing

            own, kept = TIFF, writing.keeps(self.path, spec, description)
        elif self.kind == "image":
            is_keyed = self.path.suffix.lower() == ".png" and spec.ndim == 2
            kept = ["colour profile", "palette", *["no-data mark"] * is_keyed]
        kept += [name for name, keeper in description.others.items() if own and keeper == own]
        lost = [name for name in description.contents() if name not in kept]
        if self.kind == "ome" and (
            old := sorted({*description.names} - {*ome.axis_names(description)})
        ):
            lost.append(f"axis names {old}")
        return lost


def _as_picture(x: Array, description: Description) -> Array:
    """A view as (H, W) or (H, W, C), if the names allow it."""
    if x.ndim < 3 or not description.dimensions:
        return x
    kinds = [dimension.kind for dimension in description.dimensions]
    plane = [index for index, kind in enumerate(kinds) if kind == SPACE][-2:]
    rest = [index for index in range(x.ndim) if index not in plane]
    long = [index for index in rest if x.shape[index] > 1]
    if len(plane) < 2 or [kinds[index] for index in long] not in ([], [CHANNEL]):
        raise ArgumentError(
            f"a picture cannot hold the axes {description.names} of shape {x.shape}; use .tif"
        )
    spare = [index for index in rest if index not in long]
    return x.transpose(*spare, *plane, *long).squeeze(tuple(range(len(spare))))
