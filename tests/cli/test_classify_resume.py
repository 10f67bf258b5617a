"""`cenote classify -o`, when a run does not reach its end."""

import csv
import subprocess
import sys

import pytest

from tests.cli.invoking import invoke
from tests.zoo.classifiers import colour_model, colour_photos

DYING_AT_A_PHOTO = """
import os
from cenote.cli import main
from cenote.jobs import classify as classifying
read = classifying.read_image
classifying.read_image = lambda photo: os._exit(9) if photo.name == "20.png" else read(photo)
main()
"""


@pytest.fixture
def job(tmp_path):
    """A command, what reads its results, and the rows that it should give."""
    photos, colours = colour_photos(tmp_path / "album", 30)
    output = tmp_path / "results.csv"
    model = colour_model(tmp_path / "m.onnx")

    def rows():
        found = csv.DictReader(output.read_text().splitlines(), strict=True)
        return [(row["path"], row["label_1"], len(row["classifier"])) for row in found]

    expected = [(str(photo), colour, 17) for photo, colour in zip(photos, colours, strict=True)]
    return ["classify", tmp_path / "album", "--model", model, "-o", output], rows, expected


def test_a_killed_command_is_resumed_with_each_photo_once(job):
    command, rows, expected = job
    doomed = [sys.executable, "-c", DYING_AT_A_PHOTO, *command, "--threads", "1"]
    assert subprocess.run(doomed).returncode == 9
    assert rows() == expected[:16]
    result = invoke(*command, command[1], "--threads", 2)  # the album twice
    assert (result.exit_code, result.stdout) == (0, "")
    assert "16 of 30 photos are in the results already" in result.stderr
    assert rows() == expected


def test_a_full_disk_keeps_whole_rows(job, full_disk):
    command, rows, expected = job
    with full_disk(2000):
        result = invoke(*command, "--device", "reference")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "cenote: error: cannot write" in result.stderr
    assert 0 < len(rows()) < 30
    assert rows() == expected[: len(rows())]
    assert invoke(*command).exit_code == 0
    assert rows() == expected


def test_other_settings_need_another_file(job):
    command, rows, expected = job
    assert invoke(*command).exit_code == 0
    result = invoke(*command, "--top", 1)
    assert result.exit_code == 1
    assert "choose another --output" in result.stderr
    assert rows() == expected


def test_a_rerun_from_another_folder_adds_no_second_rows(job, tmp_path, monkeypatch):
    (_, album, *options), rows, _ = job
    monkeypatch.chdir(tmp_path)
    assert invoke("classify", "album", *options).exit_code == 0
    monkeypatch.chdir(album)
    result = invoke("classify", ".", *options)
    assert (result.exit_code, len(rows())) == (1, 30)
    assert "from where it was first run" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="no such names there")
def test_a_name_cannot_drive_the_terminal(tmp_path):
    photos, _ = colour_photos(tmp_path / "album", 2)
    photos[0].rename(photos[0].with_name("a\x1b[2J\n.png"))
    photos[1].rename(photos[1].with_name("b\x1b[2J.png")).write_bytes(b"")
    result = invoke("classify", tmp_path / "album", "--model", colour_model(tmp_path / "m.onnx"))
    assert r"a\x1b[2J\n.png" in result.stdout
    assert r"b\x1b[2J.png" in result.stderr
