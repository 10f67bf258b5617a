import torch
from click.testing import CliRunner

import cenote
from cenote.cli.app import app

CALL = "tf.nn.max_pool2d(x, 2, 1, 'SAME')"


def explain(*arguments):
    return CliRunner().invoke(app, ["explain", *arguments])


def test_it_prints_the_report():
    result = explain(CALL, "--input", "7x8")
    assert (result.exit_code, result.stdout) == (0, f"{cenote.explain(CALL, (7, 8))}\n")


def test_to_prints_only_code_that_runs():
    result = explain(CALL, "--input", "2x2", "--to", "torch")
    scope = {}
    exec(result.stdout, scope)
    y = scope["pool"](-torch.arange(4.0).reshape(1, 1, 2, 2))
    assert y.flatten().tolist() == [0, -1, -2, -3]
    assert "can drop NaN" in result.stderr


def test_a_missing_translation_is_an_error():
    result = explain("F.conv1d(x, w)", "--input", "8", "--kernel", "3", "--to", "darknet")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Darknet has only 2-d convolution" in result.stderr
