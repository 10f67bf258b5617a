"""ONNX files in and out."""

from cenote.frontends.onnx.converters.operands import ValueNeededError
from cenote.frontends.onnx.source import OnnxSource, read
from cenote.frontends.onnx.writing import save

__all__ = ["OnnxSource", "ValueNeededError", "read", "save"]
