"""From a parsed program to a graph for given inputs. Shape arithmetic folds away as it goes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from cenote.errors import CenoteError, FileError
from cenote.frontends.onnx.converters import Converter
from cenote.frontends.onnx.converters.operands import build, folded
from cenote.frontends.onnx.program import Call, Program
from cenote.graph import Constant, Graph, Input, Value, named
from cenote.graph.values import literal_numbers
from cenote.ops.logic import Cast
from cenote.passes.integers import to_integers
from cenote.spec import FLOAT32, DType, compute_dtype, is_float
from cenote.support.limits import enough_memory, require_memory


class Tensor(NamedTuple):
    """A value, and the dtype that the file gives it: a 16-bit float is held as float32."""

    value: Value
    dtype: DType

    @classmethod
    def of(cls, value: Value) -> Tensor:
        return cls(_cast(value, compute_dtype(value.dtype)), value.dtype)

    def declared(self) -> Value:
        return _cast(self.value, self.dtype)


Scope: TypeAlias = MutableMapping[str, Tensor]


def _cast(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else build(Cast(dtype), value)


class blaming:  # a class, as a generator would cost more than many a converter
    """Errors in this block name the node."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            return
        node = f"node {self._call.name!r} ({self._call.op_type})"
        if isinstance(error, CenoteError):
            error.args = (f"{node}: {error}",)
        # Converters check what an exporter or a user can get wrong, not all that damage can.
        elif isinstance(
            error, ArithmeticError | AttributeError | LookupError | TypeError | ValueError
        ):
            raise FileError(f"{node} is malformed ({error}); export the model again") from error


def graph_of(
    program: Program, inputs: Sequence[Input], values: Sequence[Value], *, literal: bool
) -> Graph:
    """The graph from `inputs` to the program's outputs, where its own inputs are `values`."""
    scope = dict(zip(program.inputs, map(Tensor.of, values), strict=True))
    outputs = convert(program, scope, literal=literal)
    return to_integers(Graph(inputs, [tensor.declared() for tensor in outputs]))


def convert(program: Program, scope: Scope, *, literal: bool) -> list[Tensor]:
    """The program's outputs. `scope` holds its inputs, and gains every value that it names.

    `literal` follows the onnx package's own implementation where runtimes depart from it. Above
    all it rounds each 16-bit float result to its dtype, where otherwise only a Cast does.
    """
    scope.update({name: Tensor.of(value) for name, value in program.constants.items()})
    for call in program.calls:
        with blaming(call), enough_memory(), named(call.name):
            results = _call(call, scope, literal)
            results = [Tensor.of(y.declared()) for y in results] if literal else results
        scope.update(pair for pair in zip(call.outputs, results, strict=False) if pair[0])
    return [scope[name] for name in program.outputs]


def _call(call: Call, scope: Scope, literal: bool) -> list[Tensor]:
    operands = [scope.get(name) for name in call.inputs]
    if isinstance(call.target, Program):
        pairs = zip(call.target.inputs, operands, strict=False)
        results = convert(call.target, {name: x for name, x in pairs if x}, literal=literal)
    else:
        results = _apply(call.target, call, operands, scope, literal)
    if len(results) < len(call.outputs):
        raise FileError(f"it gives {len(results)} outputs, not {len(call.outputs)}")
    return results


def _apply(
    converter: Converter, call: Call, operands: Sequence[Tensor | None], scope: Scope, literal: bool
) -> list[Tensor]:
    values = [x and x.value for x in operands]
    dtypes = [x.dtype for x in operands if x]
    offered = {"dtypes": dtypes, "literal": dtypes[0] if literal and dtypes else None}
    extra = {key: value for key, value in offered.items() if key in converter.parameters}
    returned = converter.function(*values, **call.attributes, **extra)
    if isinstance(returned, Program):
        return convert(returned, ChainMap({}, scope), literal=literal)
    results: Sequence[Value] = (
        [returned] if isinstance(returned, Value) else returned[: len(call.outputs)]
    )
    for result in results:
        require_memory(result.spec, "its result")
    known = (isinstance(x, Constant) or literal_numbers(x) is not None for x in values if x)
    if any(y.node for y in results) and all(known):
        results = folded(Graph([], results)).outputs
    # A float result has the dtype of the first float operand, unless the op says otherwise.
    inherited = FLOAT32 if "dtypes" in extra else next(filter(is_float, dtypes), FLOAT32)
    return [
        Tensor(y, inherited) if y.dtype == FLOAT32 and inherited != np.float64 else Tensor.of(y)
        for y in results
    ]
