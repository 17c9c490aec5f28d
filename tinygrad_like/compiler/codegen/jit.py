"""Turns text into machine code, through llvmlite. This is the only file that imports it."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from ..machine import AVX2, AVX512, NEON, SSE, Machine

_THROTTLED = ("skylake-avx512", "cascadelake", "cooperlake")


@functools.cache
def is_available() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def _host() -> tuple[str, str]:
    """The processor's name, and its features."""
    return _llvm().get_host_cpu_name(), _llvm().get_host_cpu_features().flatten()


@functools.cache
def host_triple() -> str:
    triple: str = _llvm().get_process_triple()
    return triple


def host_machine() -> Machine:
    features = _host()[1].split(",")
    if "+avx512vl" in features:
        return AVX512
    if "+avx2" in features:
        return AVX2
    return SSE if host_triple().startswith("x86") else NEON


def is_throttled() -> bool:
    """Whether the processor lowers its clock for a while after any instruction of 64 bytes."""
    return _host()[0] in _THROTTLED


def toolchain() -> tuple[Any, ...]:
    """All that the machine code of a text depends on, outside this library."""
    import llvmlite

    return llvmlite.__version__, _llvm().llvm_version_info, host_triple(), *_host()


def _target(level: int) -> Any:
    cpu, features = _host()
    target = _llvm().Target.from_triple(host_triple())
    return target.create_target_machine(cpu=cpu, features=features, opt=level, jit=True)


def optimized(module: Any, target: Any) -> Any:
    """The code already has the shape it should, so its variables only need to become registers."""
    llvm = _llvm()
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return module


def object_code(text: str, hasty: bool = False) -> bytes:
    """Several threads can be in here at once.

    `hasty` code takes a third of the time to make, and computes the same bits more slowly.
    """
    llvm = _llvm()
    # Elsewhere than on x86, level 0 means another instruction selector, less tried on wide vectors.
    level = 2 if not hasty else 0 if host_triple().startswith("x86") else 1
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
        _target(level) as target,
    ):
        return _emitted(optimized(module, target), target)


def _emitted(module: Any, target: Any) -> bytes:
    """`target.emit_object(module)`, but outside the lock that llvmlite holds round every call.

    LLVM needs none, as long as no two threads share a context or a target machine.
    """
    ffi = _llvm().ffi
    with ffi.OutputString() as error:
        if not (buffer := _unlocked_emit()(target, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


@functools.cache
def _unlocked_emit() -> Any:
    library = _llvm().ffi.lib
    locked = library.LLVMPY_TargetMachineEmitToMemory
    prototype = ctypes.CFUNCTYPE(locked.restype, *locked.argtypes)
    return prototype(("LLVMPY_TargetMachineEmitToMemory", library))


class Engine:
    """Object code in executable memory, which lasts as long as this object."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        # LLVM crashes if a context is freed before what was made in it, and the garbage collector
        # finalizes in any order. So a stack that it cannot collect frees them, the last first.
        llvm, owned = _llvm(), ExitStack()
        llvm.check_jit_execution()  # raises OSError where to run the code would crash
        weakref.finalize(self, owned.close).atexit = False  # at exit, workers are still in it
        context = owned.enter_context(llvm.create_context())
        empty = owned.enter_context(llvm.parse_assembly("", context))
        engine = owned.enter_context(llvm.create_mcjit_compiler(empty, _target(0)))
        for code in objects:
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        self.address_of: Callable[[str], int] = engine.get_function_address
