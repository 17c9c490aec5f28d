"""The base class of layers and models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from ...core.tensor import Tensor
from ...ops.creation import empty, empty_like
from ..parameter import is_lazy
from .hooks import Hooked
from .state import Stateful

M = TypeVar("M", bound="Module")


class Module(Stateful, Hooked):
    """Subclass it, assign layers and `Parameter`s in `__init__`, and write `forward`.

    `tree.py` has the walks over a module's members, `state.py` its state dict, and `hooks.py` the
    call.
    """

    _shown: ClassVar[str] = ""  # the names of the attributes that `repr` shows

    def __init__(self) -> None:
        super().__init__()
        self.training = True
        self._forward_hooks = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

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
        like = empty(0, device="cpu").to(*args, **kwargs)
        if not like.is_floating_point():
            raise TypeError(f"Module.to: got {like.dtype}, needs a floating-point dtype")

        def convert(x: Tensor) -> Tensor:
            if x.is_floating_point():
                return x.to(*args, **kwargs)
            return x.to("meta") if like.is_meta else x

        return self._apply(convert)

    def to_empty(self: M, *, device: Any, recurse: bool = True) -> M:
        """Give the parameters and buffers new memory on a device, without their values."""
        return self._apply(lambda x: empty_like(x, device=device), recurse)

    def _apply(self: M, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> M:
        """Convert each parameter and buffer by `fn`. A subclass may convert more."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for tensor in self._own_tensors().values():
            _convert(tensor, fn)
        return self

    # Each has a function of its own, as torchmetrics tells them apart by the function's name.

    def float(self: M) -> M:
        """The same as `to(float32)`."""
        return self._apply(lambda x: x.float() if x.is_floating_point() else x)

    def double(self: M) -> M:
        """The same as `to(float64)`."""
        return self._apply(lambda x: x.double() if x.is_floating_point() else x)

    def half(self: M) -> M:
        """The same as `to(float16)`."""
        return self._apply(lambda x: x.half() if x.is_floating_point() else x)

    def bfloat16(self: M) -> M:
        """The same as `to(bfloat16)`."""
        return self._apply(lambda x: x.bfloat16() if x.is_floating_point() else x)

    def type(self: M, dst_type: Any) -> M:
        """`to` for a dtype, or for a type such as `FloatTensor`."""
        return self.to(empty(0).type(dst_type).dtype)

    def cpu(self: M) -> M:
        """This module, which is always on the CPU."""
        return self

    def cuda(self: M, device: object = None) -> M:
        """An error: there is no GPU support."""
        return self.to("cuda")

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings to show in `repr`."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown.split())

    def _child_reprs(self) -> list[tuple[str, str]]:
        return [(name, repr(child)) for name, child in self._modules.items()]

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        children = [f"({name}): {text}" for name, text in self._child_reprs()]
        if len(lines) <= 1 and not children:
            return f"{self._get_name()}({''.join(lines)})"
        body = "\n".join(lines + children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"


def _convert(tensor: Tensor, conversion: Callable[[Tensor], Tensor]) -> None:
    if is_lazy(tensor):
        tensor._dtype = conversion(empty(0, dtype=tensor.dtype))._dtype
        return
    values = tensor.detach()
    if (converted := conversion(values)) is not values:
        gradient = tensor.grad
        tensor.data = converted
        tensor.grad = None if gradient is None else conversion(gradient.detach())
