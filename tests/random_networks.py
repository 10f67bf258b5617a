"""Seeded random networks, to look for what a pass or a kernel gets wrong.

A seed fixes the layers and the weights, and never a size: `RandomNetwork(seed)` is a `Source` that
builds the same network for any batch, height and width from 1 up.
"""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np

from cenote.backends import get_backend
from cenote.graph import Constant, Graph, Input, Port, Value, apply
from cenote.ops import activation as act
from cenote.ops.arithmetic import Abs, Add, Erf, Maximum, Mul, Sub
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.linear import MatMul
from cenote.ops.movement import Concat, Pad, Slice
from cenote.ops.normalization import BatchNorm
from cenote.ops.pooling import AvgPool, MaxPool
from cenote.ops.quantized import Dequantize, Quantize
from cenote.ops.resize import Resize
from cenote.ops.softmax import Softmax
from cenote.passes.integers import to_integers
from cenote.spec import FLOAT32, Spec
from cenote.window import make_window

CHANNELS = (1, 3, 4, 7, 12, 16, 16, 17, 24, 32, 32, 40, 64)
MOST_CHANNELS = 96
# Of an output's largest magnitude, or of 1. Winograd through a dozen layers needs a tenth of it.
TOLERANCE = 1e-4

ACTIVATIONS = [act.Relu(), act.Relu(), act.Clip(0, 6), act.LeakyRelu(0.125), act.Tanh(), Abs()]
SPELLINGS = [
    lambda x: x * (x + 3).apply(act.Clip(0, 6)) / 6,
    lambda x: x * (x + 3).apply(act.Clip(0, 6)) / 5,  # almost hardswish
    lambda x: x * x.apply(act.Sigmoid()),
    lambda x: x * x.apply(act.Softplus()).apply(act.Tanh()),
    lambda x: x * ((x / math.sqrt(2)).apply(Erf()) + 1) * 0.5,
    lambda x: x.apply(act.Tanh()) ** 2 - x,
    lambda x: 0.5 - x,
]


class RandomNetwork:
    """Every fourth is quantized. Its scales are powers of two, so that it is exact in float too."""

    metadata, example = {}, None

    def __init__(self, seed):
        self.seed, self._arrays = seed, {}
        draw = random.Random(seed)
        self.is_quantized = seed % 4 == 3
        self.channels_first, self.channels = draw.random() < 0.5, draw.choice(CHANNELS)
        self.inputs = [Port("x", self.shape("batch", "height", "width"), FLOAT32)]
        outputs = self.as_written([Spec(self.shape(1, 1, 1), FLOAT32)]).outputs
        self.output_names = [f"y{index}" for index in range(len(outputs))]

    def shape(self, batch, height, width):
        sizes = (self.channels, height, width)
        return (batch, *(sizes if self.channels_first else (*sizes[1:], sizes[0])))

    def input(self, batch, height, width):
        rng = np.random.default_rng([self.seed, batch, height, width])
        return rng.standard_normal(self.shape(batch, height, width), np.float32)

    def as_written(self, specs):
        """The graph before any pass."""
        x = Input(specs[0], "x")
        return Graph([x], _Builder(self).network(x))

    def graph(self, specs):
        return to_integers(self.as_written(specs))

    def check(self, x, outputs):
        """Compare outputs with the reference's for the graph as written."""
        graph = self.as_written([Spec.of(x)])
        expected = get_backend("reference").compile(graph, 1, {}).run([x])
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
        for actual, wanted in zip(outputs, expected, strict=True):
            error = 0 if self.is_quantized else TOLERANCE * np.abs(wanted).max(initial=1)
            if not (Spec.of(actual) == Spec.of(wanted) and np.abs(actual - wanted).max() <= error):
                context = f"seed {self.seed}\n{graph}"
                np.testing.assert_allclose(actual, wanted, 0, error, False, context, strict=True)


class _Map(NamedTuple):
    value: Value
    step: int
    """Its sides are the input's divided by this, rounded up."""


class _Builder:
    """Makes the same draws whatever the input's size."""

    def __init__(self, network):
        self.draw, self.seed = random.Random(f"layers {network.seed}"), network.seed
        self.arrays, self.numbers = network._arrays, itertools.count()
        self.is_quantized, self.first = network.is_quantized, network.channels_first
        self.axis, self.plane = (1, (2, 3)) if self.first else (3, (1, 2))
        self.maps, self.scales = [], {}

    def network(self, x):
        layers = [self.conv] * 5 + [self.activate] * 3 + [self.combine] * 2
        layers += [self.pool, self.join, self.cut, self.enlarge]
        if not self.is_quantized:
            layers += [self.affine, self.affine, self.excite, self.mix, self.bottleneck]
            layers += [self.transition]
        self.maps.append(_Map(self.rounded(x), 1))
        for _ in range(self.draw.randint(4, 14)):
            source = self.maps[-1] if self.chance(0.8) else self.draw.choice(self.maps)
            value, step = self.draw.choice(layers)(*source)
            self.maps.append(_Map(self.rounded(value), step))
        read = {x for node in Graph([], [self.maps[-1].value]).nodes for x in node.inputs}
        return [m.value for m in self.maps[1:] if m.value not in read or self.chance(0.1)]

    # Draws

    def chance(self, share):
        return self.draw.random() < share

    def constant(self, make):
        number = next(self.numbers)
        if number not in self.arrays:
            self.arrays[number] = np.asarray(make(np.random.default_rng([self.seed, number])))
        return Constant(self.arrays[number])

    def normal(self, shape, scale=1.0):
        return self.constant(lambda rng: (scale * rng.standard_normal(shape)).astype(FLOAT32))

    def positive(self, shape):
        return self.constant(lambda rng: rng.uniform(0.5, 1.5, shape).astype(FLOAT32))

    def rounded(self, x):
        if not self.is_quantized:
            return x
        scale, zero = 2.0 ** -self.draw.randint(4, 5), self.draw.choice([0, 0, -9, 20, -128])
        codes = np.array(zero, np.int8) if self.chance(0.4) else np.array(zero + 128, np.uint8)
        grid = Constant(np.array(scale, FLOAT32)), Constant(codes)
        y = x.apply(Quantize(), *grid).apply(Dequantize(), *grid)
        self.scales[y] = scale
        return y

    def parameters(self, x, shape):
        """A weight that keeps its input's spread, and perhaps a bias."""
        spread, biased = math.prod(shape[1:]) ** -0.5, self.chance(0.7)
        if not self.is_quantized:
            return [self.normal(shape, spread), *[self.normal(shape[:1], 0.3)] * biased]
        codes = self.constant(lambda rng: rng.integers(-127, 128, shape, np.int8))
        exponents = math.floor(math.log2(spread / 64)) + np.arange(shape[0]) % 2
        scales = (2.0**exponents).astype(FLOAT32)
        grid = Constant(scales.reshape(-1, 1, 1, 1)), Constant(np.zeros((), np.int8))
        bias = self.constant(
            lambda rng: (rng.integers(-999, 999, shape[0]) * scales * self.scales[x]).astype("f4")
        )
        return [codes.apply(Dequantize(), *grid), *[bias] * biased]

    def partner(self, x, step):
        """An earlier map of the same size."""
        return self.draw.choice([m.value for m in self.maps if m.step == step])

    # Layout

    def sizes(self, x):
        return tuple(x.shape[axis] for axis in self.plane)

    def channels_last(self, x, op, *operands):
        if not self.first:
            return x.apply(op, *operands)
        return x.transpose((0, 2, 3, 1)).apply(op, *operands).transpose((0, 3, 1, 2))

    def windowed(self, x, kernel, stride, dilation=1, pad=0.0):
        """The input and a window that leaves ceil(size / stride); either may hold the padding."""
        reach = [(size - 1) * dilation for size in kernel]
        pads = [(n // 2, n - n // 2) if self.chance(0.8) else (0, n) for n in reach]
        if self.chance(0.2):
            padding = "same"
        elif self.chance(0.25):
            spatial = dict(zip(self.plane, pads, strict=True))
            x, padding = x.apply(Pad(tuple(spatial.get(a, (0, 0)) for a in range(4)), value=pad)), 0
        else:
            padding = pads
        return x, make_window("", self.sizes(x), kernel, stride, padding, dilation)

    # Layers: each takes a map's value and step, and gives another's

    def conv(self, x, step, outputs=None, kernel=None, groups=None):
        inputs, draw = x.shape[self.axis], self.draw
        stride = 2 if outputs is None and self.chance(0.25) else 1
        if outputs is None:
            groups = draw.choice([1, 1, 1, inputs, math.gcd(inputs, draw.choice([2, 4, 8]))])
            outputs = draw.choice(CHANNELS) if groups == 1 else inputs * draw.choice([1, 1, 2])
            outputs = inputs if outputs > MOST_CHANNELS else outputs
        kernel = kernel or draw.choice(
            [(1, 1)] * 3 + [(3, 3)] * 4 + [(5, 5), (2, 2), (1, 7), (3, 1)]
        )
        groups, dilation = groups or 1, 2 if self.chance(0.15) else 1
        parameters = self.parameters(x, (outputs, *kernel, inputs // groups))
        pad = 0.0 if self.is_quantized or self.chance(0.8) else 1.0
        x, window = self.windowed(x, kernel, stride, dilation, pad)
        return self.channels_last(x, Conv(window, groups), *parameters), step * stride

    def bottleneck(self, x, step):
        wide = self.draw.choice([32, 48, 72])
        y = self.activate(*self.conv(x, step, wide, (1, 1)))
        y = self.activate(*self.conv(*y, wide, (3, 3), wide))
        return self.conv(*y, x.shape[self.axis], (1, 1))[0] + x, step

    def transition(self, x, step):
        y, step = self.conv(x, step, self.draw.choice(CHANNELS), (1, 1))
        side = self.draw.choice([2, 3])
        window = make_window("", self.sizes(y), side, 2, "same")
        return y.apply(AvgPool(window, self.plane, self.chance(0.5))), 2 * step

    def activate(self, x, step):
        if self.is_quantized or self.chance(0.6):
            return x.apply(self.draw.choice(ACTIVATIONS)), step
        return self.draw.choice(SPELLINGS)(x), step

    def affine(self, x, step):
        channels = x.shape[self.axis]
        if self.chance(0.5):
            scale, bias, mean = (self.normal((channels,), 0.7) for _ in range(3))
            statistics = scale, bias, mean, self.positive((channels,))
            return self.channels_last(x, BatchNorm(), *statistics), step
        shape = self.draw.choice([(), (channels, 1, 1) if self.first else (channels,)])
        operands = [x, self.normal(shape)]
        self.draw.shuffle(operands)
        return apply(self.draw.choice([Add(), Sub(), Mul()]), *operands), step

    def combine(self, x, step):
        other, channels = self.partner(x, step), x.shape[self.axis]
        if other.shape[self.axis] not in (1, channels):
            other = self.rounded(self.conv(other, step, channels, (1, 1))[0])
        op = self.draw.choice([Add(), Add(), Sub(), Mul(), Maximum()])
        if op == Mul() and not self.is_quantized:
            other = other.apply(act.Sigmoid())
        return apply(op, x, other), step

    def join(self, x, step):
        parts = [x, *(self.partner(x, step) for _ in range(self.draw.randint(1, 2)))]
        self.draw.shuffle(parts)
        if sum(part.shape[self.axis] for part in parts) > MOST_CHANNELS:
            return self.cut(x, step)
        return apply(Concat(self.axis), *parts), step

    def cut(self, x, step):
        """Some of the channels, or all of them in another order."""
        channels = x.shape[self.axis]
        if channels % 2 == 0 and self.chance(0.4):
            before, after = x.shape[: self.axis], x.shape[self.axis + 1 :]
            order = [*range(5)]
            order[self.axis : self.axis + 2] = self.axis + 1, self.axis
            halves = x.reshape((*before, 2, channels // 2, *after))
            return halves.transpose(order).reshape(x.shape), step
        start = self.draw.randrange(channels)
        kept = self.draw.choice([range(start, channels), range(start + 1), range(start, -1, -2)])
        return x.apply(Slice.along(x.shape, self.axis, kept)), step

    def pool(self, x, step):
        side, stride = self.draw.choice([(2, 2), (3, 2), (3, 1), (2, 1)])
        if self.chance(0.5):
            pad = 0.0 if self.is_quantized or self.chance(0.5) else -math.inf
            x, window = self.windowed(x, (side, side), stride, pad=pad)
            return x.apply(MaxPool(window, self.plane)), step * stride
        side = 2 if self.is_quantized else side  # ninths are not exact
        x, window = self.windowed(x, (side, side), stride)
        counted = self.is_quantized or self.chance(0.5)
        return x.apply(AvgPool(window, self.plane, counted)), step * stride

    def enlarge(self, x, step):
        """Back to the size of an earlier map, as a U-Net or a feature pyramid goes."""
        larger = [m for m in self.maps if 2 * m.step == step]
        if not larger:
            return self.conv(x, step)
        like, step = self.draw.choice(larger)
        if self.is_quantized or self.chance(0.5):
            mode = "nearest" if self.is_quantized or self.chance(0.5) else "linear"
            return x.apply(Resize.upsampling(x.shape, self.plane, self.sizes(like), mode)), step
        inputs, side = x.shape[self.axis], self.draw.choice([2, 3, 4])
        groups = math.gcd(inputs, self.draw.choice([1, 1, 2]))
        shape = (inputs, side, side, self.draw.choice(CHANNELS[:-2]))
        op = ConvTranspose(make_window("", self.sizes(like), side, 2, "same"), groups)
        return self.channels_last(x, op, self.normal(shape, 2 / side / inputs**0.5)), step

    def excite(self, x, step):
        gate = self.conv(x.mean(self.plane), step, x.shape[self.axis], (1, 1))[0]
        return x * gate.apply(self.draw.choice([act.Sigmoid(), act.HardSigmoid()])), step

    def mix(self, x, step):
        """Along the channels: a matrix, a softmax or a centring."""
        inputs, kind = x.shape[self.axis], self.draw.randrange(3)
        if kind == 0:
            matrix = self.normal((inputs, self.draw.choice(CHANNELS)), inputs**-0.5)
            return self.channels_last(x, MatMul(), matrix), step
        return (x.apply(Softmax(self.axis)) if kind == 1 else x - x.mean([self.axis])), step
