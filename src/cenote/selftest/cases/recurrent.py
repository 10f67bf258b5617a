"""The loops of recurrent layers."""

from typing import Any

import numpy as np

from cenote.ops.recurrent import Activation, Direction, Gru, Lstm, QuantizedLstm, Recurrence, Rnn
from cenote.selftest.cases.table import Cases, case, makes
from cenote.selftest.drawing import Rng, between, random_array
from cenote.spec import Array

USUAL = (Activation("Sigmoid"), Activation("Tanh"), Activation("Tanh"))
_OTHERS = (Activation("HardSigmoid", (0.2, 0.5)), Activation("Softsign"), Activation("Elu", (0.7,)))
_OPTIONS: dict[Any, dict[str, bool]] = {
    Gru: {"resets_product": True},
    Lstm: {"has_peepholes": True, "coupled": True},
}


def loop_operands(
    rng: Rng, op: Recurrence, steps: int, batch: int, hidden: int, dtype: str = "float32"
) -> list[Array]:
    """With weights so small that the loop does not amplify rounding errors."""
    sides, rows, reach = len(op.directions), op.gates * hidden, hidden**-0.5
    if op.is_quantized:
        weight = random_array(rng, (sides, rows, hidden), "int8")
        scales = between(rng, reach / 256, reach / 128, (sides, rows))
        grid = [scales, np.round(between(rng, -9, 9, (sides, rows)))]
    else:
        weight, grid = between(rng, -reach, reach, (sides, rows, hidden), dtype), []
    return [
        random_array(rng, (steps, batch, sides * rows), dtype),
        weight,
        *(between(rng, -1, 1, (sides, batch, hidden), dtype) for _ in range(op.state_count)),
        *[between(rng, -1, 1, (sides, 3 * hidden), dtype)] * op.has_vectors,
        *[rng.integers(0, steps + 1, batch, np.int32)] * op.has_lengths,
        *grid,
    ]


@makes(Rnn, Gru, Lstm, QuantizedLstm)
def _loop(kind: Any, rng: Rng, dtype: str) -> Cases:
    plain = kind((Direction(False, USUAL),))
    yield case(plain, *loop_operands(rng, plain, 2, 1, 37, dtype))
    both = (Direction(False, USUAL), Direction(True, _OTHERS))
    full = kind(both, 1.5, has_lengths=True, **_OPTIONS.get(kind, {}))
    yield case(full, *loop_operands(rng, full, 2, 7, 5, dtype))
