"""Sine, cosine and arctangent on vectors, to a few units in the last place at any magnitude."""

import functools
import math

from cenote.backends.cpu.codegen.functions import polynomial
from cenote.backends.cpu.codegen.values import F64, I32, U64, Val

# A piece of 2/π times half of a float64, or a whole float32, is exact in float64.
_PIECE_BITS = 26
# Below this, the first pieces leave an error far under the last place.
_USUAL_ANGLE = 2.0**20
# Later pieces would underflow, so their exponents are raised by this and the angle's lowered.
_RAISE = 200


@functools.cache
def _digits() -> list[int]:
    """2/π in pieces, far enough for the largest float64. π is from Machin's formula."""
    count, one = 44, 1 << 1200

    def arccot(n: int) -> int:
        return sum((-1) ** i * (one // (n ** (2 * i + 1) * (2 * i + 1))) for i in range(260))

    bits = (one << count * _PIECE_BITS) // (8 * arccot(5) - 2 * arccot(239))
    return [(bits >> i * _PIECE_BITS) % 2**_PIECE_BITS for i in reversed(range(count))]


def _quarter_turns(x: Val) -> tuple[Val, Val]:
    """`n` and `r`, where `x` is `n` quarter turns, some whole ones, and `|r| <= π/4`."""
    k, wide = x.k, x.to(F64)
    high = (wide.bitcast(U64) & -(2 ** (_PIECE_BITS + 1))).bitcast(F64)
    parts, usual, most = (
        ([wide], 4, 8) if x.type.bits == 32 else ([high, wide - high], 6, len(_digits()))
    )
    turns, rest = (k.variable(k.const(wide.type, 0)) for _ in range(2))

    def add(numbers: range, raised: int) -> None:
        pieces = (math.ldexp(_digits()[i], raised - (i + 1) * _PIECE_BITS) for i in numbers)
        for term in (part * piece for piece in pieces for part in parts):
            total = rest.value + (term - 4 * k.intrinsic("roundeven", term * 0.25))
            whole = k.intrinsic("roundeven", total)
            turns.value, rest.value = turns.value + whole, total - whole

    add(range(usual), 0)
    with k.when((k.abs(x) > _USUAL_ANGLE).any()):
        # Only in their own lanes, so that a result does not depend on its neighbours.
        parts = [k.select(k.abs(x) > _USUAL_ANGLE, part * 2.0**-_RAISE, 0) for part in parts]
        add(range(usual, most), _RAISE)
    return turns.value.to(I32), (rest.value * (math.pi / 2)).to(x.type)


def _sine(x: Val, lead: int) -> Val:
    """Of an angle `lead` quarter turns on."""
    k, (n, r) = x.k, _quarter_turns(x)
    terms = range(6 if x.type.bits == 32 else 10)
    odd, even = (
        polynomial(r * r, [(-1) ** i / math.factorial(2 * i + first) for i in terms])
        for first in (1, 0)
    )
    y = k.select((n + lead & 1).eq(0), r * odd, even)
    return k.select((n + lead & 2).eq(0), y, -y)


def sin(x: Val) -> Val:
    return x.k.select(x.k.abs(x) < 2.0**-27, x, _sine(x, 0))


def cos(x: Val) -> Val:
    return _sine(x, 1)


def atan(x: Val) -> Val:
    """The angle is taken from the nearest of 0, π/4 and π/2, which leaves at most π/8."""
    k, a, near = x.k, x.k.abs(x), math.tan(math.pi / 8)
    steep, flat = a > 1 / near, a < near
    t = k.select(flat, a, k.select(steep, -1, a - 1)) / k.select(flat, 1, k.select(steep, a, a + 1))
    start = k.select(flat, 0, k.select(steep, k.const(x.type, math.pi / 2), math.pi / 4))
    terms = range(9 if x.type.bits == 32 else 21)
    series = polynomial(t * t, [(-1) ** i / (2 * i + 1) for i in terms])
    return k.intrinsic("copysign", k.fma(t, series, start), x)
