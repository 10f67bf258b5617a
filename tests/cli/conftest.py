import pytest

from cenote.chunked import streaming


@pytest.fixture
def small_tiles_in_a_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(streaming, "TILE_BYTES", 4000)
    monkeypatch.chdir(tmp_path)
