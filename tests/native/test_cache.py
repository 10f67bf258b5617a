import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from cenote.native import cache
from tests.systems import posix_only

SCRIPT = """
import numpy as np, cenote
from cenote.backends.cpu import jit
compiled, original = [], jit.compile_code
jit.compile_code = lambda *arguments: compiled.append(1) or original(*arguments)
print(cenote.relu(np.array([-1, 2], "f4")).sum(), len(compiled))
"""


def start(folder):
    environment = {**os.environ, "CENOTE_CACHE_DIR": str(folder)}
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.Popen(command, env=environment, stdout=-1, stderr=-1, text=True)


def finish(process):
    """How many kernels the process compiled, and what it warned of."""
    out, warnings = process.communicate(timeout=120)
    assert process.returncode == 0, warnings
    result, compiled = out.split()
    assert result == "2.0"
    return int(compiled), warnings


def test_processes_fill_the_cache_together_and_mend_it(tmp_path):
    assert any([finish(process)[0] for process in [start(tmp_path) for _ in range(3)]])  # noqa: C419
    first, *others = (tmp_path / "kernels").iterdir()
    assert others
    assert not list(tmp_path.rglob("*.part"))
    first.write_bytes(first.read_bytes()[:-100] + bytes(range(100)))
    assert finish(start(tmp_path)) == (1, "")
    assert finish(start(tmp_path)) == (0, "")


def test_an_unwritable_folder_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()  # a folder under a file is unwritable even for root
    count, warnings = finish(start(tmp_path / "file" / "cache"))
    assert count > 1
    assert warnings.count("set CENOTE_CACHE_DIR") == 1


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CENOTE_CACHE_DIR", str(tmp_path))
    cache.KERNELS.write("cenote_a", b"code of a")
    assert cache.KERNELS.read("cenote_a") == b"code of a"
    return cache.KERNELS.folder()


@pytest.mark.parametrize("damage", ["empty", "truncated", "swapped"])
def test_an_entry_is_checked_against_its_name_and_contents(folder, damage):
    cache.KERNELS.write("cenote_b", b"code of b")
    a, b = folder / "cenote_a", folder / "cenote_b"
    a.write_bytes(
        {"empty": b"", "truncated": a.read_bytes()[:-1], "swapped": b.read_bytes()}[damage]
    )
    assert cache.KERNELS.read("cenote_a") is None


def test_a_full_disk_costs_a_warning_and_no_entry(folder, full_disk):
    with pytest.warns(RuntimeWarning, match="folder with room"), full_disk():
        cache.KERNELS.write("cenote_a", bytes(10_000))
    assert os.listdir(folder) == ["cenote_a"]
    assert cache.KERNELS.read("cenote_a") == b"code of a"


@posix_only
def test_code_that_others_could_have_written_is_not_loaded(folder):
    entry = folder / "cenote_a"
    assert [path.stat().st_mode & 0o077 for path in (folder, entry)] == [0, 0]
    fields = list(entry.stat())
    fields[stat.ST_UID] += 1
    assert not cache._is_private(os.stat_result(fields))
    entry.chmod(0o660)
    assert cache.KERNELS.read("cenote_a") is None


@posix_only
def test_a_pipe_or_a_link_in_an_entrys_place_is_replaced(folder, tmp_path):
    (tmp_path / "thesis").write_text("precious")
    (folder / "cenote_link").symlink_to(tmp_path / "thesis")
    os.mkfifo(folder / "cenote_pipe")
    for name in ("cenote_link", "cenote_pipe"):
        assert cache.KERNELS.read(name) is None
        cache.KERNELS.write(name, b"code")
        assert cache.KERNELS.read(name) == b"code"
    assert (tmp_path / "thesis").read_text() == "precious"


def test_the_entries_longest_unused_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("CENOTE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "KERNEL_BYTES", 64 * 4096)
    for number in range(200):
        cache.KERNELS.write(f"cenote_{number}", b"code")
        os.utime(cache.KERNELS.folder() / f"cenote_{number}", (number, number))
        assert cache.KERNELS.read("cenote_0") == b"code"
        assert len(os.listdir(cache.KERNELS.folder())) <= 64
    kept = [number for number in range(200) if cache.KERNELS.read(f"cenote_{number}")]
    assert len(kept) >= 60
    assert kept == [0, *range(201 - len(kept), 200)]


def test_clearing_while_another_process_writes_is_no_trouble(folder, monkeypatch, recwarn):
    def clear_first(draft, target, replace=Path.replace):
        cache.KERNELS.clear()
        replace(draft, target)

    monkeypatch.setattr(Path, "replace", clear_first)
    assert not cache.KERNELS.write("cenote_b", b"code of b")
    assert not recwarn.list
