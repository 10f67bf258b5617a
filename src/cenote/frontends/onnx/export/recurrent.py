"""ONNX's recurrent layers include the product of their input, so each takes back its `Linear`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.frontends.onnx.converters.operands import build, reshaped
from cenote.frontends.onnx.converters.recurrent import DIRECTIONS
from cenote.frontends.onnx.export.codes import stored
from cenote.frontends.onnx.export.native import native_all
from cenote.graph import Constant, Graph, Node, Value, rewrite
from cenote.ops import Term
from cenote.ops.linear import Linear
from cenote.ops.movement import Concat, Transpose
from cenote.ops.recurrent import Gru, Lstm, Recurrence
from cenote.spec import Spec

_DIRECTION_NAMES = {sides: name for name, sides in DIRECTIONS.items()}


def _projection(given: Value) -> Sequence[Term]:
    """An input, a weight and perhaps a bias, whose product is `given`."""
    node = given.node
    if node and isinstance(node.op, Linear):
        return node.inputs
    if node and node.op == Transpose((1, 0, 2)):
        x, *others = _projection(node.inputs[0])
        return [x.transpose((1, 0, 2)), *others]
    return [given, Constant(np.eye(given.shape[-1], dtype=given.dtype))]


def _attributes(op: Recurrence) -> dict[str, Any]:
    activations = [each for direction in op.directions for each in direction.activations]
    found = {
        "direction": _DIRECTION_NAMES[tuple(direction.backwards for direction in op.directions)],
        "activations": tuple(each.name for each in activations),
        "activation_alpha": tuple(n for each in activations for n in each.parameters[:1]),
        "activation_beta": tuple(n for each in activations for n in each.parameters[1:]),
        "clip": op.clip,
        "input_forget": int(isinstance(op, Lstm) and op.coupled),
        "linear_before_reset": int(isinstance(op, Gru) and op.resets_product),
    }
    return {name: value for name, value in found.items() if value}


def _spell(node: Node, inputs: tuple[Value, ...]) -> Sequence[Term] | None:
    if not isinstance(op := node.op, Recurrence) or op.is_quantized:
        return None
    given, r, states, vectors, lengths, _ = op.operands(inputs)
    x, w, *bias = _projection(given)
    (steps, batch, sides, hidden), rows = node.outputs[0].shape, r.shape[1]
    zeros = Constant(np.zeros((sides, rows), x.dtype))
    early = reshaped(bias[0], (sides, rows)) if bias else zeros
    late = vectors if vectors and isinstance(op, Gru) else zeros
    y, *last = native_all(
        type(op).__name__.upper(),
        [Spec((steps, sides, batch, hidden), x.dtype), *(state.spec for state in states)],
        x,
        stored(w).reshape((sides, rows, w.shape[1])),
        r,
        build(Concat(1), early, late),
        *([lengths] if lengths else []),
        *states,
        *([vectors] if vectors and isinstance(op, Lstm) else []),
        omitted=() if lengths else (4,),
        hidden_size=hidden,
        **_attributes(op),
    )
    return [y.transpose((0, 2, 1, 3)), *last]


def spell_recurrences(graph: Graph) -> Graph:
    return rewrite(graph, _spell)
