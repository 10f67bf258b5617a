import dataclasses

import pytest

from cenote.backends import get_backend, registry
from cenote.ops.pooling import AvgPool
from cenote.spec import FLOAT32
from tests.cli.invoking import invoke


def verdicts(result):
    rows = [line.split() for line in result.stdout.split("\n\n")[0].splitlines()[1:]]
    return {row[0]: row[-1] for row in rows}


def replace_kernel(monkeypatch, wrap):
    get_backend("cpu")
    rule = registry.find_kernel("cpu", AvgPool((), ()), FLOAT32)
    monkeypatch.setitem(registry._kernels, ("cpu", AvgPool, "float32"), wrap(rule))


def test_right_kernels_pass():
    result = invoke("selftest", "AvgPool", "Softmax", "--dtype", "float32")
    assert (result.exit_code, verdicts(result)) == (0, {"AvgPool": "ok", "Softmax": "ok"})


def test_a_kernel_that_always_counts_the_padding_is_caught(monkeypatch):
    def wrap(rule):
        def wrong(lowering, node):
            op = node.op
            object.__setattr__(node, "op", dataclasses.replace(op, count_padding=True))
            rule(lowering, node)
            object.__setattr__(node, "op", op)

        return wrong

    replace_kernel(monkeypatch, wrap)
    result = invoke("selftest", "AvgPool", "Relu", "--dtype", "float32")
    assert (result.exit_code, verdicts(result)) == (1, {"AvgPool": "FAILED", "Relu": "ok"})
    assert "raised" not in result.stdout
    assert result.stdout.splitlines()[-1].startswith("  avg_pool[")


def test_a_kernel_that_raises_fails_and_the_others_still_run(monkeypatch):
    replace_kernel(monkeypatch, lambda rule: lambda *_: 1 / 0)
    result = invoke("selftest", "AvgPool", "Relu", "--dtype", "float32")
    assert (result.exit_code, verdicts(result)) == (1, {"AvgPool": "FAILED", "Relu": "ok"})
    assert "raised ZeroDivisionError" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["MaxPol"], "no op 'MaxPol'"),
        (["--dtype", "float8"], "--dtype float8"),
        (["--device", "cuda"], "'cuda' is unknown"),
        (["--device", "reference"], "use cpu or gpu"),
    ],
)
def test_nothing_to_check_is_an_error(arguments, message):
    result = invoke("selftest", *arguments)
    assert result.exit_code == 1
    assert message in result.stderr
