"""The table of ONNX ops that cenote imports."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from cenote.frontends.onnx.converters.operands import Numbers

OLDEST_OPSET = 7

Function = TypeVar("Function", bound=Callable[..., Any])


class Converter(NamedTuple):
    """`function` takes a node's inputs by position (None if left out) and attributes by name.

    It may also ask for `opset`; for `outputs`, their number; for `dtypes`, the inputs' dtypes in
    the file, if it chooses its result's; and for `literal`, the first of those if it is to follow
    ONNX's own implementation to the letter. It returns one term, several, or a branch to take.
    An attribute that is neither among its `parameters` nor `ignored` makes the node unsupported.

    An input whose value it reads must be annotated `Numbers`. Those positions are `steering`: if
    such a value comes from the data, a stage ends before the node.
    """

    function: Callable[..., Any]
    parameters: frozenset[str]
    ignored: frozenset[str]
    steering: frozenset[int] = frozenset()


CONVERTERS: dict[str, Converter] = {}


def converter_of(function: Callable[..., Any], ignoring: Iterable[str] = ()) -> Converter:
    parameters = inspect.signature(function).parameters
    steering = [i for i, item in enumerate(parameters.values()) if item.annotation == Numbers]
    return Converter(function, frozenset(parameters), frozenset(ignoring), frozenset(steering))


def converts(*op_types: str, ignoring: Iterable[str] = ()) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(op_types, converter_of(function, ignoring)))
        return function

    return add
