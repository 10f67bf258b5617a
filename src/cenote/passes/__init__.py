"""Graph to graph, one file each. Every pass keeps the inputs, and the outputs' specs."""

from collections.abc import Callable

from cenote.graph import Graph, Node
from cenote.passes.affine import fold_affine
from cenote.passes.attention import find_attention
from cenote.passes.constants import fold_constants
from cenote.passes.exactness import mark_strict
from cenote.passes.expansion import expand
from cenote.passes.fusion import fuse
from cenote.passes.layout import sink_transposes
from cenote.passes.norms import fit_norms
from cenote.passes.patterns import recognize
from cenote.passes.pooling_first import pool_first
from cenote.passes.subpixel import to_subpixels

__all__ = ["find_attention", "fit_norms", "fuse", "mark_strict", "simplify", "to_subpixels"]


def simplify(graph: Graph, has_kernel: Callable[[Node], bool]) -> Graph:
    """What every backend wants done, short of fusion."""
    graph = expand(graph, has_kernel)
    if len(graph.nodes) <= 1 and all(x in graph.inputs for n in graph.nodes for x in n.inputs):
        return graph  # an eager call, which should not pay for passes that find nothing
    for step in (fold_constants, sink_transposes, recognize, fold_affine, pool_first):
        graph = step(graph)
    return graph
