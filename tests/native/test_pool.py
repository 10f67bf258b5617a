from unittest import mock

import numpy as np
import pytest

from cenote.errors import DeviceError
from cenote.native import pool
from cenote.native.pool import aligned_bytes
from cenote.spec import FLOAT32

SHAPE = (301, 299)


def test_a_block_is_used_again_only_after_its_last_view_has_gone():
    array = pool.allocate(SHAPE, FLOAT32)
    address, view = array.ctypes.data, array.T[3:].view(np.int32)
    assert address % pool.ALIGNMENT == 0
    del array
    other = pool.allocate(SHAPE, FLOAT32)
    assert not np.shares_memory(view, other)
    del view
    assert pool.allocate(SHAPE, FLOAT32).ctypes.data == address


def test_idle_blocks_are_bounded(monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE_BYTES", 1 << 20)
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    arrays = [pool.allocate((40_000 + 1000 * n,), np.dtype("u1")) for n in range(100)]
    arrays.clear()
    assert 0 < sum(size * len(blocks) for size, blocks in pool._pool._idle.items()) <= 1 << 20


@pytest.mark.parametrize(("memory", "fresh"), [(1 << 30, 0), (8 << 20, 8)])
def test_a_job_that_repeats_keeps_its_blocks_if_they_fit(monkeypatch, memory, fresh):
    monkeypatch.setattr(pool, "MAX_IDLE_BYTES", 1 << 20)
    monkeypatch.setattr(pool, "machine_bytes", lambda: memory)
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    for _ in range(3):
        monkeypatch.setattr(pool, "aligned_bytes", spy := mock.Mock(wraps=aligned_bytes))
        saved = [pool.allocate((1 << 18,), np.dtype("u1")) for _ in range(16)]
        saved.clear()
    assert spy.call_count == fresh


def test_ever_larger_requests_leave_no_trail_of_blocks(monkeypatch):
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    for size in range(40_000, 1_000_000, 1000):
        pool.allocate((size,), np.dtype("u1"))
    assert sum(size * len(blocks) for size, blocks in pool._pool._idle.items()) < 1_700_000


def test_more_than_the_machine_has_is_refused():
    with pytest.raises(DeviceError, match="GiB"):
        pool.allocate((1 << 30, 1 << 30), FLOAT32)
