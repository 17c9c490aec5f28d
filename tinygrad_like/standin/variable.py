"""`Variable`, which old scripts wrap their tensors in."""

from __future__ import annotations

from typing import Any

from ..core.tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """`Variable(t, requires_grad)` is `t.detach().requires_grad_(requires_grad)`."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: got {type(data).__name__}, needs a tensor")
        tensor = data.detach()
        tensor.requires_grad = requires_grad
        return tensor
