"""`Variable`, which old scripts wrap their tensors in."""

from __future__ import annotations

from typing import Any

from ..core.handle import Handle


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Handle)


class Variable(metaclass=_AnyTensor):
    """`Variable(t, requires_grad)` is `t.detach().requires_grad_(requires_grad)`."""

    def __new__(cls, data: Handle, requires_grad: bool = False) -> Any:
        if not isinstance(data, Handle):
            raise TypeError(f"Variable: got {type(data).__name__}, needs a tensor")
        tensor = data.detach()
        tensor.requires_grad = requires_grad
        return tensor
