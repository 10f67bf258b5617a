"""A network that the plan cache knows, and that is opened only if a plan for it is missing.

The cache holds its description and a copy of it. The copy is what a new shape is planned from, so
a model goes on working when its file is overwritten or removed.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cenote.errors import FileError
from cenote.native import cache
from cenote.spec import Spec
from cenote.support.locks import Lock

if TYPE_CHECKING:
    from cenote.graph import Graph, Savable

# What a source says of itself without being opened. All of it must be plain data.
DESCRIPTION = ("inputs", "output_names", "metadata", "example", "steps", "details")
_PIECE_BYTES = 1 << 18


class KeptSource:
    """Whatever else is asked of it, it asks of the real source."""

    def __init__(
        self, fingerprint: str, facts: dict[str, Any], open: Callable[[], Savable]
    ) -> None:
        self.fingerprint, self._open, self._lock = fingerprint, open, Lock()
        self._source: Savable | None = None
        vars(self).update(facts)

    def opened(self) -> Savable:
        with self._lock:
            self._source = self._source or self._open()
            return self._source

    def graph(self, specs: Sequence[Spec]) -> Graph:
        return self.opened().graph(specs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.opened(), name)

    def __reduce__(self) -> tuple[object, ...]:
        return opened, (self.opened(),)


def opened(source: Savable) -> Savable:
    """The real source."""
    return source.opened() if isinstance(source, KeptSource) else source


def file_digest(path: str | os.PathLike[str]) -> bytes | None:
    """Of the contents: a size and a time can both stay as they were. None if it cannot be read."""

    def pieces() -> Iterator[memoryview]:
        room = memoryview(bytearray(_PIECE_BYTES))
        with open(path, "rb", buffering=0) as file:
            while count := file.readinto(room):
                yield room[:count]

    try:
        fits = os.path.isfile(path) and os.path.getsize(path) <= cache.PLANS.budget() // 2
        return cache.digest(pieces()) if fits else None
    except (OSError, ValueError):
        return None


def _beside(path: str | os.PathLike[str], names: Sequence[str]) -> list[bytes]:
    """A model hub's cache links each file into another folder, so that one counts too."""
    folders = {os.path.realpath(os.path.dirname(path)), os.path.dirname(os.path.realpath(path))}
    digests = [file_digest(os.path.join(f, name)) for name in names for f in sorted(folders)]
    return [digest for digest in digests if digest]


def keep(
    kind: str, content: str | os.PathLike[str] | bytes, read: Callable[[], Savable]
) -> Savable:
    """What `read()` gives, which `kind` and a file, or its bytes, must determine.

    If it reads more files beside that one, the source names them in `external_files`.
    """
    if not cache.PLANS.budget():
        return read()

    def identify() -> tuple[object, ...] | None:
        own = cache.digest([content]) if isinstance(content, bytes) else file_digest(content)
        return own and (kind, own)  # type: ignore[return-value]

    def fingerprint(others: Sequence[str]) -> str | None:
        beside = [] if isinstance(content, bytes) else _beside(content, others)
        return cache.name_for(identity, beside) if len(beside) >= len(others) else None

    if (identity := identify()) is None:
        return read()
    about = cache.name_for(identity) + "-about"
    others, facts, known = cache.PLANS.read(about) or ((), {}, None)
    name = fingerprint(others)
    if name and name == known and (copy := cache.PLANS.content(f"{name}-source")) is not None:

        def open_copy() -> Savable:
            if (source := cache.decode(f"{name}-source", copy)) is None:
                source = read()
                if (identify(), fingerprint(others)) != (identity, name):
                    raise FileError(
                        "the model's copy in the cache is damaged, and its file has changed "
                        "since it was loaded; load it again"
                    )
                cache.PLANS.write(f"{name}-source", source)
            return source  # type: ignore[no-any-return]

        return KeptSource(name, facts, open_copy)

    source = read()
    if (found := tuple(getattr(source, "external_files", ()))) != others:
        # Only now are they known, and they could have changed between the reading and a hash.
        others, name = found, fingerprint(found)
        source = read()
    if not name or (identify(), fingerprint(others)) != (identity, name):
        return source
    facts = {key: getattr(source, key, None) for key in DESCRIPTION}
    if not cache.PLANS.write(f"{name}-source", source):
        return source
    cache.PLANS.write(about, (others, facts, name))
    return KeptSource(name, facts, lambda: source)
