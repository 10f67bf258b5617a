"""Recurrent layers: one matrix product for the inputs of all steps, and then the loop."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cenote.frontends.onnx.converters.movement import split
from cenote.frontends.onnx.converters.operands import (
    build,
    require,
    require_choice,
    reshaped,
    transposed,
)
from cenote.frontends.onnx.converters.quantized import matmul_integer
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.arithmetic import Add, Sub
from cenote.ops.linear import Linear
from cenote.ops.logic import Cast
from cenote.ops.movement import Broadcast
from cenote.ops.quantized import quantized_on_its_range
from cenote.ops.recurrent import (
    ACTIVATIONS,
    Activation,
    Direction,
    Gru,
    Lstm,
    QuantizedLstm,
    Recurrence,
    Rnn,
)
from cenote.spec import FLOAT32, INT32

# Whether each direction runs backwards.
DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

_SPELLINGS = {name.lower(): name for name in ACTIVATIONS}
_LSTM = ("Sigmoid", "Tanh", "Tanh")


def _directions(
    direction: str, usual: Sequence[str], names: Sequence[str], *lists: Sequence[float]
) -> tuple[Direction, ...]:
    """The alphas and betas in `lists` go, in order, to those activations that take one."""
    require_choice(direction, DIRECTIONS, "direction")
    sides, count, pending = DIRECTIONS[direction], len(usual), list(map(iter, lists))
    require(
        len(names) in (0, count * len(sides), count * 2),  # RNN's default names two directions
        f"activations={tuple(names)} needs {count} for each direction",
    )
    found = []
    for written in names or [*usual, *usual]:
        require_choice(name := _SPELLINGS.get(written.lower(), written), ACTIVATIONS, "activations")
        pairs = zip(pending, ACTIVATIONS[name][0], strict=False)
        found.append(Activation(name, tuple(float(next(rest, value)) for rest, value in pairs)))
    return tuple(
        Direction(backwards, tuple(found[side * count : (side + 1) * count]))
        for side, backwards in enumerate(sides)
    )


def _halves(bias: Term) -> list[Term]:
    """The input's and the state's."""
    require(bias.ndim == 2, f"the bias has shape {bias.shape}; it needs 2 axes")
    return split(bias, axis=1, outputs=2)


def _summed(bias: Term | None) -> Term | None:
    return bias and build(Add(), *_halves(bias))


def _projected(x: Term, w: Term, bias: Term | None) -> Term:
    require(x.ndim == w.ndim == 3, f"shapes {x.shape} and {w.shape} need 3 axes")
    rows = math.prod(w.shape[:2])
    biases = [] if bias is None else [reshaped(bias, (rows,))]
    return x.apply(Linear(), reshaped(w, (rows, w.shape[2])), *biases)


def _loop(
    kind: Callable[..., Recurrence],
    given: Term,
    r: Term,
    initial: Sequence[Term | None],
    vectors: Term | None,
    lengths: Term | None,
    layout: int,
    grid: Sequence[Term] = (),
) -> list[Term]:
    require(r.ndim == 3, f"the recurrent weight has shape {r.shape}; it needs 3 axes")
    op, swap = kind(has_lengths=lengths is not None), (1, 0, 2) if layout else (0, 1, 2)
    given = given.transpose(swap)
    batch = given.shape[1]
    zeros = Constant(np.zeros((), given.dtype)).broadcast_to((r.shape[0], batch, r.shape[2]))
    states = [zeros if state is None else state.transpose(swap) for state in initial]
    optional = [x for x in (vectors, lengths and lengths.astype(INT32)) if x is not None]
    y, *last = given.apply_all(op, r, *states, *optional, *grid)
    if lengths is not None:  # ONNX Runtime gives an empty sequence no state
        last = [state.where(lengths.reshape((batch, 1)) > 0, 0) for state in last]
    order = (1, 0, 2, 3) if layout else (0, 2, 1, 3)
    return [y.transpose(order), *(state.transpose(swap) for state in last)]


@converts("RNN", ignoring=["hidden_size"])
def rnn(
    x: Term,
    w: Term,
    r: Term,
    bias: Term | None = None,
    lengths: Term | None = None,
    h: Term | None = None,
    *,
    direction: str,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    layout: int = 0,
) -> list[Term]:
    sides = _directions(direction, ["Tanh"], activations, activation_alpha, activation_beta)
    kind = functools.partial(Rnn, sides, clip)
    return _loop(kind, _projected(x, w, _summed(bias)), r, [h], None, lengths, layout)


@converts("GRU", ignoring=["hidden_size"])
def gru(
    x: Term,
    w: Term,
    r: Term,
    bias: Term | None = None,
    lengths: Term | None = None,
    h: Term | None = None,
    *,
    direction: str,
    linear_before_reset: int,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    layout: int = 0,
) -> list[Term]:
    sides = _directions(direction, _LSTM[:2], activations, activation_alpha, activation_beta)
    kind = functools.partial(Gru, sides, clip, resets_product=bool(linear_before_reset))
    if not linear_before_reset:
        return _loop(kind, _projected(x, w, _summed(bias)), r, [h], None, lengths, layout)
    early, late = _halves(bias) if bias else (None, Constant(np.zeros(r.shape[:2], x.dtype)))
    return _loop(kind, _projected(x, w, early), r, [h], late, lengths, layout)


@converts("LSTM", ignoring=["hidden_size"])
def lstm(
    x: Term,
    w: Term,
    r: Term,
    bias: Term | None = None,
    lengths: Term | None = None,
    h: Term | None = None,
    c: Term | None = None,
    peepholes: Term | None = None,
    *,
    direction: str,
    input_forget: int,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    layout: int = 0,
) -> list[Term]:
    sides = _directions(direction, _LSTM, activations, activation_alpha, activation_beta)
    options: dict[str, Any] = {"has_peepholes": bool(peepholes), "coupled": bool(input_forget)}
    kind = functools.partial(Lstm, sides, clip, **options)
    return _loop(kind, _projected(x, w, _summed(bias)), r, [h, c], peepholes, lengths, layout)


def _by_output(weight: Term, scale: Term, zero: Term) -> list[Term]:
    """Codes of (D, inputs, outputs) as int8 with their outputs first, and each output's grid."""
    require(weight.ndim == 3, f"a weight has shape {weight.shape}; it needs 3 axes")
    int8, (sides, _, outputs) = np.dtype(np.int8), weight.shape
    if weight.dtype != int8:
        half = Constant(np.array(128, weight.dtype))
        weight, zero = (build(Cast(int8), build(Sub(), codes, half)) for codes in (weight, zero))
    columns = (reshaped(n, (sides, n.spec.size // sides)) for n in (scale, zero))
    return [
        transposed(weight, (0, 2, 1)),
        *(build(Broadcast((sides, outputs)), n) for n in columns),
    ]


@converts("com.microsoft.DynamicQuantizeLSTM", ignoring=["hidden_size"])
def quantized_lstm(
    x: Term,
    w: Term,
    r: Term,
    bias: Term | None,
    lengths: Term | None,
    h: Term | None,
    c: Term | None,
    peepholes: Term | None,
    w_scale: Term,
    w_zero: Term,
    r_scale: Term,
    r_zero: Term,
    *,
    direction: str = "forward",
    input_forget: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
) -> list[Term]:
    sides = _directions(direction, _LSTM, activations, activation_alpha, activation_beta)
    options: dict[str, Any] = {"has_peepholes": bool(peepholes), "coupled": bool(input_forget)}
    kind = functools.partial(QuantizedLstm, sides, clip, **options)
    (w, w_scale, w_zero), (r, *grid) = (
        _by_output(w, w_scale, w_zero),
        _by_output(r, r_scale, r_zero),
    )
    rows = w_scale.spec.size
    codes, scale, zero = quantized_on_its_range(x)
    columns = transposed(reshaped(w, (rows, w.shape[2])), (1, 0))
    sums = matmul_integer(codes, columns, zero, reshaped(w_zero, (rows,)))
    given = sums.astype(FLOAT32) * (scale * reshaped(w_scale, (rows,)))
    if total := _summed(bias):
        given = given + reshaped(total, (rows,))
    grid = [build(Cast(FLOAT32), numbers) for numbers in grid]
    return _loop(kind, given, r, [h, c], peepholes, lengths, 0, grid)
