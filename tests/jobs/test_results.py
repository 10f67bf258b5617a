import csv
import json
import os
from pathlib import Path

import pytest

from cenote import ArgumentError, FileError
from cenote.jobs.results import fingerprint, open_results

NAME = fingerprint("net", None)
TOP = [(3, 'a "cat", sitting', 0.75), (1, "=dog", 0.25)]
PHOTOS = [Path(name) for name in ("a.jpg", 'b,"\n".jpg', "é猫.png")]


@pytest.fixture(params=["results.jsonl", "RESULTS.CSV"])
def path(request, tmp_path):
    return tmp_path / request.param


def run(path, photos=PHOTOS, name=NAME):
    """The photos that were added."""
    with open_results(path, name) as results:
        missing = [photo for photo in photos if photo not in results]
        for photo in missing:
            results.add(photo, TOP)
    return missing


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_formats(tmp_path):
    for name in ("r.jsonl", "r.csv"):
        run(tmp_path / name, PHOTOS[:1], "net-0123456789ab")
    assert json.loads((tmp_path / "r.jsonl").read_text()) == {
        "path": "a.jpg",
        "top": [{"index": n, "label": label, "probability": p} for n, label, p in TOP],
        "classifier": "net-0123456789ab",
    }
    assert (tmp_path / "r.csv").read_text().splitlines() == [
        "path,index_1,label_1,probability_1,index_2,label_2,probability_2,classifier",
        '"a.jpg",3,"a ""cat"", sitting",0.75,1,"\'=dog",0.25,"net-0123456789ab"',
    ]


def test_a_run_cut_off_at_any_byte_is_finished_exactly(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # hundreds of waits for the disk
    run(path)
    whole = path.read_bytes()
    for size in range(len(whole) - 1):
        path.write_bytes(whole[:size] + b"\0" * (size % 2 * 5))
        run(path)
        assert path.read_bytes().rstrip(b"\0\n") == whole.rstrip(), size


def test_any_name_is_known_again(path):
    names = ["=cmd.jpg", "-1.png", " @x.png", "007", "\udcff.jpg", r"\udcff.jpg", "\\\udcff", "a\r"]
    for photo in map(Path, names):
        assert run(path, [photo]) == [photo]
    assert not run(path, [Path(name).absolute() for name in names])


def test_no_name_is_a_formula(tmp_path):
    run(tmp_path / "r.csv", [Path(f"{sign}1.png") for sign in "=+-@\t"])
    assert [row["path"][:2] for row in table(tmp_path / "r.csv")] == [f".{os.sep}"] * 5


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data + b"\n\n",
        lambda data: data.rstrip(),
        lambda data: data.replace(b',"' + NAME.encode() + b'"', b"," + NAME.encode()).rstrip(),
    ],
)
def test_a_file_that_an_editor_saved_is_resumed(path, resave):
    run(path, PHOTOS[:1])
    path.write_bytes(saved := resave(path.read_bytes()))
    assert run(path) == PHOTOS[1:]
    assert path.read_bytes().startswith(saved)
    assert not run(path)


@pytest.mark.parametrize("ending", ["", "\r\n", "\r\nseen by me", "\r\nTotal,,1\r\n"])
def test_columns_and_rows_added_in_a_spreadsheet_are_kept(tmp_path, ending):
    (path := tmp_path / "r.csv").write_bytes(
        saved := b"Path,index_1,label_1,right?,probability_1,classifier,notes\r\n"
        + f'"a,.jpg",3,cat,yes,0.75,{NAME},blurred{ending}'.encode()
    )
    photos = [Path("a,.jpg"), Path("b.jpg")]
    assert run(path, photos) == photos[1:]
    assert path.read_bytes().startswith(saved)
    assert list(table(path)[-1].values()) == ["b.jpg", "3", TOP[0][1], "", "0.75", NAME, ""]
    assert not run(path, photos)


def test_a_header_alone_must_fit_the_rows(tmp_path):
    (path := tmp_path / "r.csv").write_text("path,index_1,label_1,probability_1,classifier\n")
    run(path)
    assert table(path)[0]["label_2"] == "'=dog"


@pytest.mark.parametrize("change", [(b",", b";"), (b"label_1", b"species")])
def test_a_header_that_no_longer_fits_is_explained(tmp_path, change):
    run(path := tmp_path / "r.csv")
    path.write_bytes(path.read_bytes().replace(*change))
    with pytest.raises(FileError, match=r"with commas .* its own columns"):
        run(path)


@pytest.mark.parametrize(
    "data", [b"name,age\nAda,36\n", b"notes", b'{"path": 1}\n', b"[]\n", "path".encode("utf-16")]
)
def test_another_kind_of_file_is_left_alone(path, data):
    path.write_bytes(data)
    with pytest.raises(FileError, match="line 1"):
        run(path)
    assert path.read_bytes() == data


def test_two_models_are_not_mixed(path):
    run(path, PHOTOS[:1])
    before = path.read_bytes()
    with pytest.raises(FileError, match="not made with this model"):
        run(path, name=fingerprint("net", __file__))
    assert path.read_bytes() == before


def test_two_runs_do_not_share_a_file(path):
    with open_results(path, NAME), pytest.raises(FileError, match="another run"):
        run(path)


def test_outputs_that_cannot_be_written(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(FileError, match="not a plain file"):
        run(tmp_path / "folder.csv")
    with pytest.raises(FileError, match="make sure that its folder exists"):
        run(tmp_path / "nowhere" / "r.csv")
    with pytest.raises(ArgumentError, match=r"\.jsonl or \.csv"):
        run(tmp_path / "r.txt")
