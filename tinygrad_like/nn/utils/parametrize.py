"""A module's tensor as a function of other tensors, computed whenever it is read.

The module gets a class of its own, in which the tensor is a property. What is stored and learned
moves to `module.parametrizations[name]`.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from ...core.grad_mode import GradMode
from ...core.tensor import Tensor
from ..modules.container import ModuleDict, ModuleList
from ..modules.module import Module
from ..parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization",
    "remove_parametrizations", "type_before_parametrizations",
]  # fmt: skip

M = TypeVar("M", bound=Module)


class _Cache(threading.local):
    values: dict[Module, Tensor] | None = None


_cache = _Cache()


@contextmanager
def cached() -> Iterator[None]:
    """Within this block, each parametrized tensor is computed only once."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


class ParametrizationList(ModuleList):
    """The functions to apply in turn, and what they start from: `original`, or `original0`..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe, shape, dtype = unsafe, original.shape, original.dtype
        stored = self._inverted(original)
        self.is_tensor = isinstance(stored, Tensor)
        self.ntensors = 1 if self.is_tensor else len(stored)
        if self.is_tensor:
            original.data = stored  # the same object, which an optimizer may hold already
        for name, part in zip(self._names(), [original] if self.is_tensor else stored, strict=True):
            if not isinstance(original, Parameter):
                self.register_buffer(name, part)
            else:
                setattr(self, name, part if part is original else _like(original, part))
        if not unsafe:
            _check_keeps(self(), shape, dtype)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{n}" for n in range(self.ntensors)]

    @GradMode(False)
    def _inverted(self, value: Any) -> Any:
        for module in reversed(list(self)):
            if hasattr(module, "right_inverse"):
                with suppress(NotImplementedError):
                    value = module.right_inverse(value)
        if not all(
            isinstance(x, Tensor) for x in (value if isinstance(value, Sequence) else [value])
        ):
            raise ValueError(
                f"right_inverse: gave {type(value).__name__}, needs one or more tensors"
            )
        return value

    @GradMode(False)
    def right_inverse(self, value: Tensor) -> None:
        """Store what gives this value."""
        if not all(hasattr(module, "right_inverse") for module in self):
            raise RuntimeError(
                "to assign a parametrized tensor, each function needs a right_inverse"
            )
        stored = self._inverted(value)
        for name, part in zip(self._names(), [stored] if self.is_tensor else stored, strict=True):
            getattr(self, name).data = part.clone()

    def forward(self) -> Tensor:
        values = [getattr(self, name) for name in self._names()]
        for module in self:
            values = [module(*values)]
        result: Tensor = values[0]
        return result


def _like(original: Tensor, values: Tensor) -> Parameter:
    return Parameter(values.detach().clone(), original.requires_grad)


def _check_keeps(result: Any, shape: Any, dtype: Any) -> None:
    if not isinstance(result, Tensor) or (result.shape, result.dtype) != (shape, dtype):
        got = f"{result.dtype.name} {result._shape}" if isinstance(result, Tensor) else type(result)
        raise ValueError(
            f"register_parametrization: the function gives {got}, and needs to keep "
            f"{dtype.name} {tuple(shape)}, unless unsafe=True"
        )


def _property(name: str) -> property:
    def read(module: Any) -> Any:
        functions, known = module.parametrizations[name], _cache.values
        if known is None:
            return functions()
        if functions not in known:
            known[functions] = functions()
        return known[functions]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _reclass(module: Any, base: type) -> None:
    """A new class at each change, as copies of the module share the old one."""
    names = {name: _property(name) for name in vars(module).get("parametrizations", ())}
    members = {**names, "__module__": __name__}
    module.__class__ = type(f"Parametrized{base.__name__}", (base,), members) if names else base


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """From now on, reading the tensor gives `parametrization(original)`.

    If that has a `right_inverse`, the original starts as what it gives, which may be several
    tensors. Unless `unsafe`, the result must keep the tensor's shape and dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _check_keeps(parametrization(before), before.shape, before.dtype)
        vars(module)["parametrizations"][tensor_name].append(parametrization)
        return module
    if tensor_name not in module._own_tensors():
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    functions = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    base = type_before_parametrizations(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.add_module("parametrizations", ModuleDict())
    vars(module)["parametrizations"][tensor_name] = functions
    _reclass(module, base)
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make the tensor an ordinary one again, with its present value or else its original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    table, base = vars(module)["parametrizations"], type_before_parametrizations(module)
    functions = table[tensor_name]
    if not (functions.is_tensor or leave_parametrized):
        raise ValueError(f"{tensor_name!r} has several originals, so needs leave_parametrized=True")
    tensor = getattr(functions, functions._names()[0])
    if leave_parametrized:
        with GradMode(False):
            value = functions()
        if functions.is_tensor:
            tensor.data = value
        else:
            tensor = _like(tensor, value) if isinstance(tensor, Parameter) else value
    del table[tensor_name]
    if not table:
        delattr(module, "parametrizations")
    _reclass(module, base)
    if isinstance(tensor, Parameter):
        module.register_parameter(tensor_name, tensor)
    else:
        module.register_buffer(tensor_name, tensor)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module is parametrized, or without a name whether any is."""
    table = getattr(module, "parametrizations", None)
    return isinstance(table, ModuleDict) and (
        bool(table) if tensor_name is None else tensor_name in table
    )


def type_before_parametrizations(module: Module) -> type:
    """The class that the module was made as."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)
