"""`compile`, for functions and for modules."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from ..nn import Module
from ..nn.parallel import DistributedDataParallel
from .function import Compiled
from .guards.kinds import is_ours

P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M", bound=Module)


@overload
def compile(model: M, fullgraph: bool = False, **hints: Any) -> M: ...
@overload
def compile(model: Callable[P, R], fullgraph: bool = False, **hints: Any) -> Compiled[P, R]: ...
@overload
def compile(
    *, fullgraph: bool = False, **hints: Any
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def compile(model: Any = None, fullgraph: bool = False, **hints: Any) -> Any:
    """Make a training step, a function or a module run as machine code. Also a decorator.

    A compiled call does what the plain call would, or it is the plain call, with one warning that
    says why. With `fullgraph=True` it raises `RuntimeError` instead. `explain()` on the result
    prints what it runs. PyTorch's `mode` and `dynamic` are hints, which change nothing here, and
    `disable=True` returns `model` as it is.
    """
    if unknown := hints.keys() - {"mode", "dynamic", "disable"}:
        raise TypeError(f"compile: the argument {min(unknown)} is not in tinygrad_like")
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph, **hints)
    if not callable(model):
        raise TypeError(f"compile: got {type(model).__name__}, needs a function or a module")
    if hints.get("disable"):
        return model
    if isinstance(model, DistributedDataParallel):  # whose exchange no replay could repeat
        twin = copy.copy(model)
        twin.module = compile(model.module, fullgraph)
        return twin
    return (
        _compiled_module(model, fullgraph)
        if isinstance(model, Module)
        else Compiled(model, fullgraph)
    )


def _compiled_module(model: Module, fullgraph: bool) -> Module:
    """A module with the very same attributes, so that parameter names and `eval()` carry over."""
    kind: type = type(model)
    twin = object.__new__(_compiled_class(kind))
    object.__setattr__(twin, "__dict__", vars(model))
    object.__setattr__(twin, "_compiled", Compiled(model, fullgraph))
    module: Module = twin
    return module


@functools.lru_cache(maxsize=64)
def _compiled_class(kind: type) -> Any:
    class CompiledModule(kind):  # type: ignore[misc]
        __slots__ = () if hasattr(kind, "_compiled") else ("_compiled",)

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            return self._compiled(*args, **kwargs)

        def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
            return _compiled_module, (self._orig_mod, self._compiled.fullgraph)

        _orig_mod = property(lambda self: self._compiled.function)
        report = property(lambda self: self._compiled.report)
        explain = property(lambda self: self._compiled.explain)

    # Methods such as `generate` call the model in ways of their own, and stay eager as in PyTorch.
    for name, member in inspect.getmembers(kind, inspect.isfunction):
        if not (name.startswith("_") or hasattr(Module, name) or is_ours(member)):
            setattr(CompiledModule, name, property(operator.attrgetter(f"_orig_mod.{name}")))
    CompiledModule.__name__ = CompiledModule.__qualname__ = kind.__name__
    return CompiledModule
