"""The CPU backend's face: which passes run, and in what order the stages follow."""

import importlib
import pkgutil
import platform

from cenote import passes
from cenote.backends import registry
from cenote.backends.cpu import kernels, link
from cenote.backends.cpu.chains import form_chains
from cenote.backends.cpu.executable import CpuExecutable
from cenote.backends.cpu.lowering import Lowering
from cenote.backends.cpu.target import Target, available_targets, current_target
from cenote.backends.protocol import WeightStore
from cenote.graph import Graph
from cenote.native.image import Image
from cenote.settings import cache_folder, get_threads
from cenote.sizes import Record, any_free
from cenote.support.limits import enough_memory


def lower(
    graph: Graph,
    threads: int,
    weights: WeightStore,
    precision: str = "float32",
    target: Target | None = None,
    compiles: bool = False,
) -> Lowering:
    target = target or current_target()
    if compiles:
        link.request_runtime(target)
    graph = passes.to_subpixels(passes.mark_strict(graph, everywhere=precision == "strict"))
    graph = passes.find_attention(graph)
    graph = passes.fit_norms(passes.simplify(graph, lambda node: not registry.lacking("cpu", node)))
    registry.require_support(graph, "cpu")
    graph = passes.fuse(graph)
    if not any(any_free(x.shape) for x in graph.inputs):  # bands are cut for a size
        graph = form_chains(graph, target, threads)
    with enough_memory():
        return Lowering(graph, target, threads, weights, precision, compiles=compiles)


class CpuBackend:
    def __init__(self) -> None:
        for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
            importlib.import_module(module.name)  # each registers its rules

    @property
    def precisions(self) -> tuple[str, ...]:
        return ("float32", "strict", *["bfloat16"] * ("bf16" in current_target().extensions))

    def describe(self) -> dict[str, str]:
        import llvmlite.binding as llvm

        return {
            "processor": f"{platform.machine()} {llvm.get_host_cpu_name()}",
            "vectors": " + ".join([current_target().name, *current_target().extensions]),
            "available": ", ".join(target.name for target in available_targets()),
            "threads": str(get_threads()),
            "compiler": "LLVM " + ".".join(map(str, llvm.llvm_version_info)),
            "cache": str(cache_folder()),
        }

    def compile(
        self, graph: Graph, threads: int, weights: WeightStore, precision: str = "float32"
    ) -> CpuExecutable:
        return CpuExecutable(lower(graph, threads, weights, precision, compiles=True))

    def compile_for_many(
        self, graph: Graph, threads: int, weights: WeightStore, precision: str, record: Record
    ) -> Image:
        """A plan for all the sizes that meet the conditions which `record` has by the end."""
        return lower(graph, threads, weights, precision, compiles=True).image(record)
