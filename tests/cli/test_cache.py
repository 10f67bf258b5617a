import json
import os

from cenote.native import cache
from tests.cli.invoking import invoke


def test_the_cache_is_shown_and_only_its_own_files_are_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("CENOTE_CACHE_DIR", str(tmp_path))
    assert "kernels  0" in invoke("cache", "info").stdout
    assert "removed 0 kernels" in invoke("cache", "clear").stdout
    cache.write("cenote_a", bytes(5000))
    (cache.folder() / ".cenote_b.0123.part").write_bytes(b"left by a killed process")
    (cache.folder() / "notes.txt").touch()
    facts = json.loads(invoke("cache", "info", "--json").stdout)
    assert (facts["folder"], facts["kernels"], facts["bytes"]) == (str(cache.folder()), 2, 3 * 4096)
    assert "removed 2 kernels" in invoke("cache", "clear").stdout
    assert os.listdir(cache.folder()) == ["notes.txt"]
