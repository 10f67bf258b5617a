"""A model and made-up inputs, for the commands that look at a plan and not at results."""

from __future__ import annotations

import contextlib
import itertools
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cenote.errors import ArgumentError

if TYPE_CHECKING:
    from cenote.graph import Port
    from cenote.runtime.model import Model
    from cenote.spec import Array, Shape


_MOST_REPEATS = 100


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


def example_inputs(model: Model, batch: int | None, shapes: Sequence[str]) -> list[Array]:
    """Seeded noise of the shapes that the model and the options call for; zeros for integers."""
    parse_shapes(shapes, [port.name for port in model.inputs])  # refuses ranges
    return next(input_stream(model, batch, shapes))


def has_ranges(model: Model, shapes: Sequence[str]) -> bool:
    given = _parse_ranges(shapes, [port.name for port in model.inputs])
    return any(sizes[0] != sizes[-1] for shape in given.values() for sizes in shape)


def input_stream(model: Model, batch: int | None, shapes: Sequence[str]) -> Iterator[list[Array]]:
    """Inputs whose sizes are drawn from the ranges, until no new ones turn up."""
    names = [port.name for port in model.inputs]
    given = _parse_ranges(shapes, names)
    with contextlib.suppress(ArgumentError):  # a quantized file notes what it was calibrated on
        given = _parse_ranges(model.metadata.get("sample_shapes", "").splitlines(), names) | given
    draw, seen, repeats = random.Random(0), set(), 0
    while repeats < _MOST_REPEATS:
        named: dict[object, int] = {}  # sizes of one name are one size
        drawn = {
            port.name: tuple(
                named.setdefault((label or (port.name, axis), sizes), draw.choice(sizes))
                for axis, (sizes, label) in enumerate(zip(shape, _labels(port), strict=False))
            )
            for port in model.inputs
            if (shape := given.get(port.name))
        }
        repeats = repeats + 1 if (key := tuple(drawn.values())) in seen else 0
        if not repeats:
            seen.add(key)
            yield _noise(model, batch, drawn)


def _labels(port: Port) -> Iterator[str | None]:
    return itertools.chain(port._size_names(0), itertools.repeat(None))


def _noise(model: Model, batch: int | None, given: dict[str, Shape]) -> list[Array]:
    import numpy as np

    from cenote.runtime.model import planner_of
    from cenote.spec import is_float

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


def parse_shapes(texts: Sequence[str], names: list[str]) -> dict[str, Shape]:
    given = _parse_ranges(texts, names)
    if any(sizes[0] != sizes[-1] for shape in given.values() for sizes in shape):
        raise ArgumentError(
            f"--shape {' '.join(texts)} has a range, which only bench takes; give one size"
        )
    return {name: tuple(sizes[0] for sizes in shape) for name, shape in given.items()}


def _parse_ranges(texts: Sequence[str], names: list[str]) -> dict[str, list[range]]:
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
        shapes[name] = list(map(_parse_sizes, parts))
        if not all(shapes[name]):
            raise ArgumentError(
                f"--shape {text} is not a shape; write it like 1,3,224,224, "
                "or for bench with ranges, like 1-6,3,48,160-704:32"
            )
    return shapes


def _parse_sizes(text: str) -> range:
    """Empty if it is not one size, or a range of them with both ends and perhaps a step."""
    found = re.fullmatch(r"(\d{1,18})(?:\s*(?:-|–|\.\.)\s*(\d{1,18})(?::(\d{1,18}))?)?", text)
    low, high, step = (
        map(int, (found[1], found[2] or found[1], found[3] or 1)) if found else (0,) * 3
    )
    return range(low, high + 1, step) if low and step else range(0)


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
