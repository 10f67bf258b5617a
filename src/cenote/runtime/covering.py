"""Plans for many sizes, enough of them to serve what an exported model is likely to meet.

One such plan reaches only as far as the choices of its kernels hold. In Python the next is made
when a size needs it. An object cannot do that, so sizes are drawn now, and each that no plan serves
gets one.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence

from cenote.backends.cpu import link
from cenote.backends.cpu.export.interface import FreeAxis
from cenote.backends.cpu.target import baseline, process_architecture
from cenote.errors import UnsupportedError
from cenote.graph import Graph, Source
from cenote.native.image import Image, Runtime
from cenote.native.program import Loaded
from cenote.sizes import Record
from cenote.sizes.record import LEAST_FREE
from cenote.spec import Shape, Spec

Sizes = tuple[int, ...]  # one for each free axis

DRAWS = 1000
# A plan takes about a second to make and 100 KB to hold. A network may also refuse most sizes.
MOST_PLANS, MOST_REFUSALS = 32, 40
# A side is drawn from a quarter of its usual size to four times that, and a batch up to 32.
_SIDES, _BATCHES = (-2, 2), (1, 5)


class Covering:
    def __init__(
        self, source: Source, graph: Graph, axes: Sequence[FreeAxis], wanted: Sequence[Sizes]
    ) -> None:
        """`graph` is for the usual sizes."""
        self._source, self._graph, self._axes, self._wanted = source, graph, axes, wanted
        self._usual = tuple(graph.inputs[input].shape[axis] for input, axis, _ in axes)
        self._drawn = list(
            dict.fromkeys([*wanted, self._usual, *sorted(self._draw(), key=self._distance)])
        )
        self._refusals: dict[Sizes, Exception] = {}
        self._unserved: set[Sizes] = set()

    @property
    def score(self) -> tuple[int, int]:
        """How many of the sizes drawn are served on every processor, and how many there were."""
        return len(self._drawn) - len(self._unserved), len(self._drawn)

    def _draw(self) -> Iterator[Sizes]:
        draw = random.Random(0)
        for _ in range(DRAWS):
            # Many networks take only multiples of their stride, and some only one height.
            is_round, chosen = draw.random() < 0.5, dict[tuple[str, int], int]()
            for (_, axis, name), usual in zip(self._axes, self._usual, strict=True):
                if not axis or usual < LEAST_FREE:
                    size = draw.choice([1, round(2 ** draw.uniform(*_BATCHES))])
                else:
                    step = min(usual & -usual, 32) if is_round else 1
                    size = max(round(usual * 2 ** draw.uniform(*_SIDES) / step) * step, LEAST_FREE)
                chosen.setdefault((name, usual), usual if draw.random() < 0.25 else size)
            yield tuple(chosen[x.name, n] for x, n in zip(self._axes, self._usual, strict=True))

    def _distance(self, sizes: Sizes) -> float:
        """The nearest get plans first. One for a batch of 2 serves the larger ones."""
        triples = zip(self._axes, sizes, self._usual, strict=True)
        return sum(abs(math.log(size / usual)) for x, size, usual in triples if x.axis)

    def _shapes(self, sizes: Sizes) -> list[Shape]:
        shapes = [list(x.shape) for x in self._graph.inputs]
        for (input, axis, _), size in zip(self._axes, sizes, strict=True):
            shapes[input][axis] = size
        return list(map(tuple, shapes))

    def plans(self, compile: Callable[[Graph, Record], Image]) -> Iterator[tuple[Image, Sizes]]:
        """For one processor, each with the sizes that it was made from."""
        made: list[Loaded] = []

        def is_served(sizes: Sizes) -> bool:
            return sizes == self._usual or any(x.program(self._shapes(sizes)) for x in made)

        for sizes in self._drawn:
            if is_served(sizes) and (made or sizes != self._usual):
                continue
            has_room = len(made) < MOST_PLANS and len(self._refusals) < MOST_REFUSALS
            if sizes not in self._refusals and (has_room or sizes in self._wanted):
                try:
                    image = self._plan(sizes, compile)
                except Exception as error:  # a user's code may need a real int
                    self._refusals[sizes] = error
                else:
                    made.append(_for_asking(image))
                    yield image, sizes
            if sizes in self._wanted and not is_served(sizes):
                cause = self._refusals[sizes]
                raise UnsupportedError(f"sizes={sizes}: {cause}; give others") from cause
        self._unserved.update(sizes for sizes in self._drawn if not is_served(sizes))
        if len(self._unserved) == len(self._drawn) - 1:
            reason = next(reversed(self._refusals.values()), "a layer fixes them")
            raise UnsupportedError(
                f"free: no plan serves other sizes ({reason}); leave that out, and export once "
                "for each shape"
            )

    def _plan(self, sizes: Sizes, compile: Callable[[Graph, Record], Image]) -> Image:
        with Record() as record:
            pairs = zip(self._source.inputs, self._shapes(sizes), strict=True)
            specs = [Spec(record.input(x, it._size_names(len(x))), it.dtype) for it, x in pairs]
            graph = self._source.graph(specs)
            if [y.ndim for y in graph.outputs] != [y.ndim for y in self._graph.outputs]:
                raise UnsupportedError("an output's number of axes changes with them")
            return compile(graph, record)


def _for_asking(image: Image) -> Loaded:
    """Its recipe with this machine's filler, to say which sizes it serves. It must not run."""
    runtime = Runtime(*(x.result() for x in link.request_runtime(baseline(process_architecture()))))
    return Loaded(image._replace(runtime=runtime, kernels=(runtime.fill,) * len(image.kernels)))
