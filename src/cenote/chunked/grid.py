"""Building a Dask array whose blocks each read a box of other arrays, whatever their chunks.

`map_overlap` cannot do this: it trims results as if the stride were 1, and pads every edge alike.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.array.chunk import getitem
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from cenote.chunked.rereading import second_key, second_reading
from cenote.io.volume import within
from cenote.runtime.arrays import as_array
from cenote.spec import Array, DType, Shape
from cenote.window.chunks import overlaps

Chunks: TypeAlias = Sequence[Sequence[int]]


def edges_of(x: Any) -> list[list[int]]:
    """Where the chunks meet along each axis, from 0 to its size."""
    return [[0, *itertools.accumulate(sizes)] for sizes in x.chunks]


def width(span: slice) -> int:
    return int(span.stop - span.start)


class Grid:
    """One layer of tasks on `arrays`. `identity` is all else that its results depend on."""

    def __init__(self, label: str, arrays: Sequence[Any], *identity: object) -> None:
        self._label, self._token = label, tokenize(*(x.name for x in arrays), *identity)
        self._arrays, self._edges = arrays, {x.name: edges_of(x) for x in arrays}
        self._tasks: dict[Any, Any] = {}
        self._rereadings: dict[str, dict[Any, Any]] = {}

    def add(self, role: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"{self._label}-{role}-{self._token}", len(self._tasks))
        self._tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def share(self, value: object) -> TaskRef:
        """A value that many tasks need. It goes to each worker once."""
        key = f"{self._label}-shared-{tokenize(value)}"
        self._tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def read(self, x: Any, box: Sequence[slice]) -> Task | TaskRef:
        """`x[box]`, as an argument of a task."""
        edges = self._edges[x.name]
        places, pieces = [], []
        choices = list(itertools.product(*map(overlaps, edges, box)))
        main = max(choices, key=lambda choice: math.prod(width(cells) for _, cells in choice))
        for choice in choices:
            chunk, cells = zip(*choice, strict=True)
            piece = TaskRef((x.name, *chunk))
            held = [slice(e[i], e[i + 1]) for e, i in zip(edges, chunk, strict=True)]
            if held != list(cells):  # cut where the chunk is, so that only the halo travels
                whole = piece if choice is main else self._for_halo(x, piece)
                piece = self.add("piece", getitem, whole, within(cells, held))
            places.append(within(cells, box))
            pieces.append(piece)
        if len(pieces) == 1:
            return pieces[0]
        return Task(None, _join, tuple(map(width, box)), places, *pieces)

    def _for_halo(self, x: Any, chunk: TaskRef) -> TaskRef:
        if x.name not in self._rereadings:
            self._rereadings[x.name] = second_reading(x)
        return TaskRef(second_key(chunk.key)) if self._rereadings[x.name] else chunk

    def build(
        self, blocks: Sequence[Task | TaskRef], results: Sequence[tuple[Chunks, DType]]
    ) -> list[Any]:
        """The arrays. Each of `blocks`, in row-major order, gives a list with a block of each."""
        if len(results) > 1:
            blocks = [self.add("all", tuple, block) for block in blocks]
        base = f"{self._label}-parts-{self._token}"
        for tasks in self._rereadings.values():
            self._tasks.update(tasks)
        shared = HighLevelGraph.from_collections(base, self._tasks, self._arrays)
        arrays = []
        for number, (chunks, dtype) in enumerate(results):
            name = f"{self._label}-{tokenize(self._token, number)}"
            keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
            layer = {
                key: Task(key, operator.getitem, block, number)
                for key, block in zip(keys, blocks, strict=True)
            }
            needs = {base, *(x.name for x in self._arrays)}
            graph = HighLevelGraph(
                {**shared.layers, name: layer}, {**shared.dependencies, name: needs}
            )
            meta = np.empty((0,) * len(chunks), dtype)
            arrays.append(da.Array(graph, name, tuple(map(tuple, chunks)), meta=meta))
        return arrays


def _join(shape: Shape, places: Sequence[tuple[slice, ...]], *pieces: Array) -> Array:
    joined = np.empty(shape, pieces[0].dtype)
    for place, piece in zip(places, pieces, strict=True):
        joined[place] = as_array(piece, "a chunk")
    return joined
