import json
import os

from cenote.native.cache import KERNELS
from tests.cli.invoking import invoke


def test_the_cache_is_shown_and_only_its_own_files_are_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("CENOTE_CACHE_DIR", str(tmp_path))
    assert "kernels  0" in invoke("cache", "info").stdout
    assert "removed 0 kernels" in invoke("cache", "clear").stdout
    KERNELS.write("cenote_a", bytes(5000))
    (KERNELS.folder() / ".cenote_b.0123.part").write_bytes(b"left by a killed process")
    (KERNELS.folder() / "notes.txt").touch()
    facts = json.loads(invoke("cache", "info", "--json").stdout)
    assert (facts["folder"], facts["kernels"], facts["bytes"]) == (
        str(KERNELS.folder()),
        2,
        3 * 4096,
    )
    assert "removed 2 kernels and 0 plans" in invoke("cache", "clear").stdout
    assert os.listdir(KERNELS.folder()) == ["notes.txt"]
