"""cenote: a small, fast engine for convolutional networks.

The public API is what `__all__` lists, here and in the submodules that it names. Everything
loads on first use, so that importing the package costs next to nothing.
"""

from typing import TYPE_CHECKING, Any

from cenote.support.importing import import_in_turn as _import_in_turn

if TYPE_CHECKING:
    from cenote import compat as compat
    from cenote import nn as nn
    from cenote import onnx_backend as onnx_backend
    from cenote import optim as optim
    from cenote import quant as quant
    from cenote import zoo as zoo
    from cenote.chunked.batches import map_batches as map_batches
    from cenote.compiling import compile as compile
    from cenote.errors import *  # noqa: F403
    from cenote.explanation import explain as explain
    from cenote.frontends.torch.bridge import from_torch as from_torch
    from cenote.functional import *  # noqa: F403
    from cenote.loading import load as load
    from cenote.optim.checkpoint import load_checkpoint as load_checkpoint
    from cenote.optim.checkpoint import save_checkpoint as save_checkpoint
    from cenote.quant.flow import quantize as quantize
    from cenote.runtime.model import Model as Model
    from cenote.settings import get_threads as get_threads
    from cenote.settings import set_threads as set_threads
    from cenote.tensor import *  # noqa: F403

__version__ = "0.1.0"

_SUBMODULES = ("compat", "nn", "onnx_backend", "optim", "quant", "zoo")
_RANKED = (
    "adaptive_avg_pool adaptive_max_pool avg_pool global_avg_pool global_max_pool lp_pool "
    "max_pool max_unpool min_pool sum_pool"
)
_HOMES = {
    "errors": (
        "ArgumentError CenoteError DeviceError DownloadError FileError GradientError "
        "UnsupportedError"
    ),
    "settings": "get_threads set_threads",
    "runtime.model": "Model",
    "compiling": "compile",
    "loading": "load",
    "frontends.torch.bridge": "from_torch",
    "chunked.batches": "map_batches",
    "explanation": "explain",
    "quant.flow": "quantize",
    "tensor": "Tensor manual_seed no_grad",
    "optim.checkpoint": "load_checkpoint save_checkpoint",
    "functional.pooling": (
        "adaptive_avg_pool adaptive_max_pool avg_pool global_avg_pool global_max_pool lp_pool "
        "max_pool max_unpool min_pool mode_pool sliding_windows sum_pool "
        + " ".join(f"{name}{rank}d" for name in _RANKED.split() for rank in (1, 2, 3))
    ),
    "functional.convolution": "conv conv_transpose linear matmul",
    "functional.activation": (
        "clip elu gelu hardsigmoid hardsigmoid_ hardswish hardswish_ leaky_relu log_softmax mish "
        "relu relu6 relu_ sigmoid silu softmax softplus tanh"
    ),
    "functional.normalization": "batch_norm dropout local_response_norm",
    "functional.movement": "concat pad upsample",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
# What PyTorch's and MLX's users reach for, and how it is spelled here.
_HABITS = {
    "cat": "cenote.concat",
    "concatenate": "cenote.concat",
    "stack": "cenote.concat([x[None] for x in tensors], 0)",
    "from_numpy": "cenote.Tensor(array)",
    "array": "cenote.Tensor(array)",
    "conv2d": "cenote.conv",
    "save": "module.save(path), or cenote.save_checkpoint",
    **{name: f"x.{name}(...)" for name in ("flatten", "reshape", "mean", "sum", "argmax")},
    **{name: f"cenote.Tensor(numpy.{name}(...))" for name in ("zeros", "ones", "arange")},
    **dict.fromkeys(("rand", "randn"), "cenote.Tensor of an array from numpy.random"),
}

if not TYPE_CHECKING:
    __all__ = sorted([*_SUBMODULES, *_HOME_OF])

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return _import_in_turn(f"cenote.{name}")
        if name not in _HOME_OF:
            hint = f"; use {_HABITS[name]}" if name in _HABITS else ""
            raise AttributeError(f"module 'cenote' has no attribute {name!r}{hint}")
        value = getattr(_import_in_turn(f"cenote.{_HOME_OF[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return __all__
