"""xarray's side of pooling: names for axes on the way in, and coordinates on the way out."""

import sys
import warnings
from typing import Any

import numpy as np

from cenote.functional.pooling.arguments import entries
from cenote.io.description import PLANE, Description, numbered, usual_axes
from cenote.io.packing import MARK_KEYS, PACKING_KEYS, Packing
from cenote.ops.pooling import Pool
from cenote.window import AdaptiveAxis, Axis, PoolAxis


def is_named(x: Any) -> bool:
    """Whether this is a DataArray. Whoever holds one has imported xarray."""
    return isinstance(x, getattr(sys.modules.get("xarray"), "DataArray", ()))


def numbered_axes(x: Any, layout: Any, axes: Any) -> Any:
    """Without `axes`, the layout decides, unless the names show that it does not apply."""
    if axes is not None:
        return tuple(numbered("axes", [axes] if entries(axes) is None else list(axes), x.dims))
    spared = x.dims[:2] if layout == "channels_first" else x.dims[:1] + x.dims[-1:]
    if x.ndim > 2 and not {*PLANE, "z"} & {str(name).casefold() for name in spared}:
        return None
    return tuple(usual_axes(Description().named([*map(str, x.dims)]).dimensions))


def like(x: Any, op: Pool, results: Any, keepdims: bool, nodata: Any) -> Any:
    """The op's result, or its values and indices, as DataArrays."""
    window = {x.dims[index]: axis for index, axis in zip(op.axes, op.window, strict=True)}
    dims = [name for name in x.dims if keepdims or name not in window]
    moved = [name for name, values in x.coords.items() if window.keys() & set(values.dims)]
    coords = x.drop_vars(moved).coords.to_dataset().coords  # the others keep their indexes
    for name in moved if keepdims else ():
        try:
            coords = coords.assign({name: _pooled(x[name].variable, window)})
        except TypeError:
            warnings.warn(f"the coordinate {name!r} has no mean, so it is dropped", stacklevel=4)
    packing, attrs = Packing.of(x.attrs, x.dtype), dict(x.attrs)
    if packing.scales:
        attrs = {key: attrs[key] for key in attrs if key not in (*MARK_KEYS, *PACKING_KEYS)}
    elif packing.unsigned or nodata is not None:
        attrs.pop("_Unsigned", None)
        mark = next(iter(packing.marks), None) if nodata is None else nodata
        attrs |= {key: mark for key in MARK_KEYS if key in attrs}
    if isinstance(results, tuple):
        values, indices = results
        return type(x)(values, coords, dims, x.name, attrs), type(x)(indices, coords, dims)
    return type(x)(results, coords, dims, x.name, attrs)


def _pooled(coordinate: Any, window: dict[Any, PoolAxis]) -> Any:
    """Blocks are left to `coarsen`: xarray aligns arrays only where every bit is equal."""
    attrs, blocks = coordinate.attrs, {}
    if coordinate.dtype.kind in "SUT" or isinstance(coordinate.to_numpy().flat[0], str | tuple):
        raise TypeError
    coordinate = coordinate.to_base_variable()
    for name in (name for name in coordinate.dims if name in window):
        axis = window[name]
        if isinstance(axis, Axis) and axis.is_identity:
            continue
        if isinstance(axis, Axis) and _is_blocks(axis):
            coordinate = coordinate[{name: slice(axis.length * axis.kernel)}]
            blocks[name] = axis.kernel
        else:
            low, high = (coordinate[{name: cells}] for cells in _middle_cells(axis))
            # NumPy's arithmetic, since xarray's would turn a span of cftime's dates into its own.
            start = low.values.astype(float) if low.dtype.kind in "biu" else low.values
            coordinate = low.copy(data=start + (high.values - start) / 2)
    coordinate = (
        coordinate.coarsen(blocks, "mean", "pad") if blocks else coordinate.copy(deep=False)
    )
    coordinate.attrs, coordinate.encoding = attrs, {}
    return coordinate


def _is_blocks(axis: Axis) -> bool:
    abutting = axis.stride == axis.kernel or axis.length == 1
    return abutting and axis.dilation == 1 and not axis.before and axis.overhang < axis.kernel


def _middle_cells(axis: PoolAxis) -> list[Any]:
    """The cell at each window's centre twice, or the two beside it."""
    if isinstance(axis, AdaptiveAxis):
        starts, stops = axis.bounds()
        doubled = starts + stops - 1
    else:
        doubled = 2 * axis.starts() + axis.extent - 1
    return [np.clip((doubled + up) // 2, 0, axis.size - 1) for up in (0, 1)]
