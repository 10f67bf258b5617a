import struct

import pytest

from cenote.backends.gpu import dxc
from cenote.errors import DeviceError


@pytest.fixture(autouse=True)
def _libraries_load(monkeypatch, tmp_path):
    monkeypatch.setattr(dxc.ctypes, "CDLL", lambda path: True)
    monkeypatch.delenv("CENOTE_DXC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "tools"))
    monkeypatch.setenv("PROGRAMFILES(X86)", str(tmp_path))


def install(folder, major, minor, build):
    folder.mkdir(parents=True)
    version = struct.pack("<II4H", 0xFEEF04BD, 0x10000, minor, major, 11, build)
    (folder / dxc.NAME).write_bytes(b"MZ" + version)
    return folder / dxc.NAME


def test_one_that_is_too_old_is_passed_over(tmp_path):
    install(tmp_path / "tools", 1, 7, 2308)
    assert dxc._choose() is None
    newer = install(tmp_path / "Windows Kits/10/bin/10.0.26100.0/x64", 1, 8, 2502)
    assert dxc._choose() == newer


def test_the_variable_names_a_file_or_its_folder(tmp_path, monkeypatch):
    library = install(tmp_path / "mine", 1, 9, 0)
    for chosen in (library, library.parent):
        monkeypatch.setenv("CENOTE_DXC", str(chosen))
        assert dxc._choose() == library
    library.write_bytes(b"not a library at all")
    with pytest.raises(DeviceError, match=r"CENOTE_DXC=.*1\.8\.2502 or later"):
        dxc._choose()
