"""`cenote.map_tiles`: the Dask tasks that run the tiles and join their results."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cenote.chunked import check_lazy, is_lazy
from cenote.chunked.parcels import Parcel
from cenote.errors import ArgumentError, UnsupportedError
from cenote.io.extras import require
from cenote.io.packing import Packing, attributes_of, marked
from cenote.jobs.tiles.cutting import Cut, Share, cut_axis, cut_items
from cenote.jobs.tiles.probing import Prober
from cenote.runtime.arrays import as_array
from cenote.runtime.model import Model, for_tasks, outputs_of, planner_of
from cenote.spec import Array, Shape, Spec, compute_dtype, is_float
from cenote.window import PerAxis, per_axis

# By the number of spatial axes: about as many cells each, and far more than most halos.
USUAL_TILES = {1: 1 << 18, 2: 512, 3: 96}

Box = tuple[slice, ...]


def map_tiles(
    model: Model, array: Any, tile: PerAxis | None = None, *, overlap: PerAxis | None = None
) -> Any:
    """`model(array)`, a tile at a time: a lazy Dask array, or a tuple for several outputs.

    Each tile gets the halo and the alignment that the model's layers call for, so there are no
    seams. A task uses one thread, unless the model was given `threads=`.

    Args:
        model: A fully convolutional model with one input.
        array: Laid out as the model takes it: a Dask, Zarr or NumPy array, or a memory map.
        tile: The cells a side that one task answers for, as one number or one for each spatial
            axis. It is rounded up to the alignment. A model with a fixed size sets it itself.
        overlap: Let neighbouring tiles share this many cells, and blend them. This is for models
            that no halo makes exact, such as those with a global pool or an instance norm.
    """
    if not isinstance(model, Model):
        raise ArgumentError(
            f"map_tiles: model is a {type(model).__name__}; "
            "pass what cenote.load or cenote.compile returns"
        )
    if len(model.inputs) != 1:
        raise ArgumentError(
            f"map_tiles: the model has {len(model.inputs)} inputs; use one that has one, "
            "such as a function that takes them joined along the channels"
        )
    if not (hasattr(array, "shape") and isinstance(getattr(array, "dtype", None), np.dtype)):
        array = as_array(array, "array")
    array = _unpacked(array)
    if is_lazy(array):
        check_lazy(array, "array")
    whole = Spec(tuple(array.shape), array.dtype.newbyteorder("="))
    if whole.size == 0 or whole.ndim < 2:
        raise ArgumentError(f"map_tiles: array is {whole}; pass an image with cells in it")
    prober = Prober(planner_of(model), whole)
    cuts = _cuts(prober, whole.shape, tile, overlap)
    sizes = {axis: cut.tiles[0].stop for axis, cut in cuts.items()}
    results = [y.spec for y in prober.graph(dict(enumerate(whole.shape)) | sizes).outputs]
    arrays = _arrays(model, array, _in_order(cuts), results)
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _unpacked(array: Any) -> Any:
    """The values that an array's attributes say it stands for. Missing floats are NaN."""
    if not isinstance(getattr(array, "attrs", None), Mapping):
        return array
    packing = Packing.of(attributes_of(array), array.dtype)
    is_named = hasattr(array, "dims")
    array = array.data if is_named and array.chunks else array
    marks = [mark for mark in packing.marks if mark == mark and is_float(array.dtype)]
    if not (marks or packing.scales or packing.unsigned):
        return array
    if not is_lazy(array):
        lazy = require("dask.array", "map_tiles", "dask")
        array = array.chunk("auto").data if is_named else lazy.from_array(array, name=False)
    values = packing.unpack(array)
    return np.where(marked(array, marks), np.nan, values) if marks else values


def _cuts(prober: Prober, shape: Shape, tile: Any, overlap: Any) -> dict[int, Cut]:
    spatial = [axis for axis in range(len(shape)) if prober.reach(axis).slides]
    spatial = spatial or [axis for axis in range(1, len(shape)) if axis not in prober.fixed]
    prober.require_fixed(shape, set(range(1, len(shape))) - set(spatial))
    rank = len(spatial)
    tiles = per_axis(USUAL_TILES.get(rank, 32) if tile is None else tile, rank, "map_tiles: tile")
    overlaps = per_axis(0 if overlap is None else overlap, rank, "map_tiles: overlap", least=0)
    cuts = {
        axis: cut_axis(prober, axis, shape[axis], side, None if overlap is None else shared)
        for axis, side, shared in zip(spatial, tiles, overlaps, strict=True)
    }
    if 0 not in spatial and shape[0] > 1 and prober.shape[0] == 1:
        outputs = prober.graph({}).outputs
        if all(y.shape[:1] == (1,) for y in outputs):
            cuts[0] = cut_items(shape[0], len(outputs))
    return {axis: cut for axis, cut in cuts.items() if cut}


def _in_order(cuts: dict[int, Cut]) -> dict[int, Cut]:
    """As the results have the axes, which is how their blocks are numbered."""
    ordered = dict(sorted(cuts.items(), key=lambda item: item[1].results[0].dim))
    for joinings in zip(*(cut.results for cut in ordered.values()), strict=True):
        if any(a.dim >= b.dim for a, b in itertools.pairwise(joinings)):
            raise ArgumentError(
                "map_tiles: the model's outputs have the image's axes in different orders; "
                "transpose them alike"
            )
    return ordered


def _arrays(model: Model, array: Any, cuts: dict[int, Cut], results: Sequence[Spec]) -> list[Any]:
    try:
        from dask.task_spec import Task

        from cenote.chunked.grid import Grid
    except ImportError as error:
        raise UnsupportedError(
            "map_tiles needs Dask; install it with: pip install 'cenote[dask]'"
        ) from error

    identity, name = planner_of(model).identity, uuid.uuid4().hex
    grid = Grid("map_tiles", [array] if is_lazy(array) else [], name)
    parcel = grid.share(Parcel(identity, for_tasks(model)))
    # Dask would copy a memory map, and cut halos from whole chunks. Slicing needs neither.
    stored = None if is_lazy(array) else grid.share(Parcel(name, array))
    runs = {}
    for index in itertools.product(*(range(len(cut.tiles)) for cut in cuts.values())):
        spans = {axis: cut.tiles[k] for (axis, cut), k in zip(cuts.items(), index, strict=True)}
        wanted = [spans.get(axis, slice(0, size)) for axis, size in enumerate(array.shape)]
        box = tuple(
            slice(s.start, min(s.stop, n)) for s, n in zip(wanted, array.shape, strict=True)
        )
        cells = Task(None, _read, stored, box) if stored else grid.read(array, box)
        pads = tuple(span.stop - inside.stop for span, inside in zip(wanted, box, strict=True))
        runs[index] = grid.add("tile", _run, parcel, pads, cells)

    def block(number: int, index: Sequence[int]) -> Task:
        joinings = [cut.results[number] for cut in cuts.values()]
        dims, (shape, dtype) = [joining.dim for joining in joinings], results[number]
        sizes = {j.dim: j.sizes[k] for j, k in zip(joinings, index, strict=True)}
        places, pieces = [], []
        for shares in itertools.product(
            *(j.shares[k] for j, k in zip(joinings, index, strict=True))
        ):
            by_dim = dict(zip(dims, shares, strict=True))
            run = runs[tuple(share.tile for share in shares)]
            places.append(_box(len(shape), by_dim, lambda share: share.place))
            # A task of its own, so that a tile is let go before its neighbours have run.
            pieces.append(grid.add("piece", _piece, run, number, by_dim))
        spec = Spec(tuple(sizes.get(dim, size) for dim, size in enumerate(shape)), dtype)
        return Task(None, _sum, spec, places, *pieces)

    counts = (range(len(cut.results[0].sizes)) for cut in cuts.values())
    blocks = [
        Task(None, _listed, *(block(number, index) for number in range(len(results))))
        for index in itertools.product(*counts)
    ]
    layouts = []
    for number, (shape, dtype) in enumerate(results):
        chunks = {cut.results[number].dim: cut.results[number].sizes for cut in cuts.values()}
        layouts.append(([chunks.get(dim, [size]) for dim, size in enumerate(shape)], dtype))
    return grid.build(blocks, layouts)


def _box(ndim: int, shares: dict[int, Share], part: Callable[[Share], slice]) -> Box:
    return tuple(part(shares[dim]) if dim in shares else slice(None) for dim in range(ndim))


def _read(stored: Parcel[Any], box: Box) -> Array:
    x = stored.open()[box]
    is_masked = np.ma.isMaskedArray(x) and is_float(x.dtype)
    return as_array(x.filled(np.nan) if is_masked else x, "array")


def _run(parcel: Parcel[Model], pads: Shape, x: Array) -> Sequence[Array]:
    x = np.pad(x, [(0, pad) for pad in pads], "symmetric") if any(pads) else x
    return outputs_of(parcel.open(), [x])


def _piece(outputs: Sequence[Array], number: int, shares: dict[int, Share]) -> Array:
    y = outputs[number]
    piece = y[_box(y.ndim, shares, lambda share: share.cells)]
    for dim, share in shares.items():
        if share.weights is not None:
            piece = piece * share.weights.reshape(-1, *[1] * (y.ndim - 1 - dim))
    return piece if piece.flags.owndata else piece.copy()


def _sum(spec: Spec, places: Sequence[Box], *pieces: Array) -> Array:
    if len(pieces) == 1:
        return pieces[0].astype(spec.dtype, copy=False)
    total = np.zeros(spec.shape, compute_dtype(spec.dtype))
    for place, piece in zip(places, pieces, strict=True):
        total[place] += piece
    return total.astype(spec.dtype, copy=False)


def _listed(*blocks: Array) -> list[Array]:
    return list(blocks)
