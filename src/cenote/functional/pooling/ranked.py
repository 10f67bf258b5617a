"""The rank-named forms, such as `max_pool2d`, made from the functions of any rank."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from cenote.errors import ArgumentError
from cenote.functional.layouts import is_channels_first
from cenote.functional.pooling.arguments import entries
from cenote.functional.pooling.named import is_named, numbered_axes
from cenote.runtime.arrays import as_array

F = TypeVar("F", bound=Callable[..., Any])


def ranks(function: F) -> tuple[F, F, F]:
    return _ranked(function, 1), _ranked(function, 2), _ranked(function, 3)


def _ranked(function: F, rank: int) -> F:
    """`function` for exactly `rank` spatial axes, which lets the batch axis be left out."""
    name = f"{function.__name__}{rank}d"
    # Counted from the end, the spatial axes are the same with a batch axis and without.
    last, first = tuple(range(-rank - 1, -1)), tuple(range(-rank, 0))
    sizes = ", ".join("DHW"[-rank:] if rank > 1 else "L")

    @functools.wraps(function)
    def form(x: Any, *args: Any, **options: Any) -> Any:
        if type(x) is not np.ndarray:
            x = x if hasattr(x, "shape") else as_array(x, "x", masked=True)
            if is_named(x):
                options["axes"] = numbered_axes(x, options.get("layout"), options.get("axes"))
        channels_first = is_channels_first(name, options.get("layout", "channels_last"))
        if (axes := options.get("axes")) is not None:
            if len(entries(axes) or [axes]) != rank:
                raise ArgumentError(f"{name}: axes={axes!r} does not fit; name exactly {rank}")
        elif rank < len(x.shape) < rank + 3:
            options["axes"] = first if channels_first else last
        else:
            unbatched = f"C, {sizes}" if channels_first else f"{sizes}, C"
            raise ArgumentError(
                f"{name}: x has shape {tuple(x.shape)}; pass (N, {unbatched}) or ({unbatched}), "
                "or say which axes to pool with axes="
            )
        return function(x, *args, **options)

    form.__name__ = form.__qualname__ = name
    form.__module__ = __package__ or __name__
    form.__doc__ = (
        f"`{function.__name__}` over ({sizes}), with or without a batch axis.\n\n"
        f"{inspect.getdoc(function)}"
    )
    return cast("F", form)
