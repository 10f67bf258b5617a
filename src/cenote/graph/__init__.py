"""The graph: values, the nodes that compute them, and sources that build graphs for a shape."""

from cenote.graph.graph import Graph, rewrite, trace, trace_formula
from cenote.graph.source import Savable, Source, numbered
from cenote.graph.values import Constant, Input, Node, Value, apply, apply_all, fold, named
from cenote.ports import Port

__all__ = [
    "Constant",
    "Graph",
    "Input",
    "Node",
    "Port",
    "Savable",
    "Source",
    "Value",
    "apply",
    "apply_all",
    "fold",
    "named",
    "numbered",
    "rewrite",
    "trace",
    "trace_formula",
]
