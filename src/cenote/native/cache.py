"""Compiled kernels and plans on disk. They are only a shortcut: any trouble means compiling."""

import contextlib
import functools
import mmap
import os
import pickle
import stat
import struct
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import xxhash

from cenote.errors import FileError
from cenote.native.pool import ALIGNMENT, aligned_bytes
from cenote.settings import cache_folder, plan_cache_bytes
from cenote.support.files import drafting

# About 10,000 kernels, where a network needs a few dozen.
KERNEL_BYTES = 64 << 20

_PREFIX = "cenote_"  # no other file is ever removed, wherever the folder is
_BLOCK = 4096  # what even the smallest file takes on disk
# An entry's time is its last use, to this many seconds, so that most reads write nothing.
_USE_RESOLUTION = 3600
# A smaller file is read: each mapping holds a file descriptor. On Windows all are, since a
# mapped file could be neither replaced nor removed there.
_MAPPED_FROM = sys.maxsize if sys.platform == "win32" else 1 << 20
# A value is its digest, the number of its parts, their sizes, and the parts.
_DIGEST_BYTES = 16

# For each folder, the bytes that this process may write before it measures the folder again.
_room: dict[Path, int] = {}


class Entry(NamedTuple):
    last_used: float
    nbytes: int
    path: Path


def digest(parts: Iterable[Any]) -> bytes:
    """Against accidents, not against forgers: only the user may write these files."""
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(part)
    return state.digest()


@functools.cache
def _toolchain() -> bytes:
    """Everything outside a key that shapes compiled code: LLVM's version, and our own source."""

    def sources(folder: str) -> Iterator[bytes]:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith((".py", ".pyc")):
                with open(entry, "rb", buffering=0) as file:
                    yield file.read()
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from sources(entry.path)

    versions = f"{llvmlite.__version__} {sys.implementation.cache_tag} {sys.platform}"
    return digest([versions.encode(), *sources(os.path.dirname(os.path.dirname(__file__)))])


def name_for(*key: object) -> str:
    """An entry's name, which no other version of cenote or LLVM would give it."""
    return _PREFIX + digest([_toolchain(), ascii(key).encode()]).hex()


def _is_private(facts: os.stat_result) -> bool:
    """This is machine code, so only we or the administrator may have been able to write it."""
    if not hasattr(os, "geteuid"):
        return True  # on Windows, the user's folder is what keeps others out
    return facts.st_uid in (os.geteuid(), 0) and not facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)  # never wait on a pipe


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK


def aligned(parts: Iterable[Any]) -> Iterator[Any]:
    """Each part, and zeros up to the next cache line."""
    for part in parts:
        yield part
        yield bytes(-len(part) % ALIGNMENT)


def encode(name: str, value: object) -> list[Any]:
    """A value's bytes in pieces. Its arrays are not copied, here or by `decode`."""
    buffers: list[pickle.PickleBuffer] = []
    parts = [pickle.dumps(value, 5, buffer_callback=buffers.append), *(b.raw() for b in buffers)]
    sizes = struct.pack(f"<{1 + len(parts)}q", len(parts), *map(len, parts))
    _, *body = aligned([bytes(_DIGEST_BYTES) + sizes, *parts])
    return [digest([name.encode(), sizes, *body]), sizes, *body]  # the name, against swapped files


def decode(name: str, content: memoryview) -> Any:
    """None if it is damaged."""
    if content[:_DIGEST_BYTES] != digest([name.encode(), content[_DIGEST_BYTES:]]):
        return None
    (count,) = struct.unpack_from("<q", content, _DIGEST_BYTES)
    parts, start = [], _DIGEST_BYTES + 8 + 8 * count
    for size in struct.unpack_from(f"<{count}q", content, _DIGEST_BYTES + 8):
        start += -start % ALIGNMENT
        parts.append(content[start : start + size])
        start += size
    return pickle.loads(parts[0], buffers=parts[1:])


class Shelf:
    """A folder of entries within a budget. Those unused for longest make room for new ones."""

    def __init__(self, what: str, budget: Callable[[], int]) -> None:
        self._what, self.budget = what, budget

    def folder(self) -> Path:
        return cache_folder() / self._what

    def read(self, name: str) -> Any:
        """The value, or None."""
        content = self.content(name)
        return None if content is None else decode(name, content)

    def write(self, name: str, value: object) -> bool:
        return self.put(name, encode(name, value))

    def content(self, name: str) -> memoryview | None:
        """An entry's bytes, aligned and unchecked. They outlive its removal."""
        path = self.folder() / name
        try:
            with open(path, "rb", buffering=0, opener=_open) as file:
                facts = os.fstat(file.fileno())
                if not (stat.S_ISREG(facts.st_mode) and _is_private(facts) and facts.st_size):
                    return None
                if facts.st_size >= _MAPPED_FROM:
                    content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                else:
                    content = aligned_bytes(facts.st_size).data
                    content = content[: file.readinto(content)].toreadonly()
        except (OSError, ValueError):
            return None
        if time.time() - facts.st_mtime > _USE_RESOLUTION:
            with contextlib.suppress(OSError):
                os.utime(path)
        return content

    def put(self, name: str, pieces: list[Any]) -> bool:
        """Whether it was kept."""
        place, nbytes = self.folder(), _on_disk(sum(map(len, pieces)))
        if nbytes > self.budget() // 2:
            return False
        try:
            place.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_room(place, nbytes)
            # A link of this name is replaced, not followed. No sync: a torn file fails its digest.
            with drafting(place / name) as draft:
                with open(draft, "xb", opener=_open) as file:
                    file.writelines(pieces)
                try:
                    if not _is_private(draft.stat()):
                        raise OSError("its file system lets other users change the files")
                    draft.replace(place / name)
                except (FileNotFoundError, PermissionError):
                    # Another process has cleared the cache or, on Windows, is reading this entry.
                    return False
        except OSError as error:
            _warn_once(cache_folder(), error.strerror or str(error))
            return False
        return True

    def _make_room(self, place: Path, nbytes: int) -> None:
        """It leaves some spare, so that most writes need not look."""
        if _room.get(place, 0) < nbytes:
            spare, found = max(self.budget() // 16, nbytes), sorted(self.entries())
            total = sum(entry.nbytes for entry in found)
            for entry in found:
                if total + spare <= self.budget():
                    break
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    entry.path.unlink()
                total -= entry.nbytes
            _room[place] = spare
        _room[place] -= nbytes

    def names(self, start: str) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.folder()) if name.startswith(start))
        except OSError:
            return []

    def entries(self) -> list[Entry]:
        """With the drafts of any process that was killed while it wrote one."""
        found = []
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(self.folder()) as files,
        ):
            for file in files:
                if file.name.lstrip(".").startswith(_PREFIX) and not file.is_dir(
                    follow_symlinks=False
                ):
                    with contextlib.suppress(FileNotFoundError):  # another process removed it
                        facts = file.stat(follow_symlinks=False)
                        found.append(Entry(facts.st_mtime, _on_disk(facts.st_size), Path(file)))
        return found

    def clear(self) -> list[Entry]:
        """Remove every entry, and return them. Running processes keep what they have loaded."""
        try:
            found = self.entries()
            for entry in found:
                entry.path.unlink(missing_ok=True)
        except OSError as error:
            raise FileError(
                f"cannot clear {self.folder()}: {error.strerror}; run this as the folder's owner"
            ) from error
        return found


KERNELS = Shelf("kernels", lambda: KERNEL_BYTES)
PLANS = Shelf("plans", plan_cache_bytes)


@functools.cache
def _warn_once(place: Path, reason: str) -> None:
    warnings.warn(
        f"cenote cannot keep compiled code in {place} ({reason}), so each run compiles it "
        "again; set CENOTE_CACHE_DIR to a writable folder with room",
        RuntimeWarning,
        stacklevel=2,
    )
