"""A tensor's state, and its ways in and out of NumPy. The operations are in `tensor`."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from cenote.backends import get_backend
from cenote.backends.devices import device_name, has_own_memory, place
from cenote.backends.resident import Resident
from cenote.errors import ArgumentError, GradientError
from cenote.runtime.arrays import as_array, dense
from cenote.spec import FLOAT32, FLOAT64, Array, DType, Shape, Spec, is_float
from cenote.support.locks import Lock
from cenote.tensor.autograd import Record, backward, summed
from cenote.tensor.memory import Memory
from cenote.tensor.modes import recording
from cenote.tensor.spellings import Size

_accumulating = Lock()  # kernels release the GIL, and threads may share a leaf


def check_device(device: str) -> str:
    """The device's name, if this machine has it. The CPU's backend need not be loaded yet."""
    name = device_name(device)
    if has_own_memory(name):
        get_backend(name)
    return name


def storage_of(value: Any, name: str) -> Array:
    """`as_array`, except that a tensor's values stay on their device."""
    is_resident = isinstance(value, TensorCore) and has_own_memory(value._device)
    return value._data if is_resident else as_array(value, name)


def _holds_history(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_holds_history, data))
    return isinstance(data, TensorCore) and data.requires_grad


def _devices_in(data: Any) -> set[str]:
    if isinstance(data, list | tuple):
        return set().union(*map(_devices_in, data))
    return {data._device} if isinstance(data, TensorCore) else set()


def _device_of(data: Any) -> str:
    """Where a new tensor goes unless it is told: to the tensors that it is made of."""
    first, *others = sorted(_devices_in(data)) or ["cpu"]
    if others:
        raise ArgumentError(
            f"Tensor: data holds tensors on {first!r} and {others[0]!r}; choose one with device="
        )
    return first


class TensorCore:
    """A view has no history of its own: it reads that of `_base`, so they can never disagree."""

    __slots__ = (
        "__weakref__",
        "_base",
        "_data",
        "_device",
        "_grad",
        "_memory",
        "_origin",
        "_requires_grad",
        "_spec",
    )
    _memory: Memory
    __array_priority__ = 1000  # so that `array * tensor` comes to the tensor

    def __init__(self, data: Any, requires_grad: bool = False, device: str | None = None) -> None:
        array = storage_of(data, "Tensor: data")
        device = check_device(_device_of(data) if device is None else device)
        is_python = type(data) in (list, tuple, float, int, bool)
        if not requires_grad and recording.get() and _holds_history(data):
            raise GradientError(
                "Tensor: data holds a tensor whose gradient would be lost; "
                "use it as it is, join several with cenote.concat, or detach() it"
            )
        if is_python and array.dtype == FLOAT64:
            array = array.astype(FLOAT32)
        self._data: Array = place(dense(array), device)
        shared = self._data is array and not is_python
        self._start(Spec.of(self._data), device)
        if shared and isinstance(data, TensorCore):
            self._data, self._memory = data._data, data._memory
        elif shared:
            self._memory = Memory.foreign()
        self.requires_grad = requires_grad

    def _start(self, spec: Spec, device: str) -> None:
        self._spec, self._device, self._memory = spec, device, Memory()
        self._base: TensorCore | None = None
        self._origin: tuple[Record, int] | None = None
        self._grad: TensorCore | None = None
        self._requires_grad = False

    @staticmethod
    def _holding(array: Array, spec: Spec, device: str) -> TensorCore:
        """A plain tensor that owns `array`, with no checks."""
        raise NotImplementedError

    def _root(self) -> TensorCore:
        return self if self._base is None else self._base

    def _owner(self) -> weakref.ref[TensorCore]:
        """The tensor with this memory that is likeliest to last: `p`, and not `p.data`."""
        memory = self._memory
        if not memory.owner or (owner := memory.owner()) is None or owner._memory is not memory:
            memory.owner = weakref.ref(self)
        return memory.owner

    def _overwrite(self, values: Array, writer: str, where: Any = ...) -> None:
        self._writable(writer)[where] = values
        self._memory.written(writer)

    def _is_filled(self) -> bool:
        """False for a parameter whose initial values have not been drawn yet."""
        try:
            object.__getattribute__(self, "_data")
        except AttributeError:
            return False
        return True

    def _adopt(self, array: Array, writer: str) -> None:
        """Move to memory that nobody else holds, and leave the old to the views that have it."""
        self._memory.written(writer)
        self._data, self._spec, self._memory = place(array, self._device), Spec.of(array), Memory()

    def _writable(self, writer: str) -> Array:
        if not self._data.flags.writeable:
            raise ArgumentError(f"{writer}: the tensor's memory is read-only; work on a clone()")
        return self._data

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    @property
    def size(self) -> Size:
        """The number of elements. `size()` is the shape, and `size(0)` its first entry."""
        size = Size(self._spec.size)
        size.shape = self._spec.shape
        return size

    def numel(self) -> int:
        """The number of elements."""
        return self._spec.size

    @property
    def device(self) -> str:
        return self._device

    @property
    def requires_grad(self) -> bool:
        """Whether backward computes a gradient for this tensor. It can be set on a leaf."""
        return self._root()._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and not is_float(self.dtype):
            raise ArgumentError(
                f"requires_grad=True needs floats, but the tensor is {self.dtype}; "
                "convert it with astype('float32')"
            )
        if bool(wanted) == self.requires_grad:
            return
        if not self.is_leaf:
            raise GradientError("requires_grad can be cleared only on a leaf; use detach()")
        self._base, self._requires_grad = None, bool(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether this tensor has no recorded history. Only leaves get a `grad`."""
        return self._origin is None and (self._base is None or not self._base._requires_grad)

    def _accumulate(self, gradient: Array, is_new: bool) -> None:
        shape, dtype = self._spec
        if gradient.dtype != dtype:  # the module has been converted since the forward pass
            gradient = np.asarray(gradient).astype(dtype)
        gradient = place(gradient, self._device)
        with _accumulating:
            if self._grad is not None:
                gradient = summed(self._grad._data, gradient, self._device)
            elif not is_new:
                gradient = gradient.copy()  # gradients are clipped in place, so leaves share none
            if gradient.shape != shape:
                gradient = gradient.reshape(shape)
            self._grad = self._holding(gradient, self._spec, self._device)

    def backward(self, gradient: Any = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to the `grad` of every leaf that it was computed from.

        A tensor of several elements needs `gradient`, the weight of each. The history is freed on
        the way, unless `retain_graph` is set.
        """
        root = self._root()
        if not root._requires_grad:
            raise GradientError(
                "backward: this tensor depends on nothing with requires_grad=True; "
                "set that on an input, and compute outside no_grad()"
            )
        if gradient is None and self._spec.size != 1:
            raise GradientError(
                f"backward: the tensor has shape {self.shape}, not one element; "
                "reduce it with sum() or mean(), or pass gradient="
            )
        seed = np.ones(*self._spec) if gradient is None else storage_of(gradient, "gradient")
        if seed.shape != self.shape:
            raise ArgumentError(f"backward: gradient has shape {seed.shape}; it needs {self.shape}")
        if seed.dtype != self.dtype:
            seed = np.asarray(seed).astype(self.dtype)
        backward(root._origin or root, dense(seed), retain_graph)

    def numpy(self) -> Array:
        """The values as a NumPy array: this tensor's own memory, or from a GPU a copy."""
        if isinstance(self._data, Resident):
            return self._data.read()
        return self._memory.lend(self._data)

    def item(self) -> Any:
        """The one element, as a Python number."""
        if self._spec.size != 1:
            raise ArgumentError(
                f"the tensor has shape {self.shape}, not one element; reduce it, or use numpy()"
            )
        return np.asarray(self._data).item()

    def tolist(self) -> Any:
        """The values as nested lists."""
        return np.asarray(self._data).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        lends = not (copy or has_own_memory(self._device))
        array: Array = np.array(self.numpy() if lends else self._data, dtype, copy=copy)
        return array

    def __dlpack__(self, **options: Any) -> Any:
        self._require_host()
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        self._require_host()
        return self._data.__dlpack_device__()

    def _require_host(self) -> None:
        if has_own_memory(self._device):
            raise BufferError(f"DLPack cannot share a tensor on {self._device!r}; use its cpu()")

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return np.asarray(self._data).__index__()

    def __float__(self) -> float:
        return float(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        opening = f"{type(self).__name__}("
        values = np.array2string(np.asarray(self._data), separator=", ", prefix=opening)
        parts = [values, f"dtype={self.dtype}"]
        parts += ["requires_grad=True"] * self.requires_grad
        parts += [f"device={self._device!r}"] * (self._device != "cpu")
        return f"{opening}{', '.join(parts)})"

    def __getstate__(self) -> tuple[Array, bool, str]:
        """A copy or a pickle is a leaf with the same values."""
        return np.asarray(self._data), self.requires_grad, self._device

    def __setstate__(self, state: tuple[Array, bool, str]) -> None:
        self._data = place(dense(state[0]), state[2])
        self._start(Spec.of(self._data), state[2])
        self._requires_grad = state[1]

    def __copy__(self) -> Self:
        return self.__deepcopy__({})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__((self._data.copy(), self.requires_grad, self._device))
        return twin


def relocate(tensors: Iterable[TensorCore], device: str) -> None:
    """Change devices in place, with the gradients. If one cannot go, all stay where they are."""
    moving = dict.fromkeys(x for tensor in tensors for x in (tensor, tensor._grad) if x is not None)
    copies = [
        (x, place(x._data, device))
        for x in moving
        if x._device != device and (has_own_memory(device) or has_own_memory(x._device))
    ]
    for x, data in copies:
        # Ops that have been recorded keep the old memory, so backward stays right.
        x._data, x._memory = data, Memory()
    for x in moving:
        x._device = device
