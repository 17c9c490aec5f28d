"""Arithmetic on two or three operands, which broadcast. Any of them may be a number."""

from __future__ import annotations

import math
from typing import Any

from ..core.dtypes import FLOATS
from ..core.primitives import elementwise as prim
from ..core.tensor import Tensor, apply
from ._calls import operation, require
from ._promotion import BOOL, binary, broadcasting, common_type, operand, promote

Operand = Tensor | float

__all__ = [
    "add", "addcdiv", "addcmul", "atan2", "clamp", "clamp_max", "clamp_min", "clip", "div",
    "divide", "floor_divide", "fmod", "lerp", "logaddexp", "masked_fill", "maximum", "minimum",
    "mul", "multiply", "pow", "remainder", "sub", "subtract", "true_divide", "where", "xlogy",
]  # fmt: skip


def scaled(name: str, input: Any, other: Any, alpha: Operand) -> Any:
    """alpha·other, in the dtype in which it will meet `input`."""
    if not isinstance(alpha, Tensor) and alpha == 1:
        return other
    input, other = promote(name, input, other)
    kind = (input if isinstance(input, Tensor) else other)._dtype.kind
    if kind in FLOATS:
        return other * alpha
    if alpha._dtype.kind in FLOATS if isinstance(alpha, Tensor) else isinstance(alpha, float):
        raise RuntimeError(f"{name}: got alpha={alpha} for integers, needs an integer")
    return other & (alpha != 0) if kind == "b" else other * alpha


@operation
def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """input + alpha·other."""
    return binary(prim.add, input, scaled("add", input, other, alpha))


@operation
def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """input - alpha·other."""
    return difference(input, scaled("sub", input, other, alpha))


def difference(a: Any, b: Any) -> Tensor:
    try:
        return binary(prim.sub, a, b)
    except TypeError:
        if common_type(operand("sub", a), operand("sub", b)) == BOOL:
            raise RuntimeError("sub: got two bool operands; use ^ or ~") from None
        raise


@operation
def mul(input: Operand, other: Operand) -> Tensor:
    """input·other."""
    return binary(prim.mul, input, other)


@operation
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """input / other, in floats; or rounded down ("floor") or towards zero ("trunc")."""
    if rounding_mode is None:
        return binary(prim.div, input, other, floats=True)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode != "trunc":
        raise RuntimeError(f"div: got rounding_mode {rounding_mode!r}, needs 'floor' or 'trunc'")
    a, b = promote("div", input, other)
    if common_type(a, b).kind in FLOATS:
        return binary(prim.trunc_divide, a, b)
    return floor_divide(a, b) + _rounds_away(a, b, remainder(a, b))


def _rounds_away(a: Any, b: Any, rest: Tensor) -> Tensor:
    """Where ⌊a / b⌋ is not a / b rounded towards zero. It negates nothing: -(-2³¹) overflows."""
    return (rest != 0) & binary(prim.ne, a < 0, b < 0)


def _division(name: str, input: Operand, other: Operand) -> list[Any]:
    """The promoted operands of a division that, in integers, has no answer for zero."""
    a, b = promote(name, input, other)
    dtype = common_type(a, b)
    if dtype == BOOL:
        raise RuntimeError(f"{name}: got bool, needs numbers")
    if dtype.kind not in FLOATS and (isinstance(b, Tensor) or b == 0):
        require(binary(prim.ne, b, 0), f"{name}: ZeroDivisionError: an integer is divided by 0")
    return [a, b]


@operation
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """⌊input / other⌋."""
    return binary(prim.floor_divide, *_division("floor_divide", input, other))


@operation
def remainder(input: Operand, other: Operand) -> Tensor:
    """input % other, which has the sign of `other`."""
    return binary(prim.remainder, *_division("remainder", input, other))


@operation
def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder that has the sign of `input`."""
    a, b = promote("fmod", input, other)
    if common_type(a, b).kind not in FLOATS:
        rest = remainder(a, b)
        return where(_rounds_away(a, b, rest), rest - b, rest)
    size = remainder(_negated_if(a < 0, a), abs(b))
    return where(binary(prim.lt, a, 0), -size, size)


def _negated_if(condition: Any, x: Any) -> Any:
    return where(condition, -x, x) if isinstance(x, Tensor) else abs(x)


@operation
def pow(input: Operand, exponent: Operand) -> Tensor:
    """input to the power of `exponent`."""
    if type(exponent) is float or (
        type(exponent) is int and exponent >= 0 and isinstance(input, Tensor)
    ):
        return binary(prim.power, input, exponent)
    if (
        type(exponent) is int
        and exponent < 0
        and common_type(operand("pow", input)).kind not in FLOATS
    ):
        raise RuntimeError(f"pow: got integers and the exponent {exponent}; convert to floats")
    base, power = promote("pow", input, exponent)
    dtype = common_type(base, power)
    if dtype == BOOL:
        return binary(prim.le, power, base)  # only 0¹ is false
    if dtype.kind in FLOATS or type(power) is int:
        return broadcasting(prim.power, "pow", base, power)
    # An integer to a negative power is rounded to 0, unless it is ±1.
    natural = where(power < 0, power & 1, power)
    return binary(prim.power, base, natural) * ((power >= 0) | (abs(base) == 1))  # type: ignore[no-any-return]


@operation
def atan2(input: Operand, other: Operand) -> Tensor:
    """The angle of the point (other, input), in (-π, π]."""
    return binary(prim.atan2, input, other, floats=True)


@operation
def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair. A tie shares the gradient."""
    return binary(prim.maximum, input, other)


@operation
def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair. A tie shares the gradient."""
    return binary(prim.minimum, input, other)


@operation
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """input, raised to at least `min` and then lowered to at most `max`."""
    if min is None and max is None:
        raise RuntimeError("clamp: needs min, max or both")
    x, *bounds = promote("clamp", input, *[each for each in (min, max) if each is not None])
    if len(bounds) == 1:
        if not x.dtype.is_floating_point:
            return binary(prim.minimum if min is None else prim.maximum, x, bounds[0])
        bounds = [-math.inf, *bounds] if min is None else [*bounds, math.inf]
    return broadcasting(prim.clamp, "clamp", x, *bounds)


@operation
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """input, raised to at least `min`."""
    return clamp(input, min, None)


@operation
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """input, lowered to at most `max`."""
    return clamp(input, None, max)


@operation
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """input + weight·(end - input), exact at both ends."""
    gap = end - input
    if not isinstance(weight, (int, float)):
        return where(abs(weight) < 0.5, input + weight * gap, end - (1 - weight) * gap)
    return input + weight * gap if abs(weight) < 0.5 else end - (1 - weight) * gap


def _times(x: Tensor, value: Operand) -> Tensor:
    return x if not isinstance(value, Tensor) and value == 1 else x * value


@operation
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """input + value·tensor1·tensor2."""
    x, a, b = promote("addcmul", input, tensor1, tensor2)
    return add(x, mul(_times(a, value if x.is_floating_point() else int(value)), b))


@operation
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """input + value·tensor1 / tensor2."""
    return input + _times(tensor1, value) / tensor2


@operation
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """log(exp(input) + exp(other)), without overflow."""
    a, b = promote("logaddexp", input, other, floats=True)
    first = a >= b
    larger, smaller = where(first, a, b), where(first, b, a)
    gap = where((a == b) & a.isinf(), 0, smaller - larger)
    return larger + gap.exp().log1p()


@operation
def xlogy(input: Operand, other: Operand) -> Tensor:
    """input·log(other), which is 0 where `input` is 0."""
    x, y = promote("xlogy", input, other, floats=True)
    if not isinstance(y, Tensor):
        y = x.new_full((), y)
    return mul(x, where((x == 0) & ((y <= 0) | (y == math.inf)), 1, y).log())


def _mask(name: str, mask: Tensor) -> Tensor:
    if mask._dtype != BOOL:
        raise RuntimeError(f"{name}: the condition is {mask.dtype.name}, needs bool")
    return mask


def _select(condition: Tensor, input: Any, other: Any) -> Tensor:
    operands = promote("where", input, other)
    return broadcasting(prim.where, "where", _mask("where", condition), *operands)


@operation
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Tensor:
    """`input` where the condition holds, else `other`. With neither, the indices where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)  # type: ignore[no-any-return]
    return _select(condition, input, other)


@operation
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """input, with `value` (a number, or a tensor without dimensions) where `mask` is true."""
    filler = filling("masked_fill", input, value)
    return broadcasting(prim.where, "masked_fill", _mask("masked_fill", mask), filler, input)


def filling(name: str, target: Tensor, value: Any) -> Any:
    """One value in the dtype of `target`, as a Python number or a tensor without dimensions."""
    value, dtype = operand(name, value), target._dtype
    if not isinstance(value, Tensor):
        return storable(name, value, dtype)
    if value._shape:
        raise RuntimeError(f"{name}: the value has shape {value._shape}, needs no dimensions")
    return value if value.dtype is target.dtype else apply(prim.cast, value, dtype=dtype)


def storable(name: str, number: float, dtype: Any) -> Any:
    """A Python number as this dtype would hold it."""
    if dtype.kind in FLOATS:
        return float(number)
    if dtype == BOOL:
        return bool(number)
    limit = 2 ** (8 * dtype.itemsize - (dtype.kind == "i"))
    if not -limit <= number < limit:
        raise RuntimeError(f"{name}: {dtype} cannot hold {number}")
    return int(number) % limit if dtype.kind == "u" else int(number)


clip, divide, multiply, subtract, true_divide = clamp, div, mul, sub, div
