"""The examples, each on a few made-up images."""

import gzip
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.invoking import invoke

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), "--out", str(tmp_path)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr()

    return run


@pytest.fixture
def stripes(tmp_path, rng):
    """IDX files in which the label says which row is bright."""
    for part, count in (("train", 256), ("t10k", 100)):
        labels = rng.integers(10, size=count, dtype=np.uint8)
        images = rng.integers(40, size=(count, 28, 28), dtype=np.uint8)
        images[np.arange(count), 4 + 2 * labels] = 255
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            data = gzip.compress(header + array.tobytes())
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(data)
    return tmp_path


@pytest.mark.needs("matplotlib")
def test_fashion_mnist_learns(run, stripes):
    assert "test accuracy 100.00%" in run("fashion_mnist.py", "--data", stripes, "--epochs", 10).out
    assert Image.open(stripes / "fashion_mnist_loss.png").format == "PNG"


@pytest.mark.needs("matplotlib")
def test_autoencoder_learns(run, stripes):
    output = run("autoencoder.py", "--data", stripes, "--epochs", 10).out
    assert float(output.partition("unseen images")[2].split()[0]) < 0.05  # 0.18 for plain grey
    assert Image.open(stripes / "autoencoder_images.png").format == "PNG"


def test_missing_data_says_where_to_get_it(run, tmp_path):
    with pytest.raises(SystemExit, match="--data FOLDER"):
        run("fashion_mnist.py", "--data", tmp_path)


@pytest.mark.needs("matplotlib")
def test_a_stack_is_segmented_from_file_to_file(run, tmp_path, monkeypatch):
    def in_this_process(words, cwd, check):
        monkeypatch.chdir(cwd)
        assert invoke(*words[3:]).exit_code == 0

    monkeypatch.setattr(subprocess, "run", in_this_process)
    output = run("segment_stack.py", "--size", 128, "--epochs", 3).out
    assert float(output.partition("as they were made")[2].partition("%")[0]) > 95  # 88 if blank
    assert Image.open(tmp_path / "segment_stack.png").format == "PNG"
