"""The meta device: tensors with a shape and a dtype, but no values.

Such a tensor holds a `MetaArray`, which raises if anything asks it for values. A primitive that is
given one gives another. There is no shape rule for each primitive: views, elementwise primitives
and reductions go by their kind, and any other is run on zeros, for the shape of its result alone.
"""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .dtypes import Array, Shape
from .modes import state
from .node import Node
from .primitive import DETOURS, Kind, Outcome, Primitive

if TYPE_CHECKING:
    from .tensor import Tensor

MOST_ZEROS = 1 << 26  # elements, in the operands of a primitive that has to be run


def no_values(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        "Cannot copy out of meta tensor; no data! Give a module memory with "
        "to_empty(device='cpu'), or weights with load_state_dict(assign=True)"
    )


class MetaArray(np.lib.mixins.NDArrayOperatorsMixin):
    """What a meta tensor has in place of an array. With no layout, it is never taken for one."""

    base = strides = None
    flags = SimpleNamespace(c_contiguous=False, writeable=False)

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = tuple(shape), dtype
        self.ndim, self.size, self.itemsize = len(shape), math.prod(shape), dtype.itemsize
        if _detour not in DETOURS:
            DETOURS.insert(0, _detour)

    def __reduce__(self) -> tuple[Any, ...]:
        return MetaArray, (self.shape, self.dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        no_values()

    __array__ = __array_ufunc__ = __array_function__ = __getitem__ = __bool__ = no_values


def meta_array(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """A `MetaArray`, for the places that are declared to hold arrays."""
    return MetaArray(shape, dtype)  # type: ignore[return-value]


def is_meta(x: Tensor) -> bool:
    """Whether a tensor is on the meta device. Asking makes no deferred work run."""
    if not DETOURS or x._slot is not None:
        return False
    return x._cell.pending is None and isinstance(x._cell.array, MetaArray)


def _detour(
    op: Primitive, args: list[Any], parents: list[Node | None], params: dict[str, Any]
) -> Outcome | None:
    if MetaArray not in map(type, args):
        return None
    watchers, state.watchers = state.watchers, ()  # they are told of values, and there are none
    try:
        out = meta_array(*_outline(op, args, params))
    finally:
        state.watchers = watchers
    is_recorded = state.grad_enabled and any(parents)
    return out, op.record(args, parents, params, out) if is_recorded else None


def _outline(op: Primitive, args: list[Any], params: dict[str, Any]) -> tuple[Shape, Any]:
    """The shape and dtype of the result."""
    arrays = [arg for arg in args if type(arg) in (MetaArray, np.ndarray)]

    def on_zeros(shape_for: Any, make: Any = np.zeros) -> Array:
        zeros = [make(shape_for(x), x.dtype) if hasattr(x, "shape") else x for x in args]
        return op.run(zeros, [None] * len(args), params)[0]

    if op.kind is Kind.ELEMENTWISE:
        return np.broadcast_shapes(*[x.shape for x in arrays]), on_zeros(lambda _: 0).dtype
    if op.kind is Kind.REDUCTION and "axes" in params and len(arrays) == 1:
        shape = [1 if axis in params["axes"] else n for axis, n in enumerate(args[0].shape)]
        return tuple(shape), on_zeros(lambda x: (1,) * x.ndim).dtype
    if op.may_raise:
        raise NotImplementedError(
            f"{(state.call or op).name}: it needs values, and got a meta tensor"
        )
    if op.kind is Kind.VIEW:
        out = on_zeros(lambda x: x.shape, _one_zero)
    elif sum(x.size for x in arrays) <= MOST_ZEROS:
        out = on_zeros(lambda x: x.shape)
    else:
        raise NotImplementedError(
            f"{(state.call or op).name}: on the meta device it takes operands of up to "
            f"{MOST_ZEROS:,} elements, and got {' and '.join(str(x.shape) for x in arrays)}"
        )
    return out.shape, out.dtype


def _one_zero(shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)
