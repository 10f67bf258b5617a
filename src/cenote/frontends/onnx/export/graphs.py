"""A graph of our ops as one of ONNX's."""

from collections import Counter
from collections.abc import Callable, Sequence

from cenote.errors import UnsupportedError
from cenote.frontends.onnx.export.layers import spell_layer
from cenote.frontends.onnx.export.native import Native
from cenote.frontends.onnx.export.recurrent import spell_recurrences
from cenote.frontends.onnx.export.spellings import spell
from cenote.graph import Graph, Node, Value, rewrite
from cenote.ops import Op, Term
from cenote.ops.free import Literal
from cenote.passes.constants import fold_constants
from cenote.passes.layout import sink_transposes
from cenote.spec import Spec

_Spelling = Callable[[Op, Sequence[Spec], Sequence[Term]], Sequence[Term] | None]


def _is_spelled(node: Node) -> bool:
    return isinstance(node.op, Native | Literal)


def _respell(graph: Graph, spelling: _Spelling, after: Callable[[Node], None]) -> Graph:
    """Rewrite until nothing changes."""
    changed = False

    def rule(node: Node, inputs: tuple[Value, ...]) -> Sequence[Term] | None:
        nonlocal changed
        if _is_spelled(node):
            return None
        results = spelling(node.op, [y.spec for y in node.outputs], inputs)
        changed |= results is not None
        after(node)
        return results

    graph = rewrite(graph, rule)
    return _respell(graph, spelling, after) if changed else graph


def _layer_or_parts(op: Op, specs: Sequence[Spec], xs: Sequence[Term]) -> Sequence[Term] | None:
    return spell_layer(op, specs, xs) or (None if spell(op, specs, xs) else op.expand(*xs))


def spelled(graph: Graph, after: Callable[[Node], None]) -> Graph:
    """Only `Native` and `Literal` ops remain. `after` is told of each node as it is spelled."""
    graph = spell_recurrences(fold_constants(graph))
    graph = _respell(sink_transposes(_respell(graph, _layer_or_parts, after)), spell, after)
    if lacking := Counter(node.op.name for node in graph.nodes if not _is_spelled(node)):
        listed = ", ".join(f"{name} (×{count})" for name, count in lacking.items())
        raise UnsupportedError(f"save: these ops have no ONNX form: {listed}; leave them out")
    return graph
