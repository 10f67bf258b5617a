"""An activation is only its definition and its ONNX name."""

import subprocess
import sys

import pytest

# In a process of its own, so that it is defined before the backends load, as one in the tree is.
SCRIPT = """
import dataclasses, sys, numpy as np, onnx, cenote
from cenote.ops.activation import Activation
from cenote.ops.arithmetic import Exp
from cenote.tensor.dispatch import apply

@dataclasses.dataclass(frozen=True)
class Celu(Activation):
    onnx = "Celu"
    alpha: float = 1.0

    def function(self, x):
        return np.where(x > 0, x, self.alpha * np.expm1(x / self.alpha))

    def partials(self, dy, y, x):
        return (dy.where(x > 0, dy * (x / self.alpha).apply(Exp())),)

    def expand(self, x):
        return (x.where(x > 0, ((x / self.alpha).apply(Exp()) - 1) * self.alpha),)

from cenote.selftest.checking import check_op, coverage

path = sys.argv[1]
x, conv = np.random.default_rng(0).standard_normal((1, 5, 5, 16), "f4"), cenote.nn.Conv2d(16, 16, 1)
network = lambda x: apply(Celu(0.5), conv(x))
expected = cenote.compile(network, x, "reference")(x)
for device in ("cpu", "gpu"):
    model = cenote.compile(network, x, device)
    np.testing.assert_allclose(model(x), expected, atol=1e-5)
    (step,) = model.plan_for(x).steps
    assert step.op.endswith(" + celu[alpha=0.5]"), step.op
    assert "float16" in coverage(device)[Celu]
    assert all(outcome.passed for outcome in check_op(Celu, ["float16"], device))

model.save(path)
(node,) = [node for node in onnx.load(path).graph.node if node.op_type == "Celu"]
assert node.attribute[0].f == 0.5
np.testing.assert_allclose(cenote.load(path, "reference")(x), expected, atol=1e-5)
"""


@pytest.mark.needs("wgpu")
def test_it_runs_fused_on_every_device_and_goes_through_onnx(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / "a.onnx"], check=True)
