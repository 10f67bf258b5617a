"""Where PyTorch and NumPy say one thing in two ways, both work."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cenote.errors import ArgumentError
from cenote.spec import Shape

_Function = TypeVar("_Function", bound=Callable[..., Any])

_KEYWORDS = {"dim": "axis", "keepdim": "keepdims", "start_dim": "start_axis", "end_dim": "end_axis"}
# PyTorch's methods of a tensor `x` that are spelled otherwise.
HABITS = {
    **{
        name: f"x {sign} y" for name, sign in zip(("add", "sub", "mul", "div"), "+-*/", strict=True)
    },
    **{
        f"{name}_": f"x {sign}= y"
        for name, sign in zip(("add", "sub", "mul", "div"), "+-*/", strict=True)
    },
    **{
        name: f"x {sign} y"
        for name, sign in {
            "eq": "==",
            "ne": "!=",
            "lt": "<",
            "le": "<=",
            "gt": ">",
            "ge": ">=",
        }.items()
    },
    **{
        name: f"x.astype({dtype!r})"
        for name, dtype in {
            "bool": "bool",
            "double": "float64",
            "half": "float16",
            "int": "int32",
        }.items()
    },
    **{name: f"cenote.{name}(x, ...)" for name in ("log_softmax", "maximum", "minimum")},
    **{name: f"nn.init.{name}(x, ...)" for name in ("normal_", "uniform_")},
    **dict.fromkeys(("bmm", "matmul", "mm"), "x @ y"),
    **dict.fromkeys(("reshape_as", "view_as"), "x.reshape(y.shape)"),
    **dict.fromkeys(("type", "type_as"), "x.astype(dtype)"),
    "amax": "x.max(axis)",
    "amin": "x.min(axis)",
    "argsort": "x.topk(x.shape[-1], largest=False).indices",
    "clamp_": "x.copy_(x.clamp(min, max))",
    "clamp_max": "x.clamp(max=...)",
    "clamp_min": "x.clamp(min=...)",
    "clip": "x.clamp(min, max)",
    "cuda": "x.to('gpu')",
    "dim": "x.ndim",
    "expand": "x.broadcast_to(shape)",
    "expand_as": "x.broadcast_to(y.shape)",
    "index_select": "x[indices], or x[:, indices]",
    "isnan": "x != x",
    "log1p": "numpy.log1p(x)",
    "logsumexp": "(x - cenote.log_softmax(x, axis)).max(axis)",
    "mT": "x.transpose(-1, -2)",
    "masked_fill": "cenote.where(mask, value, x)",
    "narrow": "a slice, such as x[:, start:stop]",
    "neg": "-x",
    "new_zeros": "cenote.zeros_like(x), or cenote.Tensor(numpy.zeros(...))",
    "norm": "x.square().sum().sqrt()",
    "relu_": "cenote.relu_(x)",
    "repeat": "x.broadcast_to(shape), or cenote.concat([x] * n, axis)",
    "roll": "cenote.concat([x[-n:], x[:-n]])",
    "rsqrt": "1 / x.sqrt()",
    "sign": "(x > 0).float() - (x < 0).float()",
    "sort": "x.topk(x.shape[-1], largest=False)",
    "t": "x.T",
    "unbind": "tuple(x), or x.split(1, axis)",
    "where": "cenote.where(condition, x, y)",
}


def takes_dim(function: _Function) -> _Function:
    """Let `function` take `dim` for `axis`, `keepdim` for `keepdims`, and so on."""

    @functools.wraps(function)
    def either(*arguments: Any, **keywords: Any) -> Any:
        for unused in keywords.keys() & ("dtype", "out"):  # `np.mean(x)` passes these as None
            if keywords[unused] is None:
                del keywords[unused]
        for theirs in keywords.keys() & _KEYWORDS:
            name, ours = function.__name__, _KEYWORDS[theirs]
            if name in ("max", "min"):  # `values, indices = ...` would unpack a batch of two
                raise ArgumentError(
                    f"{name}: with {theirs}=, PyTorch gives values and indices; write "
                    f"{name}({ours}=...) for the values, and arg{name} for the indices"
                )
            _rename(keywords, theirs, ours, name)
        return function(*arguments, **keywords)

    return cast(_Function, either)


def also_takes(**names: str) -> Callable[[_Function], _Function]:
    """Let a function take each of PyTorch's keywords for the one of ours that is given with it."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def either(*arguments: Any, **keywords: Any) -> Any:
            for theirs in keywords.keys() & names:
                _rename(keywords, theirs, names[theirs], function.__name__)
            return function(*arguments, **keywords)

        return cast(_Function, either)

    return decorate


def _rename(keywords: dict[str, Any], theirs: str, ours: str, caller: str) -> None:
    if ours in keywords:
        raise ArgumentError(f"{caller}: {theirs} is another name for {ours}; give only one")
    keywords[ours] = keywords.pop(theirs)


class Size(int):
    """A count of elements as in NumPy, which can be called as in PyTorch."""

    shape: Shape

    def __call__(self, dim: int | None = None) -> Any:
        try:
            return self.shape if dim is None else self.shape[dim]
        except (IndexError, TypeError):
            raise ArgumentError(
                f"size: dim={dim!r} is not an axis of shape {self.shape}; use one that is"
            ) from None
