"""`Module`: a layer, or a network of them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from cenote.errors import ArgumentError, UnsupportedError
from cenote.nn.files import arrays_of, load_weights, save_weights
from cenote.nn.habits import MODULE
from cenote.nn.parameter import Parameter
from cenote.nn.pytorch import (
    COUNTER,
    all_layouts,
    convolution_layouts,
    from_pytorch,
    is_pytorchs,
    to_pytorch,
)
from cenote.nn.state import install, matched
from cenote.nn.summary import summarize
from cenote.spec import is_float
from cenote.support.habits import add_habits
from cenote.tensor import Tensor, no_grad
from cenote.tensor.arguments import resolve_dtype
from cenote.tensor.core import check_device, relocate
from cenote.tensor.modes import tracer


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{name}.{key}", item)
    elif isinstance(value, Module | Tensor):
        yield name, value


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _first_of_each(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in named:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member


class Module:
    """Subclass this, keep layers and parameters in attributes, and define `forward`.

    Lists, tuples and dicts of them are found too. Images are (N, H, W, C).
    """

    _training = True
    _buffer_names: tuple[str, ...] = ()
    # The layers that PyTorch lays out otherwise: "convolution", "flatten", "linear", or "features"
    # for one with a weight for each feature, which may be those of a whole image.
    _role = ""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise ArgumentError(
                f"{type(self).__name__}.{name} is a parameter, and a {type(value).__name__} in its "
                f"place would be neither trained nor saved; assign an nn.Parameter, or copy the "
                f"values in with {name}.data = values"
            )
        super().__setattr__(name, value)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """What the module computes. Call the module itself, not this."""
        raise UnsupportedError(f"{type(self).__name__} has no forward(); define one")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """`forward`, with NumPy arrays wrapped as tensors."""
        tensors = [self._wrap(x, inputs) if isinstance(x, np.ndarray) else x for x in inputs]
        if active := tracer.get():
            return active.call(self, lambda: self.forward(*tensors, **options))
        return self.forward(*tensors, **options)

    def _wrap(self, array: Any, inputs: tuple[Any, ...]) -> Tensor:
        """The array as a tensor on the device of the other inputs, or else of the parameters."""
        neighbours = itertools.chain(inputs, self.parameters())
        device = next((x.device for x in neighbours if isinstance(x, Tensor)), "cpu")
        return Tensor(array, device=device)

    @property
    def training(self) -> bool:
        """Whether batch norm and dropout train. They never do inside `cenote.compile`."""
        return self._training and not tracer.get()

    @training.setter
    def training(self, mode: bool) -> None:
        self._training = bool(mode)

    def train(self, mode: bool = True) -> Self:
        """Put this module and all inside it in training mode, or with False in eval mode."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Use batch norm's running statistics, and drop nothing."""
        return self.train(False)

    def register_buffer(self, name: str, tensor: Any) -> None:
        """Set an attribute to a copy of `tensor` that is saved with the module, but not trained."""
        with no_grad():
            setattr(self, name, None if tensor is None else Tensor(tensor).__copy__())
        self._buffer_names = (*self._buffer_names, name)

    def add_module(self, name: str, module: Module) -> None:
        """Set an attribute to a layer. In a `Sequential`, a new one comes last."""
        if not (isinstance(name, str) and isinstance(module, Module)) or "." in name:
            raise ArgumentError(
                f"add_module got {name!r} and a {type(module).__name__}; "
                "pass a name without dots, and then a module"
            )
        setattr(self, name, module)

    def _members(self) -> Iterator[tuple[str, Any]]:
        for name, value in vars(self).items():
            yield from _flattened(name, value)

    def _walk(self, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Every path to a module, so a shared one comes more than once."""
        yield path, self
        above = (*above, id(self))
        for name, member in self._members():
            if isinstance(member, Module) and id(member) not in above:
                yield from member._walk(_joined(path, name), above)

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        for path, module in self._walk():
            for name, member in module._members():
                is_buffer = isinstance(member, Tensor) and name in module._buffer_names
                if is_buffer or isinstance(member, Parameter):
                    yield _joined(path, name), member

    def _counts_batches(self) -> bool:
        """Whether PyTorch's form of this layer does."""
        return False

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly inside this one, with their names."""
        return _first_of_each(pair for pair in self._members() if isinstance(pair[1], Module))

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module, as "", and all inside it, with paths such as "features.0"."""
        return _first_of_each(self._walk())

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Every parameter, frozen or not, with its path."""
        return _first_of_each(pair for pair in self._tensors() if isinstance(pair[1], Parameter))

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """Every buffer, such as batch norm's running statistics, with its path."""
        return _first_of_each(p for p in self._tensors() if not isinstance(p[1], Parameter))

    def children(self) -> Iterator[Module]:
        """`named_children` without the names."""
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator[Module]:
        """`named_modules` without the names."""
        return (module for _, module in self.named_modules())

    def parameters(self) -> Iterator[Parameter]:
        """`named_parameters` without the names: what an optimizer takes."""
        return (parameter for _, parameter in self.named_parameters())

    def buffers(self) -> Iterator[Tensor]:
        """`named_buffers` without the names."""
        return (buffer for _, buffer in self.named_buffers())

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` on every module inside this one, and then on this one."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
            if not requires_grad:
                parameter.grad = None  # or an optimizer would apply it once more
        return self

    def freeze(self) -> Self:
        """Stop training these parameters. Batch norm's statistics stop with `eval()`."""
        return self.requires_grad_(False)

    def unfreeze(self) -> Self:
        """Undo `freeze`."""
        return self.requires_grad_(True)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's `grad` to None, or else fill it with zeros."""
        for parameter in self.parameters():
            parameter._zero_grad(set_to_none)

    def to(self, device: str) -> Self:
        """Move the parameters and buffers to `device`, in place."""
        relocate((tensor for _, tensor in self._tensors()), check_device(device))
        return self

    def astype(self, dtype: Any) -> Self:
        """Convert the float parameters and buffers in place. Make the optimizer afterwards."""
        wanted = resolve_dtype(dtype, "astype: dtype")
        if not is_float(wanted):
            raise ArgumentError(f"astype: dtype={wanted} cannot be trained; use a float dtype")
        for _, tensor in self._tensors():
            if is_float(tensor.dtype) and tensor.dtype != wanted:
                tensor._adopt(np.asarray(tensor._data).astype(wanted), "astype")
                tensor.grad = None
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers by path. They are the module's own, not copies."""
        return dict(self._tensors())

    def torch_state_dict(self) -> dict[str, Any]:
        """Copies of the state as PyTorch's tensors, in its layouts, for its `load_state_dict`."""
        counting = (path for path, layer in self._walk() if layer._counts_batches())
        counters = {_joined(path, COUNTER): np.zeros((), np.int64) for path in counting}
        return to_pytorch(arrays_of(self.state_dict()) | counters, all_layouts(self))

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> None:
        """Copy in arrays or tensors, cenote's or PyTorch's. On any mismatch nothing changes.

        Without `strict`, missing and unexpected names are passed over. With `assign`, the module
        keeps the arrays instead of copying them, and the caller must not change them again.
        """
        targets = self.state_dict()
        if isinstance(state_dict, Mapping) and is_pytorchs(state_dict, convolution_layouts(self)):
            state_dict = from_pytorch(state_dict, all_layouts(self))
        install(targets, matched(targets, state_dict, strict=strict), assign=assign)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as safetensors. An interrupted save leaves the old file whole."""
        save_weights(self.state_dict(), path)

    def load(self, path: str | os.PathLike[str], strict: bool = True) -> Self:
        """Read a file from `save`, a checkpoint, or a PyTorch module's state as safetensors."""
        load_weights(self, path, strict=strict)
        return self

    def summary(self, *example: Any) -> str:
        """A table of the layers, with their output shapes and work for inputs like `example`."""
        return summarize(self, example)

    def extra_repr(self) -> str:
        """The settings that `repr` shows: by default, the attributes that are plain values."""
        plain = (bool, int, float, str, tuple)
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, plain) and name[0] != "_" and not any(_flattened(name, value))
        )

    def __repr__(self) -> str:
        layers = [f"({name}): {m!r}" for name, m in self._members() if isinstance(m, Module)]
        if not layers:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *layers])).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


add_habits(Module, MODULE)
