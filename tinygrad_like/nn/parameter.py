"""The tensors that belong to a module."""

from __future__ import annotations

import copy
from typing import Any, cast

from ..core.tensor import Tensor, alias
from ..ops.creation import empty


class Parameter(Tensor):
    """A leaf on the memory of `data`. As an attribute of a module, it is in `parameters()`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        source = empty(0) if data is None else data
        if not isinstance(source, Tensor):
            raise TypeError(f"Parameter: got {type(source).__name__}, needs a tensor")
        parameter = alias(source, source._view, None, None, kind=cls)
        parameter.requires_grad = requires_grad
        return cast(Parameter, parameter)

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        """On memory of its own and without `.grad`, so that a copied model trains afresh."""
        twin = Parameter.__new__(type(self), self.detach().clone(), self.requires_grad)
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor on the memory of `data`. Assigning it to a module is `register_buffer`."""

    persistent: bool

    def __new__(cls, data: Tensor, *, persistent: bool = True) -> Buffer:
        buffer = cast(Buffer, alias(data, data._view, None, None, kind=cls))
        buffer.persistent = persistent
        return buffer
