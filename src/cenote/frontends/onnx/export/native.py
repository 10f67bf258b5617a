"""An ONNX node as an op, so that exporting is a rewrite of the graph like any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cenote.graph import apply_all
from cenote.ops import Op, Term
from cenote.sizes import pinned
from cenote.spec import Spec

# The first with Gelu and dilated AveragePool. ONNX Runtime has read both since 1.17.
OPSET, IR_VERSION = 20, 9


@dataclass(frozen=True)
class Native(Op):
    op_type: str
    attributes: tuple[tuple[str, Any], ...]
    specs: tuple[Spec, ...]
    omitted: tuple[int, ...] = ()
    """The places of optional inputs that are left out, in rising order."""

    def infer(self, *inputs: Spec) -> tuple[Spec, ...]:
        return self.specs


def _plain(attribute: Any) -> Any:
    """A file cannot compute an attribute."""
    return tuple(map(pinned, attribute)) if isinstance(attribute, tuple) else pinned(attribute)


def native_all(
    op_type: str,
    specs: Sequence[Spec],
    *inputs: Term,
    omitted: tuple[int, ...] = (),
    **attributes: Any,
) -> Sequence[Term]:
    plain = tuple((name, _plain(value)) for name, value in attributes.items())
    return apply_all(Native(op_type, plain, tuple(specs), omitted), *inputs)


def native(op_type: str, spec: Spec, *inputs: Term, **attributes: Any) -> Term:
    return native_all(op_type, [spec], *inputs, **attributes)[0]
