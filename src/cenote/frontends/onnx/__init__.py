"""ONNX files in and out."""

from cenote.frontends.onnx.converters.operands import ValueNeededError
from cenote.frontends.onnx.source import OnnxSource, read
from cenote.frontends.onnx.writing import write

__all__ = ["OnnxSource", "ValueNeededError", "read", "write"]
