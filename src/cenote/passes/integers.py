"""From float ops between Dequantize and Quantize to integer ops.

Going forward, an op on dequantized values becomes a Dequantize of integers: codes where it only
moves them, 32-bit sums where it adds. A Quantize then looks back and takes those integers, which
leaves the Dequantize unused. This decides how a quantized model rounds, so it is part of the
model and runs before any backend sees the graph.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cenote.graph import Constant, Graph, Node, Value, apply, fold, rewrite
from cenote.graph.codes import Coded, Grid, per_output
from cenote.graph.graph import formula_of
from cenote.graph.values import literal, literal_numbers
from cenote.ops.activation import Clip, Relu
from cenote.ops.arithmetic import Add, Div, Maximum, Minimum, Mul, Sub
from cenote.ops.convolution import Conv
from cenote.ops.elementwise import Elementwise
from cenote.ops.free import as_dtype
from cenote.ops.fused import MAX_INSTRUCTIONS
from cenote.ops.linear import Linear
from cenote.ops.logic import Cast, Xor
from cenote.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from cenote.ops.pooling import AvgPool, MaxPool, SumPool
from cenote.ops.quantized import (
    Center,
    ConvInteger,
    Dequantize,
    Lookup,
    Quantize,
    Requantize,
    RequantizeSum,
    linear_integer,
)
from cenote.ops.reduction import Max, Mean
from cenote.ops.resize import Resize
from cenote.passes.affine import fold_affine
from cenote.passes.constants import fold_constants, scalar
from cenote.passes.layout import sink_transposes
from cenote.passes.patterns import recognize
from cenote.sizes import any_free, bounds, most, pinned, surely
from cenote.spec import CODES, FLOAT32, INT32, Array, Spec
from cenote.window import Axis, PoolAxis

_INT8, _UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
# Beyond this many codes, a sum may not fit in 32 bits.
_MOST_TERMS = 1 << 23
# Over that many, a smaller scale could come to 0.
_LEAST_SAFE_SCALE = 1e-37


def to_integers(graph: Graph, *, float_biases: bool = True) -> Graph:
    """A bias that could take a sum past 32 bits is added in float, or else keeps its layer so."""
    if not any(isinstance(node.op, Quantize | Dequantize) for node in graph.nodes):
        return graph
    for step in (fold_constants, sink_transposes, recognize, fold_affine, _unsigned):
        graph = step(graph)

    def rule(node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        if isinstance(node.op, Quantize):
            grid = Grid.of(*inputs[1:])
            codes = _encode(inputs[0], grid) if grid and grid.is_uniform else None
            return None if codes is None else [codes]
        if isinstance(node.op, Conv | Linear) and node.output.spec.size:
            y = _layer(node.op, *inputs, float_bias=float_biases)
            return None if y is None else [y]
        if isinstance(node.op, Mean):
            y = _mean(node.op, inputs[0])
            return None if y is None else [y]
        coded = _forward(node, inputs)
        return coded and [coded.real()]

    return rewrite(graph, rule)


def _keeps_values(node: Node) -> bool:
    """Whether each result is an element of the one operand, which rescaling would not change."""
    op = node.op
    if isinstance(op, MaxPool):  # a window of padding alone gives -inf
        return all(map(_always_meets_input, op.window))
    if isinstance(op, Resize):
        return op.is_nearest
    if isinstance(op, Pad):
        return op.mode != "constant"
    return isinstance(op, Reshape | Transpose | Slice | Broadcast | Max)


def _always_meets_input(axis: PoolAxis) -> bool:
    if isinstance(axis, Axis) and axis.dilation == 1 and axis.size:
        return most(axis.before, axis.overhang) < axis.kernel
    return bool(axis.spans()[1].all())


def _unsigned(graph: Graph) -> Graph:
    """The same numbers, with int8 activations held as uint8, which the kernels multiply."""
    shifted: dict[Value, Value] = {}

    def signed(codes: Value) -> list[Value]:
        value = codes.apply(Xor(), 128).astype(_INT8)
        shifted[value] = codes
        return [value]

    def raised(zero: Constant) -> Constant:
        return Constant(np.asarray(zero.array().astype(np.int16) + 128, _UINT8))

    def rule(node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        x, zero = inputs[0], inputs[-1]
        if isinstance(zero, Constant) and zero.dtype == _INT8:
            if isinstance(node.op, Quantize):
                return signed(apply(node.op, x, inputs[1], raised(zero)))
            if isinstance(node.op, Dequantize) and x in shifted:
                return [apply(node.op, shifted[x], inputs[1], raised(zero))]
        if x in shifted and _keeps_values(node):
            return signed(apply(node.op, shifted[x]))
        return None

    return rewrite(graph, rule)


def _forward(node: Node, inputs: Sequence[Value]) -> Coded | None:
    """The integers behind an op's result, if its operands have some."""
    op, x = node.op, Coded.behind(inputs[0])
    if x is None or not x.is_plain or not node.outputs[0].spec.size:
        return None
    if _keeps_values(node):
        return Coded(apply(op, x.integers), x.grid)
    if isinstance(op, Pad) and op.value == 0:
        return Coded(apply(Pad(op.pads, value=int(x.grid.zero)), x.integers), x.grid)
    if isinstance(op, Mul) and (other := Coded.behind(inputs[1])) and other.is_plain:
        return Coded.sums(x.centered() * other.centered(), x.grid.scale * other.grid.scale)
    if isinstance(op, AvgPool) and op.taps <= _MOST_TERMS:
        return _average(op, x)
    return None


def _mean(op: Mean, real: Value) -> Value | None:
    """Sums, with the count in their scale. If that is free, the plan works the scale out."""
    x, count = Coded.behind(real), op.count(real.shape)
    if x is None or not x.is_plain or not real.spec.size or count > _MOST_TERMS:
        return None
    count = pinned(count) if x.grid.scale < _LEAST_SAFE_SCALE else count
    divisor = literal([as_dtype(count, FLOAT32)], Spec((), FLOAT32))
    (scale,) = fold(Div(), [Constant(x.grid.scale), divisor])
    return apply(Dequantize(), x.centered().sum(op.axes), scale, Constant(np.zeros((), INT32)))


def _padded(op: AvgPool, x: Coded) -> tuple[AvgPool, Coded]:
    """The same sums and divisors with the pads in the codes, which needs no table for each size."""
    window = [a for a in op.window if isinstance(a, Axis) and bounds(a.after - a.overhang)[0] >= 0]
    if not (op.count_padding and any_free(op.sizes) and len(window) == len(op.axes)):
        return op, x
    pads = {axis: (a.before, a.after) for axis, a in zip(op.axes, window, strict=True)}
    if all(surely(pair, (0, 0)) for pair in pads.values()):
        return op, x
    pad = Pad(tuple(pads.get(i, (0, 0)) for i in range(x.integers.ndim)), value=int(x.grid.zero))
    window = [a._replace(size=a.before + a.size + a.after, before=0, after=0) for a in window]
    return replace(op, window=tuple(window)), Coded(apply(pad, x.integers), x.grid)


def _average(op: AvgPool, x: Coded) -> Coded | None:
    op, x = _padded(op, x)
    # Where every window is whole, one of them stands for all, at any size.
    whole = [a for a in op.window if isinstance(a, Axis) and surely(abs(a.before) + a.overhang, 0)]
    windows = (
        tuple(Axis.whole(a.kernel) for a in whole) if len(whole) == len(op.axes) else op.window
    )
    divisors = replace(op, window=windows).divisors(x.integers.ndim)
    if divisors.min() <= 0:
        return None
    inside = AvgPool(windows, op.axes, count_padding=False).divisors(x.integers.ndim)
    divisors, inside = (n.flat[0] if n.min() == n.max() else n for n in (divisors, inside))
    sums = apply(SumPool(op.window, op.axes), x.integers).astype(INT32)
    offsets = np.asarray(inside * int(x.grid.zero), INT32)
    return Coded(sums, Grid(np.asarray(x.grid.scale / np.asarray(divisors, FLOAT32)), offsets))


def _layer(
    op: Conv | Linear, real: Value, weight: Value, bias: Value | None = None, *, float_bias: bool
) -> Value | None:
    x, stored = Coded.behind(real), Coded.behind(weight)
    if x is None or not x.is_plain or not isinstance(bias, Constant | None):
        return None
    if stored is None or stored.integers.dtype.name not in CODES or not weight.spec.size:
        return None
    if (scales := per_output(stored.grid.scale, weight.shape)) is None:
        return None
    scales = x.grid.scale * scales
    if not scales.all():
        return None
    filters = stored.integers
    if filters.dtype != _INT8 or stored.grid.zero.any():
        filters = fold(Center(), [filters, Constant(stored.grid.zero)])[0]
        filters = fold(Cast(np.dtype(np.int16)), [filters])[0]
    steps, late = _in_steps(bias, scales), None
    if not _fits(x, filters, steps):
        # Quantizers give a dead channel the scale at which its bias alone just fits.
        steps, late = np.zeros_like(steps), bias
        if not (float_bias and _fits(x, filters, steps)):
            return None
    operands = filters, Constant(steps.astype(INT32)), Constant(x.grid.zero)
    if isinstance(op, Conv):
        sums = apply(ConvInteger(op), x.integers, *operands)
    else:
        sums = linear_integer(x.integers, *operands)
    y = Coded.sums(sums, scales).real()
    return y if late is None else y + late


def _in_steps(bias: Constant | None, scales: Array) -> Array:
    """The bias on the scale of the sums, in whole float64."""
    if bias is None:
        return np.zeros(len(scales))
    stored = Coded.behind(bias)
    if (
        stored
        and isinstance(stored.integers, Constant)
        and not stored.grid.zero.any()
        and np.allclose(stored.grid.scale, scales, rtol=1e-6, atol=0)
    ):
        return stored.integers.array().astype(np.float64)  # a float32 would lose its last digits
    return np.asarray(np.rint(bias.array().astype(np.float64) / scales))


def _fits(x: Coded, filters: Value, bias: Array) -> bool:
    """Whether no input can take a sum past 32 bits."""
    limits, zero = np.iinfo(x.integers.dtype), int(x.grid.zero)
    room = (2**31 - np.abs(bias)) / max(limits.max - zero, zero - limits.min)
    largest = 128 if filters.dtype == _INT8 else 255
    if np.all(largest * math.prod(filters.shape[1:]) < room):
        return True  # as nearly always, and without a look at the weights
    if not isinstance(filters, Constant):
        return False
    magnitudes = np.abs(filters.array(), dtype=np.int16)
    return bool(np.all(magnitudes.sum(tuple(range(1, filters.ndim)), np.int64) < room))


def _encode(y: Value, grid: Grid, depth: int = MAX_INSTRUCTIONS) -> Value | None:
    """The codes of `y` on `grid` in integer ops, if there are such."""
    zero = Constant(grid.zero)
    if (coded := Coded.behind(y)) and coded.grid.same_as(grid):
        return coded.integers
    if terms := _rescaled(y, grid):
        return apply(Requantize(), *terms, zero)
    if (node := y.node) is None or not depth:
        return None
    op, inputs = node.op, node.inputs
    if isinstance(op, Relu | Clip) and (codes := _encode(inputs[0], grid, depth - 1)):
        return _clamped(codes, grid, op)
    if codes := _looked_up(y, grid):
        return codes
    if isinstance(op, Add | Sub) and (a := _rescaled(inputs[0], grid)):
        if b := _rescaled(inputs[1], grid, -1 if isinstance(op, Sub) else 1):
            return apply(RequantizeSum(), *a, *b, zero)
    elif isinstance(op, Concat):
        parts = (
            _encode(x, grid, depth // 2) or apply(Quantize(), x, *grid.operands) for x in inputs
        )
        return apply(op, *parts)
    elif _keeps_values(node) and (codes := _encode(inputs[0], grid, depth - 1)):
        return apply(op, codes)
    return None


def _rescaled(y: Value, grid: Grid, sign: int = 1) -> tuple[Value, Value] | None:
    """The centred integers behind `y`, and the factor that takes them to steps of `grid`."""
    with np.errstate(over="ignore"):
        if coded := Coded.behind(y):
            ratio = np.asarray(sign * coded.grid.scale / grid.scale, FLOAT32)
            return coded.centered(), Constant(ratio)
        if y.node and isinstance(y.node.op, Dequantize):
            sums, scale, zero = y.node.inputs
            if literal_numbers(scale) is not None and sums.dtype == INT32 and scalar(zero) == 0:
                return sums, fold(Div(), [scale, Constant(np.asarray(sign * grid.scale))])[0]
    return None


def _clamped(codes: Value, grid: Grid, op: Relu | Clip) -> Value:
    """Quantizing keeps order, so a clamp can come after it. Mostly saturation has done it."""
    ends = (op.low, op.high) if isinstance(op, Clip) else (0, math.inf)
    with np.errstate(over="ignore"):
        low, high = Quantize().evaluate([np.array(ends, FLOAT32), *grid])[0].tolist()
    limits = np.iinfo(codes.dtype)
    codes = codes.apply(Maximum(), low) if low > limits.min else codes
    return codes.apply(Minimum(), high) if high < limits.max else codes


def _looked_up(y: Value, grid: Grid) -> Value | None:
    """Any function of one quantized value is a table of 256 results."""
    sources: dict[Value, Coded] = {}
    numbers: dict[Value, Array] = {}
    nodes: set[Node] = set()
    pending = [y]
    while pending:
        value = pending.pop()
        if isinstance(value, Constant) and value.spec.size == 1:
            numbers[value] = value.array().reshape(())
        elif (coded := Coded.behind(value)) and coded.is_plain and value.shape == y.shape:
            sources[value] = coded
        elif (
            value.node and isinstance(value.node.op, Elementwise) and len(nodes) < MAX_INSTRUCTIONS
        ):
            pending += () if value.node in nodes else value.node.inputs
            nodes.add(value.node)
        else:
            return None
    if len({coded.integers for coded in sources.values()}) != 1:
        return None
    codes = next(iter(sources.values())).integers
    every = np.arange(256, dtype=_UINT8).view(codes.dtype)
    for value, coded in sources.items():
        numbers[value] = Dequantize().evaluate([every, *coded.grid])[0]
    formula = formula_of(sorted(nodes, key=lambda node: node.serial), list(numbers), [y])
    (table,) = Quantize().evaluate([*formula.evaluate(list(numbers.values())), *grid])
    return apply(Lookup(), codes, Constant(table))
