"""A source as an ONNX model."""

import warnings
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper

from cenote.errors import UnsupportedError
from cenote.frontends.onnx.export.freedom import Search
from cenote.graph import Source
from cenote.spec import Array, Spec


def export(
    source: Source, more: Mapping[str, str] | None = None
) -> tuple[onnx.ModelProto, list[Array]]:
    """`export_open` at the source's example, with a warning if that fixes a size."""
    if source.example is None:
        raise UnsupportedError("save: the model has no example input; compile it with one")
    model, arrays, reasons = export_open(source, source.example, more)
    if reasons:
        warnings.warn(f"save: in the file, {'; '.join(reasons)}", stacklevel=4)
    return model, arrays


def export_open(
    source: Source, example: Sequence[Spec], more: Mapping[str, str] | None = None
) -> tuple[onnx.ModelProto, list[Array], list[str]]:
    """The model, its tensors' data, and why any size that the source leaves free is fixed.

    Each tensor holds the place of its data in the list.
    """
    search = Search(source, example)
    model, arrays = search.draft().file()
    ports = zip(source.inputs, example, strict=True)
    shapes = (f"{port.name}={','.join(map(str, x.shape))}" for port, x in ports if x.ndim)
    # For the commands, which need a size where the file leaves it free.
    metadata = {**source.metadata, "sample_shapes": "\n".join(shapes), **(more or {})}
    helper.set_model_props(model, metadata)
    return model, arrays, search.reasons
