"""From translators to public functions and layer classes.

A translator has a framework's own parameters, with a `Call` in place of the input, and returns
what the call means. It runs once for each set of arguments and input shape.
"""

from __future__ import annotations

import functools
import inspect
import marshal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from cenote.compat._call import Call
from cenote.errors import ArgumentError
from cenote.functional.operands import as_input
from cenote.sizes import any_free
from cenote.spec import Shape
from cenote.support.locks import cached_property

Function: TypeAlias = Callable[..., Any]

RANKS = (1, 2, 3)


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _holds_bytes(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_bytes, value))
    return isinstance(value, bytes)


@dataclass(frozen=True)
class Entry:
    """One name in a framework. A function's arguments start with its `operands`."""

    framework: str
    name: str
    translator: Function
    rank: int | None
    operands: tuple[str, ...]
    aliases: Mapping[str, str]

    @cached_property
    def signature(self) -> inspect.Signature:
        """The parameters after the operands."""
        return inspect.Signature(list(inspect.signature(self.translator).parameters.values())[1:])

    def refusal(self, problem: object) -> ArgumentError:
        names = ", ".join([*self.operands, *self.signature.parameters]) or "no arguments"
        return ArgumentError(f"{self.framework}.{self.name}: {problem}; it takes {names}")

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        renamed = {self.aliases.get(name, name): value for name, value in kwargs.items()}
        if len(renamed) < len(kwargs):
            raise self.refusal(f"two of {', '.join(kwargs)} are the same argument")
        try:
            return self.signature.bind(*args, **renamed)
        except TypeError as error:
            raise self.refusal(error) from None

    def translate(self, shape: Shape, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        bound = self.bind(_frozen(args), {name: _frozen(value) for name, value in kwargs.items()})
        call = Call(f"{self.framework}.{self.name}", shape, self.rank)
        return self.translator(call, *bound.args, **bound.kwargs)

    def remembering(self) -> Callable[[Shape, Sequence[Any], Mapping[str, Any]], Any]:
        """`translate`, behind a cache."""

        # Unlike a tuple, marshal's bytes tell (2, 2) from (2.0, 2.0), and they allow lists.
        @functools.lru_cache(maxsize=512)
        def cached(shape: Shape, spelling: bytes) -> Any:
            args, kwargs = marshal.loads(spelling)
            if _holds_bytes([*args, *kwargs.values()]):  # what NumPy's numbers are turned into
                return None
            return self.translate(shape, args, kwargs)

        def recall(shape: Shape, args: Any, kwargs: Any) -> Any:
            try:
                spelling = marshal.dumps((args, kwargs), 2)
            except ValueError:
                return None
            return cached(shape, spelling)

        def translate(shape: Shape, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
            if any_free(shape):
                return self.translate(shape, args, kwargs)
            return (
                recall(shape, args, kwargs)
                or recall(shape, _frozen(args), {k: _frozen(v) for k, v in kwargs.items()})
                or self.translate(shape, args, kwargs)
            )

        return translate


def _function(entry: Entry) -> Function:
    translate, operands, count = entry.remembering(), entry.operands, len(entry.operands)
    label = f"{entry.framework}.{entry.name}: {operands[0]}"

    def function(*args: Any, **kwargs: Any) -> Any:
        for name in operands[len(args) :]:
            if name not in kwargs:
                raise entry.refusal(f"missing a required argument: {name!r}")
            args += (kwargs.pop(name),)
        x = args[0] if type(args[0]) is np.ndarray else as_input(args[0], label)
        return translate(x.shape, args[count:], kwargs).run(x, *args[1:count])

    leading = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in operands
    ]
    signature = inspect.Signature([*leading, *entry.signature.parameters.values()])
    vars(function).update(_entry=entry, __signature__=signature)
    return function


class Layer:
    """Keeps its arguments as attributes, and pools whatever it is called on."""

    _entry: ClassVar[Entry]
    _translate: ClassVar[Any]
    _inputs: ClassVar[tuple[str, ...]]  # the operands of a call, then its optional arguments
    _operands: ClassVar[int]
    _ignored: ClassVar[frozenset[str]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        bound = self._entry.bind(args, self._heeded(kwargs))
        bound.apply_defaults()
        vars(self).update({name: _frozen(value) for name, value in bound.arguments.items()})

    def _heeded(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in kwargs.items() if name not in self._ignored}

    def _arguments(self) -> dict[str, Any]:
        state = vars(self)
        return {name: state[name] for name in self._entry.signature.parameters}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments, others = self._arguments(), []
        if len(args) == self._operands == 1 and not kwargs:
            (x,) = args
        else:
            kwargs = self._heeded(kwargs)
            given = dict(zip(self._inputs, args, strict=False)) | kwargs
            operands = self._inputs[: self._operands]
            known = {*operands} <= {*given} <= {*self._inputs}
            if not known or len(given) < len(args) + len(kwargs):
                raise ArgumentError(f"{self!r} is called with ({', '.join(self._inputs)})")
            x, *others = (given.pop(name) for name in operands)
            arguments |= given
        x = as_input(x, self._inputs[0])
        return self._translate(x.shape, (), arguments).run(x, *others)

    def __repr__(self) -> str:
        parameters = self._entry.signature.parameters
        chosen = (
            f"{name}={value!r}"
            for name, value in self._arguments().items()
            if value != parameters[name].default
        )
        return f"{type(self).__name__}({', '.join(chosen)})"


@dataclass(frozen=True)
class Api:
    """Makes one framework's public names. `operand` is its word for the input."""

    framework: str
    operand: str
    aliases: Mapping[str, str] = field(default_factory=dict)  # other spellings of keywords
    ignored: frozenset[str] = frozenset()  # keywords of every layer that change no result

    def _identity(self, name: str, translator: Function) -> dict[str, Any]:
        return {
            "__name__": name,
            "__qualname__": name,
            "__module__": f"cenote.compat.{self.framework}",
            "__doc__": translator.__doc__,
        }

    def function(
        self, name: str, translator: Function, rank: int | None = None, others: Sequence[str] = ()
    ) -> Function:
        """`others` names the operands after the input."""
        operands = (self.operand, *others)
        function = _function(Entry(self.framework, name, translator, rank, operands, self.aliases))
        for attribute, value in self._identity(name, translator).items():
            setattr(function, attribute, value)
        return function

    def layer(
        self,
        name: str,
        translator: Function,
        rank: int,
        others: Sequence[str] = (),
        late: Sequence[str] = (),
    ) -> type[Layer]:
        """`late` names the arguments that a call may give as well, after its operands."""
        entry = Entry(self.framework, name, translator, rank, (), self.aliases)
        members = {
            "_entry": entry,
            "_translate": staticmethod(entry.remembering()),
            "_inputs": (self.operand, *others, *late),
            "_operands": 1 + len(others),
            "_ignored": self.ignored,
            "__signature__": entry.signature,
        }
        return type(name, (Layer,), self._identity(name, translator) | members)

    def functions(self, pattern: str, translator: Function, **options: Any) -> list[Function]:
        """The function for ranks 1, 2 and 3, each with its number at the {} in `pattern`."""
        return [self.function(pattern.format(rank), translator, rank, **options) for rank in RANKS]

    def layers(self, pattern: str, translator: Function, **options: Any) -> list[type[Layer]]:
        """As `functions`."""
        return [self.layer(pattern.format(rank), translator, rank, **options) for rank in RANKS]
