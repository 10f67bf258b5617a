"""A model and made-up inputs, for the commands that look at a plan and not at results."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from cenote.errors import ArgumentError

if TYPE_CHECKING:
    from cenote.graph import Port
    from cenote.runtime.model import Model
    from cenote.spec import Array, Shape


def load_for_planning(
    model: str, weights: Path | None, device: str, threads: int | None, precision: str
) -> Model:
    """A zoo model's plan does not depend on its weights, so none are downloaded."""
    from cenote.loading import load, names_a_file

    return load(
        model,
        device,
        threads,
        precision,
        weights=weights or ("pretrained" if names_a_file(model) else None),
    )


def example_inputs(model: Model, batch: int | None, shapes: list[str] | None) -> list[Array]:
    """Seeded noise of the shapes that the model and the options call for; zeros for integers."""
    import numpy as np

    from cenote.runtime.model import planner_of
    from cenote.spec import is_float

    names = [port.name for port in model.inputs]
    given = parse_shapes(shapes or [], names)
    with contextlib.suppress(ArgumentError):  # a quantized file notes what it was calibrated on
        given = parse_shapes(model.metadata.get("sample_shapes", "").splitlines(), names) | given
    noise = np.random.default_rng(0)
    example, arrays = planner_of(model).source.example, []
    for index, port in enumerate(model.inputs):
        shape = _shape_for(
            port, given.get(port.name), example[index].shape if example else None, batch
        )
        try:
            x = (
                noise.standard_normal(shape, np.float32)
                if is_float(port.dtype)
                else np.zeros(shape)
            )
        except ValueError as error:
            raise ArgumentError(f"shape {shape} is too large; use smaller sizes") from error
        arrays.append(x.astype(port.dtype, copy=False))
    return arrays


def parse_shapes(texts: list[str], names: list[str]) -> dict[str, Shape]:
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not name and len(names) == 1:
            name = names[0]
        if name not in names:
            raise ArgumentError(
                f"--shape {text} names no input; use NAME=SIZES, with one of {names}"
            )
        parts = re.split(r"\s*[,x×]\s*", sizes.strip("()[] "))
        if not all(part.isdecimal() and int(part) for part in parts):
            raise ArgumentError(f"--shape {text} is not a shape; write it like 1,3,224,224")
        shapes[name] = tuple(map(int, parts))
    return shapes


def _shape_for(port: Port, given: Shape | None, usual: Shape | None, batch: int | None) -> Shape:
    sizes = given or usual or port.shape
    if sizes is None or any(isinstance(size, str) for size in sizes[1:]):
        raise ArgumentError(
            f"the model leaves sizes of {port} open; give them all with --shape {port.name}=SIZES"
        )
    shape = tuple(1 if isinstance(size, str) else size for size in sizes)
    if batch is None or not shape:
        return shape
    if port.shape and isinstance(port.shape[0], int) and port.shape[0] != batch:
        raise ArgumentError(f"--batch {batch}: the model fixes {port}; leave --batch out")
    return (batch, *shape[1:])
