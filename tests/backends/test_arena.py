import itertools

from cenote.backends.arena import Lifetime, assign_offsets


def test_blocks_that_live_together_never_overlap(rng):
    for _ in range(50):
        blocks = [
            Lifetime(int(rng.integers(1, 999)), *sorted(rng.integers(20, size=2)))
            for _ in range(30)
        ]
        offsets, total = assign_offsets(blocks, 64)
        assert all(
            at % 64 == 0 and at + block.nbytes <= total
            for at, block in zip(offsets, blocks, strict=True)
        )
        for (i, a), (j, b) in itertools.combinations(zip(offsets, blocks, strict=True), 2):
            assert a.last < b.first or b.last < a.first or i + a.nbytes <= j or j + b.nbytes <= i


def test_a_chain_needs_room_for_two():
    assert assign_offsets([Lifetime(128, step, step + 1) for step in range(50)], 64)[1] == 256
