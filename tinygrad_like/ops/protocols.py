"""How a tensor takes part in Python: operators, NumPy's conversions, copying and pickling."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dtypes import Array, dtype_of
from ..core.meta import MetaArray
from ..core.primitive import Primitive, Value
from ..core.primitives import elementwise
from ..core.storage import steps_between
from ..core.tensor import Tensor, alias, take_view, wrap
from ..standin.subclasses import in_use
from ._promotion import OPERANDS, binary
from .convert import numpy, only_element

Operator = Callable[[Tensor, Any], Tensor]
_USUAL = frozenset({Tensor, float, int})


def _operand(other: Any) -> Any:
    """None for an unknown type. NumPy's floats become Python's, which a hot loop can look up."""
    if type(other) is np.float64 or type(other) is np.float32:
        return float(other)
    return other if isinstance(other, OPERANDS) else None


def operator(function: Callable[[Any, Any], Tensor], reflected: bool = False) -> Operator:
    """A method such as `__add__`, which leaves unknown types to the other operand."""

    def method(self: Tensor, other: Any) -> Any:
        if type(other) not in _USUAL and (other := _operand(other)) is None:
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def operators(function: Callable[[Any, Any], Tensor]) -> tuple[Operator, Operator]:
    """Methods such as `__add__` and `__radd__`."""
    return operator(function), operator(function, reflected=True)


def arithmetic_operators(op: Primitive, floats: bool = False) -> tuple[Operator, Operator]:
    """The same for a primitive, with the fewest calls between the operator and NumPy."""

    def method(self: Tensor, other: Any) -> Any:
        if type(other) not in _USUAL and (other := _operand(other)) is None:
            return NotImplemented
        return binary(op, self, other, floats)

    def reflected(self: Tensor, other: Any) -> Any:
        if type(other) not in _USUAL and (other := _operand(other)) is None:
            return NotImplemented
        return binary(op, other, self, floats)

    return method, reflected


def to_array(x: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    return np.array(numpy(x), dtype, copy=copy)


def from_array(_: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    """What a NumPy function such as `np.exp` returns for a tensor."""
    return wrap(np.array(array, dtype_of(array.dtype).numpy))


def to_index(x: Tensor) -> int:
    if x.dtype.is_floating_point:
        raise TypeError(
            f"only an integer tensor can stand for an index, and this is {x.dtype.name}"
        )
    return int(only_element(x, "use as an index", TypeError))


def _rebuild(kind: type[Tensor], array: Array, requires_grad: bool) -> Tensor:
    dtype = dtype_of(array.dtype).numpy
    values = wrap(array if isinstance(array, MetaArray) else np.array(array, dtype))
    tensor = alias(values, None, None, None, in_use(kind))
    tensor.requires_grad = requires_grad
    return tensor


def reduce(x: Tensor) -> tuple[Any, ...]:
    """What pickle keeps: the class, the values, `requires_grad` and the user's attributes."""
    return _rebuild, (type(x), x._escape("pickling"), x.requires_grad), vars(x) or None


def shallow_copy(x: Tensor) -> Tensor:
    """A new leaf on the same memory."""
    result = alias(x, x._view, None, None, type(x))
    vars(result).update(vars(x))
    return result.requires_grad_(x.requires_grad)


def deep_copy(x: Tensor, memo: dict[int, Any]) -> Tensor:
    """A copy with its `.grad`. Tensors that share memory, copied together, share the new memory."""
    if not x.is_leaf:
        raise RuntimeError(f"deepcopy: this tensor is a result of {x.grad_fn}; detach() it first")
    x._read()
    if id(x._cell) not in memo:  # the cell is kept too, so that its id stays its own
        whole = wrap(elementwise.copy(Value(x._cell.array), order="K").array)
        if not whole._cell.array.flags.c_contiguous:
            whole._cell.turned = x._cell.turned or x._cell.shared
        memo[id(x._cell)] = x._cell, whole
    source = memo[id(x._cell)][1]
    for step in steps_between(None, x._view):
        source = take_view(step.op, source, **step.params)
    result = memo[id(x)] = alias(source, source._view, None, None, type(x))
    result.grad = None if x.grad is None else copy.deepcopy(x.grad.detach(), memo)
    vars(result).update(copy.deepcopy(vars(x), memo))
    return result.requires_grad_(x.requires_grad)
