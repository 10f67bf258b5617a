"""ONNX files in and out."""

from cenote.frontends.onnx.source import OnnxSource, read
from cenote.frontends.onnx.writing import write

__all__ = ["OnnxSource", "read", "write"]
