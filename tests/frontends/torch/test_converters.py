"""Every ATen op that a case or its gradient reaches is converted, and run on the reference."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from cenote.frontends.torch import spellings
from cenote.frontends.torch.converters import CONVERTERS
from cenote.frontends.torch.program import Instruction
from cenote.frontends.torch.reading import UNUSED_OPTIONS, converter_name, dtype_of
from cenote.frontends.torch.tensors import array_of
from cenote.graph import Constant, Graph, fold, rewrite

aten = torch.ops.aten


class Comparing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        result = op(*arguments, **(options or {}))
        if (name := converter_name(op)) and "empty" not in name:
            self.seen.add(name)
            compare(name, arguments, options or {}, result)
        return result


def compare(name, arguments, options, result):
    if name == "native_layer_norm_backward":  # as `saving` leaves it
        arguments = (*arguments[:3], None, 1e-5, *arguments[5:])
    expected = list(result) if isinstance(result, tuple | list) else [result]
    arguments, options = tree_map_only(
        torch.Tensor, lambda x: Constant(array_of(x)), (arguments, options)
    )
    options = {key: value for key, value in options.items() if key not in UNUSED_OPTIONS}
    dtypes = tuple(None if y is None else dtype_of(y.dtype) for y in expected)
    found = Instruction(name, arguments, options, dtypes, "").run([])
    for term, wanted in zip(found if isinstance(found, list) else [found], expected, strict=True):
        if term is not None:
            (y,) = rewrite(Graph([], [term]), lambda node, xs: fold(node.op, xs)).outputs
            np.testing.assert_allclose(
                y.array(), array_of(wanted), rtol=1e-4, atol=1e-5, err_msg=name, strict=True
            )


def ramp(*shape):
    return torch.arange(math.prod(shape)).reshape(shape)


def weight(*shape):
    return torch.randn(shape, requires_grad=True)


def resized(mode, corners=False, antialias=False):
    return lambda x: [
        spellings._interpolate(x, size, scale, mode, corners, None, antialias)
        for size, scale in (((9, 4), None), (None, 1.7), (None, (2, 0.6)))
    ]


def batch_norm(x, training):
    vectors = weight(4), weight(4), torch.randn(4), torch.rand(4) + 0.5
    y, mean, reciprocal, *_ = aten._native_batch_norm_legit_functional(
        x.detach(), *(v.detach() for v in vectors), training, 0.1, 1e-3
    )
    saved = *vectors[2:], mean, reciprocal, training, 1e-3, [True] * 3
    with torch.no_grad():
        aten.native_batch_norm_backward(torch.randn_like(y), x, vectors[0], *saved)
        aten._native_batch_norm_legit_no_training(x, *vectors, 0.1, 1e-3)
        aten._native_batch_norm_legit(x, None, None, True, 0.1, 1e-3)


def attention(x):
    mask = torch.randn(7, 7).index_fill(0, torch.tensor(2), -math.inf)
    return [
        F.scaled_dot_product_attention(x, x * 2, x + 1, **options)
        for options in ({}, {"is_causal": True, "scale": 0.3}, {"attn_mask": mask})
    ]


FUNCTIONS = (
    "abs erf exp log log1p sqrt floor ceil round trunc neg sign reciprocal rsqrt exp2 expm1 log2 "
    "log10 isnan isinf sigmoid tanh relu sin cos tan atan"
)
CASES = {
    "functions": lambda x: [
        getattr(torch, name)(y)
        for name in FUNCTIONS.split()
        for y in (x, ramp(5) - 2)
        if y.is_floating_point() or name != "round"
    ],
    "activations": lambda x: [
        *(f(x * 3) for f in (F.silu, F.mish, F.hardswish, F.hardsigmoid, F.gelu, F.relu6, F.selu)),
        F.gelu(x, approximate="tanh"),
        F.leaky_relu(x, 0.2),
        aten.elu(x, 0.7, 1.2, 0.5),
        F.softplus(x * 9, 2, 5),
        F.prelu(x, weight(4)),
        x.clamp(-0.5, 0.2),
        x.clamp(max=x[:1].flip(2)),
    ],
    "arithmetic": lambda x: [
        torch.add(x, ramp(6), alpha=2) - 1,
        x.double() * x[0, 0, 0, 0],
        *(x.abs() ** power for power in (1, 2, 0.5, -0.5, -1, -2, 1.7, x)),
        2**x,
        x % 0.3 + x.fmod(0.7),
        torch.maximum(x, x.flip(0)) / torch.minimum(x, x.flip(1)),
        *(
            torch.div(a, b, rounding_mode=mode)
            for a, b in ((x, 0.3), (ramp(9) - 4, -3), (ramp(9) - 4, ramp(9) + 1))
            for mode in (None, "floor", "trunc")
        ),
    ],
    "logic": lambda x: [
        *(getattr(torch, name)(ramp(6), 2.5) for name in ("lt", "le", "gt", "ge", "eq", "ne")),
        *(
            getattr(torch, f"{kind}_{name}")(ramp(6), ramp(6) % 3)
            for kind in ("logical", "bitwise")
            for name in ("and", "or", "xor")
        ),
        torch.where(~(x > 0), x, ramp(6)),
        x.logical_not().any(1),
        (x > -2).all(),
    ],
    "movement": lambda x: [
        x.permute(0, -1, 1, 2).reshape(2, -1)[:, 1:-2:3].t().clone(),
        x[:, -1, None, 2:99].transpose(1, -1).expand(3, -1, -1, -1, 2).squeeze(),
        torch.cat([x, torch.empty(0), x[:, :1].double()], -3).split([1, 4], 1)[1],
        x.flip(1, 2).roll((2, -1), (1, 3)).roll(5).repeat(2, 1, 1, 2, 1),
        x.slice_scatter(x[:, :, :2], 2, 1, 3).slice_scatter(x[..., :3], -1, 1, None, 2),
        x.select_scatter(x[:, 0], 1, -1),
        aten.copy(x.detach(), ramp(6)),
        *(F.pad(x, (2, -1, 0, 3), mode) for mode in ("constant", "reflect", "replicate")),
        torch.full((2, 3), 1.5) + torch.full_like(ramp(3), 2) + torch.arange(1, 2, 0.4),
    ],
    "reductions": lambda x: [
        *(
            f(x, dim)
            for f in (torch.sum, torch.mean, torch.amax, torch.amin)
            for dim in (1, (0, 3))
        ),
        *(x.max(), x.min(), x.max(1), x.min(-1, keepdim=True), x.prod(2), (x > 0).sum()),
        *(x.argmax(), x.argmin(2, keepdim=True), x.topk(2, 1), x.sort(-1)),
        *(x.var(1), x.var(correction=0), torch.var_mean(x, (2, 3), keepdim=True)),
        *(torch.linalg.vector_norm(x, order, 1) for order in (0, 1, 2, 3, math.inf)),
        *(x.cumsum(1), x.detach().cumprod(-1), (x > 0).cumsum(2)),
        x.softmax(1) + x.log_softmax(-1),
    ],
    "indexing": lambda x: [
        x[:, ramp(2, 2) - 2],
        x[:, ramp(3), :, ramp(2, 1) - 1],
        x[:, :, ramp(3), ramp(3) * -2],
        x.index_select(2, ramp(3)),
        x.gather(1, ramp(2, 3, 7, 6) % 4),
        x.gather(-1, ramp(1, 3, 7, 9) % 6),
        x.scatter(2, ramp(2, 3, 1, 5) % 7, weight(2, 3, 1, 5)).scatter(
            0, ramp(1, 4, 7, 6) % 2, 1.5
        ),
        x.detach().scatter_add(3, ramp(2, 2, 2, 2) // 3, x.detach()),
        x.index_put((ramp(1), ramp(3)), weight(7, 6)),
        x.index_put((ramp(3) % 2,), weight(6), accumulate=True),
        x.detach().index_put((x[:, :, 0, 0] > 0,), torch.tensor(1.5)),
        F.embedding(ramp(2, 2), x[0, 0]),
    ],
    "products": lambda x: [
        F.linear(x, weight(3, 6), weight(3)),
        torch.addmm(weight(7, 7), x[0, 0], weight(6, 7), beta=2, alpha=0.5),
        x @ weight(2, 4, 6, 2),
    ],
    "attention": attention,
    "convolution": lambda x: [
        F.conv2d(x, weight(6, 2, 3, 2), weight(6), (2, 1), (1, 0), (1, 2), 2),
        F.conv_transpose2d(x, weight(4, 3, 3, 3), weight(6), 2, 1, (1, 0), 2),
        F.conv1d(x[0], weight(2, 7, 3)),
        F.conv3d(x[None], weight(3, 2, 2, 2, 2), padding=1),
    ],
    "pooling": lambda x: [
        F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        F.max_pool2d(x, 3, 2, 1, (1, 2), ceil_mode=True),
        F.max_pool3d(x, 2),
        F.avg_pool2d(x, 3, 2, 1, True, False),
        F.avg_pool3d(x, 2, divisor_override=3),
        aten._adaptive_avg_pool2d(x, (3, 4)) + aten._adaptive_avg_pool2d(x, (1, 1)),
        F.adaptive_avg_pool3d(x, 3),
        F.adaptive_max_pool2d(x, (3, 4)),
    ],
    "nearest": resized("nearest"),
    "nearest-exact": resized("nearest-exact"),
    "bilinear": resized("bilinear"),
    "corners": resized("bilinear", corners=True),
    "bicubic": resized("bicubic"),
    "bilinear antialiased": resized("bilinear", antialias=True),
    "bicubic antialiased": resized("bicubic", antialias=True),
    "batch norm": lambda x: [batch_norm(x, training) for training in (True, False)],
    "norms": lambda x: [
        F.layer_norm(x, (7, 6), weight(7, 6), weight(7, 6)),
        F.layer_norm(x, (6,)),
        F.group_norm(x, 2, weight(4), weight(4)),
        F.group_norm(x[..., 0, 0], 1),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_each_op_gives_what_pytorch_does(name):
    torch.manual_seed(0)
    x = weight(2, 4, 7, 6)
    with Comparing() as mode:
        results = [y for y in tree_leaves(CASES[name](x)) if y is not None and y.requires_grad]
        for y in results:
            y.backward(torch.randn_like(y), retain_graph=True)
    assert mode.seen


def test_every_converter_names_an_op():
    spaces = (torch.ops.aten, torch.ops.prims, torch.ops)
    for name in CONVERTERS:
        first, _, rest = name.partition(".")
        owners = [getattr(space, first, None) for space in spaces[: 3 if first == "cenote" else 2]]
        assert any(op is not None and (not rest or hasattr(op, rest)) for op in owners), name
