"""Where ONNX Runtime defines its session."""

from cenote.onnxruntime.session import InferenceSession
from cenote.onnxruntime.values import IOBinding, OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
