"""From LLVM IR to machine code, through the disk cache and on all threads."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import llvmlite.binding as llvm

from cenote.backends.cpu.objects import flatten
from cenote.backends.cpu.target import Target
from cenote.native import cache
from cenote.native.image import Code
from cenote.settings import usable_cpus

# More than this many would wait for the one thread that writes their IR.
MAX_COMPILERS = 8

_lock = threading.RLock()
_codes: dict[tuple[object, Target, str], Future[Code]] = {}


def request(
    key: object,
    target: Target,
    emit: Callable[[str], str],
    system: str = sys.platform,
    is_urgent: bool = False,
) -> Future[Code]:
    """Start on the function that `emit(name)` defines. `repr(key)` must determine it.

    An urgent one does not queue behind the others: the caller compiles it.
    """
    if found := _codes.get((key, target, system)):
        return found
    with _lock:
        name = cache.name_for(key, target, system == "win32")
        future: Future[Code] = Future()
        if (code := cache.KERNELS.read(name)) is not None:
            future.set_result(code)
        elif is_urgent:
            future.set_result(_compile_and_keep(name, emit(name), target, system))
        else:
            source = emit(name)
            try:
                future = _compilers().submit(_compile_and_keep, name, source, target, system)
            except RuntimeError:  # Python is shutting down, or may start no more threads
                future.set_result(_compile_and_keep(name, source, target, system))
        return _codes.setdefault((key, target, system), future)


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(usable_cpus(), MAX_COMPILERS), "cenote compiler")


def _compile_and_keep(name: str, source: str, target: Target, system: str) -> Code:
    code = compile_code(name, source, target, system)
    cache.KERNELS.write(name, code)
    return code


def _wait_for_compilers() -> None:
    """So that a forked child finds LLVM's locks free, and nothing that only its parent awaits."""
    _lock.acquire()
    if _compilers.cache_info().currsize:
        _compilers().shutdown()
        _compilers.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_compilers, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@functools.cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def target_machine(target: Target, system: str = sys.platform) -> Any:
    """It writes ELF on every system, with that system's way of passing arguments."""
    initialize()
    triple, features = f"{target.arch}-unknown-linux", target.features
    if target.arch == "aarch64":  # Apple, Android and Windows keep this register for themselves
        features = ",".join(filter(None, [features, "+reserve-x18"]))
    elif system == "win32":
        triple = "x86_64-pc-windows-msvc-elf"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


def optimized_module(source: str, machine: Any) -> Any:
    """Kernels are written as they should run, so only variables and address sums are tidied."""
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()  # past this point, a mistake in the IR would abort the process
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def compile_code(name: str, source: str, target: Target, system: str = sys.platform) -> Code:
    machine = target_machine(target, system)
    with optimized_module(source, machine) as module:
        return flatten(name, emit_object(machine, module))


def emit_object(machine: Any, module: Any) -> bytes:
    """`machine.emit_object`, but past llvmlite's one lock: nothing here is shared."""
    library = llvm.ffi.lib
    with llvm.ffi.OutputString() as error:
        buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        start, size = library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)
