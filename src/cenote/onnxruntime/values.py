"""`OrtValue` and `IOBinding`, over NumPy arrays."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.onnxruntime.errors import InvalidArgument
from cenote.spec import Array, DType

# ONNX's codes for element types.
_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
_CODES = {name: code for code, name in _DTYPES.items()}


def type_name(dtype: DType) -> str:
    name = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    return f"tensor({name})"


def _dtype(element_type: Any) -> DType:
    if not isinstance(element_type, int):
        dtype: DType = np.dtype(element_type)
        return dtype
    if element_type not in _DTYPES:
        raise InvalidArgument.saying(f"element_type={element_type}; use one of {list(_DTYPES)}")
    import ml_dtypes  # noqa: F401  (it teaches NumPy the name "bfloat16")

    return np.dtype(_DTYPES[element_type])


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise RuntimeError(f"device_type={device_type!r}: cenote has values on 'cpu' alone")


def _memory(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    _require_cpu(device_type)
    dtype = _dtype(element_type)
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes and not address:
        raise InvalidArgument.saying("buffer_ptr is 0; pass the address of the data")
    data: Any = (ctypes.c_char * nbytes).from_address(address)
    return OrtValue(np.frombuffer(data, dtype).reshape(shape))


class OrtValue:
    """A tensor in main memory. It shares that memory with the array that it is made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """A value on this array's memory, or on a copy if the array is not dense."""
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """A value that reads this array's bits as another type."""
        return cls(np.asarray(data, order="C").view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """A new value. `element_type` is NumPy's type or ONNX's code."""
        _require_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """A value on the memory of anything with `__dlpack__`."""
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        """The data, without a copy."""
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def shape(self) -> list[int]:
        """The size of each axis."""
        return list(self._array.shape)

    def data_type(self) -> str:
        """As in "tensor(float)"."""
        return type_name(self._array.dtype)

    def element_type(self) -> int:
        """ONNX's code for the dtype."""
        return _CODES[self._array.dtype.name]

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """How much memory the elements take."""
        return self._array.nbytes

    def device_name(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def has_value(self) -> bool:
        """Always true."""
        return True

    def is_tensor(self) -> bool:
        """Whether it is one array."""
        return isinstance(self._array, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it is an output that is a list of arrays."""
        return not self.is_tensor()

    def is_sparse_tensor(self) -> bool:
        """Always false."""
        return False

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Copy data of the same shape and dtype into this value's memory."""
        self._fill(np.asarray(data), "the data")

    def _fill(self, data: Array, what: str) -> None:
        held = self._array
        if (data.shape, data.dtype) != (held.shape, held.dtype):
            raise InvalidArgument.saying(
                f"{what} is {data.dtype.name}{list(data.shape)}, but its OrtValue holds "
                f"{held.dtype.name}{list(held.shape)}; make one of that shape and dtype"
            )
        held[...] = data


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. Inputs are read where they lie, at each run."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, Array] = {}
        self._places: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Read this input from an array."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Read this input from a value."""
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Read this input from dense memory, which the caller keeps alive."""
        self.bind_ortvalue_input(name, _memory(device_type, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for this output: in new memory at each run, or at `buffer_ptr`."""
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._places[name] = None
        elif element_type is None or shape is None:
            raise ValueError("bind_output: with buffer_ptr, give element_type and shape too")
        else:
            self._places[name] = _memory(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Write this output into a value."""
        self._places[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the last run, in the order that they were bound."""
        values = [place or self._results.get(name) for name, place in self._places.items()]
        if None in values:
            raise RuntimeError("an output has no value yet; call run_with_iobinding first")
        return [value for value in values if value]

    def copy_outputs_to_cpu(self) -> list[Array]:
        """Copies of the outputs of the last run."""
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        """Forget the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forget the outputs."""
        self._places.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Nothing is ever pending."""

    def synchronize_outputs(self) -> None:
        """Nothing is ever pending."""

    def _run(self, run_options: Any) -> None:
        if not self._places:
            raise RuntimeError("no output is bound; call bind_output first")
        results = self._session.run(list(self._places), self._inputs, run_options)
        for (name, place), result in zip(self._places.items(), results, strict=True):
            if place:
                place._fill(result, f"output {name!r}")
            else:
                self._results[name] = OrtValue(result)
