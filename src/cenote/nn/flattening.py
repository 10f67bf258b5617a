"""Finding the layers that read a flattened image.

PyTorch flattens in C, H, W order and cenote in H, W, C, so between the two such a layer's weights
must move. The flattening may be anywhere in a user's `forward`, so that is traced.
"""

import contextlib
import copy
import inspect
import math
import warnings
from collections.abc import Sequence
from typing import Any

from cenote.errors import UnsupportedError
from cenote.graph import Input, Value
from cenote.ops import Op
from cenote.ops.convolution import Convolution
from cenote.ops.elementwise import Elementwise
from cenote.ops.linear import Linear
from cenote.ops.movement import Reshape, Transpose
from cenote.spec import Spec
from cenote.tensor import Tensor
from cenote.tensor.tracing import Traced, Tracer

# Nothing says what size a module is made for. This one outlasts eight halvings.
_SIDE = 256


class _Follower(Tracer):
    """Follows where an image has its channels, and lets a flattened one have any length."""

    def __init__(self) -> None:
        super().__init__((), {})
        self._channel_axes: dict[Value, int] = {}
        self._flat: dict[Value, int] = {}
        self.channels: dict[Value, int] = {}
        """For each weight that may depend on the order: the channels last in its input, or 0."""
        self.is_mixed = False
        """Whether a flattened image was joined to something else, or cut up."""

    def stand_in(self, layer: Any) -> None:
        """Have a layer with weights for each feature pass on an image, whatever its size."""
        forward, weights = layer.forward, [x for _, x in layer._members() if isinstance(x, Tensor)]

        def passing(x: Tensor) -> Any:
            value = self._value_of(x)
            axis = self._channel_axes.get(value)
            spans_image = axis and len(getattr(layer, "normalized_shape", ())) == x.ndim - 1 > 2
            count = x.shape[-1] if spans_image and axis == x.ndim - 1 else self._flat.get(value, 0)
            self.channels |= dict.fromkeys(map(self._value_of, weights), count)
            return x if spans_image or value in self._flat else forward(x)

        layer.forward = passing

    def apply_all(self, op: Op, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        x, *others = values = [self._value_of(tensor) for tensor in inputs]
        axis = next((self._channel_axes[v] for v in values if v in self._channel_axes), None)
        if isinstance(op, Linear):
            self.channels[others[0]] = self._flat.get(x, 0)
            if x in self._flat:
                return (Traced(Input(Spec((1, others[0].shape[0]), x.dtype))),)
        is_flattening = isinstance(op, Reshape) and len(op.shape) == 2 and x.ndim > 2
        if is_flattening and axis is not None and math.prod(x.shape) > x.shape[axis]:
            if axis not in (1, x.ndim - 1):
                raise UnsupportedError("the channels are neither first nor last")
            flat = Input(Spec((1, x.spec.size), x.dtype))
            self._flat[flat] = 0 if axis == 1 else x.shape[axis]
            return (Traced(flat),)
        results = super().apply_all(op, inputs)
        y = self._value_of(results[0])
        if any(value in self._flat for value in values):
            if not isinstance(op, Elementwise) or any(value.spec.size > 1 for value in others):
                self.is_mixed = True
                raise UnsupportedError("more than a linear layer depends on the order")
            self._flat[y] = self._flat[x]
        elif isinstance(op, Convolution):
            self._channel_axes[y] = y.ndim - 1
        elif axis is not None and y.ndim == x.ndim:
            self._channel_axes[y] = op.order.index(axis) if isinstance(op, Transpose) else axis
        return results

    def apply_in_place(self, op: Op, inputs: Sequence[Tensor], name: str) -> Tensor:
        (result,) = self.apply_all(op, inputs)
        target: Any = inputs[0]
        target._value, target._base = self._value_of(result), None
        return inputs[0]


def _traced(module: Any, first: Any) -> tuple[dict[int, int], bool]:
    """`_Follower.channels` by the weights' `id`, as far as `forward` can be followed.

    With it comes whether a flattened image may have been joined to something else.
    """
    weights = {id(tensor): Input(tensor._spec) for tensor in module.state_dict().values()}
    follower, sides = _Follower(), (_SIDE,) * len(first.kernel_size)
    for shape in ((1, *sides, first.in_channels), (1, first.in_channels, *sides)):
        # It is the user's code, on an input that it was perhaps not made for. It runs on a copy
        # whose weights are stand-ins, so it changes nothing and reads no values.
        with contextlib.suppress(Exception):
            twin = copy.deepcopy(module, {key: Traced(value) for key, value in weights.items()})
            for layer in twin.modules():
                if layer._role == "features":
                    follower.stand_in(layer)
            follower.trace(twin, [Input(Spec(shape, first.weight.dtype))])
            break
    found = {key: follower.channels[v] for key, v in weights.items() if v in follower.channels}
    return found, follower.is_mixed or len(inspect.signature(module.forward).parameters) > 1


def _parent(path: str) -> str:
    return path.rpartition(".")[0]


def flattened_channels(module: Any) -> dict[int, int]:
    """By the `id` of such a layer's weight, the channels of its image."""
    layers = [(path, layer) for path, layer in module.named_modules() if layer._role]
    roles = [layer._role for _, layer in layers]
    if "convolution" not in roles or not {"linear", "features"} & set(roles):
        return {}
    traced, may_be_joined = _traced(module, layers[roles.index("convolution")][1])
    found: dict[int, int] = {}
    in_line = {path for path, layer in module.named_modules() if hasattr(layer, "append")}
    channels, flatten = 0, None  # where tracing did not reach, by the order of the layers
    for path, layer in layers:
        if layer._role == "convolution":
            channels, flatten = layer.out_channels, None
            continue
        if layer._role == "flatten":
            flatten = _parent(path) if (layer.start_dim, layer.end_dim) == (1, -1) else None
            continue
        is_linear = layer._role == "linear"
        is_flat = flatten is not None and (not may_be_joined or _parent(path) == flatten in in_line)
        for weight in [layer.weight] if is_linear else layer.state_dict().values():
            key, width = id(weight), weight.shape[-1]
            count = traced.get(key, channels)
            if not is_linear and weight.ndim > 1:  # a layer norm over several axes
                found |= {key: count} if traced.get(key) else {}
            elif not 1 < count <= width / 2 or (is_linear and layer._pytorch_image):
                continue
            elif (key in traced or is_flat) and not width % count:
                found[key] = count
            elif is_linear:
                warnings.warn(
                    f"{path} seems to read a flattened image, but forward() could not be followed "
                    "that far, so its columns keep PyTorch's C, H, W order; flatten that image "
                    "with x.permute(0, 3, 1, 2).flatten(1)",
                    stacklevel=4,
                )
        channels = 0 if is_linear else channels
    return found
