"""Race label pooling, integer means and rolling means against the libraries made for them.

python benchmarks/blocks.py            # everything, in about a minute
python benchmarks/blocks.py modes rolling

All run on one thread. Times are medians in milliseconds, and "×" is how many times as fast cenote
is. tinybrain's own order is Fortran's: given C's, it first copies or skips about, and
for a mode of 2×2×2 it gets the transposed view.
"""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from timing import Runner, check_agreement, describe_machine, format_table, milliseconds, race

import cenote

Cases = Iterator[tuple[str, Runner, Runner]]

HALVINGS = {(2, 2): (2048, 2048), (2, 2, 1): (512, 512, 16), (2, 2, 2): (256, 256, 64)}


def segments(shape: tuple[int, ...], dtype: str, side: int) -> np.ndarray:
    """Boxes of 200 labels. With an odd `side`, their edges cut through windows."""
    x = np.random.default_rng(0).integers(0, 200, [-(-n // side) for n in shape]).astype(dtype)
    return x[np.ix_(*(np.arange(n) // side for n in shape))]


def halvings(*dtypes: str) -> Iterator[tuple[str, np.ndarray, dict[str, tuple[int, ...]]]]:
    for dtype, kernel, order in itertools.product(dtypes, HALVINGS, "FC"):
        x = np.asarray(segments(HALVINGS[kernel], dtype, 7), order=order)
        window = {"kernel": kernel, "axes": tuple(range(x.ndim))}
        yield f"{'×'.join(map(str, kernel))} {dtype}, {order} order", x, window


def _transposed(downsample: Callable, x: np.ndarray) -> list[np.ndarray]:
    return [downsample(x.T, (2, 2, 2))[0].T]


def modes() -> Cases:
    """Labels halved, against tinybrain. Goal: 1.5×."""
    import tinybrain

    for name, x, window in halvings("uint8", "uint16", "uint32", "uint64"):
        ours = functools.partial(cenote.mode_pool, x, **window, ties="first")
        theirs = functools.partial(tinybrain.downsample_segmentation, x, window["kernel"])
        if window["kernel"] == (2, 2, 2) and x.flags.c_contiguous:  # which it would misread
            theirs = functools.partial(_transposed, theirs.func, x)
        # The two break ties differently, so it is the winners' votes that must be equal.
        cells, taps = cenote.sliding_windows(x, **window), tuple(range(-x.ndim, 0))
        votes = [(cells == np.expand_dims(y, taps)).sum(taps) for y in (ours(), theirs()[0])]
        np.testing.assert_array_equal(*votes)
        yield name, ours, theirs


def means() -> Cases:
    """The mean of uint16 back to uint16, against tinybrain. Goal: 1.5×."""
    import tinybrain

    for name, x, window in halvings("uint16"):
        ours = functools.partial(cenote.avg_pool, x, **window, keep_dtype=True)
        theirs = functools.partial(tinybrain.downsample_with_averaging, x, window["kernel"])
        assert np.isin(ours() - theirs()[0], (0, 1)).all()  # tinybrain rounds down
        yield name, ours, theirs


def count_in_a_loop(x: np.ndarray, side: int) -> np.ndarray:
    rows, columns = (range(0, n, side) for n in x.shape)
    blocks = ([x[i : i + side, j : j + side] for j in columns] for i in rows)
    return np.array([[np.bincount(block.ravel()).argmax() for block in row] for row in blocks])


def wide() -> Cases:
    """The mode of 100×100, against a loop of `numpy.bincount`. Goal: 2×."""
    for dtype, side in itertools.product(["uint8", "int32", "int64"], [37, 1]):
        x = segments((2000, 2000), dtype, side)
        ours = functools.partial(cenote.mode_pool, x, 100, axes=(0, 1))
        theirs = functools.partial(count_in_a_loop, x, 100)
        np.testing.assert_array_equal(ours(), theirs())
        yield f"{dtype} {'noise' if side == 1 else 'segments'}", ours, theirs


def rolling() -> Cases:
    """A rolling mean of 4 million numbers, against bottleneck. Goal: 1×."""
    import bottleneck

    for dtype, width in itertools.product(["float64", "float32"], [5, 20, 100, 1000, 10_000]):
        x = np.random.default_rng(0).standard_normal(4_000_000).astype(dtype)
        ours = functools.partial(cenote.avg_pool, x, width, 1, axes=0)
        theirs = functools.partial(bottleneck.move_mean, x, width)
        exact = bottleneck.move_mean(x.astype("float64"), width)  # its float32 sums drift
        check_agreement({"cenote": ours(), "peer": exact[width - 1 :]}, expected="peer")
        yield f"{dtype}, window {width}", ours, theirs


SECTIONS = {f.__name__: f for f in (modes, means, wide, rolling)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--rounds", type=int, default=5, help="more give steadier times")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    print(describe_machine("tinybrain", "bottleneck"))
    cenote.set_threads(1)
    for section in options.sections or SECTIONS:
        print(f"\n## {section}\n\n{SECTIONS[section].__doc__}\n", flush=True)
        rows = []
        for name, *runners in SECTIONS[section]():
            pair = dict(zip(("cenote", "peer"), runners, strict=True))
            ours, theirs = race(pair, rounds=options.rounds, turn=0.03, pause=0).values()
            rows.append([name, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.2f}"])
        print(format_table(["case", "cenote", "peer", "×"], rows))


if __name__ == "__main__":
    main()
