import ctypes
import mmap

import numpy as np
import pytest

from cenote.support import spilling

pytestmark = pytest.mark.skipif(not hasattr(mmap, "MADV_DONTNEED"), reason="needs madvise")


@pytest.fixture
def arrays(rng, monkeypatch):
    monkeypatch.setattr(spilling, "LEAST_TOTAL_BYTES", 1)
    return [rng.integers(0, 99, 70_001, np.uint8), np.arange(3), rng.random((300, 401)).T]


def test_large_arrays_move_and_keep_their_values(arrays):
    spilled = list(arrays)
    spilling.spill(spilled)
    assert [isinstance(array.base, mmap.mmap) for array in spilled] == [True, False, True]
    for _ in range(2):
        for actual, expected in zip(spilled, arrays, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
            assert actual.flags.aligned
        spilling.release()


def test_on_a_full_disk_they_stay(arrays, full_disk):
    spilled = list(arrays)
    with full_disk():
        spilling.spill(spilled)
    assert all(actual is expected for actual, expected in zip(spilled, arrays, strict=True))


def test_locked_pages_stay(arrays):
    spilling.spill(arrays)
    if ctypes.CDLL(None).mlock(ctypes.c_void_p(arrays[0].ctypes.data), ctypes.c_size_t(1)):
        pytest.skip("this process may lock no memory")
    expected = arrays[0].copy()
    spilling.release()
    np.testing.assert_array_equal(arrays[0], expected)
