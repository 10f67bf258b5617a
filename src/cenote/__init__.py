"""cenote: a small, fast engine for convolutional networks.

The public API is what `__init__.pyi` imports, and what `__all__` lists in the submodules among
that. Everything loads on first use, so that importing the package costs next to nothing.
"""

from cenote.support.importing import lazily as _lazily

__version__ = "0.1.0"

# What PyTorch's and MLX's users reach for, and how it is spelled here.
_HABITS = {
    **dict.fromkeys(("cat", "concatenate"), "cenote.concat"),
    **dict.fromkeys(("array", "as_tensor", "from_numpy", "tensor"), "cenote.Tensor(data)"),
    **dict.fromkeys(("bmm", "mm"), "a @ b"),
    **dict.fromkeys(("float16", "float32", "float64", "int32", "int64"), "NumPy's dtypes"),
    **dict.fromkeys(("cuda", "device"), "the text 'cpu' or 'gpu'; `cenote devices` lists them"),
    **dict.fromkeys(
        ("rand", "rand_like", "randint", "randn", "randn_like", "randperm"),
        "cenote.Tensor of an array from numpy.random",
    ),
    **{f"conv{rank}d": "cenote.conv" for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": "cenote.conv_transpose" for rank in (1, 2, 3)},
    **{
        name: f"x.{name}(...)"
        for name in (
            *("abs", "all", "any", "argmax", "argmin", "chunk", "clamp", "clone", "exp", "flatten"),
            *("flip", "gather", "log", "max", "mean", "min", "numel", "permute", "pow", "prod"),
            *("reshape", "split", "sqrt", "square", "squeeze", "std", "sum", "topk", "transpose"),
            *("unsqueeze", "var"),
        )
    },
    **{
        name: f"cenote.Tensor(numpy.{name}(...))"
        for name in ("arange", "empty", "eye", "full", "linspace", "ones", "zeros")
    },
    **{
        name: f"a {sign} b" for name, sign in zip(("add", "sub", "mul", "div"), "+-*/", strict=True)
    },
    "allclose": "numpy.allclose",
    "full_like": "cenote.zeros_like(x) + value",
    "get_num_threads": "cenote.get_threads",
    "inference_mode": "cenote.no_grad",
    "ones_like": "cenote.zeros_like(x) + 1",
    "rsqrt": "1 / x.sqrt()",
    "save": "module.save(path), or cenote.save_checkpoint",
    "set_num_threads": "cenote.set_threads",
}

__getattr__, __dir__ = _lazily(__name__, _HABITS)
