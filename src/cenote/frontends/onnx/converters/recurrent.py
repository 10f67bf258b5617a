"""The LSTM and GRU that end many text recognisers, unrolled over their steps."""

from collections.abc import Callable, Sequence

import numpy as np

from cenote.errors import UnsupportedError
from cenote.frontends.onnx.converters.movement import concat, sliced, split
from cenote.frontends.onnx.converters.operands import require, require_choice, reshaped
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.activation import Sigmoid, Tanh
from cenote.ops.linear import Linear

MAX_STEPS = 4096

# From a step's projected input and the states before it, the states after it. The first is `h`.
Cell = Callable[[Term, Sequence[Term]], Sequence[Term]]


def _row(x: Term, index: int) -> Term:
    return reshaped(sliced(x, {0: range(index, index + 1)}), x.shape[1:])


def _parts(x: Term, count: int) -> list[Term]:
    return split(x, axis=-1, outputs=count)


def _biases(bias: Term | None, side: int) -> list[list[Term]]:
    """The input's and the state's, each as the last operands of a `Linear`."""
    return [[], []] if bias is None else [[half] for half in _parts(_row(bias, side), 2)]


def _unroll(
    cell_of: Callable[[int], Cell],
    x: Term,
    weights: tuple[Term, Term, Term | None],
    lengths: Term | None,
    initial: Sequence[Term | None],
    direction: str,
    layout: int,
) -> list[Term]:
    require_choice(direction, ("forward", "reverse", "bidirectional"), "direction")
    w, r, bias = weights
    require(x.ndim == w.ndim == r.ndim == 3, f"shapes {x.shape}, {w.shape}, {r.shape} need 3 axes")
    swap = (1, 0, 2) if layout else (0, 1, 2)
    x = x.transpose(swap)
    (steps, batch, _), hidden = x.shape, r.shape[-1]
    if not 0 < steps <= MAX_STEPS:
        raise UnsupportedError(f"the sequence has {steps} steps; cenote takes 1 to {MAX_STEPS}")
    zeros = Constant(np.zeros((), x.dtype)).broadcast_to((batch, hidden))
    sequences, finals = [], []
    for side in range(2 if direction == "bidirectional" else 1):
        cell, projected = cell_of(side), x.apply(Linear(), _row(w, side), *_biases(bias, side)[0])
        states = [zeros if s is None else _row(s.transpose(swap), side) for s in initial]
        order, outputs = range(steps)[:: -1 if side or direction == "reverse" else 1], {}
        for step in order:
            after = cell(_row(projected, step), states)
            outputs[step] = after[0]
            if lengths is not None:
                live = lengths.reshape((batch, 1)) > step
                outputs[step] = after[0].where(live, 0)
                after = [new.where(live, old) for new, old in zip(after, states, strict=True)]
            states = list(after)
        joined = concat(*(outputs[step] for step in range(steps)), axis=0)
        sequences.append(joined.reshape((steps, 1, batch, hidden)))
        finals.append([state.reshape((1, batch, hidden)) for state in states])
    y = concat(*sequences, axis=1).transpose((2, 0, 1, 3) if layout else range(4))
    return [y, *(concat(*sides, axis=0).transpose(swap) for sides in zip(*finals, strict=True))]


def _require_usual(activations: Sequence[str], usual: tuple[str, ...]) -> None:
    if tuple(name.lower() for name in activations) not in ((), usual, usual * 2):
        raise UnsupportedError(f"activations={activations}; cenote takes only {usual}")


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
    layout: int = 0,
) -> list[Term]:
    _require_usual(activations, ("sigmoid", "tanh", "tanh"))

    def cell_of(side: int) -> Cell:
        recurrence = [_row(r, side), *_biases(bias, side)[1]]
        peeks = None if peepholes is None else _parts(_row(peepholes, side), 3)

        def cell(projected: Term, states: Sequence[Term]) -> list[Term]:
            h, c = states
            *gates, candidate = _parts(h.apply(Linear(), *recurrence) + projected, 4)

            def gate(index: int, c: Term) -> Term:  # input, output, forget
                return (gates[index] + peeks[index] * c if peeks else gates[index]).apply(Sigmoid())

            admit = gate(0, c)
            c = (1 - admit if input_forget else gate(2, c)) * c + admit * candidate.apply(Tanh())
            return [gate(1, c) * c.apply(Tanh()), c]

        return cell

    return _unroll(cell_of, x, (w, r, bias), lengths, [h, c], direction, layout)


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
    layout: int = 0,
) -> list[Term]:
    _require_usual(activations, ("sigmoid", "tanh"))

    def cell_of(side: int) -> Cell:
        whole = [_row(r, side), *_biases(bias, side)[1]]
        thirds = list(zip(*(split(part, axis=0, outputs=3) for part in whole), strict=True))

        def cell(projected: Term, states: Sequence[Term]) -> list[Term]:
            (h,), given = states, _parts(projected, 3)
            keep, reset = (
                (h.apply(Linear(), *thirds[i]) + given[i]).apply(Sigmoid()) for i in (0, 1)
            )
            if linear_before_reset:
                memory = h.apply(Linear(), *thirds[2]) * reset
            else:
                memory = (h * reset).apply(Linear(), *thirds[2])
            return [(1 - keep) * (memory + given[2]).apply(Tanh()) + keep * h]

        return cell

    return _unroll(cell_of, x, (w, r, bias), lengths, [h], direction, layout)
