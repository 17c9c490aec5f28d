"""Comparisons and logic, element by element. None has a gradient."""

from __future__ import annotations

import math
from typing import Any

from ..core.dtypes import FLOATS
from ..core.primitive import Primitive
from ..core.primitives import elementwise as prim
from ..core.primitives import special
from ..core.tensor import Tensor, apply
from ._calls import operation, require_one_dtype
from ._promotion import BOOL, INT64, binary, broadcasting, common_type, converted, floating, promote
from .arithmetic import Operand

__all__ = [
    "allclose", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "eq", "equal", "ge", "greater", "greater_equal", "gt",
    "isclose", "isfinite", "isinf", "isnan", "le", "less", "less_equal", "logical_and",
    "logical_not", "logical_or", "logical_xor", "lt", "ne", "not_equal",
]  # fmt: skip


def _compare(op: Primitive, a: Any, b: Any) -> Tensor:
    """An integer that the tensor's dtype cannot hold is compared as it is, not wrapped round."""
    tensor, number = (b, a) if type(a) is int else (a, b)
    if type(number) is int and not 0 <= number < 128 and common_type(tensor).kind in "iu":
        wide = converted(tensor, INT64)
        a, b = (number, wide) if type(a) is int else (wide, number)
    return binary(op, a, b)


@operation
def eq(input: Tensor, other: Operand) -> Tensor:
    """input == other."""
    return _compare(prim.eq, input, other)


@operation
def ne(input: Tensor, other: Operand) -> Tensor:
    """input != other."""
    return _compare(prim.ne, input, other)


@operation
def lt(input: Tensor, other: Operand) -> Tensor:
    """input < other."""
    return _compare(prim.lt, input, other)


@operation
def le(input: Tensor, other: Operand) -> Tensor:
    """input <= other."""
    return _compare(prim.le, input, other)


@operation
def gt(input: Tensor, other: Operand) -> Tensor:
    """input > other."""
    return _compare(prim.lt, other, input)


@operation
def ge(input: Tensor, other: Operand) -> Tensor:
    """input >= other."""
    return _compare(prim.le, other, input)


@operation
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return apply(prim.ne, input, input)


@operation
def isinf(input: Tensor) -> Tensor:
    """Whether each element is ∞ or -∞."""
    return floating(input).abs() == math.inf


@operation
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return floating(input).abs() < math.inf


@operation
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether |input - other| <= atol + rtol·|other|, for each pair."""
    require_one_dtype("isclose", input, other)
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: got rtol={rtol} and atol={atol}, needs neither negative")
    a, b = floating(input), floating(other)
    gap = (a - b).abs()
    close = (input == other) | ((gap <= atol + rtol * b.abs()) & (gap < math.inf))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@operation
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan)._escape("allclose()").all())


@operation
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape and the same elements."""
    return input._shape == other._shape and bool((input == other)._escape("equal()").all())


def _logical(op: Primitive, a: Tensor, b: Tensor) -> Tensor:
    return broadcasting(op, f"logical_{op.name}", converted(a, BOOL), converted(b, BOOL))


@operation
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Whether both are nonzero."""
    return _logical(prim.and_, input, other)


@operation
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Whether either is nonzero."""
    return _logical(prim.or_, input, other)


@operation
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Whether exactly one is nonzero."""
    return _logical(prim.xor, input, other)


@operation
def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""
    return apply(prim.invert, converted(input, BOOL))


def _bitwise(op: Primitive, name: str, *given: Any) -> Tensor:
    operands = promote(name, *given)
    if common_type(*operands).kind in FLOATS:
        raise RuntimeError(f"{name}: got floats, needs integers or bools")
    return broadcasting(op, name, *operands)


@operation
def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """input & other."""
    return _bitwise(prim.and_, "bitwise_and", input, other)


@operation
def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """input | other."""
    return _bitwise(prim.or_, "bitwise_or", input, other)


@operation
def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """input ^ other."""
    return _bitwise(prim.xor, "bitwise_xor", input, other)


@operation
def bitwise_not(input: Tensor) -> Tensor:
    """~input."""
    return _bitwise(prim.invert, "bitwise_not", input)


@operation
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """input << other."""
    return _bitwise(special.left_shift, "bitwise_left_shift", input, other)


@operation
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """input >> other."""
    return _bitwise(special.right_shift, "bitwise_right_shift", input, other)


greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne
