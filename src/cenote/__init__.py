"""cenote: a small, fast engine for convolutional networks.

The public API is what `__init__.pyi` imports, and what `__all__` lists in the submodules among
that. Everything loads on first use, so that importing the package costs next to nothing.
"""

from cenote.support.importing import lazily as _lazily

__version__ = "0.1.0"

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

__getattr__, __dir__ = _lazily(__name__, _HABITS)
