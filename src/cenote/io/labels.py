"""Lists of class names, however they were saved."""

import json
import math
import os
import re
import unicodedata
import warnings

from cenote.errors import FileError

MAX_BYTES = 64 << 20

# A terminal's colours, the padding of fixed-width exports, and DOS's end of file.
_NOISE = re.compile(r"\x1b\[[0-9;]*m|\0+(?=[\r\n]|\Z)|\x1a\Z")
_JSON_START = re.compile(r'^[\[{]\s*"\w', re.MULTILINE)
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f]")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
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
    """A JSON list, a JSON object from class number to name, or a name on each line with text."""
    # Joined files have a byte-order mark at each seam, and pasted ones have no-break spaces.
    text = text.replace("\ufeff", "").replace("\xa0", " ")
    names = _from_json(text)
    if names is None:
        lines = (line.strip() for line in re.split(r"[\r\n]+", text))
        names = [name for line in lines if (name := _unquoted(line).strip())]
    return [unicodedata.normalize("NFC", name.strip()) for name in names]


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a name that holds a comma."""
    match = _QUOTED.fullmatch(line)
    return match[1].replace('""', '"') if match else line


def _from_json(text: str) -> list[str] | None:
    try:
        names = json.loads(text)
    except (ValueError, RecursionError) as error:
        if _JSON_START.search(text, 0, 200):
            raise FileError(f"the labels begin as JSON, but are not ({error}); {_FIX}") from error
        return None
    if isinstance(names, dict) and isinstance(names.get("id2label"), dict):
        names = names["id2label"]  # Hugging Face's config.json
    if isinstance(names, dict):
        numbers = [str(number) for number in range(len(names))]
        if missing := [number for number in numbers if number not in names]:
            raise FileError(
                f"the labels are a JSON object with no key {missing[0]!r}; "
                "number the classes from 0, or use a JSON list"
            )
        names = [names[number] for number in numbers]
    if not isinstance(names, list):
        return None
    # Keras pairs each name with an id: ["n01440764", "tench"].
    return [str(name[-1] if isinstance(name, list) and name else name) for name in names]
