"""A file made from one trace with free sizes, and whether it does what another file does."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from cenote.frontends.onnx.export.graphs import spelled
from cenote.frontends.onnx.export.native import IR_VERSION, OPSET
from cenote.frontends.onnx.export.nodes import Nodes
from cenote.frontends.onnx.export.sameness import same_data, same_steps
from cenote.frontends.onnx.source import OnnxSource
from cenote.graph import Graph, Node
from cenote.sizes import is_free, plainest, surely
from cenote.sizes.regions import WideRecord
from cenote.spec import Array, Spec


class Draft:
    """It is right wherever the conditions in `record` hold. `names` declare its free sizes."""

    def __init__(
        self,
        graph: Graph,
        output_names: Sequence[str],
        record: WideRecord,
        names: Sequence[str | None],
    ) -> None:
        self.narrowing: dict[str, None] = {}
        """The ops whose ONNX forms brought conditions of their own."""
        conditions = dict(record.required)

        def watch(node: Node) -> None:
            if record.required != conditions:
                conditions.update(record.required)
                self.narrowing[f"{node.op.name} in {node.name}" if node.name else node.op.name] = (
                    None
                )

        nodes = Nodes(spelled(graph, watch), output_names)
        record.learn()
        self._proto, self._constants, self._names = nodes.proto, nodes.constants, names
        self._inputs = {x.name: _declared(x.spec, record) for x in graph.inputs}
        self._outputs = {
            name: _declared(y.spec, record)
            for name, y in zip(output_names, graph.outputs, strict=True)
        }
        self._source: OnnxSource | None = None

    def file(self) -> tuple[onnx.ModelProto, list[Array]]:
        """Each tensor holds the place of its data in the list."""
        model = helper.make_model(
            self._proto,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="cenote",
        )
        for ports, side in ((self._inputs, model.graph.input), (self._outputs, model.graph.output)):
            for name, (sizes, kind) in ports.items():
                shape = [self._names[n.number] if isinstance(n, _Free) else n for n in sizes]
                side.append(helper.make_tensor_value_info(name, kind, shape))
        return model, [constant.array() for constant in self._constants]

    def read(self, specs: Sequence[Spec]) -> Graph:
        """What the file does with such inputs."""
        if self._source is None:
            model, arrays = self.file()
            self._source = OnnxSource(model.SerializeToString(), arrays)
        return self._source.graph(specs)

    def serves_for(self, other: "Draft", specs: Sequence[Spec]) -> bool:
        """Whether it does the same on `specs`. If they are free, that may leave conditions."""
        if self._proto == other._proto and all(map(same_data, self._constants, other._constants)):
            return True
        return same_steps(self.read(specs), other.read(specs))

    def allow(self, outputs: Sequence[Spec], sizes: Sequence[int]) -> None:
        """Declare nothing of the outputs that is untrue where the free sizes are `sizes`."""
        for (declared, _), y in zip(self._outputs.values(), outputs, strict=True):
            for axis, (n, size) in enumerate(zip(declared, y.shape, strict=True)):
                if n is not None and not surely(
                    sizes[n.number] if isinstance(n, _Free) else n, size
                ):
                    declared[axis] = None


class _Free:
    """In a declaration, one of a record's free sizes."""

    def __init__(self, number: int) -> None:
        self.number = number


def _declared(spec: Spec, record: WideRecord) -> tuple[list[Any], int]:
    def declared(size: Any) -> Any:
        numbers = [n for n, free in enumerate(record.free) if free is size]
        numbers += [n for n, free in enumerate(record.free) if is_free(size) and surely(free, size)]
        return _Free(numbers[0]) if numbers else None if is_free(n := plainest(size)) else n

    return list(map(declared, spec.shape)), helper.np_dtype_to_tensor_dtype(spec.dtype)
