"""A plan's steps as the commands show them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cenote.cli.output import note

if TYPE_CHECKING:
    from cenote.backends import Step
    from cenote.runtime.model import Model
    from cenote.spec import Array

HEADER = ("layer", "op", "output", "dtype", "MFLOP", "kernel")


def as_row(step: Step, model: Model) -> list[str]:
    from cenote.spec import format_shape

    shapes = ", ".join(map(format_shape, step.outputs))
    dtypes = ", ".join(dict.fromkeys(step.dtypes))
    kernel = f"{step.kernel} (slow)" if _falls_back(step, model) else step.kernel
    return [step.name, step.op, shapes, dtypes, f"{step.flops / 1e6:.1f}", kernel]


def as_record(step: Step) -> dict[str, Any]:
    fields = ("name", "op", "inputs", "outputs", "dtypes", "flops", "kernel", "stage")
    return {field: getattr(step, field) for field in fields}


def input_shapes(model: Model, inputs: Sequence[Array]) -> dict[str, tuple[int, ...]]:
    return {port.name: x.shape for port, x in zip(model.inputs, inputs, strict=True)}


def describe_run(name: str, model: Model, inputs: Sequence[Array]) -> str:
    shapes = ", ".join(f"{port} {shape}" for port, shape in input_shapes(model, inputs).items())
    return f"{describe_model(name, model)}: {shapes}"


def describe_model(name: str, model: Model) -> str:
    return f"{name} on {model.device}, {model.threads} thread{'s' * (model.threads > 1)}"


def note_fallbacks(steps: Sequence[Step], model: Model) -> None:
    if count := sum(_falls_back(step, model) for step in steps):
        note(f"{count} of {len(steps)} steps have no {model.device} kernel and run in NumPy")


def _falls_back(step: Step, model: Model) -> bool:
    return step.kernel == "reference" and model.device != "reference"
