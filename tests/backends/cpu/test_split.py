"""The work must divide among many more cores than run these tests."""

import numpy as np
import pytest

from cenote.backends import get_backend
from cenote.backends.cpu.backend import lower
from cenote.backends.cpu.link import MIN_TASK_CYCLES, task_count
from cenote.graph import Constant, apply, trace
from cenote.ops.convolution import Conv
from cenote.spec import FLOAT32, Spec
from cenote.window import ceil_div, make_window

# Size, inputs, outputs, kernel, stride and groups.
LAYERS = [
    (224, 3, 64, 7, 2, 1),
    (56, 64, 64, 3, 1, 1),
    (56, 128, 32, 3, 1, 1),
    (14, 512, 512, 3, 1, 1),
    (7, 512, 512, 3, 1, 1),
    (14, 256, 512, 3, 2, 1),
    (7, 2048, 512, 1, 1, 1),
    (112, 96, 96, 3, 1, 96),
    (1, 512, 4096, 1, 1, 1),
]


@pytest.mark.parametrize("threads", [16, 64])
def test_no_thread_gets_twice_its_share_of_a_layer(threads):
    get_backend("cpu")
    for size, inputs, outputs, kernel, stride, groups in LAYERS:
        conv = Conv(make_window("", (size, size), kernel, stride, kernel // 2), groups)
        shapes = (1, size, size, inputs), (outputs, kernel, kernel, inputs // groups)
        graph = trace(
            lambda x, conv=conv, shape=shapes[1]: [apply(conv, x, Constant(np.zeros(shape, "f4")))],
            [Spec(shapes[0], FLOAT32)],
        )
        for call in lower(graph, threads, {}).calls:
            tasks = task_count(call, threads)
            longest = ceil_div(tasks, threads) * ceil_div(call.units, tasks) / call.units
            fair = max(1 / threads, 2 * MIN_TASK_CYCLES / call.cycles)
            assert longest <= 2 * fair, (conv, str(call.kernel), call.units, tasks)
