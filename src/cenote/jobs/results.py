"""A JSON Lines or CSV file of classified photos, which grows a row at a time and can be resumed."""

import contextlib
import csv
import hashlib
import io
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from cenote.errors import ArgumentError, FileError

# Each class's number, label and probability, the best first.
Top: TypeAlias = Sequence[tuple[int, str, float]]

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# A byte that is not text is held as a lone surrogate, and written as \udcXX. Backslashes before
# such a thing are doubled, so that a name which really is spelled that way stays distinct.
_RAW = re.compile(r"(\\*)(?:([\ud800-\udfff])|(?<=\\)(ud[89a-f][0-9a-f]{2}))")
_ESCAPED = re.compile(r"(\\+)u(d[89a-f][0-9a-f]{2})")


def as_json_line(photo: Path, top: Top, **more: str) -> str:
    guesses = [{"index": n, "label": label, "probability": _short(p)} for n, label, p in top]
    return json.dumps({"path": str(photo), "top": guesses, **more})


def _short(probability: float) -> float:
    return float(f"{probability:.6g}")


class _JsonLines:
    FORM = "in UTF-8, with one JSON object on each line"

    def row(self, photo: Path, top: Top, classifier: str, first: bool) -> str:
        return as_json_line(photo, top, classifier=classifier) + "\n"

    def ends_row(self, lines: bytes) -> bool:
        return True

    def parse(self, text: str, first: bool) -> tuple[str, str] | None:
        row = json.loads(text)
        return row["path"], row.get("classifier")

    def is_torn(self, text: bytes, first: bool) -> bool:
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return b'{"path": '.startswith(text[:9]) and b"\r" not in text
        return False


class _Csv:
    """The file's header says where each cell goes, since a user may have added columns."""

    FORM = "in UTF-8, with commas between the cells and its own columns in their order"
    _START = b"path,index_1,label_1,probability_1,"
    _OURS = re.compile(r"path|classifier|(index|label|probability)_\d+")
    _END = re.compile(rb',("?)\w+-[0-9a-f]{12}\1([,\r\n]|$)')  # the classifier, our last cell

    def __init__(self) -> None:
        self._columns: list[str] = []

    def row(self, photo: Path, top: Top, classifier: str, first: bool) -> str:
        # A spreadsheet would run a cell that looks like a formula. With ./ it is still the path.
        cells = {"path": _quoted(_inert(_RAW.sub(_escape, str(photo)), f".{os.sep}"))}
        for rank, (number, label, probability) in enumerate(top, 1):
            cells[f"index_{rank}"] = str(number)
            cells[f"label_{rank}"] = _quoted(_inert(label, "'"))
            cells[f"probability_{rank}"] = str(_short(probability))
        cells["classifier"] = _quoted(classifier)
        if first:
            self._columns = list(cells)
        header = ",".join(cells) + "\n" if first else ""
        return header + ",".join(cells.get(name, "") for name in self._columns) + "\n"

    def ends_row(self, lines: bytes) -> bool:
        return lines.count(b'"') % 2 == 0

    def parse(self, text: str, first: bool) -> tuple[str, str] | None:
        (cells,) = csv.reader([text], strict=True)
        if first:
            self._columns = [name.strip().lower() for name in cells]
            ours = list(filter(self._OURS.fullmatch, self._columns))
            ranks = range(1, max(len(ours) // 3, 1) + 1)
            guesses = [f"{kind}_{n}" for n in ranks for kind in ("index", "label", "probability")]
            if self._columns[0] != "path" or ours != ["path", *guesses, "classifier"]:
                raise ValueError("not the header")
            return None
        classifier = dict(zip(self._columns, cells, strict=False)).get("classifier")
        # A row without one is the user's own, such as a total.
        return (_ESCAPED.sub(_unescape, cells[0]), classifier) if classifier else None

    def is_torn(self, text: bytes, first: bool) -> bool:
        start = self._START if first else b'"'
        return start.startswith(text[: len(start)]) and not self._END.search(text)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _inert(text: str, prefix: str) -> str:
    return prefix + text if _FORMULA.match(text) else text


def _escape(match: re.Match[str]) -> str:
    slashes, byte, spelled = match.groups()
    return 2 * slashes + (spelled or f"\\u{ord(byte):04x}")


def _unescape(match: re.Match[str]) -> str:
    pairs, odd = divmod(len(match[1]), 2)
    return "\\" * pairs + (chr(int(match[2], 16)) if odd else f"u{match[2]}")


_FORMATS: dict[str, type[_JsonLines | _Csv]] = {".jsonl": _JsonLines, ".csv": _Csv}


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ArgumentError(f"--output {path} has no known format; end it in .jsonl or .csv")


def fingerprint(word: str, path: str | Path | None, *settings: object) -> str:
    """A short name for a classifier, which changes with the contents of its file."""
    digest = hashlib.sha256(json.dumps(settings).encode())
    if path is not None:
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"{word}-{digest.hexdigest()[:12]}"


class Results:
    """Rows of one `classifier`. Opening changes nothing that is in the file."""

    def __init__(self, path: Path, file: io.FileIO, classifier: str) -> None:
        self._path, self._file, self._classifier = path, file, classifier
        self._format = _FORMATS[path.suffix.lower()]()
        self._done: set[str] = set()
        self._relative: set[str] = set()  # those of them that depend on the working folder
        self._empty, self._has_rows = True, False
        self._size = 0  # up to the end of the last whole row
        self._ended = True  # whether that row has its newline
        self._read()

    def __contains__(self, photo: Path) -> bool:
        return os.path.abspath(photo) in self._done

    def require_same_folder(self, photo: Path) -> None:
        """From another working folder, a photo would seem new and get a second row."""
        parts = Path(os.path.abspath(photo)).parts if self._relative else ()
        for start in range(1, len(parts)):
            name = os.sep.join(parts[start:])
            if name in self._relative and not os.path.lexists(name):
                raise FileError(
                    f"cannot resume {self._path}: it lists {name}, which is not in this folder; "
                    "run the command from where it was first run, or choose another --output"
                )

    def add(self, photo: Path, top: Top) -> None:
        """Append a row, whole or not at all."""
        if not self._done and not self._has_rows:  # a header alone may be for another --top
            self._size, self._ended, self._empty = 0, True, True
        text = self._format.row(photo, top, self._classifier, self._empty)
        if not self._ended:
            text = "\n" + text
        data = rest = text.encode(errors="backslashreplace")
        with _writing(self._path):
            try:
                if self._file.seek(0, os.SEEK_END) != self._size:
                    self._file.truncate(self._size)
                while rest:
                    rest = rest[self._file.write(rest) :]
            except BaseException:
                self._file.truncate(self._size)
                raise
        self._size, self._ended, self._empty = self._size + len(data), True, False
        self._done.add(os.path.abspath(photo))

    def _read(self) -> None:
        row = b""
        self._file.seek(0)
        with open(self._file.fileno(), "rb", closefd=False) as lines:
            for number, line in enumerate(lines, 1):
                row += line
                if line.endswith(b"\n") and self._format.ends_row(row):
                    if row.strip():
                        self._take(row, number)
                    self._size, row = self._size + len(row), b""
        row = row.rstrip(b"\0")  # which a power cut can leave
        if row.strip() and not self._format.is_torn(row, self._empty):
            self._take(row, number)
            self._size, self._ended = self._size + len(row), False

    def _take(self, row: bytes, line: int) -> None:
        first, self._empty = self._empty, False
        self._has_rows |= not first
        try:
            found = self._format.parse(row.decode("utf-8-sig"), first)
            if found is None:
                return
            photo = os.path.abspath(found[0])
        except (ValueError, LookupError, TypeError, RecursionError, csv.Error) as error:
            raise FileError(
                f"cannot resume {self._path}: line {line} is not as `cenote classify` writes it, "
                f"{self._format.FORM}; mend the file, or choose another --output"
            ) from error
        if found[1] != self._classifier:
            raise FileError(
                f"cannot resume {self._path}: line {line} was not made with this model, --labels "
                "and --top; use the same ones, or choose another --output"
            )
        self._done.add(photo)
        if not os.path.isabs(found[0]):
            self._relative.add(os.path.normpath(found[0]))


@contextlib.contextmanager
def open_results(path: Path, classifier: str) -> Iterator[Results]:
    """`classifier` is a `fingerprint`. A new file that gets no row is removed."""
    check_name(path)
    is_new = not os.path.lexists(path)
    if not is_new and not os.path.isfile(path):
        raise FileError(f"cannot write {path}: it is not a plain file; choose another --output")
    with _writing(path):
        file = io.FileIO(path, "a+")
    with file:
        _lock(file, path)
        try:
            yield Results(path, file, classifier)
            with _writing(path):
                os.fsync(file.fileno())
        finally:
            if is_new and not file.seek(0, os.SEEK_END):
                if sys.platform == "win32":  # it removes no open file, so none of another run
                    file.close()
                with contextlib.suppress(OSError):
                    path.unlink()


def _lock(file: io.FileIO, path: Path) -> None:
    """Two runs at once would each write every photo. Where locks do not work, they still can."""
    with contextlib.suppress(OSError):
        try:
            if sys.platform == "win32":
                import msvcrt

                file.seek(1 << 40)  # past any end, as a locked byte cannot even be read there
                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise FileError(
                f"another run is writing {path}; wait for it, or choose another --output"
            ) from None


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(
            f"cannot write {path}: {error.strerror or error}; make sure that its folder exists, "
            "is writable and has room, and run the command again to go on"
        ) from error
