"""Random arithmetic on sizes: wherever its recipe accepts other sizes, the results are Python's."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

from cenote.backends.buffers import Buffer, View
from cenote.backends.cpu.link import Ports, link
from cenote.backends.cpu.target import current_target
from cenote.native.program import Loaded
from cenote.sizes import Record, hint, least, length_of, matches, most, single, sliced, span, surely

OPERATIONS = [
    *[operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod] * 3,
    least,
    most,
    lambda a, b: -(-a // b),
    lambda a, b: a if a < b else b + 1,
    lambda a, b: a * 2 if a == b else a,
    lambda a, b: a * b // b,
    lambda a, b: abs(a) + (b >= a),
    lambda a, b: math.floor(a * 0.7) + math.ceil(a / b),
    lambda a, b: math.floor(single(a * 1.0)) - math.trunc(b / 3),
    lambda a, b: length_of(span(a, b, 3)) + length_of(span(a, b, -2)),
    lambda a, b: a if a / 4 < b * 0.3 else b,
]


def computed(seed, sizes):
    draw, values = random.Random(seed), list(sizes)
    for _ in range(14):
        a, b = (draw.choice(values) for _ in range(2))
        b = draw.choice([b, b, draw.choice([1, 2, 2, 3, 4, 6, 32, -2])])
        values.append(draw.choice(OPERATIONS)(*((a, b) if draw.random() < 0.8 else (b, a))))
    return values


def test_a_recipe_gives_pythons_numbers_or_refuses():
    accepted = 0
    for seed in range(400):
        draw = random.Random(-seed)
        first = [draw.randint(2, 40) for _ in range(2)]
        try:
            expected = computed(seed, first)
        except ZeroDivisionError:
            continue
        with Record() as record:
            results = computed(seed, record.input(first, ["a", "b"]))
            assert list(map(hint, results)) == expected
            output = View(Buffer(0), np.dtype("f4"), tuple(results), ())
            loaded = Loaded(link([], Ports([], [output]), current_target(), 1, record))
            assert loaded.program([first]), seed
            for sizes in ([draw.randint(0, 70) for _ in range(2)] for _ in range(30)):
                if program := loaded.program([sizes]):
                    accepted += 1
                    assert list(program._outputs[0][0]) == computed(seed, sizes), (seed, sizes)
    assert accepted > 2000


@pytest.mark.parametrize(
    "escape",
    [int, hash, range, np.array, float, str, lambda n: np.arange(9)[n], lambda n: np.ones(1) * n],
)
def test_whatever_takes_the_number_fixes_the_size(escape):
    with Record() as record:
        (size,) = record.input([7], ["width"])
        escape(size + 1)
        assert record.conditions() == ("width = 7",)


def test_what_holds_at_every_size_leaves_no_condition():
    with Record() as record:
        h, w = record.input([20, 30], ["h", "w"])
        assert surely(((h + 1) // 2 + 1) // 2, -(-h // 4))
        assert surely(64 * h * (w + 1) // (w + 1), h * 64)
        assert h * w >= w != 1
        assert not matches(h, 1)
        assert 0 <= (3 * h - w) % 5 < 5
        assert record.conditions() == ("h >= 1", "w >= 2")


def test_sizes_that_would_overflow_are_refused():
    with Record() as record:
        (n,) = record.input([5], ["n"])
        output = View(Buffer(0), np.dtype("f4"), (n * n * n,), ())
        loaded = Loaded(link([], Ports([], [output]), current_target(), 1, record))
    assert loaded.program([(2**20,)])
    assert loaded.program([(2**22,)]) is None


def test_slices_are_pythons():
    ends = (None, -9, -5, -2, 0, 2, 5, 9)
    for start, stop, step in itertools.product(ends, ends, (None, 2, -1, -3)):
        with Record() as record:
            (size,) = record.input((5,), ("n",))
            kept = sliced(size, slice(start, stop, step))
        assert list(kept) == list(range(5)[start:stop:step])
