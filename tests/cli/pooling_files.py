"""What the tests of `cenote pool`'s formats share."""

import warnings

import numpy as np

import cenote
from tests.cli.invoking import invoke


def pool(line):
    """Run it, and give its notes."""
    with warnings.catch_warnings(record=True, action="always") as notes:
        result = invoke("pool", *line.split(), "--device", "reference")
    assert (result.exit_code, result.output) == (0, "")
    return " ".join(str(note.message) for note in notes if note.category is UserWarning)


def refusal(line, folder):
    """The one message of a run that must change no file."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    before, result = contents(), invoke("pool", *line.split(), "--device", "reference")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert contents() == before
    return result.stderr


def noise(shape, dtype="uint16"):
    values = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 120, shape)
    return (values - 60 * (np.dtype(dtype).kind in "if")).astype(dtype)


def halved(x, axes):
    return cenote.avg_pool(x, 2, axes=axes, keep_dtype=True, device="reference")


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)
