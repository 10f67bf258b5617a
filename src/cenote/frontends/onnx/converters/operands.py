"""What converters share: reading constant operands, axes, and the two layouts."""

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from cenote.errors import ArgumentError, UnsupportedError
from cenote.graph import Constant, Graph, Input, Value, fold, rewrite
from cenote.graph.values import literal, literal_numbers
from cenote.ops import Op, Order, Term
from cenote.ops.free import Counting
from cenote.ops.movement import Reshape, Transpose
from cenote.sizes import is_free, surely
from cenote.spec import INT64, Array, DType, Spec
from cenote.support.limits import MAX_NODES, require_memory

# Many attributes became inputs in a later opset, so a converter gets either.
Numbers: TypeAlias = Term | Sequence[float] | float | None


def build(op: Op, *inputs: Term) -> Value:
    """The op's one result: a constant, if its operands are."""
    (result,) = fold(op, inputs)  # type: ignore[arg-type]
    return result


def folded(graph: Graph) -> Graph:
    return rewrite(graph, lambda node, inputs: fold(node.op, inputs))


def _settled(value: Term, role: str, most: float) -> Value:
    """A constant or a literal that equals an operand which decides the graph's form."""
    assert isinstance(value, Value)
    if not isinstance(value, Constant):
        (value,) = folded(Graph([], [value])).outputs
    if not isinstance(value, Constant) and literal_numbers(value) is None:
        value = _pinned(value, role)
    require(value.spec.size <= most, f"{role} has shape {value.shape}; it needs a list")
    return value


def _pinned(value: Value, role: str) -> Constant:
    """A value that follows from free sizes alone, for just the sizes that they have now."""
    nodes, arrays = Graph([], [value]).nodes, dict[Value, Array]()
    if any(isinstance(x, Input) for x in (value, *(x for node in nodes for x in node.inputs))):
        raise UnsupportedError(f"{role} depends on the data; export it as a constant")
    for node in nodes:
        operands = [x.array() if isinstance(x, Constant) else arrays[x] for x in node.inputs]
        arrays.update(zip(node.outputs, node.op.evaluate(operands), strict=True))
    return Constant(arrays[value])


def known(value: Term, role: str, most: float = MAX_NODES) -> Array:
    """The array of an operand that decides the graph's form."""
    value = _settled(value, role, most)
    return (value if isinstance(value, Constant) else _pinned(value, role)).array()


def numbers(value: Numbers, role: str) -> tuple[Any, ...]:
    """An attribute or a constant input as a tuple, which is empty if it was left out."""
    if isinstance(value, Term):
        value = _settled(value, role, MAX_NODES)
        free = literal_numbers(value)
        return tuple((known(value, role) if free is None else free).ravel().tolist())
    return () if value is None else tuple(value) if isinstance(value, Sequence) else (value,)


def integers(value: Numbers, role: str) -> tuple[int, ...]:
    found = numbers(value, role)
    require(all(isinstance(n, int) for n in found), f"{role}={found} must be whole numbers")
    return found


def number(value: Numbers, role: str, default: Any = None) -> Any:
    found = numbers(value, role) or (default,)
    require(len(found) == 1 and found[0] is not None, f"{role}={found} must be one number")
    return found[0]


def int64(value: Any) -> Value:
    """From an array, a number or a list of numbers."""
    if isinstance(value, tuple | list) and any(map(is_free, value)):
        return literal(value, Spec((len(value),), INT64))
    return literal([value], Spec((), INT64)) if is_free(value) else Constant(np.array(value, INT64))


def counting(size: int, axis: int, ndim: int, dtype: DType = INT64) -> Term:
    """0, 1, 2 and so on along one of `ndim` axes."""
    require_memory(Spec((size,), dtype), "its result")
    numbers = build(Counting(size), Constant(np.zeros((), dtype)))
    return reshaped(numbers, (size, *[1] * (ndim - axis - 1)))


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ArgumentError(problem)


def require_choice(value: str, choices: Collection[str], role: str) -> None:
    if value not in choices:
        raise UnsupportedError(f"{role}={value!r} is unknown; use one of {tuple(choices)}")


def axis_of(axis: int, ndim: int) -> int:
    require(-ndim <= axis < ndim, f"axis={axis} is out of range; use {-ndim} to {ndim - 1}")
    return axis % ndim


def axes_of(axes: Numbers, ndim: int) -> tuple[int, ...]:
    found = tuple(axis_of(axis, ndim) for axis in integers(axes, "axes"))
    require(len(set(found)) == len(found), f"axes={found} names an axis twice")
    return found


def spatial_axes(x: Term) -> tuple[int, ...]:
    require(x.ndim >= 2, f"the input has shape {x.shape}; it needs (batch, channels, ...)")
    return tuple(range(2, x.ndim))


def reshaped(x: Term, shape: Sequence[int]) -> Term:
    """`x.reshape`, at once if `x` is a constant."""
    return x if surely(tuple(shape), x.shape) else build(Reshape(tuple(shape)), x)


def transposed(x: Term, order: Order) -> Term:
    """`x.transpose`, at once if `x` is a constant."""
    return x if order == tuple(range(x.ndim)) else build(Transpose(order), x)


def channels_last(x: Term) -> Term:
    return transposed(x, (0, *spatial_axes(x), 1))


def channels_first(x: Term) -> Term:
    return transposed(x, (0, x.ndim - 1, *range(1, x.ndim - 1)))
