"""Circular and hyperbolic functions. Each is written so that no digits cancel and none overflow."""

import math

from cenote.frontends.onnx.converters.table import converts
from cenote.ops import Term
from cenote.ops.activation import Tanh
from cenote.ops.arithmetic import Abs, Exp, Log, Log1p, Sqrt
from cenote.ops.trigonometry import Atan, Cos, Sin

# From here on, 1 is lost beside a square, even in float64.
_LARGE = 2.0**28


def _with_sign_of(x: Term, magnitude: Term) -> Term:
    return (-magnitude).where(x < 0, magnitude.where(x > 0, x))


@converts("Tan")
def tan(x: Term) -> Term:
    return x.apply(Sin()) / x.apply(Cos())


@converts("Asin")
def asin(x: Term) -> Term:
    return (x / ((1 - x) * (1 + x)).apply(Sqrt())).apply(Atan())


@converts("Acos")
def acos(x: Term) -> Term:
    return ((1 - x) / (1 + x)).apply(Sqrt()).apply(Atan()) * 2


@converts("Cosh")
def cosh(x: Term) -> Term:
    root = (x.apply(Abs()) * 0.5).apply(Exp())
    return root * 0.5 * root + 0.5 / (root * root)


@converts("Sinh")
def sinh(x: Term) -> Term:
    return x.apply(Tanh()) * cosh(x)


@converts("Expm1")
def expm1(x: Term) -> Term:
    return (x * 0.5).apply(Tanh()) * (x.apply(Exp()) + 1)


def _far_or(x: Term, near: Term) -> Term:
    return near.apply(Log1p()).where(x < _LARGE, x.apply(Log()) + math.log(2))


@converts("Asinh")
def asinh(x: Term) -> Term:
    a = x.apply(Abs())
    return _with_sign_of(x, _far_or(a, a + a * a / ((a * a + 1).apply(Sqrt()) + 1)))


@converts("Acosh")
def acosh(x: Term) -> Term:
    return _far_or(x, (x - 1) + (x - 1).apply(Sqrt()) * (x + 1).apply(Sqrt()))


@converts("Atanh")
def atanh(x: Term) -> Term:
    a = x.apply(Abs())
    return _with_sign_of(x, (a * 2 / (1 - a)).apply(Log1p()) * 0.5)
