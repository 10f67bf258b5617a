"""Catching a model that computes on NumPy, which gives right answers and is far too slow."""

from unittest import mock

from cenote.ops import Op

_HEAVY_MODULES = {
    *("attention", "convolution", "linear", "pooling", "recurrent"),
    *("resize", "sampling", "selection", "softmax"),
}
_OTHERS = {"ConvInteger", "ScatterElements", "TopK"}


def no_heavy_op_on_numpy():
    """For after a model's first run, in which it may fold heavy ops on constants."""
    usual = Op.evaluate

    def evaluate(op, inputs):
        kind = type(op)
        if kind.__module__.split(".")[2] in _HEAVY_MODULES or kind.__name__ in _OTHERS:
            raise AssertionError(f"{op.name} runs on NumPy")
        return usual(op, inputs)

    return mock.patch.object(Op, "evaluate", evaluate)
