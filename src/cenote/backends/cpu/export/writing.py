"""From plans to the two files."""

from pathlib import Path

from cenote.backends.cpu.export.contents import Contents
from cenote.backends.cpu.export.entries import Entries
from cenote.backends.cpu.export.header import header_text
from cenote.backends.cpu.export.interface import Interface
from cenote.backends.cpu.export.module import Module
from cenote.backends.cpu.export.systems import System
from cenote.backends.cpu.target import Target
from cenote.errors import FileError
from cenote.support.files import replacing
from cenote.support.limits import enough_memory


def write(
    header: Path,
    file: Path,
    system: System,
    interface: Interface,
    contents: Contents,
    targets: list[Target],
) -> int:
    """The object's size. Neither file takes its place until both are written."""
    module = Module(system)
    Entries(module, interface, contents).emit(targets)
    with enough_memory():
        frame, start = module.compile()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"cannot make the folder {file.parent}: {error.strerror}; choose another"
        ) from error
    with replacing(header) as text:
        text.write_text(header_text(interface), "ascii", newline="\n")
        with replacing(file) as draft, draft.open("wb") as stream:
            stream.write(memoryview(frame)[:start])
            for offset, array in contents.arrays.items():
                stream.seek(start + offset)
                stream.write(array.data)
            stream.seek(start + contents.data_bytes)
            stream.write(memoryview(frame)[start + contents.data_bytes :])
    return len(frame)
