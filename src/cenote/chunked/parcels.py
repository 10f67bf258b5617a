"""Sending a model to workers so that each unpacks it, and compiles it, once."""

from __future__ import annotations

import pickle
from typing import Generic, TypeVar, cast

from cenote.support.locks import Lock
from cenote.support.lru import Lru

T = TypeVar("T")

# What a worker keeps between computations. Each may be a large model.
MAX_KEPT = 2

_kept: Lru[str, object] = Lru(MAX_KEPT)
_unpacking = Lock()


class Parcel(Generic[T]):
    """Its content stays bytes until it is opened, so a scheduler only passes it on.

    Parcels with one `name` must have equal contents.
    """

    def __init__(self, name: str, content: T | None, packed: bytes | None = None) -> None:
        self._name, self._content, self._packed = name, content, packed

    def open(self) -> T:
        if self._packed is None:
            return cast("T", self._content)
        with _unpacking:
            if (content := _kept.get(self._name)) is None:
                content = _kept.put(self._name, pickle.loads(self._packed))
        return cast("T", content)

    def __reduce__(self) -> tuple[object, ...]:
        import cloudpickle  # Dask's own, which also takes a model made of a lambda

        return Parcel, (self._name, None, self._packed or cloudpickle.dumps(self._content))

    def __dask_tokenize__(self) -> str:
        return self._name
