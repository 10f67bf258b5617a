"""One ONNX graph for many input sizes, from the graphs that a source gives for a few of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cenote.frontends.onnx.converters.operands import int64
from cenote.frontends.onnx.export.native import Native, native
from cenote.graph import Constant, Graph, Node, Value, apply_all, rewrite
from cenote.ops import Term
from cenote.spec import FLOAT32, INT64, Spec
from cenote.window import Axis

# What is added to a size to see what depends on it. The first two change its parity after every
# halving, and some networks take only multiples of 32.
STEPS = (31, 33, 64, 128)


def _native(node: Node) -> Native:
    assert isinstance(node.op, Native)
    return node.op


def _reshape(variants: Sequence[Node], x: Value) -> Sequence[Term] | None:
    """Each size is a number, or one of the input's. One may be whatever remains."""
    y, places, numbers = variants[0].output, list[int](), list[int]()
    known = list(zip(*(node.inputs[0].shape for node in variants), strict=True))
    wanted = list(zip(*(node.output.shape for node in variants), strict=True))
    varying = [sizes for sizes in wanted if len(set(sizes)) > 1]
    for sizes in wanted:
        if len(varying) > 1 and sizes in varying and sizes in known:
            places.append(known.index(sizes))
        else:
            places.append(x.ndim + len(numbers))
            numbers.append(-1 if sizes in varying else sizes[0])
    if numbers.count(-1) > 1 or 0 in numbers:
        return None
    if min(places) >= x.ndim:
        return [native("Reshape", y.spec, x, int64(numbers))]
    shape = native("Shape", Spec((x.ndim,), INT64), x)
    shape = native("Concat", Spec((x.ndim + len(numbers),), INT64), shape, int64(numbers), axis=0)
    shape = native("Gather", Spec((y.ndim,), INT64), shape, int64(places))
    return [native("Reshape", y.spec, x, shape)]


def _resize(variants: Sequence[Node], x: Value, unused: Value) -> Sequence[Term] | None:
    ratios = {tuple(np.divide(node.output.shape, node.inputs[0].shape)) for node in variants}
    scales = np.array(ratios.pop(), FLOAT32)
    if ratios or (scales % 1).any():
        return None
    return apply_all(variants[0].op, x, unused, Constant(scales))


def _rounded_up(variants: Sequence[Node], x: Value) -> Sequence[Term] | None:
    """Rounding up is rounding down with a wider pad at the end, which never wins a maximum."""
    op = _native(variants[0])
    options = dict(op.attributes)
    pads = np.max([dict(_native(node).attributes)["pads"] for node in variants], axis=0).tolist()
    geometry = options["kernel_shape"], options["strides"], options["dilations"]
    rank = len(pads) // 2
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    for node in variants:
        window = map(Axis.padded, node.inputs[0].shape[2:], *geometry, pairs)
        same_start = dict(_native(node).attributes)["pads"][:rank] == tuple(pads[:rank])
        if not same_start or tuple(axis.length for axis in window) != node.output.shape[2:]:
            return None
    return apply_all(replace(op, attributes=tuple((options | {"pads": tuple(pads)}).items())), x)


def generalised(graphs: Sequence[Graph]) -> list[Graph]:
    """The graphs with what differs between them respelled, where that makes it the same."""
    forms = [[(_native(n).op_type, n.outputs[0].ndim) for n in g.nodes] for g in graphs]
    if any(form != forms[0] for form in forms):
        return list(graphs)
    rows = list(zip(*(graph.nodes for graph in graphs), strict=True))
    variants_of = {node: (node, *row) for row in rows for node in row}

    def rule(node: Node, inputs: tuple[Value, ...]) -> Sequence[Term] | None:
        variants = variants_of[node]
        match _native(node).op_type:
            case "Reshape" if len({other.output.shape for other in variants}) > 1:
                return _reshape(variants, inputs[0])
            case "Resize":
                return _resize(variants, *inputs[:2])
            case "MaxPool" if len(node.outputs) == 1:
                return _rounded_up(variants, inputs[0])
        return None

    return [rewrite(graph, rule) for graph in graphs]
