"""Running one op at a time on arrays."""

import functools
from collections.abc import Sequence

from cenote.backends import Executable, Runnable, get_backend
from cenote.graph import Graph, apply_all, trace
from cenote.ops import Op
from cenote.runtime.arrays import dense
from cenote.runtime.sharing import shared_plan
from cenote.settings import get_threads
from cenote.spec import Array, Spec


def compile_graph(graph: Graph, device: str, threads: int) -> Executable:
    return get_backend(device).compile(graph, threads, {})


def _graph_of(op: Op, specs: tuple[Spec, ...]) -> tuple[Graph, None]:
    return trace(lambda *inputs: apply_all(op, *inputs), specs), None


@functools.lru_cache(maxsize=2048)
def compile_op(op: Op, specs: tuple[Spec, ...], device: str, threads: int) -> Runnable:
    if device == "cpu" and (shared := shared_plan("results", op, specs, threads, _graph_of)):
        return shared[0]
    return compile_graph(_graph_of(op, specs)[0], device, threads)


def run(
    op: Op, *inputs: Array, device: str = "cpu", out: Sequence[Array] | None = None
) -> Sequence[Array]:
    """The op's results. `out` must be dense and have their specs."""
    arrays = [dense(x) for x in inputs]
    specs = tuple([Spec(x.shape, x.dtype) for x in arrays])
    return compile_op(op, specs, device, get_threads()).run(arrays, out)
