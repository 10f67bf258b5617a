"""Calibration reads its samples several times, so they wait in a temporary file."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from cenote.errors import ArgumentError, CenoteError, FileError
from cenote.graph import Port
from cenote.ops.convolution import Conv
from cenote.runtime.model import Model, planner_of
from cenote.spec import Array, Spec, is_float

Specs: TypeAlias = tuple[Spec, ...]


class _Entry(NamedTuple):
    specs: Specs
    offset: int


class Samples:
    """A list of a model's inputs. Each is a batch of one, unless the model fixes its batch."""

    def __init__(self, model: Model, batches: Any, file: IO[bytes], name: str) -> None:
        self._file, self._entries = file, list[_Entry]()
        can_cut = functools.cache(functools.partial(_can_cut, model))
        for index, batch in enumerate(_iterate(batches, name, len(model.inputs))):
            try:
                items = _split(_arrays(model, batch), model.inputs, can_cut)
            except ArgumentError as error:
                raise ArgumentError(f"quantize: {name}[{index}]: {error}") from error
            for item in items:
                self._append(item)
        if not self._entries:
            raise ArgumentError(
                f"quantize: {name} is empty; pass batches like those that the model will meet, "
                "about 100 inputs in all"
            )

    def _append(self, arrays: Sequence[Array]) -> None:
        try:
            self._entries.append(_Entry(tuple(map(Spec.of, arrays)), self._file.seek(0, 2)))
            self._file.writelines(array.tobytes() for array in arrays)
            self._file.flush()
        except OSError as error:
            raise FileError(
                f"quantize: cannot keep the samples in a temporary file: {error.strerror}; "
                "pass fewer, or set TMPDIR to a folder with room"
            ) from error

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[list[Array]]:
        for specs, offset in self._entries:
            self._file.seek(offset)
            yield [np.ndarray(x.shape, x.dtype, self._file.read(x.nbytes)) for x in specs]

    def __add__(self, other: Samples) -> Samples:
        return self._holding(self._entries + other._entries)

    def _holding(self, entries: Iterable[_Entry]) -> Samples:
        samples = copy.copy(self)
        samples._entries = list(entries)
        return samples

    @property
    def specs(self) -> Specs:
        """Those of the first sample."""
        return self._entries[0].specs

    def by_shape(self) -> list[Samples]:
        groups: dict[Specs, list[_Entry]] = {}
        for entry in self._entries:
            groups.setdefault(entry.specs, []).append(entry)
        return list(map(self._holding, groups.values()))

    def partition(self, count: int) -> tuple[Samples, Samples]:
        """At most `count` samples and the rest. A fixed stride could meet one class only."""
        chosen = set(np.random.default_rng(0).permutation(len(self))[:count].tolist())
        return (
            self._holding(e for index, e in enumerate(self._entries) if index in chosen),
            self._holding(e for index, e in enumerate(self._entries) if index not in chosen),
        )


def _holds_arrays(batch: object) -> bool:
    return isinstance(batch, tuple | list) and all(hasattr(x, "shape") for x in batch)


def _iterate(batches: Any, name: str, inputs: int) -> Iterable[Any]:
    """One batch may stand for a list of one."""
    one_each = _holds_arrays(batches) and len(batches) == inputs
    if one_each or hasattr(batches, "shape") or isinstance(batches, Mapping):
        return [batches]
    if isinstance(batches, str | bytes) or not (
        isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
    ):
        raise ArgumentError(
            f"quantize: {name} is a {type(batches).__name__}; pass an iterable of input batches. "
            "cenote.zoo.preprocess makes one from a photo"
        )
    items: Iterator[Any] = iter(batches)
    return items


def _arrays(model: Model, batch: Any) -> list[Array]:
    names = [port.name for port in model.inputs]
    if isinstance(batch, Mapping):
        if set(batch) != set(names):
            raise ArgumentError(f"it has the keys {list(batch)}; pass a dict with the keys {names}")
        batch = tuple(batch[name] for name in names)
    if isinstance(batch, str | os.PathLike):
        raise ArgumentError(
            f"it is the path {batch}; cenote.zoo.preprocess makes a batch of a photo"
        )
    if _holds_arrays(batch) and len(batch) > len(names):
        raise ArgumentError(
            f"it holds {len(batch)} arrays, but the model takes {len(names)}; "
            "pass only the inputs, without labels"
        )
    return planner_of(model).arrays(batch if _holds_arrays(batch) else [batch])


def _can_cut(model: Model, whole: Specs, piece: Specs) -> bool:
    """Whether axis 0 counts inputs. It could be one image's height, or one vector's length."""

    def convolutions(specs: Specs) -> list[Conv] | None:
        try:
            nodes = planner_of(model).graph(specs).nodes
            return [node.op for node in nodes if isinstance(node.op, Conv)]
        except CenoteError:
            return None

    found = convolutions(piece)
    return found is not None and convolutions(whole) in (None, found)


def _split(
    arrays: list[Array], ports: Sequence[Port], can_cut: Callable[[Specs, Specs], bool]
) -> list[list[Array]]:
    """A batch as the smallest batches that the model takes, each checked."""
    firsts = [port.shape[0] if port.shape else 0 for port in ports]
    step, *other_steps = {1 if isinstance(size, str) else size for size in firsts} or {0}
    length, *other_lengths = {len(x) if x.ndim else 0 for x in arrays} or {0}
    items = [arrays]
    if 0 < step < length and not (length % step or other_steps or other_lengths):
        pieces = [[x[start : start + step] for x in arrays] for start in range(0, length, step)]
        if can_cut(tuple(map(Spec.of, arrays)), tuple(map(Spec.of, pieces[0]))):
            items = pieces
    for item in items:
        for port, x in zip(ports, item, strict=True):
            port._check(Spec.of(x))
            if is_float(x.dtype) and not np.isfinite(x).all():
                raise ArgumentError(
                    f"input {port.name!r} holds NaN or infinity, which no range covers; "
                    "leave that sample out"
                )
    return [item for item in items if all(x.size for x in item)]
