"""The inner modules of ONNX Runtime that applications import."""

from cenote.onnxruntime.capi import _pybind_state as _pybind_state
from cenote.onnxruntime.capi import (
    onnxruntime_inference_collection as onnxruntime_inference_collection,
)
from cenote.onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_pybind11_state
