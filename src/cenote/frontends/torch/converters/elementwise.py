"""Ops that work an element at a time, with PyTorch's type promotion, and their gradients."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from cenote.frontends.torch.converters.table import as_term, converts, lacks
from cenote.graph import Value
from cenote.ops import Term
from cenote.ops.activation import (
    Clip,
    Elu,
    Gelu,
    HardSigmoid,
    HardSwish,
    LeakyRelu,
    Mish,
    PRelu,
    Relu,
    Sigmoid,
    Silu,
    Softplus,
    Tanh,
)
from cenote.ops.arithmetic import (
    Abs,
    Ceil,
    Erf,
    Exp,
    Floor,
    Log,
    Log1p,
    Maximum,
    Minimum,
    Mod,
    Round,
    Sign,
    Sqrt,
)
from cenote.ops.elementwise import Elementwise, broadcast
from cenote.ops.logic import Not, Where, Xor
from cenote.ops.movement import Broadcast
from cenote.ops.trigonometry import Atan, Cos, Sin
from cenote.spec import BOOL, FLOAT32, INT64, DType, compute_dtype, is_float

Formula = Callable[..., Any]


def _unstretched(x: Any) -> Any:
    while isinstance(x, Value) and x.node and isinstance(x.node.op, Broadcast):
        x = x.node.inputs[0]
    return x


def _computed(formula: Formula, dtype: DType, operands: tuple[Any, ...], **options: Any) -> Term:
    """Expanded operands are read as they were, so that they neither cost nor choose a layout."""
    shape = broadcast(Where(), [x.shape for x in operands if isinstance(x, Term)] or [()])
    first, *others = map(_unstretched, operands)
    others = [x.astype(dtype) if isinstance(x, Term) else x for x in others]
    y: Term = formula(as_term(first, dtype), *others, **options)
    return y.broadcast_to(shape)


def pointwise(*names: str) -> Callable[[Formula], Formula]:
    """The formula gets its tensors in the result's dtype, and its other arguments as they are."""

    def add(formula: Formula) -> Formula:
        @converts(*names)
        def convert(*operands: Any, dtype: DType, **options: Any) -> Term:
            return _computed(formula, compute_dtype(dtype), operands, **options)

        return formula

    return add


def _promoted(*operands: Any) -> DType:
    """Floats beat integers, which beat bools. Within a kind, tensors with axes beat scalars."""

    def standing(x: Any) -> tuple[tuple[int, int], DType]:
        number = BOOL if isinstance(x, bool) else FLOAT32 if isinstance(x, float) else INT64
        dtype, rank = (x.dtype, 1 + bool(x.ndim)) if isinstance(x, Term) else (number, 0)
        return (2 if is_float(dtype) else int(dtype != BOOL), rank), dtype

    found = list(map(standing, operands))
    best = max(key for key, _ in found)
    return np.result_type(*(dtype for key, dtype in found if key == best))


def _comparison(name: str, formula: Formula) -> None:
    converts(name)(lambda *operands: _computed(formula, _promoted(*operands), operands))


def _plain(op: Elementwise) -> Formula:
    return lambda x, *others: x.apply(op, *others)


def _rounding(op: Elementwise) -> Formula:
    return lambda x: x.apply(op) if is_float(x.dtype) else x


def _truncated(x: Term) -> Term:
    return x.apply(Ceil()).where(x < 0, x.apply(Floor())) if is_float(x.dtype) else x


_FORMULAS: dict[str, Formula] = {
    "abs": _plain(Abs()),
    "erf": _plain(Erf()),
    "exp": _plain(Exp()),
    "log": _plain(Log()),
    "log1p": _plain(Log1p()),
    "sqrt": _plain(Sqrt()),
    "sin": _plain(Sin()),
    "cos": _plain(Cos()),
    "atan": _plain(Atan()),
    "tan": lambda x: x.apply(Sin()) / x.apply(Cos()),
    "maximum": _plain(Maximum()),
    "minimum": _plain(Minimum()),
    "remainder": _plain(Mod()),
    "fmod": _plain(Mod(truncate=True)),
    "relu": _plain(Relu()),
    "sigmoid": _plain(Sigmoid()),
    "tanh": _plain(Tanh()),
    "_prelu_kernel": _plain(PRelu()),
    "floor": _rounding(Floor()),
    "ceil": _rounding(Ceil()),
    "round.default": _rounding(Round()),
    "trunc": _truncated,
    "neg": operator.neg,
    "mul": operator.mul,
    "sign": lambda x: x.apply(Sign()).where(x.equals(x), 0),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply(Sqrt()),
    "exp2": lambda x: x.lift(2) ** x,
    "expm1": lambda x: (x * 0.5).apply(Tanh()) * (x.apply(Exp()) + 1),  # no digits lost near 0
    "log2": lambda x: x.apply(Log()) / math.log(2),
    "log10": lambda x: x.apply(Log()) / math.log(10),
    "sigmoid_backward": lambda dy, y: Sigmoid().partials(dy, y, y)[0],
    "tanh_backward": lambda dy, y: Tanh().partials(dy, y, y)[0],
    "threshold_backward": lambda dy, x, threshold: dy.lift(0).where(x <= threshold, dy),
}
for _kind in ("logical", "bitwise"):
    _FORMULAS |= {
        f"{_kind}_and": operator.and_,
        f"{_kind}_or": operator.or_,
        f"{_kind}_xor": _plain(Xor()),
        f"{_kind}_not": _plain(Not()),
    }
for _name, _formula in _FORMULAS.items():
    pointwise(_name)(_formula)

for _name in ("lt", "le", "gt", "ge"):
    _comparison(_name, getattr(operator, _name))
_comparison("eq", Term.equals)
_comparison("ne", lambda a, b: a.equals(b).apply(Not()))
_comparison("isnan", lambda x: x.equals(x).apply(Not()))
_comparison("isinf", lambda x: x.astype(_promoted(x, 0.0)).apply(Abs()).equals(math.inf))


def _activation(name: str, make: Callable[..., Elementwise]) -> None:
    """An op and its `_backward`, which takes `dy` and then the same arguments."""

    @pointwise(name)
    def forward(x: Term, *arguments: Any, **options: Any) -> Term:
        return x.apply(make(*arguments, **options))

    @pointwise(f"{name}_backward")
    def backward(dy: Term, x: Term, *arguments: Any, **options: Any) -> Term | None:
        op = make(*arguments, **options)
        return op.partials(dy, x.apply(op), x)[0]


_activation("silu", Silu)
_activation("mish", Mish)
_activation("hardswish", HardSwish)
_activation("hardsigmoid", HardSigmoid)
_activation("gelu", lambda approximate="none": Gelu(approximate == "tanh"))
_activation("hardtanh", lambda low=-1.0, high=1.0: Clip(low, high))
_activation("leaky_relu", lambda slope=0.01, is_result=False: LeakyRelu(slope))


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


@pointwise("add")
def add(a: Term, b: Any, alpha: float = 1) -> Any:
    return a + _scaled(b, alpha)


@pointwise("sub")
def sub(a: Term, b: Any, alpha: float = 1) -> Any:
    return a - _scaled(b, alpha)


@pointwise("div", "true_divide")
def div(a: Term, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode != "floor":
        return _truncated(a / b) if rounding_mode else a / b
    whole = (a - a.apply(Mod(), b)) / b
    return (a / b).where(a.lift(b).equals(0), whole.apply(Round())) if is_float(a.dtype) else whole


@pointwise("pow")
def power(x: Term, exponent: Any) -> Any:
    if isinstance(exponent, Term) or not is_float(x.dtype) or exponent not in (1, -0.5, -1, -2):
        return x**exponent
    return x if exponent == 1 else 1 / power(x, -exponent)


@pointwise("clamp")
def clamp(x: Term, min: Any = None, max: Any = None) -> Term:
    if all(bound is None or isinstance(bound, int | float) for bound in (min, max)):
        return x.apply(Clip(-math.inf if min is None else min, math.inf if max is None else max))
    x = x if min is None else x.apply(Maximum(), min)
    return x if max is None else x.apply(Minimum(), max)


@pointwise("elu")
def elu(x: Term, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    y = _scaled(x, input_scale).apply(Elu(alpha))
    return _scaled(y if input_scale == 1 else x.where(x > 0, y), scale)


@pointwise("softplus")
def softplus(x: Term, beta: float = 1, threshold: float = 20) -> Term:
    steep = _scaled(x, beta)
    return x.where(steep > threshold, _scaled(steep.apply(Softplus()), 1 / beta))


@converts("where.self")
def where(condition: Term, a: Any, b: Any, *, dtype: DType) -> Term:
    shape = broadcast(Where(), [x.shape for x in (condition, a, b) if isinstance(x, Term)])
    a, b = (as_term(_unstretched(x), dtype) for x in (a, b))
    chosen: Term = a.where(_unstretched(condition).astype(BOOL), b)
    return chosen.broadcast_to(shape)


@converts("_to_copy", "clone", "alias", "detach", "lift_fresh_copy", "convert_element_type")
def same(x: Term, *dtype_by_position: Any) -> Term:
    return x


@converts("view.dtype")
def reinterpret(x: Term, *dtype_by_position: Any, dtype: DType) -> Term:
    lacks("between two dtypes", dtype != x.dtype)
    return x


@converts("copy")
def copy(target: Term, source: Term, non_blocking: bool = False) -> Term:
    return source.astype(target.dtype).broadcast_to(target.shape)
