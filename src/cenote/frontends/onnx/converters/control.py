"""Loops and sequences, which run between stages.

These converters see only a node's attributes. Each gives the function that the node runs on arrays,
after a function for its body, if it has one.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeAlias

from cenote.frontends.onnx.converters.movement import sliced
from cenote.frontends.onnx.converters.operands import (
    Numbers,
    axis_of,
    integers,
    number,
    require,
)
from cenote.frontends.onnx.converters.table import Function, converts
from cenote.graph import Port
from cenote.ops import Term
from cenote.runtime import between
from cenote.spec import FLOAT32, Spec

Action: TypeAlias = Callable[..., between.Results]

# Whether the results of each op here are sequences. None leaves that to its body.
GIVES_SEQUENCES: dict[str, bool | None] = {}


class Body(Protocol):
    inputs: tuple[str, ...]
    declared: tuple[Port | None, ...]


def _between(op_type: str, *, sequences: bool | None) -> Callable[[Function], Function]:
    GIVES_SEQUENCES[op_type] = sequences
    return converts(op_type, ignoring=["dtype"] if op_type == "SequenceEmpty" else [])


def _unscanned(body: Body, first: int) -> list[Spec]:
    specs = []
    for port in body.declared[first:]:
        sizes = [0 if isinstance(n, str) else n for n in (port and port.shape) or ()]
        specs.append(Spec((0, *sizes), port.dtype if port else FLOAT32))
    return specs


@_between("Loop", sequences=None)
def loop(*, body: Body) -> Action:
    require(2 <= len(body.inputs) <= len(body.declared) + 1, "its body's inputs do not fit")
    return partial(between.loop, unscanned=_unscanned(body, len(body.inputs) - 1))


@_between("Scan", sequences=False)
def scan(
    *,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Sequence[int] = (),
    opset: int,
) -> Action:
    def ways(count: int, axes: Sequence[int], backwards: Sequence[int]) -> list[tuple[int, int]]:
        steps = [-1 if flag else 1 for flag in backwards or [0] * count]
        return list(zip(axes or [0] * count, steps, strict=True))

    require(0 < num_scan_inputs <= len(body.inputs), "num_scan_inputs does not fit its body")
    unscanned = _unscanned(body, len(body.inputs) - num_scan_inputs)
    return partial(
        between.scan if opset >= 9 else between.scan_batch,
        reads=ways(num_scan_inputs, scan_input_axes, scan_input_directions or directions),
        writes=ways(len(unscanned), scan_output_axes, scan_output_directions),
        unscanned=unscanned,
    )


@_between("SequenceMap", sequences=True)
def sequence_map(*, body: Body) -> Action:
    return partial(between.map_items, results=len(body.declared))


@_between("SplitToSequence", sequences=True)
def split_to_sequence(*, axis: int, keepdims: int) -> Action:
    return partial(between.split_up, axis=axis, keepdims=keepdims)


def piece(x: Term, split: Numbers, position: Numbers, *, axis: int, keepdims: int) -> Term:
    """SequenceAt of SplitToSequence, which is how PyTorch writes `chunk`, as a mere slice."""
    axis = axis_of(axis, x.ndim)
    is_list = isinstance(split, Term) and split.ndim
    lengths = integers(split, "split") if is_list else number(split, "split", 1)
    pieces = between.pieces_of(x.shape[axis], lengths)
    y = sliced(x, {axis: pieces[between.position_in(len(pieces), number(position, "position"))]})
    is_dropped = between.drops_axis(lengths, keepdims)
    return y.reshape(y.shape[:axis] + y.shape[axis + 1 :]) if is_dropped else y


@_between("ConcatFromSequence", sequences=False)
def concat_from_sequence(*, axis: int, new_axis: int) -> Action:
    return partial(between.joined, axis=axis, new_axis=new_axis)


for _name, _action, _sequences in (
    ("SequenceAt", between.item_at, False),
    ("SequenceConstruct", between.listed, True),
    ("SequenceEmpty", between.listed, True),
    ("SequenceErase", between.erased, True),
    ("SequenceInsert", between.inserted, True),
    ("SequenceLength", between.length_of, False),
):
    _between(_name, sequences=_sequences)(lambda action=_action: action)
