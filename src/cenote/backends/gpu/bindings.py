"""Keeping a dispatch within an adapter's limits: the size of a binding, and their number."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from cenote.backends.buffers import Buffer, View, dense_strides
from cenote.backends.gpu.device import MAX_BINDINGS
from cenote.backends.gpu.formulas import Ending
from cenote.backends.gpu.shader import Operand, bindings_of


class Bindings:
    """`copy(source, target)` adds a dispatch. `room` is the bytes that a view may span."""

    def __init__(self, max_bytes: int, copy: Callable[[View, View], None]) -> None:
        self.room = max_bytes - 1024  # for a binding's alignment
        self._copy = copy
        self._packed: dict[tuple[View, ...], list[View]] = {}

    def cut(self, views: Sequence[View], axes: Sequence[int]) -> tuple[int, list[range]] | None:
        """Which of `axes` to cut, and how, for the longest view that is past a binding's size."""
        view = max(views, key=_span)
        reaches = {axis: (view.shape[axis] - 1) * abs(view.strides[axis]) for axis in axes}
        if _span(view) <= self.room or not any(reaches.values()):
            return None
        axis = max(reaches, key=reaches.__getitem__)
        spare = max(self.room - _span(view.along(axis, range(1))), 0)
        step = spare // (abs(view.strides[axis]) * view.dtype.itemsize) + 1
        return axis, _ranges(view.shape[axis], step)

    def boxes(self, views: Sequence[View], axes: Sequence[int]) -> Iterator[list[View]]:
        """Views that share `axes`, cut along those until they fit a binding, if they ever do."""
        if (cut := self.cut(views, axes)) is None:
            yield list(views)
            return
        axis, pieces = cut
        for piece in pieces:
            yield from self.boxes([view.along(axis, piece) for view in views], axes)

    def split(
        self, views: Sequence[View], ending: Ending, shared: int
    ) -> Iterator[tuple[list[View], Ending]]:
        """`boxes`, for operands and an ending whose first `shared` axes are the same."""
        for box in self.boxes([*views, *ending.views], range(shared)):
            yield box[: len(views)], ending.on(box[len(views) :])

    def pieces(self, views: Sequence[View]) -> list[range]:
        """The views' first axis, cut so that each piece fits in a binding if any does."""
        step = length = views[0].shape[0]
        for view in (view for view in views if view.strides[0] and view.size):
            spare = self.room - _span(view.along(0, range(1)))
            pitch = abs(view.strides[0]) * view.dtype.itemsize
            step = min(step, spare // pitch + 1 if spare >= 0 else length)
        return _ranges(length, step)

    def few_enough(self, operands: dict[str, Operand]) -> dict[str, Operand]:
        """The operands, with the smallest copied into one buffer if there are too many."""
        if len(bindings_of(operands, {})) <= MAX_BINDINGS:
            return operands
        sources = {
            name: _unstretched(operand.view)
            for name, operand in operands.items()
            if operand.mode == "read" and not operand.is_literal
        }
        names = sorted(sources, key=lambda name: sources[name].spec.nbytes)
        kept = dict(operands)
        while names and len(bindings_of(kept, {})) >= MAX_BINDINGS:
            del kept[names.pop(0)]
        moved = [name for name in operands if name not in kept]
        copies = self._pack(tuple(sources[name] for name in moved))
        for name, copy in zip(moved, copies, strict=True):
            view, lanes = operands[name][:2]
            kept[name] = Operand(copy.broadcast(view.shape), lanes, packed=True)
        return kept

    def _pack(self, views: tuple[View, ...]) -> list[View]:
        if views not in self._packed:  # an optimizer's settings are packed once for all its rows
            buffer, copies = Buffer(0), []
            for view in views:
                offset = buffer.nbytes // view.dtype.itemsize
                copies.append(
                    View(buffer, view.dtype, view.shape, dense_strides(view.shape), offset)
                )
                buffer.nbytes += view.spec.nbytes + -view.spec.nbytes % 16
                self._copy(view, copies[-1])
            self._packed[views] = copies
        return self._packed[views]


def _span(view: View) -> int:
    """The bytes from a view's first element to its last."""
    reaches = ((n - 1) * abs(stride) for n, stride in zip(view.shape, view.strides, strict=True))
    return (sum(reaches) + 1) * view.dtype.itemsize if view.size else 0


def _ranges(length: int, step: int) -> list[range]:
    step = max(step - step % 4 if 4 < step < length else step, 1)  # which keeps four-wide loads
    return [range(start, min(start + step, length)) for start in range(0, length, step)]


def _unstretched(view: View) -> View:
    pairs = zip(view.shape, view.strides, strict=True)
    return view.select([range(size if stride else 1) for size, stride in pairs])
