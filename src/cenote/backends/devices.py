"""The devices by name. A backend is imported only when something needs compiling."""

import functools
import re
from typing import Any

from cenote.backends.protocol import Backend
from cenote.backends.resident import Resident
from cenote.errors import ArgumentError, UnsupportedError
from cenote.settings import check_threads
from cenote.spec import Array
from cenote.support.importing import import_in_turn

DEVICES = ("cpu", "gpu", "reference")
PRECISIONS = ("float32", "strict", "float16", "bfloat16")

_USUAL = ("float32", "strict")


def get_backend(device: str) -> Backend:
    return _load(device_name(device))


def device_name(device: str) -> str:
    """The one name of a device: "gpu:0" is "gpu". It loads nothing."""
    if isinstance(device, str):
        if device in DEVICES:
            return device
        if numbered := re.fullmatch(r"gpu:([0-9]{1,4})", device):
            return f"gpu:{int(numbered[1])}".removesuffix(":0")
    raise ArgumentError(
        f"device={device!r} is unknown; use one of {DEVICES}, or 'gpu:1' for a second adapter"
    )


@functools.cache
def _load(device: str) -> Backend:
    family, _, index = device.partition(":")
    module = import_in_turn(f"cenote.backends.{family}")
    backend: Backend = module.GpuBackend(int(index or 0)) if family == "gpu" else module.BACKEND
    return backend


def has_own_memory(device: str) -> bool:
    return device.startswith("gpu")


def place(array: Array, device: str) -> Array:
    """A dense or `Resident` array where `device` computes: itself if it is there, else a copy."""
    if isinstance(array, Resident):
        if array.device == device:
            return array
        array = array.read()
    if has_own_memory(device):
        backend: Any = get_backend(device)
        array = backend.upload(array)
    return array


def require_precision(device: str, precision: str) -> None:
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ArgumentError(f"precision={precision!r} is unknown; use one of {PRECISIONS}")
    if precision not in (able := get_backend(device).precisions):
        lack = "does not have it on this machine"
        if (device, precision) == ("cpu", "bfloat16"):
            lack = "needs AVX512-BF16 or Arm's BF16 instructions for it, and runs without them here"
        raise UnsupportedError(
            f"precision={precision!r}: device={device!r} {lack}; use {' or '.join(map(repr, able))}"
        )


def check_placement(device: str, threads: int | None, precision: str = "float32") -> None:
    """Fail now, and not after a download."""
    # A saved plan needs no backend, and every processor has these.
    if device_name(device) != "cpu" or not isinstance(precision, str) or precision not in _USUAL:
        require_precision(device, precision)
    if threads is not None:
        check_threads(threads)
