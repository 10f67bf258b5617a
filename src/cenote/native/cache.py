"""Compiled kernels on disk. The cache is only ever a shortcut: any trouble means compiling."""

import contextlib
import functools
import hashlib
import os
import stat
import time
import warnings
from pathlib import Path
from typing import NamedTuple

from cenote.errors import FileError
from cenote.settings import cache_folder
from cenote.support.files import drafting

# About 10,000 kernels, where a network needs a few dozen.
MAX_BYTES = 64 << 20

_PREFIX = "cenote_"  # no other file is ever removed, wherever the folder is
_DIGEST_BYTES = 32
_BLOCK = 4096  # what even the smallest file takes on disk
# An entry's time is its last use, to this many seconds, so that most reads write nothing.
_USE_RESOLUTION = 3600

# For each folder, the bytes that this process may write before it measures the folder again.
_room: dict[Path, int] = {}


class Entry(NamedTuple):
    last_used: float
    nbytes: int
    path: Path


def folder() -> Path:
    return cache_folder() / "kernels"


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()  # the name too, against swapped files


def _is_private(facts: os.stat_result) -> bool:
    """This is machine code, so only we or the administrator may have been able to write it."""
    if not hasattr(os, "geteuid"):
        return True  # on Windows, the user's folder is what keeps others out
    return facts.st_uid in (os.geteuid(), 0) and not facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)  # never wait on a pipe


def read(name: str) -> bytes | None:
    path = folder() / name
    try:
        with open(path, "rb", opener=_open) as file:
            facts = os.fstat(file.fileno())
            if not (stat.S_ISREG(facts.st_mode) and _is_private(facts)):
                return None
            digest, code = file.read(_DIGEST_BYTES), file.read(min(facts.st_size, MAX_BYTES))
    except OSError:
        return None
    if digest != _digest(name, code):
        return None
    if time.time() - facts.st_mtime > _USE_RESOLUTION:
        with contextlib.suppress(OSError):
            os.utime(path)
    return code


def write(name: str, code: bytes) -> None:
    place, stored = folder(), _digest(name, code) + code
    try:
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(place, _on_disk(len(stored)))
        # A link of this name is replaced, not followed. No sync: a torn file fails its digest.
        with drafting(place / name) as draft:
            with open(draft, "xb", opener=_open) as file:
                file.write(stored)
            if not _is_private(draft.stat()):
                raise OSError("its file system lets other users change the files")
            draft.replace(place / name)
    except OSError as error:
        _warn_once(place, error.strerror or str(error))


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK


def _make_room(place: Path, nbytes: int) -> None:
    """Remove the entries longest unused, leaving some spare so that most writes need not look."""
    if _room.get(place, 0) < nbytes:
        spare, found = max(MAX_BYTES // 16, nbytes), sorted(entries())
        total = sum(entry.nbytes for entry in found)
        for entry in found:
            if total + spare <= MAX_BYTES:
                break
            entry.path.unlink(missing_ok=True)
            total -= entry.nbytes
        _room[place] = spare
    _room[place] -= nbytes


def entries() -> list[Entry]:
    """The kernels, and the drafts of any process that was killed while it wrote one."""
    found = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder()) as files:
        for file in files:
            if file.name.lstrip(".").startswith(_PREFIX) and not file.is_dir(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):  # another process removed it
                    facts = file.stat(follow_symlinks=False)
                    found.append(Entry(facts.st_mtime, _on_disk(facts.st_size), Path(file)))
    return found


def clear() -> list[Entry]:
    """Remove every entry, and return them. Running processes keep what they have loaded."""
    try:
        found = entries()
        for entry in found:
            entry.path.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(
            f"cannot clear {folder()}: {error.strerror}; run this as the folder's owner"
        ) from error
    return found


@functools.cache
def _warn_once(place: Path, reason: str) -> None:
    warnings.warn(
        f"cenote cannot keep compiled kernels in {place} ({reason}), so each run compiles them "
        "again; set CENOTE_CACHE_DIR to a writable folder with room",
        RuntimeWarning,
        stacklevel=2,
    )
