"""The shapes and dtypes of a network's outputs: as its file declares, or as its graphs show."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from cenote.errors import CenoteError, UnsupportedError
from cenote.ports import Port
from cenote.spec import Spec

if TYPE_CHECKING:
    from cenote.graph import Source

_TRIED_SIZE = 64  # for a free size that the source has no example of


def output_ports(source: Source) -> tuple[Port, ...]:
    details = getattr(source, "details", None)
    ports: list[Port | None] = list(
        details.outputs if details else [None] * len(source.output_names)
    )
    if not all(port and port.shape is not None for port in ports):
        with contextlib.suppress(CenoteError):
            pairs = zip(ports, _shown(source), strict=True)
            ports = [port if port and port.shape is not None else shown for port, shown in pairs]
    if None in ports:
        raise UnsupportedError(
            f"output {source.output_names[ports.index(None)]!r} has no type in the file, and the "
            "inputs' shapes do not settle it; declare it, or run the model and look"
        )
    return tuple(filter(None, ports))


def _shown(source: Source) -> list[Port]:
    """An output's size is free if it changes when one of the inputs' is doubled."""
    if any(port.shape is None for port in source.inputs):
        raise UnsupportedError("an input has no shape")
    declared = [port.shape or () for port in source.inputs]
    base = source.example or [
        Spec(tuple(_TRIED_SIZE if isinstance(n, str) else n for n in shape), port.dtype)
        for shape, port in zip(declared, source.inputs, strict=True)
    ]
    results = [y.spec for y in source.graph(base).outputs]
    shapes: list[list[int | str]] = [list(spec.shape) for spec in results]
    for name in dict.fromkeys(n for shape in declared for n in shape if isinstance(n, str)):
        specs, sizes = [], set()
        for names, (shape, dtype) in zip(declared, base, strict=True):
            pairs = list(zip(names, shape, strict=True))
            sizes |= {size for each, size in pairs if each == name}
            specs.append(Spec(tuple(size * (1 + (each == name)) for each, size in pairs), dtype))
        with contextlib.suppress(CenoteError):  # then that size is not free after all
            for found, old, new in zip(shapes, results, source.graph(specs).outputs, strict=True):
                for axis, (a, b) in enumerate(zip(old.shape, new.shape, strict=False)):
                    if a != b:
                        follows = sizes == {a} and b == 2 * a and found[axis] == a
                        found[axis] = name if follows else "?"
    return [
        Port(name, tuple(shape), spec.dtype)
        for name, shape, spec in zip(source.output_names, shapes, results, strict=True)
    ]
