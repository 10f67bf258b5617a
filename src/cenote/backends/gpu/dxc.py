"""Finding DXC, the compiler that gives Direct3D 12 shaders f16 and subgroups.

Windows comes only with FXC, which has neither.
"""

import ctypes
import functools
import os
import struct
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from cenote.errors import DeviceError

NAME = "dxcompiler.dll"
OLDEST = (1, 8, 2502)  # that wgpu takes

# How a library's VS_FIXEDFILEINFO starts. The file's version follows, as two pairs of numbers.
_VERSION_MARK = struct.pack("<II", 0xFEEF04BD, 0x10000)


@functools.cache
def find() -> Path | None:
    """The library that `CENOTE_DXC` names, or else the first usable one in the usual places."""
    if sys.platform != "win32":
        return None
    return _choose()


def _choose() -> Path | None:
    if not (chosen := os.environ.get("CENOTE_DXC", "").strip()):
        return next(filter(_is_usable, (folder / NAME for folder in _folders())), None)
    path = Path(chosen, NAME) if os.path.isdir(chosen) else Path(chosen)
    if not _is_usable(path):
        raise DeviceError(
            f"CENOTE_DXC={chosen!r} is not a {NAME} that this Python can load, of version "
            f"{'.'.join(map(str, OLDEST))} or later; name another, or unset it"
        )
    return path.absolute()


def _folders() -> Iterator[Path]:
    import wgpu

    yield Path(wgpu.__file__).with_name("resources")
    listed = (Path(folder) for folder in os.environ.get("PATH", "").split(os.pathsep))
    yield from filter(Path.is_absolute, listed)
    if programs := os.environ.get("PROGRAMFILES(X86)"):  # the Windows SDK, the newest first
        processor = "arm64" if sysconfig.get_platform() == "win-arm64" else "x64"
        yield from sorted(Path(programs).glob(f"Windows Kits/10/bin/*/{processor}"), reverse=True)


def _is_usable(path: Path) -> bool:
    try:
        _, mark, rest = path.read_bytes().rpartition(_VERSION_MARK)
        minor, major, _, build = struct.unpack_from("<4H", rest)
        return bool(mark and (major, minor, build) >= OLDEST and ctypes.CDLL(str(path.absolute())))
    except (OSError, struct.error):
        return False
