"""From LLVM IR to an address that can be called, through the disk cache."""

import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from cenote.backends.cpu.target import Target
from cenote.errors import DeviceError
from cenote.native import cache

_lock = threading.RLock()
_addresses: dict[tuple[object, Target], int] = {}

if hasattr(os, "register_at_fork"):
    # A fork waits for a compilation in another thread, so the child finds LLVM's locks free.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def load(key: object, target: Target, emit: Callable[[str], str]) -> int:
    """The address of the function that `emit(name)` defines. `repr(key)` must determine it."""
    if address := _addresses.get((key, target)):
        return address
    with _lock:
        identity = f"{key!r} {target!r} {_toolchain()}"
        name = "cenote_" + hashlib.sha256(identity.encode()).hexdigest()[:40]
        engine = _engine(target)
        if not (address := engine.get_function_address(name)):
            if (code := cache.read(name)) is None:
                code = compile_object(emit(name), target)
                cache.write(name, code)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            address = engine.get_function_address(name)
        _addresses[key, target] = address
        return int(address)


@functools.cache
def _toolchain() -> str:
    """Everything outside a kernel's key that shapes its code: LLVM, and our own emitters."""
    digest = hashlib.sha256()
    backend = Path(__file__).parent
    for folder in (backend, backend.parents[1] / "ops"):
        for path in sorted(folder.rglob("*.py")) or sorted(folder.rglob("*.pyc")):
            digest.update(path.read_bytes())
    return f"{llvm.llvm_version_info} {llvm.get_process_triple()} {digest.hexdigest()}"


def target_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = "-".join([target.arch, *llvm.get_process_triple().split("-")[1:]])
    if sys.platform == "win32":
        triple += "-elf"  # the only object format that MCJIT loads there
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


_compiling_machine = functools.cache(target_machine)


def optimized_module(source: str, target: Target) -> Any:
    """Kernels are written as they should run, so only variables and address sums are tidied."""
    machine = _compiling_machine(target)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()  # past this point, a mistake in the IR would abort the process
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def compile_object(source: str, target: Target) -> bytes:
    with _lock, optimized_module(source, target) as module:
        return bytes(_compiling_machine(target).emit_object(module))


@functools.cache
def _engine(target: Target) -> Any:
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise DeviceError(
            f"device='cpu' generates machine code, which this system forbids ({error}); "
            "allow executable memory, or use device='reference'"
        ) from error
    # llvmlite's own memory manager keeps an object's sections together, as the small code
    # model needs.
    machine = target_machine(target)
    module = llvm.parse_assembly("", llvm.create_context())
    module.triple = machine.triple
    engine = llvm.create_mcjit_compiler(module, machine, use_lmm=True)
    engine._dispose = lambda: None  # worker threads run this code until the process is gone
    return engine
