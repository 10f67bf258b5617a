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
    "class_to_idx": json.dumps({name: n for n, name in sorted(enumerate(NAMES), reverse=True)}),
    "label2id": json.dumps({"label2id": {name: n for n, name in enumerate(NAMES)}}),
    "records": json.dumps([{"name": name, "id": n} for n, name in enumerate(NAMES)][::-1]),
    "printed by Python": repr(dict(enumerate(NAMES))).replace("',", "',\n"),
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


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"2{mark}reptile\n0{mark}bird\n1{mark}fish"
            for mark in (*",;\t ", ": ", ". ", " - ", " , ")
        ),
        *(f"reptile{mark}2\nbird{mark}0\nfish{mark}1" for mark in (*",;\t ", ": ")),
        'Our classes,\n,\nid,name\n"2","reptile"\n0,bird,,\n\n1,"fish"\n,\n',
        "```csv\n2.0,reptile\n0.0,bird\n1.0,fish\n```",
        '{"reptile": "2", "bird": "0", "fish": "1"}',
        "name;id\nreptile;2\nbird;0\nfish;1",
        "2,reptile,40\n0,bird,7\n1,fish,12",
        "2, reptile, 0.4, #00ff00\n0, bird, 0.1, #ff0000\n1, fish, 0.5, #0000ff",
        "2,reptile,cold\n0,bird,\n1,fish",
        "reptile\t40\t2\nbird\t7\t0\nfish\t12\t1",
        'Zoo\nindex,mid,display_name\n2,/m/a,reptile\n0,/m/b,"bird"\n1,/m/c,fish',
        ",class_id,Class Name\n0,2,reptile\n1,0,bird\n2,1,fish",
        "label;class;photos\n2;reptile;1\n0;bird;2\n1;fish;0",
        "name,r,g,b\nbird,64,128,64\nfish,0,0,0\nreptile,192,0,128",
        "wnid,name\nn03,bird\nn01,fish\nn02,reptile",
    ],
)
def test_numbered_rows_give_the_order(tmp_path, text):
    (tmp_path / "labels").write_text(text)
    assert read_labels(tmp_path / "labels") == ["bird", "fish", "reptile"]


@pytest.mark.parametrize(
    "text",
    [
        "1,goldfish, Carassius auratus\n0,tench, Tinca tinca",
        '1,"goldfish, Carassius auratus",7\n0,"tench, Tinca tinca",9',
        "1\tgoldfish, Carassius auratus\t7\n0\ttench, Tinca tinca\t9",
    ],
)
def test_a_comma_in_a_name_starts_no_column(text):
    assert labels.parse_labels(text) == ["tench, Tinca tinca", "goldfish, Carassius auratus"]


def test_rows_with_more_or_fewer_synonyms_are_no_table():
    assert labels.parse_labels("1, cock\n0, tench, Tinca tinca") == ["tench, Tinca tinca", "cock"]


def test_folders_named_by_numbers_keep_torchvisions_order():
    assert labels.parse_labels('{"0": 0, "1": 1, "10": 2, "2": 3}') == ["0", "1", "10", "2"]


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2"],
        ["digit 0", "digit 1"],
        ["0 stars", "1 star", "2 stars"],
        ["1 euro", "2 euros"],
        ["1,000", "2,000"],
        ["1,000,000", "2,000,000"],
        ["label, tag", "cat", "dog", "ant, emmet"],
        ["0-9", "1-5"],
        ["none", "0 cat", "1 dog"],
        ["n01440764 tench, Tinca tinca", "n01443537 goldfish"],
    ],
)
def test_names_that_hold_numbers_stay_names(names):
    assert labels.parse_labels("\n".join(names)) == names


def test_symbols_and_short_lists_are_not_mistaken_for_another_encoding(tmp_path):
    for text in ("+\n-\n*\n/\n%\n$\n#\n@\n", "é\ncoding:cp1252\n", "😀\n猫\n"):
        for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
            (tmp_path / "labels").write_bytes(text.encode(encoding))
            assert read_labels(tmp_path / "labels") == text.split()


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
        (b'{"cat": 0, "dog": 2}', "no class 1"),
        (b"id,name\n1,cat\n2,dog", "no row 0"),
        (b"cat,2\ndog,1", "no row 0"),
        (b"2 cat\n1 dog", "no row 0"),
        (b"0,cat\nn/a,dog\n2,ant", "'n/a,dog' among them"),
        (b"0,cat\n0,dog", "no row 1"),
        (b"id,name,n\n0,cat,7\n1,,9", "row '1,,9' has no name"),
        (b"id,name,n\n0,cat,7\n1,dog,9\nall,both,16", "'all,both,16' among them"),
        (b"1,cat,7\n2,dog,9", "no row 0"),
        (b"0,n01,cat\n1,n02,dog", "several columns of text, as in '0,n01,cat'"),
        (b"cat\n" * 100, "larger than"),
    ],
)
def test_what_is_no_list_of_labels_is_refused(tmp_path, monkeypatch, content, reason):
    monkeypatch.setattr(labels, "MAX_BYTES", 100)
    if content:
        (tmp_path / "labels").write_bytes(content)
    with pytest.raises(FileError, match=reason):
        read_labels(tmp_path / "labels")
