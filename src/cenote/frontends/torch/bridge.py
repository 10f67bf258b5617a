"""`cenote.from_torch`: a PyTorch module as a `Model`, by way of PyTorch's ONNX exporters."""

import contextlib
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cenote.backends.registry import check_placement
from cenote.errors import ArgumentError, UnsupportedError
from cenote.graph import numbered
from cenote.runtime.arrays import as_array, dense
from cenote.runtime.model import Model

_OPSET = 20


def from_torch(
    module: Any,
    example: Any,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "float32",
) -> Model:
    """Compile a `torch.nn.Module` for inference.

    `example` is a tensor or an array, or a tuple or list of them. The model takes and returns
    NumPy arrays in PyTorch's layout, with the example's sizes and any batch size. It has the
    weights as they are now, in eval mode. If the module returns a dict, its keys name the outputs.
    """
    torch = sys.modules.get("torch")  # whoever holds a module has imported it
    if torch is None or not isinstance(module, torch.nn.Module):
        raise ArgumentError(
            f"from_torch: module is a {type(module).__name__}; pass a torch.nn.Module. "
            "cenote.compile takes cenote's own modules"
        )
    check_placement(device, threads, precision)
    from cenote.frontends.onnx import read

    examples = tuple(
        x.detach() if torch.is_tensor(x) else torch.tensor(dense(as_array(x, "example")))
        for x in (example if isinstance(example, tuple | list) else (example,))
    )
    with _evaluating(module), torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        try:
            result = module(*examples)
        except (RuntimeError, TypeError, ValueError, LookupError, AssertionError) as error:
            given = ", ".join(f"{x.dtype}{list(x.shape)}" for x in examples)
            raise ArgumentError(
                f"from_torch: the module fails on the example, {given}: {error}; "
                "pass an example that the module takes, with channels first"
            ) from error
        flat = isinstance(result, Mapping) and all(map(torch.is_tensor, result.values()))
        count = len(result) if isinstance(result, tuple | list) else 1
        names = list(map(str, result)) if flat else numbered("output", count)
        path = Path(folder, "model.onnx")
        _export(torch, module, examples, names, path)
        source = read(path)
    return Model(source, device, threads, precision)


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for layer, training in modes:
            layer.training = training


def _export(
    torch: Any, module: Any, examples: Sequence[Any], outputs: list[str], path: Path
) -> None:
    """Tracing takes a second and needs no other package; `torch.export` knows more ops."""
    inputs = numbered("input", len(examples))
    batched = [x.ndim > 0 and x.shape[:1] == examples[0].shape[:1] for x in examples]
    common = {"input_names": inputs, "output_names": outputs, "opset_version": _OPSET}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", ".*axis name")
        try:
            axes = {name: {0: "batch"} for name, free in zip(inputs, batched, strict=True) if free}
            torch.onnx.export(module, examples, path, dynamo=False, dynamic_axes=axes, **common)
        except Exception as first:  # the exporters raise all kinds
            # `torch.export` takes a size of 1 to be fixed.
            pairs = list(zip(examples, batched, strict=True))
            doubled = tuple(torch.cat([x, x]) if free and len(x) == 1 else x for x, free in pairs)
            shapes = tuple({0: "batch"} if free else None for free in batched)
            try:
                torch.onnx.export(
                    module,
                    doubled,
                    path,
                    dynamo=True,
                    dynamic_shapes=shapes,
                    verbose=False,
                    **common,
                )
            except Exception as second:
                reasons = "; ".join(
                    str(error).strip().partition("\n")[0] for error in (first, second)
                )
                raise UnsupportedError(
                    f"from_torch: PyTorch cannot export this module to ONNX ({reasons}); "
                    "replace the layer that it names"
                ) from second
