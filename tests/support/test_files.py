import os

import pytest

from cenote.errors import FileError
from cenote.support.files import drafting, remove_drafts, replacing, require_writable
from tests.systems import posix_only


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")

    def interrupted():
        with replacing(path) as temporary:
            temporary.write_text("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileError, match="nowhere"), replacing(tmp_path / "nowhere" / "f") as path:
        path.write_text("new")


def test_a_full_disk_leaves_the_old_file(tmp_path, full_disk):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(FileError, match="has room"), full_disk(), replacing(path) as temporary:
        temporary.write_bytes(bytes(10_000))
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


@posix_only
def test_a_file_keeps_its_permissions_and_its_links(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@posix_only
def test_a_pipe_is_sent_the_bytes_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replacing(pipe) as temporary:
            temporary.write_text("new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_an_output_can_be_tried_beforehand(tmp_path, monkeypatch):
    require_writable(tmp_path / "new")
    assert not list(tmp_path.iterdir())
    (tmp_path / "old").touch(0o444)
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anything
    for name, reason in {
        "": "a folder",
        "no/file": "No such|cannot find",
        "old": "read-only",
    }.items():
        with pytest.raises(FileError, match=reason):
            require_writable(tmp_path / name)


def test_drafts_can_be_removed_without_unwinding(tmp_path):
    with drafting(tmp_path / "file") as file, drafting(tmp_path / "folder") as folder:
        file.touch()
        (folder / "inner").mkdir(parents=True)
        remove_drafts()
        assert not list(tmp_path.iterdir())
