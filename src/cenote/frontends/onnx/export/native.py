"""An ONNX node as an op, so that exporting is a rewrite of the graph like any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cenote.graph import apply_all
from cenote.ops import Op, Term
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


def native_all(
    op_type: str,
    specs: Sequence[Spec],
    *inputs: Term,
    omitted: tuple[int, ...] = (),
    **attributes: Any,
) -> Sequence[Term]:
    return apply_all(Native(op_type, tuple(attributes.items()), tuple(specs), omitted), *inputs)


def native(op_type: str, spec: Spec, *inputs: Term, **attributes: Any) -> Term:
    return native_all(op_type, [spec], *inputs, **attributes)[0]
