"""An ATen graph as plain data, which builds cenote's graph for any sizes, without PyTorch."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cenote.errors import CenoteError, UnsupportedError
from cenote.frontends.torch.converters import CONVERTERS
from cenote.graph import named
from cenote.ops import Term
from cenote.sizes import least, most
from cenote.spec import DType

_OPERATORS = "add sub mul truediv floordiv mod pow neg pos eq ne lt le gt ge and_ or_ getitem"
# What a graph does to sizes, by the name of the Python function that it calls.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS.split()},
    **{name: getattr(math, name) for name in ("ceil", "floor", "trunc", "sqrt")},
    "round": round,
    "sym_float": lambda number: number * 1.0,  # `float` would pin a free size
    "sym_int": math.trunc,
    "sym_max": most,
    "sym_min": least,
    "sym_not": operator.not_,
    "sym_sum": sum,
    "sym_ite": lambda condition, yes, no: yes if condition else no,
    "_sym_sqrt": math.sqrt,
}
SIZES: dict[str, Callable[..., Any]] = {
    "sym_size": lambda x, dim: x.shape[dim],
    "sym_numel": lambda x: x.spec.size,
}


class Slot(NamedTuple):
    """One of a program's values. Its inputs come first, and then each instruction's result."""

    number: int


class Instruction(NamedTuple):
    op: str
    """A key of `CONVERTERS` if there are `dtypes`, and else of `ARITHMETIC` or `SIZES`."""
    arguments: Sequence[Any]
    options: Mapping[str, Any]
    dtypes: tuple[DType | None, ...]
    """Of each result."""
    layer: str
    """The module that it comes from, such as "features.0 (Conv2d)"."""

    def __str__(self) -> str:
        return f"aten.{self.op}, in {self.layer}"

    def run(self, values: Sequence[Any]) -> Any:
        def fetch(argument: Any) -> Any:
            if isinstance(argument, Slot):
                return values[argument.number]
            return list(map(fetch, argument)) if isinstance(argument, list) else argument

        arguments = list(map(fetch, self.arguments))
        if not self.dtypes:
            return (ARITHMETIC.get(self.op) or SIZES[self.op])(*arguments)
        function, takes_dtype = CONVERTERS[self.op]
        options = {name: fetch(value) for name, value in self.options.items()}
        options |= {"dtype": self.dtypes[0]} if takes_dtype else {}
        with named(self.layer.partition(" ")[0]):
            result = function(*arguments, **options)
            if isinstance(result, Term):
                return result.astype(self.dtypes[0] or result.dtype)
            pairs = zip(result, self.dtypes, strict=True)
            return [None if y is None or dtype is None else y.astype(dtype) for y, dtype in pairs]


class Program(NamedTuple):
    instructions: Sequence[Instruction]
    outputs: Sequence[Slot]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs, for inputs that are terms and numbers."""
        values = list(inputs)
        for instruction in self.instructions:
            try:
                values.append(instruction.run(values))
            except CenoteError as error:
                raise type(error)(f"{instruction}: {error}") from error
            except (TypeError, ValueError, ArithmeticError, LookupError) as error:
                # One name covers all of an op's overloads, and some have other arguments.
                message = f"{instruction}: cenote lacks it with these arguments"
                raise UnsupportedError(message) from error
        return [values[slot.number] for slot in self.outputs]
