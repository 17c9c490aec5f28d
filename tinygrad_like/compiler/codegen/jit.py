"""Turns text into machine code, through llvmlite. This is the only file that imports it."""

from __future__ import annotations

import functools
import importlib.util
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ..machine import AVX2, AVX512, NEON, SSE, Machine
from .kernels import Source

_THROTTLED = ("skylake-avx512", "cascadelake", "cooperlake")


@dataclass
class Function:
    """Machine code. It is freed with the last function that was compiled with it."""

    address: int
    engine: Engine


_compiled: weakref.WeakValueDictionary[str, Function] = weakref.WeakValueDictionary()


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
def _host_features() -> str:
    features: str = _llvm().get_host_cpu_features().flatten()
    return features


def host_triple() -> str:
    triple: str = _llvm().get_process_triple()
    return triple


def host_machine() -> Machine:
    features = _host_features().split(",")
    if "+avx512vl" in features:
        return AVX512
    if "+avx2" in features:
        return AVX2
    return SSE if host_triple().startswith("x86") else NEON


def is_throttled() -> bool:
    """Whether the processor lowers its clock for a while after any instruction of 64 bytes."""
    return _llvm().get_host_cpu_name() in _THROTTLED


def module_text(sources: Iterable[Source]) -> str:
    """One module, in which the functions are named kernel0, kernel1 and so on."""
    texts, declarations = [], set[str]()
    for number, source in enumerate(sources):
        texts.append(source.text.replace("@kernel(", f"@kernel{number}(", 1))
        declarations |= source.declarations
    return "\n".join([*texts, *sorted(declarations)])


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


class Engine:
    """The machine code of one module, which lasts as long as this object."""

    def __init__(self, text: str) -> None:
        # LLVM crashes if a context is freed before what was made in it, and the garbage collector
        # finalizes in any order. So a stack that it cannot collect frees them, the last first.
        llvm, owned = _llvm(), ExitStack()
        llvm.check_jit_execution()  # raises OSError where to run the code would crash
        weakref.finalize(self, owned.close).atexit = False  # at exit, workers are still in it
        context = owned.enter_context(llvm.create_context())
        module = owned.enter_context(llvm.parse_assembly(text, context))
        target = llvm.Target.from_triple(host_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=_host_features(), opt=2, jit=True
        )
        engine = owned.enter_context(llvm.create_mcjit_compiler(optimized(module, target), target))
        engine.finalize_object()
        self.address_of: Callable[[str], int] = engine.get_function_address


def functions_for(sources: Sequence[Source]) -> list[Function]:
    """Machine code for each. Only those that no living program has are compiled."""
    found = {source: _compiled.get(source.text) for source in sources}
    known = {source: function for source, function in found.items() if function is not None}
    if missing := [source for source in found if source not in known]:
        engine = Engine(module_text(missing))
        for number, source in enumerate(missing):
            function = Function(engine.address_of(f"kernel{number}"), engine)
            known[source] = _compiled[source.text] = function
    return [known[source] for source in sources]
