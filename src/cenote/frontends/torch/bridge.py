"""`cenote.from_torch`: a PyTorch module as a `Model`."""

import sys
from collections.abc import Mapping
from typing import Any

from cenote.backends.devices import check_placement
from cenote.errors import ArgumentError
from cenote.graph import Savable, numbered
from cenote.runtime.arrays import as_array, dense
from cenote.runtime.model import Model
from cenote.spec import Spec


def from_torch(
    module: Any,
    example: Any,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "float32",
) -> Model:
    """Compile a `torch.nn.Module` for inference.

    `example` is a tensor or an array, or a tuple or list of them. The model takes and returns
    NumPy arrays in PyTorch's layout, of any batch size, and of other spatial sizes where the
    module takes them. It has the weights as they are now, in eval mode. If the module returns a
    dict, its keys name the outputs.
    """
    torch = sys.modules.get("torch")  # whoever holds a module has imported it
    if torch is None or not isinstance(module, torch.nn.Module):
        raise ArgumentError(
            f"from_torch: module is a {type(module).__name__}; pass a torch.nn.Module. "
            "cenote.compile takes cenote's own modules"
        )
    check_placement(device, threads, precision)
    from cenote.frontends.torch import quantized, tracing
    from cenote.frontends.torch.source import TorchSource
    from cenote.frontends.torch.tensors import array_of, tensor_of

    module = getattr(module, "_orig_mod", module)  # what torch.compile wrapped
    examples = [
        x.detach().clone()
        if torch.is_tensor(x)
        else tensor_of(dense(as_array(x, "example")).copy())
        for x in (example if isinstance(example, tuple | list) else (example,))
    ]
    source: Savable
    with tracing.evaluating(module):
        result = tracing.call(
            module,
            [x.clone() for x in examples],
            "from_torch: the module fails on the example",
            "pass an example that the module takes, with channels first",
        )
        if not (count := len(tracing.tensors_in(result))):
            raise ArgumentError(
                f"from_torch: the module returns a {type(result).__name__}; "
                "return a tensor, or a tuple, list or dict of them"
            )
        flat = isinstance(result, Mapping) and all(map(torch.is_tensor, result.values()))
        names = list(map(str, result)) if flat else numbered("output", count)
        if quantized.is_quantized(module):
            source = quantized.read_quantized(module, examples, names)
        else:
            specs = [Spec.of(array_of(x)) for x in examples]
            source = TorchSource(tracing.Tracer(module, examples), specs, names)
    return Model(source, device, threads, precision)
