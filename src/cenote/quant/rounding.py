"""Rounding a layer's weights so that their errors cancel on inputs like the samples.

Inputs that rise and fall together let one weight make up for another's error. With their
covariance as `L @ L.T`, an error `e` in a filter costs `|e @ L|²`. Going from the last weight to
the first, each is rounded so as to clear its own term of that (Babai's nearest plane, as in GPTQ).
The covariance is taken as one between channels times one between taps, which keeps it small.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cenote.graph import Node
from cenote.ops.convolution import Conv
from cenote.quant.network import array_of
from cenote.quant.weights import MAX_PAIR, Weights, is_depthwise
from cenote.spec import FLOAT32, Array
from cenote.window import Axis

# About how many pixels estimate a covariance, and the most channels that are worth one.
PIXELS = 8192
MAX_CHANNELS = 2048
# Added to each variance, as a share of their mean, so as not to fit the samples' accidents.
DAMPING = 0.1
MAX_CORRELATION = 0.9
_BLOCK = 32


def _feedback(covariance: Array) -> Array:
    """Entry (j, k) is how much of weight j's error weight k takes on, for k before j."""
    factor = np.linalg.cholesky(covariance)
    factor /= factor.diagonal().copy()
    return np.asarray(factor, FLOAT32)


def _between_channels(inputs: Sequence[Array], zero: int) -> Array:
    rng, count = np.random.default_rng(0), max(PIXELS // len(inputs), 1)
    pixels = (x.reshape(-1, x.shape[-1]) for x in inputs)
    rows = np.concatenate([x[rng.permutation(len(x))[:count]] for x in pixels], dtype=FLOAT32)
    mean = rows.mean(0)
    rows -= mean
    covariance = (rows.T @ rows).astype(float)
    covariance[np.diag_indices_from(covariance)] += DAMPING * covariance.diagonal().mean() + 1
    # The bias undoes what the samples' mean does, but other inputs have more or less of it.
    covariance += len(rows) * np.outer(mean - zero, mean - zero)
    return _feedback(covariance)


def _between_taps(inputs: Sequence[Array], window: Sequence[Axis]) -> Array:
    """Along each axis, the correlation is taken to fall by one factor from tap to tap."""
    covariance: Array = np.ones((1, 1))
    for index, axis in enumerate(window, 1):
        if axis.kernel == 1:
            continue
        product, power = 0.0, 1.0
        for codes in inputs[:4]:
            x = np.moveaxis(codes - codes.mean(tuple(range(codes.ndim - 1)), FLOAT32), index, 0)
            product += float((x[axis.dilation :] * x[: -axis.dilation]).sum())
            power += float((x * x).sum())
        taps = np.arange(axis.kernel)
        correlation = np.clip(product / power, 0, MAX_CORRELATION)
        covariance = np.kron(covariance, correlation ** abs(taps - taps[:, None]))
    return _feedback(covariance)


def rounded(layer: Node, weights: Weights, inputs: Sequence[Array], zero: int) -> Weights:
    """`weights` with better codes for the float `layer`, which reads codes like `inputs`."""
    shape = weights.codes.shape
    channels, window = shape[-1], layer.op.window if isinstance(layer.op, Conv) else ()
    if channels > MAX_CHANNELS:
        return weights
    steps = (
        array_of(layer.inputs[1]).reshape(shape[0], -1, channels) / weights.scales[:, None, None]
    )
    dense = channels == inputs[0].shape[-1]
    across = _between_channels(inputs, zero) if dense else None
    along = _between_taps(inputs, window)
    exact = np.array(steps.transpose(1, 2, 0), FLOAT32, order="C")
    codes, paired = np.empty_like(exact), not is_depthwise(layer)
    neighbour = np.zeros(len(steps), FLOAT32)
    for tap in reversed(range(len(exact))):
        later = slice(tap + 1, None)
        wanted = exact[tap] + np.tensordot(along[later, tap], exact[later] - codes[later], 1)
        errors = np.zeros_like(wanted)
        for start in reversed(range(0, channels, _BLOCK)):
            stop = min(start + _BLOCK, channels)
            block = wanted[start:stop].copy()
            if across is not None:
                block += across[stop:, start:stop].T @ errors[stop:]
            for k in reversed(range(start, stop)):
                code = block[k - start]
                if across is not None:
                    code += across[k + 1 : stop, k] @ errors[k + 1 : stop]
                code = np.rint(code)
                if paired and (channels % 2 or k % 2 == 0):
                    code = np.minimum(np.maximum(code + neighbour, -MAX_PAIR), MAX_PAIR) - neighbour
                codes[tap, k] = neighbour = np.minimum(np.maximum(code, -127), 127)
                errors[k] = wanted[k] - neighbour
    return weights._replace(codes=codes.transpose(2, 0, 1).astype(np.int8, "C").reshape(shape))
