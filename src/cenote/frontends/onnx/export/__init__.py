"""From a graph of our ops to an ONNX model."""

from cenote.frontends.onnx.export.model import export, export_open

__all__ = ["export", "export_open"]
