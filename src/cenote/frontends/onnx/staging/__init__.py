"""Cutting a program into stages, where a shape or a branch needs a value from the data."""

from cenote.frontends.onnx.staging.cutting import cut
from cenote.frontends.onnx.staging.parts import PartSource

__all__ = ["PartSource", "cut"]
