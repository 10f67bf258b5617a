"""Rules for the values that follow from free sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import Type
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.mapping import UNIT_ELEMENTS, map_views
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.free import LITERAL_DTYPES, Counting, Literal
from cenote.ops.fused import Formula
from cenote.ops.logic import Cast
from cenote.sizes import is_free
from cenote.spec import FLOAT64, INT64, DType
from cenote.window import ceil_div

_DTYPES = [dtype.name for dtype in LITERAL_DTYPES]


@dataclass(frozen=True)
class Count(Kernel):
    def emit(self, k: KernelBuilder) -> None:
        with k.loop(k.begin * UNIT_ELEMENTS, k.minimum(k.end * UNIT_ELEMENTS, k["length"])) as at:
            k["y"][at] = at.to(Type.of(k["y"].dtype))


def counted(lowering: Lowering, length: int, dtype: DType) -> View:
    """0, 1, 2 and so on."""
    if not is_free(length):
        return lowering.table(np.arange(length, dtype=dtype))
    y = lowering.temporary((length,), dtype)
    lowering.call(Count(), ceil_div(length, UNIT_ELEMENTS), length, y=y, length=length)
    return y


def listed(lowering: Lowering, numbers: Sequence[float], dtype: DType) -> View:
    """A few numbers, any of which may be free."""
    if not any(map(is_free, numbers)):
        return lowering.table(np.array(numbers, dtype))
    words = lowering.words(numbers, FLOAT64 if dtype.kind == "f" else INT64)
    y = lowering.temporary(words.shape, dtype)
    map_views(lowering, Formula.single(Cast(dtype)), [words], [y])
    return y


@lowers(Counting, dtypes=_DTYPES)
def lower_counting(lowering: Lowering, node: Node) -> None:
    lowering.bind(node.output, counted(lowering, node.output.spec.size, node.output.dtype))


@lowers(Literal, dtypes=_DTYPES)
def lower_literal(lowering: Lowering, node: Node) -> None:
    op, y = node.op, node.output
    assert isinstance(op, Literal)
    lowering.bind(y, listed(lowering, op.numbers, y.dtype).reshaped(y.shape))
