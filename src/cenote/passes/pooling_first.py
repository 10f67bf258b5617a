"""An average after a 1×1 convolution goes before it, where it leaves fewer pixels to multiply."""

from dataclasses import replace

from cenote.graph import Graph, Node, Value, apply, named, rewrite
from cenote.ops.convolution import Conv
from cenote.ops.pooling import AvgPool
from cenote.sizes import hint, is_free, surely
from cenote.window import Axis


def pool_first(graph: Graph) -> Graph:
    def rule(node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        pool, layer, y = node.op, inputs[0].node, node.outputs[0]
        if not (
            isinstance(pool, AvgPool)
            and layer is not None
            and isinstance(layer.op, Conv)
            and not layer.op.strict
            and all(axis.is_identity for axis in layer.op.window)
            and len(graph.users[node.inputs[0]]) == 1
            and pool.axes == tuple(range(1, y.ndim - 1))
            and 0 < 2 * hint(y.spec.size) <= hint(inputs[0].spec.size)
            and y.dtype.itemsize >= 4
            and _keeps_a_bias(pool, y.ndim)
        ):
            return None
        x, *parameters = layer.inputs
        smaller = replace(layer.op, window=tuple(map(Axis.identity, pool.lengths)))
        pooled = apply(pool, x)
        with named(layer.name):
            return [apply(smaller, pooled, *parameters)]

    return rewrite(graph, rule)


def _keeps_a_bias(pool: AvgPool, ndim: int) -> bool:
    """Whether every window divides by the number of cells that it really holds."""
    if any(map(is_free, pool.sizes)):
        plain = (isinstance(a, Axis) and surely(a.before + a.overhang, 0) for a in pool.window)
        return not pool.skip_nan and pool.divisor is None and all(plain)
    cells = AvgPool(pool.window, pool.axes, count_padding=False).divisors(ndim)
    return not pool.skip_nan and bool(cells.all() and (pool.divisors(ndim) == cells).all())
