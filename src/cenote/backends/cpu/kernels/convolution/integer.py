"""8-bit layers: which instruction multiplies them, and their inputs in the form that it reads.

Bytes go into the multiplication as they are. Padding then holds the zero point, and the bias
takes back what the zero point adds to every sum.
"""

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen.dots import LEAST_LANES, Dot, byte_inputs
from cenote.backends.cpu.kernels.convolution.depthwise import slides
from cenote.backends.cpu.kernels.convolution.epilogue import Output
from cenote.backends.cpu.kernels.convolution.layer import in_two_dimensions
from cenote.backends.cpu.kernels.convolution.methods import is_stem
from cenote.backends.cpu.kernels.convolution.operands import copy_with_slack
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.kernels.convolution.rules import convolve
from cenote.backends.cpu.kernels.convolution.winograd.matrices import WHOLE_SUM_LIMIT
from cenote.backends.cpu.kernels.elementwise import streamable
from cenote.backends.cpu.kernels.mapping import map_views
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Constant, Node, Value
from cenote.ops.arithmetic import Mul, Sub
from cenote.ops.fused import Formula, Instruction, parts_of
from cenote.ops.logic import Cast
from cenote.ops.quantized import Center, ConvInteger
from cenote.spec import CODES, INT32, Array, DType
from cenote.window import Window

_INT8, _INT16, _UINT8 = np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.uint8)
# (bias, sums, zero) -> bias - sums * zero
_LESS_PRODUCT = Formula(
    (Instruction(Cast(INT32), (2,)), Instruction(Mul(), (1, 3)), Instruction(Sub(), (0, 4))), (5,)
)


def _never_saturates(weight: Array, run: int) -> bool:
    """Whether each two products of a run, with any uint8 inputs, sum to within 16 bits."""
    runs = weight.reshape(-1, run)
    sums = np.add(runs[:, 0 : run - 1 : 2], runs[:, 1::2], dtype=_INT16)
    return bool(np.abs(sums).max(initial=0) <= 128)


def _choose_dot(lowering: Lowering, weight: Value, filters: Filters, window: Window) -> Dot:
    """For a layer whose bias can take back the zero point."""
    target = lowering.target
    wide = Dot.SHORTS if target.arch == "x86_64" else Dot.PLAIN
    if not (isinstance(weight, Constant) and weight.dtype == _INT8 and filters.depth):
        return wide
    if not Dot.BYTES.saturates(target):
        return Dot.BYTES if target.arch == "x86_64" or "dotprod" in target.extensions else wide
    if filters.is_depthwise:
        return wide
    run = filters.inputs * (window[-1].kernel if is_stem(filters, window) else 1)
    safe = lowering.stored(
        (weight.key, "never saturates", run),
        lambda: np.array([_never_saturates(weight.array(), run)]),
    )
    return Dot.BYTES if safe.buffer.array else wide


def _has_small_sums(lowering: Lowering, weight: Value, filters: Filters, window: Window) -> bool:
    """Whether Winograd's method could hold them. Only the layers that it serves are looked at."""
    if not isinstance(weight, Constant) or [axis.kernel for axis in window] != [3, 3]:
        return False

    def find() -> Array:
        sizes = np.abs(weight.array(), dtype=_INT16).sum((1, 2, 3), np.int64)
        return np.array([255 * sizes.max(initial=0) < WHOLE_SUM_LIMIT])

    is_short = 255 * 128 * filters.depth < WHOLE_SUM_LIMIT
    return is_short or bool(lowering.stored((weight.key, "small sums"), find).buffer.array)


def _shifted(lowering: Lowering, x: Value, zero: View, dtype: DType, slack: int) -> Value:
    """`x - zero` in a dense array of `dtype`, with room for a word to reach past its end."""
    source = streamable(lowering, x)
    result = lowering.temporary(x.shape, dtype, slack)
    formula = Formula((Instruction(Center(), (0, 1)), Instruction(Cast(dtype), (2,))), (3,))
    map_views(lowering, formula, [source, zero.reshaped(())], [result])
    return lowering.named(result)


def _as_bytes(
    lowering: Lowering, x: Value, zero: int, dtype: DType, slack: int
) -> tuple[Value, int]:
    """`x` and its zero point in `dtype`."""
    if x.dtype != dtype:
        shift = 128 if x.dtype == _UINT8 else -128
        return _shifted(
            lowering, x, lowering.table(np.array(shift, x.dtype)), dtype, slack
        ), zero - shift
    if not slack:
        return x, zero
    return lowering.named(copy_with_slack(lowering, lowering.view(x), slack)), zero


def _sums(lowering: Lowering, weight: Constant) -> View:
    axes = tuple(range(1, weight.ndim))
    return lowering.stored((weight.key, "sums"), lambda: weight.array().sum(axes, INT32))


def _corrected(lowering: Lowering, bias: Constant, weight: Constant, zero: int) -> Constant:
    if not zero:
        return bias
    sums = _sums(lowering, weight).buffer.array
    assert sums is not None
    return Constant(bias.array() - np.int32(zero) * sums)


def _corrected_in_each_run(lowering: Lowering, bias: Value, weight: Constant, zero: Value) -> Value:
    """For a zero point that comes from the input's own range."""
    result = lowering.temporary(bias.shape, INT32)
    operands = [lowering.view(bias), _sums(lowering, weight), lowering.dense(zero).reshaped(())]
    map_views(lowering, _LESS_PRODUCT, operands, [result])
    return lowering.named(result)


@lowers(ConvInteger, dtypes=CODES)
def lower_conv_integer(lowering: Lowering, node: Node) -> None:
    op, (x, weight, bias, zero), _, _ = parts_of(node.op, node.inputs)
    assert isinstance(op, ConvInteger)
    window, filters = op.conv.window, Filters.of(weight, op.conv)
    dot = _choose_dot(lowering, weight, filters, window)
    in_bytes = dot is Dot.BYTES
    if filters.is_depthwise:  # its kernel makes its own words, from uint8
        in_bytes = (
            slides(in_two_dimensions(window), in_phases=True) and filters.groups >= LEAST_LANES
        )
    padding, overruns = 0, not filters.is_depthwise and not is_stem(filters, window)
    pads = any(axis.before > 0 or axis.overhang for axis in window)
    if (
        in_bytes
        and (isinstance(zero, Constant) or not pads)
        and isinstance(weight, Constant)
        and isinstance(bias, Constant)
    ):
        read = _UINT8 if filters.is_depthwise else byte_inputs(lowering.target)
        slack = -filters.inputs % dot.group if overruns else 0
        known = zero.array().item() if isinstance(zero, Constant) else 0
        x, padding = _as_bytes(lowering, x, known, read, slack)
        signs = read != byte_inputs(lowering.target) and dot is Dot.BYTES
        bias = _corrected(lowering, bias, weight, padding - 128 * signs)
        if not isinstance(zero, Constant):
            bias = _corrected_in_each_run(lowering, bias, weight, zero)
    else:
        x86 = lowering.target.arch == "x86_64"
        dot = Dot.SHORTS if x86 and not filters.is_depthwise else Dot.PLAIN
        x = _shifted(lowering, x, lowering.dense(zero), _INT16 if dot is Dot.SHORTS else INT32, 1)
    filters = filters._replace(dot=dot)
    strict = not _has_small_sums(lowering, weight, filters, window)
    convolve(lowering, x, filters, window, Output.of(lowering, node, bias), padding, strict=strict)
