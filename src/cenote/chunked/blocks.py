"""What a task does with its block. Tasks run side by side, so each keeps to one thread."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cenote.errors import ArgumentError
from cenote.ops import Op
from cenote.ops.convolution import Convolution
from cenote.ops.pooling import MaxPoolWithIndices, MaxUnpool, Pool
from cenote.runtime.arrays import as_array, dense
from cenote.runtime.eager import compile_op
from cenote.spec import INT64, Array, Spec
from cenote.window import Axis, Part, Window
from cenote.window.chunks import Run
from cenote.window.parts import Gathered, in_whole_plane


def _run(op: Op, device: str, *inputs: Array) -> Sequence[Array]:
    arrays = [dense(as_array(x, "a chunk")) for x in inputs]
    return compile_op(op, tuple(map(Spec.of, arrays)), device, 1).run(arrays)


def on_this_thread(device: str) -> Callable[[Op, Array], Sequence[Array]]:
    return lambda op, x: _run(op, device, x)


def pool_block(
    op: Pool, parts: Sequence[Part | Run | Gathered], device: str, x: Array
) -> Sequence[Array]:
    """The op's results at the `parts` of its axes, from the cells under them."""
    plain: list[Part | Gathered] = []
    for number, (index, part) in enumerate(zip(op.axes, parts, strict=True)):
        if not isinstance(part, Run):
            plain.append(part)
            continue
        groups, pooled = part.by_width(), []
        for group in groups:
            cells = x.take(group.cells - part.cells.start, index)
            pooled.append(pool_block(op, [*plain, group, *parts[number + 1 :]], device, cells))
        order = np.argsort(np.concatenate([group.windows for group in groups]))
        return [np.concatenate(ys, index).take(order, index) for ys in zip(*pooled, strict=True)]
    results = _run(replace(op, window=tuple(part.axis for part in plain)), device, x)
    if isinstance(op, MaxPoolWithIndices):
        return results[0], in_whole_plane(results[1], plain, op.sizes)
    return results


def convolve_block(
    op: Convolution, parts: Sequence[Part], device: str, x: Array, weights: Sequence[Array]
) -> Sequence[Array]:
    window = tuple(part.axis for part in parts if isinstance(part.axis, Axis))
    return _run(replace(op, window=window), device, x, *weights)


def unpool_block(
    op: MaxUnpool, window: Window, parts: Sequence[Part], device: str, x: Array, indices: Array
) -> Sequence[Array]:
    """The cells of `parts`, from the windows that reach them."""
    local, inside = np.zeros(indices.shape, INT64), np.ones(indices.shape, bool)
    places = np.unravel_index(indices.astype(INT64).ravel(), op.sizes)
    for index, axis, part, flat in zip(op.axes, window, parts, places, strict=True):
        place = flat.reshape(indices.shape)
        if part.axis.size < axis.size:
            _require_own_window(np.moveaxis(place, index, -1), axis, part.windows)
        inside &= (place >= part.cells.start) & (place < part.cells.stop)
        local = local * part.axis.size + place - part.cells.start
    inner = MaxUnpool(tuple(part.axis.size for part in parts), op.axes)
    return _run(inner, device, x, np.where(inside, local, -1))  # -1 is skipped


def _require_own_window(places: Array, axis: Axis, windows: slice) -> None:
    """The block that such an index points into would never hear of it."""
    offsets = places - axis.starts()[windows]
    if offsets.min() < 0 or offsets.max() >= axis.extent:
        raise ArgumentError(
            "max_unpool: indices points outside its own window; give the kernel, stride, padding "
            "and output_size that were pooled, or output_size alone to allow any index"
        )
