import itertools

import pytest

from cenote.sizes import most
from cenote.sizes.regions import LARGEST, Coverage, Region, WideRecord

CODE = {
    "strides": lambda h, w: (h // 2 >= 1, h % 8 == 0, (w + 1) // 2 * 2 == w),
    "far": lambda h, w: (100_000 < h // 3 < 100_002, w == LARGEST),
    "reals": lambda h, w: (h * 0.3 > 5, most(w - 7, 0) / 2 < 1),
    "joined": lambda h, w: (h == w, h * w > 10**6),
}
SIDES = (1, 2, 3, 7, 8, 9, 16, 17, 100, 300_003, LARGEST)


def traced(code, point):
    record = WideRecord()
    return code(*map(record.new_size, "hw", point)), Region(record)


@pytest.mark.parametrize("code", CODE.values(), ids=CODE)
def test_covering_all_sizes_finds_every_path(code):
    found = [traced(code, (16, 12))]
    coverage = Coverage(found[0][1])
    while point := coverage.gap():
        found.append(traced(code, point))
        coverage.add(found[-1][1])
        assert len(found) < 40
    assert not coverage.unmet()
    for point in itertools.product(SIDES, SIDES):
        assert {path for path, region in found if region.holds(point)} == {code(*point)}


def test_a_value_that_no_sizes_were_found_for_is_reported():
    coverage = Coverage(traced(lambda h, w: h * w == 1009 * 1013, (16, 12))[1])
    assert (coverage.gap(), coverage.unmet()) == (None, {0, 1})
