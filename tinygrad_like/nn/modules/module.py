"""The base class of layers and models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

from ...core.dtypes import float32, float64
from ...core.gradients import RemovableHandle
from ...core.modes import state
from ...creation import empty
from ...tensor import Tensor
from .state import Stateful

M = TypeVar("M", bound="Module")


class _Hook(NamedTuple):
    function: Callable[..., Any]
    before: bool
    with_kwargs: bool


class Module(Stateful):
    """Subclass it, assign layers and `Parameter`s in `__init__`, and write `forward`.

    `tree.py` has the methods that walk over a module's members, and `state.py` its state dict.
    """

    _shown: ClassVar[str] = ""  # the names of the attributes that `repr` shows

    def __init__(self) -> None:
        super().__init__()
        self.training = True
        self._forward_hooks: list[_Hook] | None = None

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and the hooks around it."""
        watchers = state.watchers
        if self._forward_hooks is None and not watchers:
            return self.forward(*args, **kwargs)
        for watcher in watchers:
            watcher.on_module(self, entering=True)
        try:
            return self._forward_with_hooks(args, kwargs)
        finally:
            for watcher in watchers:
                watcher.on_module(self, entering=False)

    # Hooks

    def _forward_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hooks = tuple(self._forward_hooks or ())  # a hook may remove itself
        for function, before, with_kwargs in hooks:
            if before and with_kwargs:
                args, kwargs = function(self, args, kwargs) or (args, kwargs)
            elif before and (new := function(self, args)) is not None:
                args = new if isinstance(new, tuple) else (new,)
        output = self.forward(*args, **kwargs)
        for function, before, with_kwargs in hooks:
            if not before:
                new = function(self, args, *([kwargs] if with_kwargs else []), output)
                output = output if new is None else new
        return output

    def _add_hook(self, hook: _Hook, prepend: bool) -> RemovableHandle:
        if self._forward_hooks is None:
            self._forward_hooks = []
        handle = RemovableHandle(self._forward_hooks, hook)
        if prepend:
            self._forward_hooks.insert(0, self._forward_hooks.pop())
        return handle

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before each forward pass. It may return other arguments."""
        return self._add_hook(_Hook(hook, True, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after each forward pass. It may return an output."""
        return self._add_hook(_Hook(hook, False, with_kwargs), prepend)

    # Changes to the whole tree

    def train(self: M, mode: bool = True) -> M:
        """Switch dropout and batch norm, here and in all submodules, to training or back."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: got {mode!r}, needs True or False")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: M) -> M:
        """The same as `train(False)`."""
        return self.train(False)

    def apply(self: M, fn: Callable[[Module], object]) -> M:
        """Call `fn` on every submodule, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        """Freeze or thaw all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradient of every parameter, or fill it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    def to(self: M, *args: Any, **kwargs: Any) -> M:
        """Convert the floating-point parameters and buffers. They stay the same objects."""
        dtype = empty(0).to(*args, **kwargs).dtype
        if not dtype.is_floating_point:
            raise TypeError(f"Module.to: got {dtype}, needs a floating-point dtype")
        for _, tensor in self._named_members(lambda module: module._own_tensors()):
            if tensor.dtype.is_floating_point:
                _convert(tensor, lambda x: x.detach().to(*args, **kwargs))
        return self

    def float(self: M) -> M:
        """The same as `to(float32)`."""
        return self.to(float32)

    def double(self: M) -> M:
        """The same as `to(float64)`."""
        return self.to(float64)

    def cpu(self: M) -> M:
        """This module, which is always on the CPU."""
        return self

    def cuda(self: M, device: object = None) -> M:
        """An error: there is no GPU support."""
        return self.to("cuda")

    def half(self) -> None:
        """An error: there is no half precision."""
        raise NotImplementedError("half: tinygrad_like has no half precision; use float32")

    # Printing

    def extra_repr(self) -> str:
        """The settings to show in `repr`."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown.split())

    def _child_reprs(self) -> list[tuple[str, str]]:
        return [(name, repr(child)) for name, child in self._modules.items()]

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        children = [f"({name}): {text}" for name, text in self._child_reprs()]
        if len(lines) <= 1 and not children:
            return f"{type(self).__name__}({''.join(lines)})"
        body = "\n".join(lines + children).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


def _convert(tensor: Tensor, conversion: Callable[[Tensor], Tensor]) -> None:
    converted, gradient = conversion(tensor), tensor.grad
    if converted.dtype is not tensor.dtype:
        tensor.data = converted
        tensor.grad = None if gradient is None else conversion(gradient)
