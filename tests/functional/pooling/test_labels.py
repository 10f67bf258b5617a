import dask.array as da
import numpy as np
import pytest

import cenote


def pyramid_top(labels, levels=4, **options):
    for _ in range(levels):
        labels = cenote.mode_pool(labels, 2, axes=(0, 1), ceil_mode=True, **options)
    return labels


@pytest.fixture
def blobs(rng):
    """A quarter of the image, in blobs about 15 cells wide, with a label for each region."""
    smooth = rng.standard_normal((1001, 1024))
    for _ in range(3):
        smooth = cenote.avg_pool(smooth, 11, 1, "same", axes=(0, 1))
    rows, columns = np.indices(smooth.shape) // 101
    return ((smooth > np.quantile(smooth, 0.75)) * (1 + 16 * rows + columns)).astype("uint16")


def test_ties_to_the_first_keep_the_foreground_that_ties_to_the_smallest_lose(blobs):
    def kept(ties):
        return (pyramid_top(blobs, ties=ties) > 0).mean() / (blobs > 0).mean()

    assert kept("smallest") < 0.4
    assert 0.7 < kept("first") < 1.1


def test_ties_to_the_first_depend_on_neither_names_nor_memory_order_nor_chunks(blobs, rng):
    expected = pyramid_top(blobs, ties="first")
    names = rng.permutation(2**16).astype("uint16")
    np.testing.assert_array_equal(pyramid_top(names[blobs], ties="first"), names[expected])
    for twin in (np.asfortranarray(blobs), da.from_array(blobs, (333, 517))):
        np.testing.assert_array_equal(pyramid_top(twin, ties="first"), expected)


@pytest.mark.parametrize(
    ("ignore", "expected"),
    [(None, [0, 0, 9]), (0, [5, 0, 9]), (np.uint8(9), [0, 0, 0]), ([0, 9], [5, 0, 7])],
)
def test_an_ignored_label_wins_only_alone(ignore, expected):
    x = np.array([0, 0, 0, 5, 0, 0, 0, 0, 9, 9, 0, 7], "uint8")
    assert cenote.mode_pool(x, 4, axes=0, ignore=ignore).tolist() == expected


def test_ignore_is_exact_for_64_bits_and_rounded_for_floats():
    x = np.array([2**64 - 1, 2**64 - 1, 2**64 - 2], "uint64")
    assert cenote.mode_pool(x, 3, axes=0, ignore=2**64 - 1).tolist() == [2**64 - 2]
    x = np.array([-9999.9, -9999.9, 1], "float32")
    assert cenote.mode_pool(x, 3, axes=0, ignore=-9999.9).tolist() == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ties": "random"}, "ties='random' is no rule; use one of 'smallest', 'largest', 'first'"),
        ({"ignore": -1}, "ignore=-1 is no uint8 value"),
        ({"ignore": [0, 0.5]}, "ignore=0.5 is no uint8 value"),
        ({"ignore": "0"}, "ignore='0' cannot be used"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(cenote.ArgumentError, match=message):
        cenote.mode_pool(np.zeros(4, "uint8"), 2, axes=0, **options)
