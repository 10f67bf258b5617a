"""Errors for PyTorch's names that cenote spells otherwise, which give that spelling."""

from collections.abc import Callable, Mapping
from typing import NoReturn


def hinting(module: str, habits: Mapping[str, str]) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`. `habits` says what to use for each name."""

    def refuse(name: str) -> NoReturn:
        hint = f"; use {habits[name]}" if name in habits else ""
        raise AttributeError(f"module {module!r} has no attribute {name!r}{hint}")

    return refuse


class Habit:
    """An attribute that a class lacks. `__getattr__` would slow down reading all the others."""

    def __init__(self, name: str, spelling: str) -> None:
        self._name, self._spelling = name, spelling

    def __get__(self, instance: object, kind: type) -> "Habit":
        if instance is None:  # `help` and `inspect.getmembers` read every name of a class
            return self
        raise AttributeError(
            f"{kind.__name__!r} object has no attribute {self._name!r}; use {self._spelling}"
        )


def add_habits(kind: type, habits: Mapping[str, str]) -> None:
    for name, spelling in habits.items():
        setattr(kind, name, Habit(name, spelling))
