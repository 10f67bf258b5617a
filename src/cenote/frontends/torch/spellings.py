"""How PyTorch is to spell a network before cenote converts it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from cenote.frontends.torch.converters.windows import UPSAMPLINGS
from cenote.frontends.torch.reading import converter_name
from cenote.ops.base import inverse
from cenote.ops.resize import scaled_size

aten = torch.ops.aten


def _dropout(x: Any, rate: float, training: bool | None) -> Any:
    """The draw that eager makes, on a tensor of its own, so that it need not wait for `x`."""
    if training is False or rate in (0, 1):
        return NotImplemented
    order = x.dim_order()  # eager draws in the order of memory, and this op in that of the axes
    blank = torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device)
    kept = aten.bernoulli.p(blank, 1 - rate).permute(inverse(order))
    return x * kept * (1 / (1 - rate)), kept


def _attention(
    query: Any, key: Any, value: Any, width: int, heads: int, *layers: Any
) -> tuple[Any, Any]:
    """`nn.MultiheadAttention`, which in eval mode is one op."""
    weight, bias, out_weight, out_bias, *given = layers
    mask, need_shares, averaged, _ = given + [None, True, True, None][len(given) :]
    query, key, value = (
        functional.linear(*operands).unflatten(-1, (heads, -1)).transpose(1, 2)
        for operands in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = query @ key.mT * (width // heads) ** -0.5
    if mask is not None:  # of keys, or of every score
        hidden = mask[:, None, None] if mask.ndim == 2 else mask
        scores = scores.masked_fill(hidden != 0, -math.inf)
    shares = scores.softmax(-1)
    y = functional.linear((shares @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, (shares.mean(1) if averaged else shares) if need_shares else y.new_zeros(0)


def _encoder_layer(x: Any, width: int, heads: int, *arguments: Any) -> Any:
    """And so is `nn.TransformerEncoderLayer`."""
    attention, (gelu, norm_first, epsilon) = arguments[:4], arguments[4:7]
    first_norm, second_norm, widen, narrow = (arguments[i : i + 2] for i in range(7, 15, 2))
    activation = functional.gelu if gelu else functional.relu

    def attend(x: Any) -> Any:
        return _attention(x, x, x, width, heads, *attention, *arguments[15:16])[0]

    def feed(x: Any) -> Any:
        return functional.linear(activation(functional.linear(x, *widen)), *narrow)

    for block, (scale, bias) in ((attend, first_norm), (feed, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, bias, epsilon)
    return x


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's way down to core ATen, for each op that has no converter."""
    table = dict(core_aten_decompositions())
    # A random op stays whole, or a seed would no longer give what it gives in eager mode.
    return {
        op: function
        for op, function in table.items()
        if converter_name(op) is None and torch.Tag.nondeterministic_seeded not in op.tags
    } | {
        aten.native_dropout.default: _dropout,
        aten._native_multi_head_attention.default: _attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }


def export_decompositions() -> dict[Any, Callable[..., Any]]:
    """`torch.export` keeps the ops that are left out whole, even those that autograd would not."""
    return decompositions() | {
        aten.adaptive_avg_pool2d.default: _adaptive_avg_pool2d,
        aten.instance_norm.default: _exported_instance_norm,
    }


# Under `torch.compile`, resizing would turn into gathers by index before any backend saw it.
_OPTIONS = "str mode, bool corners, float[]? scales, bool antialias"


def _resize(x: Any, lengths: Sequence[int], *options: Any) -> Any:
    mode, corners, scales, antialias = options
    size = None if scales else lengths
    return functional.interpolate(x, size, scales, mode, corners or None, antialias=antialias)


def _resize_backward(dy: Any, shape: Sequence[int], *options: Any) -> Any:
    mode, corners, scales, antialias = options
    op = getattr(aten, f"{UPSAMPLINGS[mode, dy.ndim - 2, antialias]}_backward")
    return op(dy, dy.shape[2:], shape, *[corners] * ("nearest" not in mode), *scales or ())


def _blank(like: Any, shape: Sequence[int]) -> Any:
    layout = suggest_memory_format(like)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def _remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.arguments = inputs[0].shape, *inputs[2:]


resize, resize_backward = (
    torch.library.custom_op(
        f"cenote::{function.__name__[1:]}",
        function,
        mutates_args=(),
        schema=f"(Tensor x, SymInt[] sizes, {_OPTIONS}) -> Tensor",
    )
    for function in (_resize, _resize_backward)
)
resize.register_fake(lambda x, lengths, *options: _blank(x, (*x.shape[:2], *lengths)))
resize_backward.register_fake(lambda dy, shape, *options: _blank(dy, shape))
resize.register_autograd(
    lambda ctx, dy: (resize_backward(dy, *ctx.arguments), *[None] * 5), setup_context=_remember
)


def _each(value: Any, rank: int) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] * rank


def _interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    rank = input.ndim - 2
    given = _each(size or scale_factor, rank)
    plain = all(isinstance(n, int | float | (torch.SymInt if size else int)) for n in given)
    if (mode, rank, antialias) not in UPSAMPLINGS or not plain or not input.is_floating_point():
        options = mode, align_corners, recompute_scale_factor, antialias
        return functional.interpolate(input, size, scale_factor, *options)
    lengths = given if size else list(map(scaled_size, input.shape[2:], given))
    scales = None if size or recompute_scale_factor else list(map(float, given))
    return resize(input, lengths, mode, bool(align_corners), scales, antialias)


def _adaptive_avg_pool2d(input: Any, output_size: Any) -> Any:
    """To one cell, PyTorch would take a mean and then set its strides by hand."""
    pairs = zip(_each(output_size, 2), input.shape[-2:], strict=True)
    lengths = [size if length is None else length for length, size in pairs]
    if all(isinstance(length, int) and length == 1 for length in lengths):
        return input.mean((-2, -1), keepdim=True)
    return aten._adaptive_avg_pool2d(input, lengths)


def _instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """PyTorch would fold the batch into the channels, which cannot then stay last."""
    if running_mean is None and running_var is None and use_input_stats:
        return functional.group_norm(input, input.shape[1], weight, bias, eps).contiguous()
    arguments = running_mean, running_var, weight, bias, use_input_stats, momentum, eps
    return functional.instance_norm(input, *arguments)


def _exported_instance_norm(x: Any, scale: Any, bias: Any, *arguments: Any) -> Any:
    mean, variance, use_input_stats, _, epsilon, _ = arguments
    if use_input_stats:
        return _instance_norm(x, weight=scale, bias=bias, eps=epsilon)
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


_RESPELLED: dict[Any, Callable[..., Any]] = {
    functional.interpolate: _interpolate,
    functional.instance_norm: _instance_norm,
    functional.adaptive_avg_pool2d: _adaptive_avg_pool2d,
}


def respell(module: Any) -> None:
    """Have a graph that Dynamo captured call the functions above, for tensors on the CPU."""
    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            if node.target in _RESPELLED and node.meta["example_value"].device.type == "cpu":
                node.target = _RESPELLED[node.target]
                part.recompile()
