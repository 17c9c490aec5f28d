"""The tensors that belong to a module."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, cast

from ..core.dtypes import DType
from ..core.primitives.shape import slice_
from ..core.storage import Cell, View, steps_between
from ..core.tensor import Tensor, alias
from ..ops.creation import empty


def _needed_view(x: Tensor) -> View | None:
    """None for a view such as `x[...]`, which loaders make. Whole tensors are quicker to use."""
    is_whole = all(
        step.op is slice_ and all(part in (..., slice(None)) for part in step.params["key"])
        for step in steps_between(None, x._view)
    )
    return None if is_whole else x._view


class Parameter(Tensor):
    """A leaf on the memory of `data`. As an attribute of a module, it is in `parameters()`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        source = empty(0) if data is None else data
        if not isinstance(source, Tensor):
            raise TypeError(f"Parameter: got {type(source).__name__}, needs a tensor")
        parameter = alias(source, source._view, None, None, kind=cls)
        parameter._view, parameter._cell.is_weight = _needed_view(source), True
        parameter.requires_grad = requires_grad
        return cast(Parameter, parameter)

    def _move_to(self, cell: Cell, view: View | None) -> None:
        super()._move_to(cell, view)
        cell.is_weight = True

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


class UninitializedTensorMixin(Tensor):
    """A tensor of a lazy layer. It has no shape and no memory until `materialize`."""

    cls_to_become: ClassVar[type[Tensor]]
    requires_grad = False  # a plain attribute for now

    def __new__(
        cls, requires_grad: bool | None = None, device: Any = None, dtype: DType | None = None
    ) -> Any:
        self = object.__new__(cls)
        self._dtype = empty(0, device=device, dtype=dtype)._dtype
        self._view = self._node = self._origin = self._grad = self._slot = None
        self.requires_grad = issubclass(cls, Parameter) if requires_grad is None else requires_grad
        return self

    def __getattr__(self, name: str) -> Any:
        if name in ("_shape", "_cell"):
            raise ValueError(
                f"an {type(self).__name__} has no shape or values yet; "
                "call its lazy layer on a batch first, or load a state dict"
            )
        return object.__getattribute__(self, name)

    def materialize(
        self, shape: Sequence[int], device: Any = None, dtype: DType | None = None
    ) -> None:
        """Become an ordinary tensor of this shape. An optimizer that has it keeps it."""
        made = empty(shape, device=device, dtype=dtype or self.dtype)
        self._move_to(made._cell, None)
        tracked = vars(self).pop("requires_grad")
        self.__class__ = cast(Any, self.cls_to_become)
        self.requires_grad = tracked

    # What `state_dict`, `Module.to` and copies ask of a member

    def detach(self) -> Tensor:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, None, self.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return type(self)(self.requires_grad, None, self.dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter that gets its shape later, by `materialize(shape)`."""

    cls_to_become = Parameter


class UninitializedBuffer(UninitializedTensorMixin):
    """A buffer that gets its shape later, by `materialize(shape)`."""

    cls_to_become = Tensor


def is_lazy(param: object) -> bool:
    """Whether this is a tensor that has no shape yet."""
    return isinstance(param, UninitializedTensorMixin)
