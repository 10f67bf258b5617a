"""How far the outputs move when a value does: all values at once, in one backward pass.

The outputs are summed with random signs. The square of that sum's slope at a value is then, on
average, the share of the outputs' power that a unit of noise there becomes.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cenote.errors import GradientError
from cenote.graph import Constant, Graph, Node, Value
from cenote.ops.activation import Sigmoid
from cenote.ops.arithmetic import Mod, Sqrt
from cenote.ops.indexing import Gather
from cenote.ops.softmax import Softmax
from cenote.quant.network import TURN, VIEWS
from cenote.spec import FLOAT32, Shape, is_float

# The samples take turns among this many draws of the signs: with few outputs, one draw sees little.
DRAWS = 16
# Softens a softmax, so that the rivals of a sure answer count too.
TEMPERATURE = 2


class Slopes(dict[Value, Value]):
    def __missing__(self, x: Value) -> Value:
        return Constant(np.zeros((), x.dtype)).broadcast_to(x.shape)

    def add(self, x: Value, slope: Value | None) -> None:
        if slope is not None and not isinstance(x, Constant) and is_float(x.dtype):
            slope = slope.astype(x.dtype).reshape(x.shape)
            self[x] = self[x] + slope if x in self else slope


def slopes_of(graph: Graph) -> Slopes:
    """For `Network.run`. What a step with no slope reads, as argmax, counts as an output."""
    rng, slopes = np.random.default_rng(0), Slopes()

    def signs(shape: Shape) -> Value:
        return Constant(np.asarray(rng.integers(2, size=shape, dtype=np.int8) * 2 - 1, FLOAT32))

    def seed(y: Value) -> None:
        """At the logits, if there are any: a sure answer is flat, and would hide all noise."""
        while y.node and isinstance(y.node.op, (Sigmoid, *VIEWS)):
            y = y.node.inputs[0]
        if not is_float(y.dtype) or not y.spec.size or isinstance(y, Constant):
            return
        longest = [n if a == np.argmax(y.shape) else 1 for a, n in enumerate(y.shape)]
        turn = signs((DRAWS, *longest)).apply(Gather(0), TURN.apply(Mod(), DRAWS))
        if y.node and isinstance(softmax := y.node.op, Softmax):
            # This weighs an error as the Kullback-Leibler divergence does: by the leading classes.
            logits = y.node.inputs[0]
            shares = (logits.astype(FLOAT32) / TEMPERATURE).apply(Softmax(softmax.axis))
            draw = signs(y.shape) * turn * shares.apply(Sqrt())
            rows = y.spec.size // y.shape[softmax.axis]
            slopes.add(logits, (draw - shares * draw.sum([softmax.axis])) / math.sqrt(rows))
        else:
            size = ((wide := y.astype(FLOAT32)) * wide).sum(range(y.ndim)) + 1e-30
            slopes.add(y, signs(y.shape) * (turn / size.apply(Sqrt())))

    for y in graph.outputs:
        seed(y)
    used = {y for y in graph.outputs if not is_float(y.dtype)}
    for node in reversed(graph.nodes):
        if any(y in slopes or y in used for y in node.outputs):
            if (found := _backward(node, slopes)) is None:
                used.update(x for x in node.inputs if not is_float(x.dtype))
                for x in node.inputs:
                    seed(x)
            else:
                for x, slope in zip(node.inputs, found, strict=True):
                    slopes.add(x, slope)
    return slopes


def _backward(node: Node, slopes: Slopes) -> Any:
    """The slopes at the operands, or None where the op has none."""
    if not any(y in slopes for y in node.outputs):
        return None
    given = [slopes[y] for y in node.outputs]
    dy, y = (part[0] if len(part) == 1 else tuple(part) for part in (given, node.outputs))
    try:
        return node.op.gradient(dy, y, *node.inputs)
    except GradientError:
        return None
