"""What applying an op does just now: record history or not, compute or trace."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from cenote.ops import Op


class Tracing(Protocol):
    def call(self, layer: object, forward: Callable[[], Any]) -> Any: ...
    def number(self, value: float, dtype: Any) -> Any: ...

    def apply_all(self, op: Op, inputs: Sequence[Any]) -> tuple[Any, ...]: ...
    def apply_in_place(self, op: Op, inputs: Sequence[Any], name: str) -> Any: ...


recording: ContextVar[bool] = ContextVar("recording", default=True)
tracer: ContextVar[Tracing | None] = ContextVar("tracer", default=None)


@contextlib.contextmanager
def no_grad() -> Iterator[None]:
    """Record no history on this thread, in a `with` block or a function under `@no_grad()`."""
    token = recording.set(False)
    try:
        yield
    finally:
        recording.reset(token)
