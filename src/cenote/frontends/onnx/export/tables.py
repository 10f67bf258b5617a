"""Tables of positions and weights: constants where sizes are fixed, and else ops in the file."""

from cenote.frontends.onnx.converters.operands import folded
from cenote.graph import Constant, Graph
from cenote.ops import Term


def computed(table: Term) -> Term:
    return folded(Graph([], [table])).outputs[0]


def is_all(table: Term, number: float) -> bool:
    """Whether it is known to hold only this number."""
    return isinstance(table, Constant) and bool((table.array() == number).all())
