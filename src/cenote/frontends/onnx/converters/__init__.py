"""One small function an ONNX op, one module a family. Importing a module fills the table."""

from cenote.frontends.onnx.converters import (  # noqa: F401
    arithmetic,
    control,
    counted,
    einsum,
    fusions,
    indexing,
    layers,
    microsoft,
    movement,
    normalization,
    pooling,
    quantized,
    random,
    recurrent,
    reduction,
    resize,
    sampling,
    shapes,
    spectra,
    transformers,
    trigonometry,
)
from cenote.frontends.onnx.converters.table import CONVERTERS, OLDEST_OPSET, Converter

__all__ = ["CONVERTERS", "OLDEST_OPSET", "Converter"]
