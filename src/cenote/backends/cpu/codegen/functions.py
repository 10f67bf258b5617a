"""Elementary functions on vectors of float32 or float64, to a few units in the last place.

LLVM would turn its own into calls to libm, one a lane.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from cenote.backends.cpu.codegen.values import Type, Val

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = {32: 0.693359375, 64: float.fromhex("0x1.62e42feep-1")}
_LN2_LOW = {32: math.log(2) - 0.693359375, 64: float.fromhex("0x1.a39ef35793c76p-33")}
_NORMAL_END = 6.0  # the tail beyond it is 1e-9
_ROUNDER = 1.5 * 2**23


def _format(x: Val) -> tuple[Type, int, int]:
    """The integer type of the same width, the bits of the fraction, and the exponent's bias."""
    return (Type("i", 32), 23, 127) if x.type.bits == 32 else (Type("i", 64), 52, 1023)


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """Coefficients from the constant term up."""
    total = x.k.const(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.k.fma(total, x, coefficient)
    return total


def _reduce(x: Val) -> tuple[Val, Val]:
    """`n` and `exp(r) - 1`, where `x = n ln 2 + r`."""
    k, bits = x.k, x.type.bits
    n = k.intrinsic("roundeven", x * math.log2(math.e))
    r = k.fma(n, -_LN2_LOW[bits], k.fma(n, -_LN2_HIGH[bits], x))
    terms = range(2, 8 if bits == 32 else 14)
    return n, k.fma(r * r, polynomial(r, [1 / math.factorial(i) for i in terms]), r)


def _two_to(n: Val) -> Val:
    """For whole numbers in the normal range. The sum puts `n` into the low bits of a float."""
    integer, fraction, bias = _format(n)
    return ((n + float(2**fraction + bias)).bitcast(integer) << fraction).bitcast(n.type.scalar)


def _clamp(x: Val, low: float, high: float) -> Val:
    return x.k.minimum(high, x.k.maximum(low, x))  # NaN passes


def exp(x: Val) -> Val:
    k = x.k
    n, excess = _reduce(_clamp(x, -105, 89) if x.type.bits == 32 else _clamp(x, -746, 710))
    half = k.intrinsic("floor", n * 0.5)  # two factors reach the subnormals and infinity
    return (excess + 1) * _two_to(half) * _two_to(n - half)


def exp_of_negative(x: Val) -> Val:
    """For `x <= 0`. It gives 0 short of the subnormals, which are slow in what follows."""
    limit = -80 if x.type.bits == 32 else -700
    n, excess = _reduce(x.k.maximum(limit, x))
    scale = _two_to(n)
    return x.k.select(x < limit, 0.0, x.k.fma(scale, excess, scale))


def expm1(x: Val) -> Val:
    """For `x <= 40`, beyond which callers have no use for it."""
    n, excess = _reduce(_clamp(x, -40, 40))
    scale = _two_to(n)
    return x.k.fma(scale, excess, scale - 1)


def sigmoid(x: Val) -> Val:
    # A clamp short of the subnormals, which are slow; only beyond it is the answer exactly 0.
    limit = 87 if x.type.bits == 32 else 708
    n, excess = _reduce(_clamp(-x, -limit, limit))
    scale = _two_to(n)
    return x.k.select(x < -limit, 0.0, 1 / x.k.fma(scale, excess, scale + 1))


def tanh(x: Val) -> Val:
    t = expm1(x.k.abs(x) * -2)
    return x.k.intrinsic("copysign", t / (t + 2), x)


def log(x: Val) -> Val:
    k, bits = x.k, x.type.bits
    integer, fraction, bias = _format(x)
    tiny = x < 2.0 ** (1 - bias)
    pattern = k.select(tiny, x * 2.0**fraction, x).bitcast(integer)
    # x = m * 2**e with m within a factor of sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m + 1)).
    e = (pattern - k.const(x.type, math.sqrt(0.5)).bitcast(integer)) >> fraction
    m = (pattern - (e << fraction)).bitcast(x.type.scalar)
    n = e.to(Type("i", 32)).to(x.type) - k.select(tiny, k.const(x.type, fraction), 0)
    s = (m - 1) / (m + 1)
    series = s * polynomial(s * s, [2 / (2 * i + 1) for i in range(5 if bits == 32 else 11)])
    result = k.fma(n, _LN2_HIGH[bits], k.fma(n, _LN2_LOW[bits], series))
    result = k.select(x > 0, result, k.select(x.eq(0), k.const(x.type, -math.inf), math.nan))
    return k.select(x.eq(math.inf), x, result)


def log1p(x: Val) -> Val:
    u = x + 1
    return x.k.select(u.eq(1) | u.eq(math.inf), x, log(u) * (x / (u - 1)))  # undoes u's rounding


def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """A polynomial near the best one, in a variable that runs from -1 at `low` to 1 at `high`."""
    nodes = np.cos(np.pi * (np.arange(4 * degree) + 0.5) / (4 * degree))
    values = [function(low + (high - low) * (node + 1) / 2) for node in nodes]
    coefficients = np.linalg.lstsq(np.vander(nodes, degree + 1, increasing=True), values)[0]
    return [float(coefficient) for coefficient in coefficients]


@functools.cache
def _erf_terms(bits: int) -> tuple[float, list[float], list[float]]:
    end = 4.0 if bits == 32 else 6.0  # from here on erf rounds to 1

    taylor = [
        2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1))
        for n in range(10 if bits == 32 else 18)
    ]

    def log_tail(x: float) -> float:
        return math.log(math.erfc(x))

    def scaled_tail(reciprocal: float) -> float:
        return math.log(math.erfc(1 / reciprocal) * math.exp(reciprocal**-2) / reciprocal)

    if bits == 32:
        return end, taylor, _fit(log_tail, 1, end, 8)
    return end, taylor, _fit(scaled_tail, 1 / end, 1, 22)


@functools.cache
def _normal_terms() -> tuple[list[float], list[float]]:
    """For the base-2 logarithm of the normal tail, most exact where the tail is large; for 2**r."""
    nodes = np.cos(np.pi * (np.arange(200) + 0.5) / 200)
    points = _NORMAL_END * (1 + nodes) / 2
    tails = np.array([math.erfc(point / math.sqrt(2)) / 2 for point in points])
    weights = tails * np.maximum(points, 1) + 1e-6
    logarithm = np.polynomial.polynomial.polyfit(points, np.log2(tails), 7, w=weights)
    power = np.polynomial.polynomial.polyfit(nodes / 2, 2 ** (nodes / 2), 5)
    return logarithm.tolist(), power.tolist()


def normal_share(x: Val) -> Val:
    """The standard normal distribution function. Its error is absolute: a last place of 1."""
    k = x.k
    if x.type.bits == 64:
        return k.fma(erf(x * math.sqrt(0.5)), 0.5, 0.5)
    # Half the instructions of `erf`, which must be exact near 0 as well.
    logarithm, power = _normal_terms()
    exponent = polynomial(k.minimum(k.abs(x), _NORMAL_END), logarithm)
    shifted = exponent + _ROUNDER  # its low bits are now the nearest whole number
    fraction = polynomial(exponent - (shifted - _ROUNDER), power)
    integer = Type("i", 32)
    tail = (fraction.bitcast(integer) + (shifted.bitcast(integer) << 23)).bitcast(x.type.scalar)
    return k.select(x > 0, 1 - tail, k.select(x > -_NORMAL_END, tail, 0))


def erf(x: Val) -> Val:
    k = x.k
    end, near, far = _erf_terms(x.type.bits)
    small = x * polynomial(x * x, near)
    a = k.minimum(end, k.abs(x))
    if x.type.bits == 32:
        n, excess = _reduce(polynomial(k.fma(a, 2 / (end - 1), (end + 1) / (1 - end)), far))
        tail = (excess + 1) * _two_to(n)
    else:
        t = k.fma(1 / a, 2 * end / (end - 1), (end + 1) / (1 - end))
        tail = exp(polynomial(t, far) - a * a) / a
    return k.select(a < 1, small, k.intrinsic("copysign", 1 - tail, x))


def power(a: Val, b: Val) -> Val:
    """As C's `pow`. Worked in float64, since the logarithm's error is multiplied by `b`."""
    k, type = a.k, a.type
    a, b = (x.to(Type("f", 64)) for x in k.unify(a, b))
    magnitude = k.abs(a)
    result = exp(b * log(magnitude))
    whole = k.intrinsic("floor", b).eq(b)
    odd = whole & k.intrinsic("floor", b * 0.5).ne(b * 0.5)
    result = k.select(magnitude.eq(1) & ~b.is_nan(), 1.0, result)
    result = k.select(odd, k.intrinsic("copysign", result, a), result)
    result = k.select((a < 0) & (a > -math.inf) & ~whole, math.nan, result)
    result = k.select(b.eq(2), a * a, k.select(b.eq(1), a, result))
    return k.select(b.eq(0) | a.eq(1), 1.0, result).to(type)


def fmod(a: Val, b: Val) -> Val:
    """The remainder with `a`'s sign, by long division, in which every step is exact."""
    k = a.k
    defined = (k.abs(a) < math.inf) & (k.abs(b) > 0)
    rest, divisor = k.variable(k.select(defined, k.abs(a), 0)), k.abs(b)
    divisor = k.select(divisor <= rest.value, k.select(defined, divisor, math.nan), math.nan)
    multiple = k.variable(divisor)  # NaN in the lanes that have nothing to do
    with k.forever() as leave_if:
        fits = multiple.value * 2 <= rest.value
        leave_if(~fits.any())
        multiple.value = k.select(fits, multiple.value * 2, multiple.value)
    with k.forever() as leave_if:
        working = multiple.value >= divisor
        leave_if(~working.any())
        fits = working & (multiple.value <= rest.value)
        rest.value = k.select(fits, rest.value - multiple.value, rest.value)
        multiple.value = k.select(multiple.value > divisor, multiple.value * 0.5, math.nan)
    return k.select(defined, k.intrinsic("copysign", rest.value, a), math.nan)
