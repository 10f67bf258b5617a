import json
import unicodedata

import pytest

from cenote import FileError
from cenote.io import labels
from cenote.io.labels import read_labels

NAMES = ["tench, Tinca tinca", "crème brûlée", '12" record', "猫", "007"]
LINES = "\n".join(NAMES)
TEXTS = {
    "no last line end": LINES,
    "CRLF": LINES.replace("\n", "\r\n") + "\r\n",
    "CR": LINES.replace("\n", "\r"),
    "blank lines and spaces": "\n \n" + LINES.replace("\n", " \t\n\xa0\n ") + "\n\n",
    "joined files": LINES.replace("\n", "\n\ufeff"),
    "no-break spaces": LINES.replace(" ", "\xa0"),
    "padded": LINES.replace("\n", "\0\n"),
    "from a terminal": "\n".join(f"\x1b[1;32m{name}\x1b[0m" for name in NAMES),
    "decomposed accents": unicodedata.normalize("NFD", LINES),
    "spreadsheet": "".join('"{}"\r\n'.format(name.replace('"', '""')) for name in NAMES) + '""\x1a',
    "list": json.dumps(NAMES, indent=1, ensure_ascii=False),
    "object": json.dumps(dict(reversed(list(enumerate(NAMES))))),
    "Keras": json.dumps({number: [f"n{number}", name] for number, name in enumerate(NAMES)}),
    "Hugging Face": json.dumps({"model_type": "resnet", "id2label": dict(enumerate(NAMES))}),
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_labels_read_the_same_however_they_were_saved(tmp_path, text):
    path = tmp_path / "labels"
    forms = [text.encode(name) for name in ("utf-8", "utf-16-le", "utf-16-be")]
    forms += [f"\ufeff{text}".encode(f"utf-{n}") for n in ("8", "16-le", "16-be", "32-le", "32-be")]
    for form in forms:
        path.write_bytes(form)
        assert read_labels(path) == NAMES


def test_an_old_windows_file_is_read_with_a_warning(tmp_path):
    (tmp_path / "labels").write_bytes("crème\r\n€ coin".encode("cp1252"))
    with pytest.warns(UnicodeWarning, match="Windows-1252"):
        assert read_labels(tmp_path / "labels") == ["crème", "€ coin"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "cannot read"),
        (b" \r\n", "holds no labels"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1", "not text"),
        ("cut short".encode("utf-16")[:-1], "not text"),
        (b'// classes\n[\n "cat",\n "dog",\n]', "begin as JSON"),
        (b'{"1": "cat", "2": "dog"}', "no key '0'"),
        (b"cat\n" * 100, "larger than"),
    ],
)
def test_what_is_no_list_of_labels_is_refused(tmp_path, monkeypatch, content, reason):
    monkeypatch.setattr(labels, "MAX_BYTES", 100)
    if content:
        (tmp_path / "labels").write_bytes(content)
    with pytest.raises(FileError, match=reason):
        read_labels(tmp_path / "labels")
