"""Writing a file so that readers see the old one or the new one, never a part."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from cenote.errors import FileError

_REMOVAL_ROUNDS = 10  # other threads may still be adding files to a folder as it is removed

_drafts: set[Path] = set()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drafts.clear)  # those are the parent's to finish


@contextlib.contextmanager
def drafting(final: Path) -> Iterator[Path]:
    """Yield an unused, hidden name beside `final`. A file or folder left there is removed."""
    draft = final.parent / f".{final.name[:48]}.{os.urandom(6).hex()}.part"
    _drafts.add(draft)
    try:
        yield draft
    finally:
        _remove(draft)
        _drafts.discard(draft)


def remove_drafts() -> None:
    """For a process that must end without unwinding."""
    for draft in list(_drafts):
        _remove(draft)


def _remove(draft: Path) -> None:
    with contextlib.suppress(OSError):
        if not draft.is_dir():
            draft.unlink()
            return
        import shutil

        for _ in range(_REMOVAL_ROUNDS):
            shutil.rmtree(draft, ignore_errors=True)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds.

    As with `open`, a link is followed, a file keeps its permissions, and a read-only one is
    refused. A pipe or a device is sent the finished bytes.
    """
    with _explaining(path):
        mode = _present_mode(path)
        if mode is not None and not stat.S_ISREG(mode):
            yield from _sending(path)
            return
        final = Path(os.path.realpath(path))
        with drafting(final) as draft:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())  # or a power cut could leave an empty file
            if mode is not None:
                with contextlib.suppress(OSError):  # some file systems have no permissions
                    draft.chmod(stat.S_IMODE(mode))
            draft.replace(final)


def require_writable(path: str | os.PathLike[str]) -> None:
    """Fail as `replacing` would, before any time is spent on the contents."""
    with _explaining(path):
        mode = _present_mode(path)
        if mode is None or stat.S_ISREG(mode):
            with drafting(Path(os.path.realpath(path))) as draft:
                draft.touch()


def _present_mode(path: str | os.PathLike[str]) -> int | None:
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "it is a folder")
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    return mode


def _sending(path: str | os.PathLike[str]) -> Iterator[Path]:
    import shutil
    import tempfile

    with drafting(Path(tempfile.gettempdir(), "cenote")) as draft:
        draft.touch(0o600, exist_ok=False)
        yield draft
        with draft.open("rb") as finished, open(path, "wb") as stream:
            shutil.copyfileobj(finished, stream)


@contextlib.contextmanager
def _explaining(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(
            f"cannot write {os.fspath(path)}: {error.strerror or error}; "
            "choose a file in an existing folder that is writable and has room"
        ) from error
