"""Modules that `torch.ao` quantized. No ATen graph holds their packed weights, but ONNX does."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from cenote.errors import UnsupportedError
from cenote.graph import Savable, numbered


def is_quantized(module: Any) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return "aten::quantize_per_tensor" in str(module.inlined_graph)
    kinds = (type(layer).__module__ for layer in module.modules())
    return any(k.startswith("torch.ao.") and not k.endswith(".stubs") for k in kinds)


def read_quantized(module: Any, examples: Sequence[Any], outputs: Sequence[str]) -> Savable:
    from cenote.frontends.onnx import read

    inputs = numbered("input", len(examples))
    batched = [x.ndim > 0 and x.shape[:1] == examples[0].shape[:1] for x in examples]
    axes = {name: {0: "batch"} for name, free in zip(inputs, batched, strict=True) if free}
    names = {"input_names": inputs, "output_names": outputs, "dynamic_axes": axes}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        path = Path(folder, "model.onnx")
        try:
            torch.onnx.export(
                module, tuple(examples), path, dynamo=False, opset_version=20, **names
            )
        except RuntimeError as error:
            raise UnsupportedError(
                f"from_torch: PyTorch cannot export this quantized module ({error}); "
                "pass the float one, and then use cenote.quantize"
            ) from error
        return read(path)
