"""`cenote.map_batches`: a model over the first axis of Dask arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.chunked import check_lazy, is_lazy
from cenote.chunked.parcels import Parcel
from cenote.errors import ArgumentError
from cenote.runtime.model import Model, for_tasks, outputs_of, planner_of
from cenote.spec import Array, Spec
from cenote.window import per_axis


def map_batches(model: Model, *inputs: Any, batch_size: int = 8) -> Any:
    """`model(*inputs)` for Dask arrays: a lazy array, or a tuple of them for several outputs.

    Each chunk of the first axis is a task, which runs `batch_size` items at a time, or as many as
    the model insists on. It uses one thread, unless the model was given `threads=`. Workers get
    the model once, and compile it for their own CPU.
    """
    if not isinstance(model, Model):
        raise ArgumentError(
            f"map_batches: model is a {type(model).__name__}; "
            "pass what cenote.load or cenote.compile returns"
        )
    (size,) = per_axis(batch_size, 1, "map_batches: batch_size")
    _check_inputs(model, inputs)
    from dask.task_spec import Task

    from cenote.chunked.grid import Grid, edges_of

    declared = (port.shape[0] for port in model.inputs if port.shape)
    fixed = next((n for n in declared if isinstance(n, int)), None)
    size = fixed or size
    results = _results(model, inputs, size)
    if not fixed:
        _results(model, inputs, size + 1)  # an output may have `size` rows by chance
    identity = planner_of(model).identity
    grid = Grid("map_batches", inputs, identity, size)
    parcel = grid.share(Parcel(identity, for_tasks(model)))
    edges = sorted(set(edges_of(inputs[0])[0]))
    blocks = []
    for items in map(slice, edges, edges[1:]):
        boxes = (grid.read(x, [items, *(slice(0, n) for n in x.shape[1:])]) for x in inputs)
        blocks.append(Task(None, _run, parcel, size, bool(fixed), *boxes))
    counts = np.diff(edges).tolist()
    arrays = grid.build(blocks, [([counts, *([n] for n in y.shape[1:])], y.dtype) for y in results])
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _check_inputs(model: Model, inputs: Sequence[Any]) -> None:
    planner_of(model).check_count(inputs)
    for x, port in zip(inputs, model.inputs, strict=True):
        if not is_lazy(x):
            raise ArgumentError(
                f"map_batches: input {port.name!r} is a {type(x).__name__}; pass a Dask array, "
                "such as dask.array.from_array(x), or call the model itself"
            )
        check_lazy(x, port.name)
    counts = {x.shape[0] if x.ndim else 0 for x in inputs}
    if len(counts) != 1 or 0 in counts:
        raise ArgumentError(
            f"map_batches: the inputs have shapes {[x.shape for x in inputs]}; "
            "give each the same number of items, at least one, along its first axis"
        )


def _results(model: Model, inputs: Sequence[Any], size: int) -> list[Spec]:
    """What a batch gives, found without compiling."""
    specs = [Spec((size, *x.shape[1:]), x.dtype.newbyteorder("=")) for x in inputs]
    results = [value.spec for value in planner_of(model).graph(specs).outputs]
    for name, spec in zip(model.output_names, results, strict=True):
        if spec.shape[:1] != (size,):
            raise ArgumentError(
                f"map_batches: output {name!r} is {spec} for a batch of {size}; "
                "use a model that gives a row for each item"
            )
    return results


def _run(parcel: Parcel[Model], size: int, fixed: bool, *inputs: Array) -> list[Array]:
    model, count, batches = parcel.open(), len(inputs[0]), []
    for start in range(0, count, size):
        batch = [x[start : start + size] for x in inputs]
        if fixed and start + size > count:
            batch = [x.take(np.arange(size), 0, mode="clip") for x in batch]
        batches.append(outputs_of(model, batch))
    return [np.concatenate(parts)[:count] for parts in zip(*batches, strict=True)]
