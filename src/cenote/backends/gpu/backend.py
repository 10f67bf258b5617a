"""The GPU backend's face: one adapter, and the passes that lead to its dispatches."""

from cenote import passes
from cenote.backends import registry
from cenote.backends.gpu import adapters, kernels  # noqa: F401  (it registers the rules)
from cenote.backends.gpu.arrays import DeviceArray
from cenote.backends.gpu.device import Device
from cenote.backends.gpu.executable import GpuExecutable
from cenote.backends.gpu.lowering import Lowering
from cenote.backends.protocol import WeightStore
from cenote.errors import UnsupportedError
from cenote.graph import Graph
from cenote.spec import FLOAT64, Array, DType
from cenote.support.locks import Lock

_opening = Lock()
_devices: dict[str, Device] = {}


class GpuBackend:
    """Raises `DeviceError` if there is no such adapter. It is opened when it is first needed."""

    precisions = ("float32", "strict", "float16")

    def __init__(self, index: int) -> None:
        self._adapter, self._name = adapters.adapter_at(index), adapters.name_of(index)

    @property
    def device(self) -> Device:
        with _opening:
            if self._name not in _devices:
                _devices[self._name] = Device(self._adapter, self._name)
            return _devices[self._name]

    def describe(self) -> dict[str, str]:
        return adapters.describe(self._adapter)

    def compile(
        self, graph: Graph, threads: int, weights: WeightStore, precision: str = "float32"
    ) -> GpuExecutable:
        return GpuExecutable(lower(graph, self.device, precision), weights)

    def upload(self, array: Array) -> DeviceArray:
        _require_dtype(array.dtype, self._name)
        return DeviceArray.of(array, self.device)


def lower(graph: Graph, device: Device, precision: str) -> Lowering:
    if precision == "strict":
        graph = passes.mark_strict(graph, everywhere=True)
    graph = passes.simplify(graph, lambda node: not registry.lacking("gpu", node))
    registry.require_support(graph, "gpu")
    for value in (*graph.inputs, *(y for node in graph.nodes for y in node.outputs)):
        _require_dtype(value.dtype, device.name)
    return Lowering(passes.fuse(graph), device, precision)


def _require_dtype(dtype: DType, name: str) -> None:
    if dtype == FLOAT64:
        raise UnsupportedError(
            f"device={name!r} has no float64, since WGSL has none; "
            "convert the data with astype('float32'), or use device='cpu'"
        )
