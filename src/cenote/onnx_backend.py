"""cenote as an `onnx.backend.base.Backend`. The module itself can be used as one, too.

It runs what `cenote.load` does. But where runtimes depart from the onnx package's own
implementation, it follows that package: it rounds 16-bit floats after every node, for one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from cenote.errors import ArgumentError, CenoteError
from cenote.frontends.onnx import OnnxSource, read
from cenote.runtime.arrays import as_array
from cenote.runtime.model import Model

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_DEVICES = {"CPU": "cpu", "CPU:0": "cpu", "REFERENCE": "reference"}


class BackendRep(base.BackendRep):
    """A prepared model. Get one from `prepare`."""

    def __init__(self, source: OnnxSource, device: str, threads: int | None) -> None:
        self._model = Model(source.literally(), device, threads)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, for a list of inputs, a dict of them, or just one."""
        names = [port.name for port in self._model.inputs]
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(names):
                raise ArgumentError(f"run: got {len(listed)} inputs; pass {len(names)}: {names}")
            inputs = dict(zip(names, listed, strict=True))
        outputs, output_names = self._model.run(inputs), self._model.output_names
        record: Callable[..., tuple[Any, ...]] = base.namedtupledict("Outputs", output_names)
        return record(*(outputs[name] for name in output_names))


class Backend(base.Backend):
    """Devices are "CPU" and "REFERENCE", in any letter case."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `prepare` takes this device."""
        return isinstance(device, str) and device.upper() in _DEVICES

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether cenote imports all of the model's ops and types."""
        try:
            read(model)
        except CenoteError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", threads: int | None = None, **kwargs: Any
    ) -> BackendRep:
        """Check the model and read its weights. It is compiled when it first runs."""
        if not cls.supports_device(device):
            raise ArgumentError(f"device={device!r} is unknown; use 'CPU' or 'REFERENCE'")
        return BackendRep(read(model), _DEVICES[device.upper()], threads)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Prepare the model and run it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, as the newest opset or `opset_version` defines it."""
        names = list(filter(None, node.input))
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ArgumentError(f"run_node: got {len(inputs)} inputs; pass {names}")
            inputs = dict(zip(names, inputs, strict=True))
        ports = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(as_array(value, name).dtype), None
            )
            for name, value in inputs.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", ports, outputs),
            opset_imports=[helper.make_opsetid("", opset)],
        )
        return cls.run_model(model, inputs, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
