"""A module as a table of its layers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from cenote.graph import Input
from cenote.spec import format_shape
from cenote.support.tables import format_table
from cenote.tensor import Tensor
from cenote.tensor.tracing import Tracer, example_spec


class Layers(Protocol):
    def __call__(self, *inputs: Any) -> Any: ...
    def named_modules(self) -> Iterator[tuple[str, Any]]: ...
    def parameters(self) -> Iterator[Tensor]: ...
    def state_dict(self) -> dict[str, Tensor]: ...


class _Observer(Tracer):
    """Notes the shapes that each layer returns."""

    def __init__(self, module: Layers) -> None:
        paths = {id(layer): path for path, layer in module.named_modules()}
        super().__init__(module.state_dict().values(), paths)
        self.shapes: dict[int, str] = {}

    def call(self, layer: object, forward: Callable[[], Any]) -> Any:
        result = super().call(layer, forward)
        outputs = result if isinstance(result, tuple | list) else [result]
        shapes = (format_shape(y.shape) for y in outputs if isinstance(y, Tensor))
        self.shapes[id(layer)] = ", ".join(shapes)
        return result


def summarize(module: Layers, example: Sequence[Any]) -> str:
    observer, flops = _Observer(module), dict[str, int]()
    if example:
        inputs = [Input(example_spec(x, "summary: example")) for x in example]
        for node in observer.trace(module, inputs).nodes:
            flops[node.name] = flops.get(node.name, 0) + node.flops
    rows = [["layer", "type", "parameters", "output", "MFLOP"]]
    for path, layer in module.named_modules():
        own = sum(x.size for n, x in layer.named_parameters() if "." not in n)
        if own or not any(True for _ in layer.children()):
            work = f"{flops.get(path, 0) / 1e6:.1f}"
            rows.append(
                [path, type(layer).__name__, f"{own:,}", observer.shapes.get(id(layer), ""), work]
            )
    table = format_table([row if example else row[:3] for row in rows], {"parameters", "MFLOP"})
    total = sum(x.size for x in module.parameters())
    trainable = sum(x.size for x in module.parameters() if x.requires_grad)
    footer = f"{total:,} parameters, {trainable:,} trainable"
    return f"{table}\n{footer}" + f", {sum(flops.values()) / 1e6:,.1f} MFLOP" * bool(example)
