"""Lists of class names, however they were saved."""

import ast
import contextlib
import csv
import itertools
import json
import math
import os
import re
import unicodedata
import warnings
from typing import Any

from cenote.errors import FileError

MAX_BYTES = 64 << 20

# A terminal's colours, the padding of fixed-width exports, DOS's end of file, Markdown's fences.
_NOISE = re.compile(r"\x1b\[[0-9;]*m|\0+(?=[\r\n]|\Z)|\x1a\Z|^```\w*\r?$", re.MULTILINE)
_JSON_START = re.compile(r'^[\[{]\s*"\w', re.MULTILINE)
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f]")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
# A class's number before its name, or after it. Only the first marks are sure to part two columns.
_SURE_MARKS = ",;\t|"
_NUMBER, _MARK = r'"?(?P<number>\d{1,9})(?:\.0+)?"?', r" *+(?P<mark>[,;\t|:=]|[.)-] |(?<= ))\s*+"
_ROWS = (
    re.compile(rf"{_NUMBER}{_MARK}(?P<name>.+)"),
    re.compile(rf"(?P<name>.*?\S){_MARK}{_NUMBER}"),
)
_MAX_HEADINGS = 3
# The headers of a table's two columns that matter, the surest first.
_NUMBER_HEADERS = ("(class|label)?(id|idx|index|no|number)", "class|label|target")
_NAME_HEADERS = ("(class|label|display)?names?", "labels?|class(es)?", "category(name)?")
# Where a JSON object keeps them: Hugging Face's config.json, and torchvision's ImageFolder.
_MEMBERS = ("id2label", "idx_to_class", "label2id", "class_to_idx")
# Python's parser needs many times the memory of its text.
_MAX_PYTHON_CHARACTERS = 1 << 21
_FIX = "pass a text file of one label a line, or a JSON list"


def read_labels(path: str | os.PathLike[str]) -> list[str]:
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"cannot read {name}: {error.strerror}; {_FIX}") from error
    if len(raw) > MAX_BYTES:
        raise FileError(f"cannot read {name}: it is larger than {MAX_BYTES >> 20} MiB; {_FIX}")
    if not (labels := parse_labels(_decode(raw, name))):
        raise FileError(f"{name} holds no labels; {_FIX}")
    return labels


def _decode(raw: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    # A list is too short to tell code pages apart, and may be all symbols: no text is too odd.
    kinds = ["utf_8", "utf_16", "utf_32", *(["utf_16_le", "utf_16_be"] if 0 in raw else ["cp1252"])]
    readings = from_bytes(raw, threshold=math.inf, cp_isolation=kinds, preemptive_behaviour=False)
    best = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if best is None or _CONTROLS.search(text := _NOISE.sub("", str(best))):
        raise FileError(f"cannot read {name}: it is not text in UTF-8 or UTF-16; {_FIX}")
    if best.encoding == "cp1252":
        warnings.warn(
            f"{name} is not UTF-8, so it is read as Windows-1252; "
            "save it as UTF-8 if the labels look wrong",
            UnicodeWarning,
            stacklevel=3,
        )
    return text


def parse_labels(text: str) -> list[str]:
    """JSON, or a name on each line with text. Where classes have numbers, those give the order."""
    # Joined files have a byte-order mark at each seam, and pasted ones have no-break spaces.
    text = text.replace("\ufeff", "").replace("\xa0", " ")
    names = _from_json(text)
    if names is None:
        lines = [line for line in map(str.strip, re.split(r"[\r\n]+", text)) if _unquoted(line)]
        names = _from_columns(lines) or _from_rows(lines) or list(map(_unquoted, lines))
    return [unicodedata.normalize("NFC", name.strip()) for name in names]


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a name that holds a comma."""
    match = _QUOTED.fullmatch(line)
    return (match[1].replace('""', '"') if match else line).strip()


def _in_order(pairs: list[tuple[int, str]]) -> list[str] | None:
    """The names, if their numbers count from 0 with none left out."""
    names = dict(pairs)
    whole = pairs and names.keys() == set(range(len(pairs)))
    return [names[number] for number in range(len(pairs))] if whole else None


def _from_columns(lines: list[str]) -> list[str] | None:
    """The names of a table that has columns to spare, such as counts or colours."""
    for mark in _SURE_MARKS:
        if 2 * sum(mark in line for line in lines) <= len(lines):
            continue
        header, rows = _table(_cells(lines, mark))
        columns = list(itertools.zip_longest(*rows, fillvalue=""))
        if len(rows) < 2 or len(columns) < (2 if header else 3):
            continue
        if not header and "" in columns[-1] and lines[-1].partition(mark)[2].startswith(" "):
            continue  # "0, tench, Tinca tinca" and "1, cock"
        numeric = [i for i, column in enumerate(columns) if all(map(_is_number, column))]
        keys = [i for i in _headed(header, _NUMBER_HEADERS) if i < len(columns)]
        keys = [i for i in keys if any(map(_is_number, columns[i]))]
        keys += [i for i in numeric if i == 0 or _counts(columns[i])]
        texts = [i for i, column in enumerate(columns) if all(map(_is_text, column))]
        named = [i for i in _headed(header, _NAME_HEADERS) if i < len(columns) and [i] != keys[:1]]
        if not named and not (keys and texts):
            continue
        if not named and texts[1:]:
            raise FileError(
                f"the labels have several columns of text, as in {mark.join(rows[0])!r}; "
                "head the one to use with 'name' in a first row, or remove the others"
            )
        names = columns[(named or texts)[0]]
        if "" in names:
            raise FileError(
                f"the labels' row {mark.join(rows[names.index('')])!r} has no name; add one"
            )
        if not keys:
            return list(names)
        if strays := [
            row for row, n in zip(rows, columns[keys[0]], strict=True) if not _is_number(n)
        ]:
            raise _misnumbered(f"{mark.join(strays[0])!r} among them")
        numbers = [int(float(cell)) for cell in columns[keys[0]]]
        if ordered := _in_order(list(zip(numbers, names, strict=True))):
            return ordered
        raise _misnumbered(f"no row {min(set(range(len(numbers))) - set(numbers))}")
    return None


def _cells(lines: list[str], mark: str) -> list[list[str]]:
    def cells(line: str) -> list[str]:
        # In "0,tench, Tinca tinca", the comma with a space after it is part of the name.
        if mark != "\t" and re.match(rf"[^{mark}]*[{mark}]\S", line):
            line = line.replace(f"{mark} ", "\1")
        row = next(csv.reader([line.rstrip(mark)], delimiter=mark, skipinitialspace=True))
        return [cell.replace("\1", f"{mark} ").strip() for cell in row]

    try:
        return [row for row in map(cells, lines) if any(row)]
    except csv.Error:  # a line too long to be a table's
        return []


def _table(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """The header, if one says where the names are, and the rows below any headings."""
    for top, row in enumerate(rows[: _MAX_HEADINGS + 1]):
        if any(map(_is_number, row)):
            return [], rows[top:]
        if row[1:] and _headed(row, _NAME_HEADERS):
            return row, rows[top + 1 :]
    return [], []


def _headed(header: list[str], patterns: tuple[str, ...]) -> list[int]:
    words = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
    return [i for known in patterns for i, word in enumerate(words) if re.fullmatch(known, word)]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\d{1,9}(\.0+)?", cell))


def _is_text(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not re.fullmatch(r"#[0-9a-fA-F]{6}", cell)


def _counts(column: tuple[str, ...]) -> bool:
    """Whether these are the numbers from 0 or 1, in any order."""
    numbers = sorted(int(float(cell)) for cell in column)
    return numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _misnumbered(problem: str) -> FileError:
    return FileError(
        f"the labels are numbered rows with {problem}; "
        "number the classes from 0, each once, or leave the numbers out"
    )


def _from_rows(lines: list[str]) -> list[str] | None:
    """The names of a table that has a column of numbers, below any title and header."""
    lines = [row for line in lines if (row := line.strip(_SURE_MARKS + " "))]
    problem = ""
    for pattern in _ROWS:
        found = [pattern.fullmatch(_unquoted(line)) for line in lines]
        rows = [row for row in found if row]
        if len(rows) < 2:
            continue
        others = [index for index, row in enumerate(found) if not row]
        strays = [i for count, i in enumerate(others) if i > count or i >= _MAX_HEADINGS]
        pairs = [(int(row["number"]), _unquoted(row["name"])) for row in rows]
        is_table = all(row["mark"] and row["mark"] in _SURE_MARKS for row in rows)
        # "digit 0", "digit 1" are names, and so are "0 stars", "1 star", "2 stars".
        has_names = len({name for _, name in pairs}) > 0.9 * len(pairs) and not others
        if (is_table or has_names) and not strays and (names := _in_order(pairs)):
            return names
        numbers = [number for number, _ in pairs]
        from_one = list(range(1, len(pairs) + 1))
        if (is_table or has_names) and numbers != from_one == sorted(numbers):
            problem = "no row 0"  # neither their numbers nor their order can be trusted
        is_table &= len(rows) > len(strays) and not all(name[:1].isdigit() for _, name in pairs)
        if is_table and pattern is _ROWS[0]:
            gap = min(set(range(len(pairs) + 1)) - {number for number, _ in pairs})
            problem = f"{lines[strays[0]]!r} among them" if strays else f"no row {gap}"
    if problem:
        raise _misnumbered(problem)
    return None


def _from_json(text: str) -> list[str] | None:
    names = _literal(text)
    if isinstance(names, list):
        records = [list(x.values()) if isinstance(x, dict) else x for x in names]
        pairs = [pair for record in records if (pair := _numbered(record))]
        return (len(pairs) == len(names) and _in_order(pairs)) or list(map(_name, names))
    if not isinstance(names, dict):
        return None
    names = next((names[key] for key in _MEMBERS if isinstance(names.get(key), dict)), names)
    keyed = {str(key): name for key, name in names.items()}
    pairs = [(int(n[1]), name) for name in keyed if (n := re.fullmatch(_NUMBER, str(keyed[name])))]
    by_name = len(pairs) == len(keyed) and ("0" not in keyed or type(keyed["0"]) is int)
    if by_name and (ordered := _in_order(pairs)):
        return ordered
    numbers = [str(number) for number in range(len(names))]
    if missing := [number for number in numbers if number not in keyed]:
        lack = f"key {missing[0]!r}"
        if by_name:
            lack = f"class {min(set(range(len(names))) - {number for number, _ in pairs})}"
        raise FileError(
            f"the labels are a JSON object with no {lack}; "
            "number the classes from 0, or use a JSON list"
        )
    return [_name(keyed[number]) for number in numbers]


def _literal(text: str) -> Any:
    """The value of JSON, or of a list or dict as Python prints it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if len(text) < _MAX_PYTHON_CHARACTERS and text.lstrip().startswith(("[", "{")):
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                return ast.literal_eval(text.strip())
        if _JSON_START.search(text, 0, 200):
            raise FileError(f"the labels begin as JSON, but are not ({error}); {_FIX}") from error
        return None


def _numbered(record: Any) -> tuple[int, str] | None:
    """The number and the name of [2, "reptile"], or of the values of {"id": 2, "name": ...}."""
    fields = record if isinstance(record, list | tuple) else ()
    numbers, names = [x for x in fields if type(x) is int], [x for x in fields if type(x) is str]
    return (numbers[0], names[-1]) if len(numbers) == 1 and names else None


def _name(entry: Any) -> str:
    """Keras pairs each name with an id: ["n01440764", "tench"]."""
    return str(entry[-1] if isinstance(entry, list) and entry else entry)
