"""Plans that each serve many sizes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, cast

from cenote.backends import WeightStore, get_backend
from cenote.errors import CenoteError
from cenote.native.image import Image
from cenote.native.program import Loaded, Program
from cenote.native.store import Store
from cenote.spec import Spec
from cenote.support.collecting import seldom_collecting
from cenote.support.limits import machine_bytes
from cenote.support.lru import Lru

MAX_FAMILIES = 32
# Kernels that were chosen for one size are near the best within this factor of its elements.
REACH = 64
_SURELY_THERE = 64 << 20


class Owner(Protocol):
    source: Any
    precision: str
    has_counts: bool
    weights: WeightStore

    def graph(self, specs: Sequence[Spec]) -> Any: ...


class Families:
    """One planner's. Its lock must be held."""

    def __init__(self, owner: Owner, store: Store | None) -> None:
        self._owner: Callable[[], Any] = weakref.ref(owner)
        self._store = store
        self._loaded: Lru[int, tuple[Hashable, Loaded]] = Lru(MAX_FAMILIES)
        self._unread: dict[Hashable, list[str]] = {}
        self._refusals: dict[Hashable, str] = {}

    def program(self, key: tuple[tuple[Spec, ...], int]) -> Program | None:
        """None if these inputs need a plan of their own."""
        specs, threads = key
        kind = threads, *[(len(shape), dtype) for shape, dtype in specs]
        shapes = [spec.shape for spec in specs]
        program = self._kept(kind, shapes) or self._read(kind, shapes)
        if program is None and kind not in self._refusals:
            image = self._compile(kind, specs, threads)
            program = image and self._add(kind, image).program(shapes)
        # Planning for it alone says which value is too large.
        too_large = program and _SURELY_THERE < program.arena_bytes > machine_bytes()
        return None if too_large else program

    def conditions(self, key: tuple[tuple[Spec, ...], int]) -> Sequence[str]:
        if program := self.program(key):
            return program.loaded.image.conditions
        return [next(iter(self._refusals.values()), "only these sizes")]

    def _kept(self, kind: Hashable, shapes: Sequence[tuple[int, ...]]) -> Program | None:
        # The earliest that serves them, so that a size keeps its plan while that lasts.
        for number, (other, loaded) in sorted(self._loaded.items()):
            if other == kind and (program := loaded.program(shapes)):
                self._loaded.get(number)
                return program
        return None

    def _read(self, kind: Hashable, shapes: Sequence[tuple[int, ...]]) -> Program | None:
        if self._store is None:
            return None
        if kind not in self._unread:
            self._unread[kind] = self._store.names("many", kind)
        while self._unread[kind]:
            image = self._store.load(self._unread[kind].pop())
            if image and (program := self._add(kind, image).program(shapes)):
                return program
        return None

    def _add(self, kind: Hashable, image: Image) -> Loaded:
        number = max((number for number, _ in self._loaded.items()), default=0) + 1
        return self._loaded.put(number, (kind, Loaded(image)))[1]

    @seldom_collecting()
    def _compile(self, kind: Hashable, specs: Sequence[Spec], threads: int) -> Image | None:
        from cenote.sizes import Record

        owner, backend = self._owner(), cast(Any, get_backend("cpu"))
        with Record() as record:
            free = [
                Spec(record.input(spec.shape, port._size_names(spec.ndim)), spec.dtype)
                for port, spec in zip(owner.source.inputs, specs, strict=True)
            ]
            if not record.free:
                return None
            try:
                graph = owner.graph(free)
                if all(map(record.is_fixed, record.free)):
                    self._refusals[kind] = "only these sizes: the network fixes them"
                    return None
                if not owner.has_counts:
                    record.keep_within(sum(spec.size for spec in free), REACH)
                image: Image = backend.compile_for_many(
                    graph, threads, owner.weights, owner.precision, record
                )
            except Exception as error:
                # A user's code may need a real int. If it is a true error, it will come again.
                if not isinstance(error, CenoteError) or error.__cause__:
                    self._refusals[kind] = f"only these sizes: with free ones, {error!r}"
                return None
            if all(map(record.is_fixed, record.free)):
                self._refusals[kind] = "only these sizes: a kernel fixes them"
                return None
        if self._store:
            self._store.save(self._store.name("many", kind, specs), image)
        return image
