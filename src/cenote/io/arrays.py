"""NumPy's .npy and .npz files, without pickle."""

import os
import tokenize
import types
import warnings
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cenote.errors import ArgumentError, FileError
from cenote.graph import Port
from cenote.io.targets import Target
from cenote.io.volumes import split
from cenote.spec import Array, DType, compute_dtype, is_float
from cenote.support.files import replacing


def _read(path: str) -> Array | dict[str, Array]:
    try:
        with open(path, "rb") as file:
            content = np.load(file)
            return content if isinstance(content, np.ndarray) else dict(content)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}; check the path") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, tokenize.TokenError) as error:
        raise FileError(
            f"{path} is not a whole .npy or .npz file of numbers; write it with numpy.save"
        ) from error


def named_file(argument: str) -> tuple[str, str]:
    """The two parts of NAME=FILE. A file's own name may hold an equals sign."""
    exists = os.path.exists(split(Path(argument))[0])
    return ("", argument) if exists else argument.rpartition("=")[::2]


def read_inputs(arguments: Sequence[str], ports: Sequence[Port]) -> list[Array]:
    """An array for each of `ports`, from arguments of the form FILE or NAME=FILE.

    An .npz file gives its arrays by name. Arrays without a name fill the rest, in order.
    """
    names = [port.name for port in ports]
    named: list[tuple[str, Array]] = []
    unnamed: list[Array] = []
    for argument in arguments:
        name, path = named_file(argument)
        content = _read(path)
        if isinstance(content, dict) and (name or not content.keys() & set(names)):
            if len(content) != 1:
                raise ArgumentError(
                    f"{path} holds {list(content)}; name its arrays as the model's inputs, {names}"
                )
            (content,) = content.values()
        if isinstance(content, dict):
            named += [(key, array) for key, array in content.items() if key in names]
        elif name:
            named.append((name, content))
        else:
            unnamed.append(content)
    arrays = dict(named)
    rest = [name for name in names if name not in arrays]
    if len(arrays) < len(named) or arrays.keys() - set(names) or len(rest) != len(unnamed):
        raise ArgumentError(
            f"the files give {[name for name, _ in named]} by name and {len(unnamed)} in order; "
            f"give one array for each of the model's inputs, {names}"
        )
    arrays.update(zip(rest, unnamed, strict=True))
    for port in ports:
        note_unscaled(arrays[port.name].dtype, port)
    return [converted(arrays[port.name], port) for port in ports]


def note_unscaled(dtype: DType, port: Port) -> None:
    if dtype.kind in "iu" and is_float(port.dtype):
        warnings.warn(
            f"input {port.name!r} takes {port.dtype.name}, so the file's {dtype.name} values are "
            "converted as they are; scale them first if the model expects that",
            stacklevel=1,
        )


def converted(x: Array, port: Port) -> Array:
    """`x` in the port's dtype. Floats may be rounded, and nothing else may change."""
    if x.dtype == port.dtype or x.dtype.kind not in "biuf":
        return x
    with np.errstate(all="ignore"):
        y = x.astype(port.dtype)
        lost = np.isfinite(x) & ~np.isfinite(y) if is_float(port.dtype) else x != y
    if lost.any():
        raise ArgumentError(
            f"input {port.name!r} takes {port.dtype.name}, which cannot hold the file's value "
            f"{x[lost][0]}; save values that fit"
        )
    return y


def target_for(path: Path) -> Target | None:
    """None for NumPy's own files. A name with no suffix, such as a pipe's, gets an .npz file."""
    return None if path.suffix.lower() in ("", ".npy", ".npz", ".zip") else Target.at(path)


def write_outputs(path: str | os.PathLike[str], arrays: Mapping[str, Array]) -> None:
    """Write an .npz file, an .npy file of the only array, or else a file for each array.

    bfloat16 becomes float32.
    """
    plain = {
        name: x.astype(compute_dtype(x.dtype)) if x.dtype.kind == "V" else x
        for name, x in arrays.items()
    }
    if target := target_for(Path(path)):
        target.write(list(plain.values()))
        return
    single = os.fspath(path).lower().endswith(".npy")
    if single and len(plain) != 1:
        raise ArgumentError(f"{path} can hold one array, not {list(plain)}; use an .npz file")
    with replacing(path) as temporary, temporary.open("wb") as file:
        if single:
            # Given a real file, NumPy writes through C and misses a full disk in its last block.
            stream = types.SimpleNamespace(write=file.write)
            np.lib.format.write_array(stream, next(iter(plain.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:  # `savez` cannot take a name such as "file"
            for name, array in plain.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array)
