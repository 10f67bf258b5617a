"""The operating systems that an object file can be for."""

import sys
from typing import Literal, NamedTuple

from cenote.backends.cpu.target import process_architecture
from cenote.errors import ArgumentError

# LLVM's triples, after the architecture. Apple's name the oldest release that the code runs on.
_TRIPLES = {
    "linux": "unknown-linux-gnu",
    "android": "unknown-linux-android",
    "macos": "apple-macosx11.0",
    "ios": "apple-ios14.0",
    "ios-simulator": "apple-ios14.0-simulator",
    "windows": "pc-windows-msvc",
}
_ARCHITECTURES: dict[str, Literal["x86_64", "aarch64"]] = {
    **dict.fromkeys(("x86-64", "amd64", "x64"), "x86_64"),
    **dict.fromkeys(("arm64", "aarch64"), "aarch64"),
}
_PLATFORMS = {"darwin": "macos", "win32": "windows", "android": "android", "ios": "ios"}


class System(NamedTuple):
    name: str
    arch: Literal["x86_64", "aarch64"]

    def __str__(self) -> str:
        return f"{self.name}-{'arm64' if self.arch == 'aarch64' else 'x86-64'}"

    @property
    def platform(self) -> str:
        """The `sys.platform` whose calling convention and library it has."""
        if self.name == "windows":
            return "win32"
        return "darwin" if "apple" in _TRIPLES[self.name] else "linux"

    @property
    def triple(self) -> str:
        is_simulator = self == ("ios", "x86_64")  # no phone has that processor
        return f"{self.arch}-{_TRIPLES['ios-simulator' if is_simulator else self.name]}"


SYSTEMS = tuple(System(name, arch) for name in _TRIPLES for arch in ("x86_64", "aarch64"))


def find_system(target: object) -> System:
    """From text such as "linux-arm64". None is the system that this process runs on."""
    if target is None:
        target = f"{_PLATFORMS.get(sys.platform, 'linux')}-{process_architecture()}"
    text = target.strip().lower().replace("_", "-") if isinstance(target, str) else ""
    for spelling, arch in _ARCHITECTURES.items():
        if text.endswith(ending := f"-{spelling}") and text.removesuffix(ending) in _TRIPLES:
            return System(text.removesuffix(ending), arch)
    raise ArgumentError(
        f"target={target!r} is unknown; use one of {', '.join(_TRIPLES)}, and then -x86-64 or "
        "-arm64, as in linux-arm64"
    )
