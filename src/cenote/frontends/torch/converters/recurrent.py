"""LSTM, GRU and plain recurrent layers, as `torch.export` leaves them."""

import functools
from collections.abc import Sequence
from typing import Any

from cenote.frontends.torch.converters.movement import cat, sliced, split, transpose, unsqueeze
from cenote.frontends.torch.converters.table import converts, lacks
from cenote.ops import Term
from cenote.ops.linear import Linear
from cenote.ops.recurrent import Activation, Direction, Gru, Lstm, Recurrence, Rnn

# Each layer's op and activations, and which of PyTorch's gates is each of cenote's.
_LAYERS: dict[str, tuple[Any, tuple[str, ...], tuple[int, ...]]] = {
    "lstm": (Lstm, ("Sigmoid", "Tanh", "Tanh"), (0, 3, 1, 2)),
    "gru": (functools.partial(Gru, resets_product=True), ("Sigmoid", "Tanh"), (1, 0, 2)),
    "rnn_tanh": (Rnn, ("Tanh",), (0,)),
    "rnn_relu": (Rnn, ("Relu",), (0,)),
}


def _joined(parts: Sequence[Term]) -> Term:
    return cat(parts, dtype=parts[0].dtype)


def _stacked(parts: Sequence[Term]) -> Term:
    return _joined([unsqueeze(part, 0) for part in parts])


def _reordered(order: Sequence[int], x: Term) -> Term:
    gates = split(x, [x.shape[0] // len(order)] * len(order))
    return _joined([gates[index] for index in order])


def _layer(op: Recurrence, x: Term, states: Sequence[Term], weights: Any) -> Sequence[Term]:
    """`weights` are those of the input and of the state, then any biases, each by direction."""
    inner, recurrent, *biases = weights
    given = x.apply(Linear(), _joined(inner), *map(_joined, biases[:1]))
    vectors = []
    if isinstance(op, Gru):
        none = x.lift(0).broadcast_to((len(inner), inner[0].shape[0]))
        vectors = [_stacked(biases[1]) if biases else none]
    elif biases:
        given = given + _joined(biases[1])
    return given.apply_all(op, _stacked(recurrent), *states, *vectors)


def recurrent(name: str, x: Term, initial: Any, weights: Sequence[Term], *options: Any) -> Any:
    has_biases, layers, dropout, training, both_ways, batch_first = options
    kind, activations, order = _LAYERS[name]
    sides, each = 1 + both_ways, 2 + 2 * has_biases
    lacks("with dropout", training and dropout)
    lacks("with proj_size", len(weights) != layers * sides * each)
    op = kind(tuple(Direction(bool(i), tuple(map(Activation, activations))) for i in range(sides)))
    x, finals = transpose(x, 0, 1) if batch_first else x, []
    for layer in range(layers):
        own = [_reordered(order, w) for w in weights[layer * sides * each :][: sides * each]]
        states = [
            sliced(state, 0, layer * sides, (layer + 1) * sides)
            for state in (initial if isinstance(initial, list) else [initial])
        ]
        y, *last = _layer(op, x, states, [own[index::each] for index in range(each)])
        x = y.reshape((*y.shape[:2], sides * y.shape[-1]))
        finals.append(last)
    return [transpose(x, 0, 1) if batch_first else x, *map(_joined, zip(*finals, strict=True))]


for _name in _LAYERS:
    converts(f"{_name}.input")(functools.partial(recurrent, _name))
