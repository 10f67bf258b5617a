"""Modules that hold other modules, or only pass data on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeAlias

from cenote.errors import ArgumentError
from cenote.nn.activation import Activation
from cenote.nn.convolution import Linear
from cenote.nn.module import Module
from cenote.nn.normalization import BatchNorm, Dropout
from cenote.tensor import Tensor
from cenote.tensor.indexing import IndexingError

__all__ = ["Flatten", "Identity", "ModuleDict", "ModuleList", "Sequential"]


Layer: TypeAlias = Callable[..., Any]


class Function(Module):
    """Any callable as a layer: a function, or a pooling layer of `cenote.compat`."""

    def __init__(self, function: Layer) -> None:
        self.function = function

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self.function(*inputs, **options)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


def _as_module(layer: Layer, name: str) -> Module:
    if isinstance(layer, Module):
        return layer
    if isinstance(layer, type) or not callable(layer):
        raise ArgumentError(
            f"{name} is {layer!r}, not a module or a function; "
            "pass instances, such as nn.ReLU(), and unpack a list with *"
        )
    if hasattr(layer, "_parameters"):
        raise ArgumentError(
            f"{name} is PyTorch's {type(layer).__name__}, which cannot take cenote's tensors; "
            "use cenote.nn's layer, or convert the whole network with cenote.from_torch"
        )
    return Function(layer)


class ModuleList(Module):
    """Modules named "0", "1" and so on. A plain list in an attribute works as well."""

    def __init__(self, modules: Iterable[Layer] = ()) -> None:
        self.extend(modules)

    def _add(self, name: str, module: Layer) -> None:
        vars(self)[name] = _as_module(module, f"{type(self).__name__}: layer {name}")

    def _names(self) -> list[str]:
        return [name for name, value in vars(self).items() if isinstance(value, Module)]

    def append(self, module: Layer) -> Self:
        """Add a module at the end."""
        number = len(self)
        while str(number) in vars(self):  # a slice keeps its layers' numbers
            number += 1
        self._add(str(number), module)
        return self

    def extend(self, modules: Iterable[Layer]) -> Self:
        """Add modules at the end."""
        for module in modules:
            self.append(module)
        return self

    def __iter__(self) -> Iterator[Module]:
        return iter([value for value in vars(self).values() if isinstance(value, Module)])

    def __len__(self) -> int:
        return len(self._names())

    def __getitem__(self, index: int | slice | str) -> Any:
        if isinstance(index, slice):
            return Sequential({name: vars(self)[name] for name in self._names()[index]})
        return vars(self)[self._name(index)]

    def __setitem__(self, index: int | str, module: Layer) -> None:
        self._add(index if isinstance(index, str) else self._name(index), module)

    def __delitem__(self, index: int | str) -> None:
        del vars(self)[self._name(index)]

    def _name(self, index: int | str) -> str:
        names = self._names()
        try:
            return names[names.index(index) if isinstance(index, str) else index]
        except (IndexError, TypeError, ValueError):
            raise IndexingError(
                f"{type(self).__name__} has no layer {index!r}; use a position or one of {names}"
            ) from None


class ModuleDict(Module):
    """Modules by name, in the order that they came. A plain dict in an attribute works as well."""

    def __init__(self, modules: Mapping[str, Layer] | Iterable[tuple[str, Layer]] = ()) -> None:
        self.update(modules)

    def update(self, modules: Mapping[str, Layer] | Iterable[tuple[str, Layer]]) -> None:
        """Add modules, or replace those with the same names."""
        for name, module in dict(modules).items():
            self[name] = module

    def _held(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Module)}

    def __setitem__(self, name: str, module: Layer) -> None:
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise ArgumentError(f"ModuleDict: a layer cannot be called {name!r}; rename it")
        vars(self)[name] = _as_module(module, f"ModuleDict: layer {name}")

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"ModuleDict has no layer {name!r}; use one of {list(self)}")
        return vars(self)[name]

    def pop(self, name: str) -> Any:
        """Take a module out, and return it."""
        module = self[name]
        del vars(self)[name]
        return module

    __delitem__ = pop

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and isinstance(vars(self).get(name), Module)

    def __iter__(self) -> Iterator[str]:
        return iter(self._held())

    def __len__(self) -> int:
        return len(self._held())

    def keys(self) -> Iterable[str]:
        """The names."""
        return self._held().keys()

    def values(self) -> Iterable[Any]:
        """The modules."""
        return self._held().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The names with their modules."""
        return self._held().items()


class Sequential(ModuleList):
    """Layers, or any callables, applied one after another. A dict or keywords give them names."""

    def __init__(self, /, *layers: Layer | Mapping[str, Layer], **named: Layer) -> None:
        for layer in layers:
            if isinstance(layer, Mapping):
                self._add_named(layer)
            else:
                self.append(layer)
        self._add_named(named)

    def _add_named(self, layers: Mapping[str, Layer]) -> None:
        for name, layer in layers.items():
            if hasattr(self, name) or "." in name:
                raise ArgumentError(f"Sequential: a layer cannot be called {name!r}; rename it")
            self._add(name, layer)

    def forward(self, x: Any) -> Any:
        layers = list(self)[::-1]
        while layers:
            layer = layers.pop()
            if layers and _fuse(layer, layers[-1]):
                x = layer(x, activation=layers.pop()._op())  # type: ignore[attr-defined]
            elif isinstance(layer, Flatten) and _wants_channels_first(layers[::-1], x):
                x = layer(x.transpose(0, 3, 1, 2))
            else:
                x = layer(x)
        return x


def _in_order(module: Module) -> Iterator[Module]:
    if type(module).forward is Sequential.forward and isinstance(module, Sequential):
        for layer in module:
            yield from _in_order(layer)
    else:
        yield module


def _wants_channels_first(layers: list[Module], x: Any) -> bool:
    """Whether a zoo model's head comes next, as when it is put together again from its children."""
    parts = (part for layer in layers for part in _in_order(layer) if not isinstance(part, Dropout))
    reader = next(parts, None)
    return isinstance(reader, Linear) and reader._pytorch_image == x.shape[1:]


def _fuse(first: Module, second: Module) -> bool:
    """Whether these are a training batch norm and an activation, neither with its own forward."""
    return (
        type(first).forward is BatchNorm.forward
        and type(second).forward is Activation.forward
        and first.training
    )


class Identity(Module):
    """Returns its input: a stand-in for a layer that was taken out."""

    def forward(self, x: Any) -> Any:
        return x


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`. An image comes out in H, W, C order."""

    _role = "flatten"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(self.start_dim, self.end_dim)
