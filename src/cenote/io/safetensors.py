"""Named arrays in safetensors files."""

import os
from collections.abc import Mapping

import numpy as np
import safetensors

from cenote.errors import ArgumentError, FileError
from cenote.spec import ALL_DTYPES, Array
from cenote.support.files import replacing

_DTYPE_CODES = frozenset(
    ["BOOL", "BF16", "F16", "F32", "F64"]
    + [f"{sign}{bits}" for sign in "IU" for bits in (8, 16, 32, 64)]
)
_CONVERT = "save its state_dict() with safetensors.torch.save_file"
_LOOKALIKES = {
    b"PK\x03\x04": f"it is a zip archive, as torch.save writes; {_CONVERT}",
    b"\x80\x02\x8a\x0a": f"it is a PyTorch pickle; {_CONVERT}",
    b"version https://": "it is a Git LFS pointer; fetch the real file with `git lfs pull`",
}


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Array], dict[str, str]]:
    """A file's arrays, each in its stored dtype and in memory of its own, and its metadata."""
    name = os.fspath(path)
    try:
        with open(name, "rb") as raw:
            start = raw.read(16)
    except OSError as error:
        raise FileError(f"cannot read {name}: {error.strerror}; pass a safetensors file") from error
    try:
        # Reading, not mapping: mapped pages would count against the process beside their copies.
        with safetensors.safe_open(name, "numpy", backend="pread") as file:
            keys = file.keys()
            _prepare_dtypes(name, {key: file.get_slice(key).get_dtype() for key in keys})
            return {key: file.get_tensor(key) for key in keys}, dict(file.metadata() or {})
    except (safetensors.SafetensorError, OSError) as error:
        guesses = (text for magic, text in _LOOKALIKES.items() if start.startswith(magic))
        reason = next(guesses, f"it is damaged or of another format ({error}); get a fresh copy")
        raise FileError(f"cannot read {name} as safetensors: {reason}") from error


def _prepare_dtypes(name: str, codes: Mapping[str, str]) -> None:
    for key, code in codes.items():
        if code not in _DTYPE_CODES:
            raise FileError(f"{name} holds {key!r} as {code}; convert it to float32 or float16")
    if "BF16" in codes.values():
        import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")


def write(
    path: str | os.PathLike[str],
    arrays: Mapping[str, Array],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Save arrays of any strides. An interrupted save leaves the old file whole."""
    from safetensors.numpy import save_file

    for key, array in arrays.items():
        if array.dtype.name not in ALL_DTYPES:
            raise ArgumentError(f"cannot save {key!r} of dtype {array.dtype}; pass real numbers")
    # The library writes an array's memory as it lies, which scrambles a transposed one.
    dense = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    with replacing(path) as temporary:
        temporary.touch()
        usual_mode = temporary.stat().st_mode  # the library's own files ignore the umask
        try:
            save_file(dense, temporary, dict(metadata) if metadata else None)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        temporary.chmod(usual_mode)
