"""Applying an op to whatever the caller holds.

Arrays in give arrays out. With any tensor among the operands the results are tensors, which have
a history if they need one, or stand for nodes of a graph while `cenote.compile` traces.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cenote.backends import Runnable
from cenote.backends.devices import has_own_memory, place
from cenote.errors import ArgumentError, GradientError
from cenote.ops import Op
from cenote.ops.movement import Reshape
from cenote.runtime import eager
from cenote.runtime.arrays import as_array, dense, is_dense
from cenote.settings import get_threads
from cenote.spec import Spec
from cenote.tensor.autograd import Edge, Record
from cenote.tensor.core import TensorCore, check_device
from cenote.tensor.derivative import Derivative, derivative_of
from cenote.tensor.memory import Kept, Memory
from cenote.tensor.modes import recording, tracer


def as_operand(value: Any, name: str) -> Any:
    """A tensor as it is, and anything else as an array: either has a shape and a dtype."""
    return value if isinstance(value, TensorCore) else as_array(value, name)


def apply(op: Op, *operands: Any, device: str | None = None) -> Any:
    """The one result of `op`. `device` defaults to that of the tensors, or else to "cpu"."""
    (result,) = apply_all(op, *operands, device=device)
    return result


def apply_all(op: Op, *operands: Any, device: str | None = None) -> tuple[Any, ...]:
    """Every result of `op`. A Python number takes the dtype of the first operand."""
    if device is not None:
        device = check_device(device)
    inputs, home = _gather(op, operands, device)
    if home is None:
        return tuple(eager.run(op, *inputs, device=device or "cpu"))
    if active := tracer.get():
        return active.apply_all(op, inputs)
    if type(op) is Reshape:
        return (_view(inputs[0], op.infer(inputs[0]._spec), home),)
    call, edges = _prepare(op, inputs, home)
    arrays = call.executable.run([x._data for x in inputs])
    holding = inputs[0]._holding
    results = [holding(y, spec, home) for y, spec in zip(arrays, call.results, strict=True)]
    if derivative := call.derivative:
        values = inputs + results
        kept = [(x := values[index])._memory.keep(x._data) for index in derivative.kept]
        _attach(Record(derivative, edges, kept), results)
    return tuple(results)


def move(x: TensorCore, device: str) -> Any:
    """`x` on another device, and a way back for its gradient. Only a GPU takes a copy."""
    if tracer.get():
        return x  # a compiled model runs on the one device that it is compiled for
    if not (has_own_memory(device) or has_own_memory(x._device)):
        return _view(x, x._spec, device)
    moved, root = x._holding(place(x._data, device), x._spec, device), x._root()
    if recording.get() and root._requires_grad:
        derivative = Derivative(Reshape(x.shape), [x._spec], [True], device, 1)
        _attach(Record(derivative, [root._origin or root], []), [moved])
    return moved


def apply_in_place(op: Op, x: Any, *others: Any, name: str, device: str | None = None) -> Any:
    """Replace `x` by the result of an elementwise op on it, and return it."""
    if not isinstance(x, TensorCore):
        return _overwrite_array(op, x, name, "cpu" if device is None else check_device(device))
    device = None if device is None else check_device(device)
    if device not in (None, x._device) and any(map(has_own_memory, (str(device), x._device))):
        raise ArgumentError(
            f"{name}: device={device!r} cannot change x in place on {x._device!r}; "
            "leave device out, or move x with to()"
        )
    inputs, home = _gather(op, (x, *others), device)
    assert home is not None
    (spec,) = op.results([operand._spec for operand in inputs])
    if spec != x._spec:
        raise ArgumentError(
            f"{name}: the result is {spec}, which does not fit into {x._spec}; "
            "use the form that makes a new tensor"
        )
    if active := tracer.get():
        return active.apply_in_place(op, inputs, name)
    root, memory = require_changeable(x, name), x._memory
    call, edges = _prepare(op, inputs, home)
    target, derivative = x._writable(name), call.derivative
    indices = derivative.kept if derivative else []
    kept = [
        Kept(y._data.copy(), Memory()) if y._memory is memory else y._memory.keep(y._data)
        for y in (inputs[index] for index in indices if index < len(inputs))
    ]
    operands = [y._data.copy() if _may_overlap(y, x) else y._data for y in inputs[1:]]
    call.executable.run([target, *operands], [target])
    memory.written(name)
    if derivative:
        kept += [memory.keep(target)] * (len(inputs) in indices)
        _attach(Record(derivative, edges, kept), [root])
    return x


def _may_overlap(a: TensorCore, b: TensorCore) -> bool:
    if has_own_memory(b._device):
        return a._memory is b._memory
    return np.may_share_memory(a._data, b._data)


def require_changeable(x: TensorCore, name: str) -> TensorCore:
    """The tensor that holds `x`'s history, unless that is a leaf which awaits its gradient."""
    root = x._root()
    if recording.get() and root._requires_grad and root._origin is None:
        raise GradientError(
            f"{name} would change a leaf with requires_grad=True in place; "
            "do it under cenote.no_grad(), or use the form that makes a new tensor"
        )
    return root


def _overwrite_array(op: Op, x: Any, name: str, device: str) -> Any:
    if not isinstance(x, np.ndarray) or not x.flags.writeable:
        kind = f"a {type(x).__module__}.{type(x).__name__}".replace("builtins.", "")
        kind = "read-only" if isinstance(x, np.ndarray) else kind
        raise ArgumentError(
            f"{name}: x is {kind}; pass a writable NumPy array or a cenote.Tensor, "
            f"or call {name.rstrip('_')}"
        )
    array = as_array(x, f"{name}: x")
    if is_dense(array):
        eager.run(op, array, device=device, out=[array])
    else:
        array[...] = eager.run(op, array, device=device)[0]
    return x


def _gather(op: Op, operands: Sequence[Any], device: str | None) -> tuple[list[Any], str | None]:
    """All tensors and their device, or all arrays and None."""
    inputs, first, mixed = list(operands), None, False
    for x in operands:
        if not isinstance(x, TensorCore):
            mixed = True
        elif first is None:
            first = x
        elif x._device != first._device and device is None and not tracer.get():
            raise ArgumentError(
                f"{op.name}: the operands are on {first._device!r} and {x._device!r}; "
                "move them to one device with to()"
            )
    for index, x in enumerate(operands if device else ()):
        if isinstance(x, TensorCore) and x._device != device:
            inputs[index] = move(inputs[index], str(device))
    for index, x in enumerate(operands if mixed else ()):
        if isinstance(x, TensorCore):
            continue
        is_number = index > 0 and type(x) in (int, float, bool)
        array = np.array(x, inputs[0].dtype) if is_number else as_array(x, "the input")
        if first is None:
            inputs[index] = array
            continue
        array = dense(array)
        inputs[index] = first._holding(array, Spec(array.shape, array.dtype), first._device)
        inputs[index]._memory.aliases = not is_number
    return inputs, None if first is None else device or first._device


class _Call(NamedTuple):
    executable: Runnable
    results: tuple[Spec, ...]
    derivative: Derivative | None


@functools.lru_cache(maxsize=4096)
def _compile(
    op: Op, specs: tuple[Spec, ...], needed: tuple[bool, ...], device: str, threads: int
) -> _Call:
    executable = eager.compile_op(op, specs, device, threads)
    derivative = derivative_of(op, specs, needed, device, threads) if any(needed) else None
    return _Call(executable, op.results(specs), derivative)


def _prepare(op: Op, inputs: list[TensorCore], device: str) -> tuple[_Call, list[Edge | None]]:
    edges: list[Edge | None] = []
    if recording.get():
        for x in inputs:
            root = x if x._base is None else x._base
            edges.append((root._origin or root) if root._requires_grad else None)
    specs = tuple([x._spec for x in inputs])
    needed = tuple([edge is not None for edge in edges])
    return _compile(op, specs, needed, device, get_threads()), edges


def _attach(record: Record, results: Sequence[TensorCore]) -> None:
    for index in record.derivative.tracked:
        results[index]._origin, results[index]._requires_grad = (record, index), True


def _view(x: TensorCore, spec: Spec, device: str) -> TensorCore:
    view = x._holding(x._data.reshape(spec.shape), spec, device)
    view._memory = x._memory
    x._owner()
    if recording.get():
        view._base = x._root()
    return view
