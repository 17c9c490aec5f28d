"""Less common functions of one or two numbers, element by element."""

from __future__ import annotations

import math
from typing import Any

from ..core.primitives import special
from ..core.tensor import Tensor, apply
from ._calls import in_place, operation
from ._promotion import broadcasting, floating, promote
from .arithmetic import logaddexp
from .views import broadcast_tensors

__all__ = [
    "acosh", "acosh_", "arccosh", "arcsinh", "asinh", "asinh_", "copysign", "float_power", "fmax",
    "fmin", "heaviside", "hypot", "isneginf", "isposinf", "ldexp", "logaddexp2", "nextafter",
    "signbit",
]  # fmt: skip


def _pair(name: str, a: Any, b: Any, floats: bool = False) -> list[Tensor]:
    """Two tensors of one dtype and one shape."""
    a, b = promote(name, a, b, floats=floats)
    like = a if isinstance(a, Tensor) else b
    return list(
        broadcast_tensors(*[x if isinstance(x, Tensor) else like.new_tensor(x) for x in (a, b)])
    )


@operation
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return apply(special.asinh, floating(input))


@operation
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return apply(special.acosh, floating(input))


@operation
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """√(a² + b²), with no overflow on the way."""
    return broadcasting(special.hypot, "hypot", *_pair("hypot", input, other, floats=True))


@operation
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The next number after `input` in the direction of `other`."""
    a, b = _pair("nextafter", input, other, floats=True)
    if a.dtype.itemsize < 4:
        raise NotImplementedError(f"nextafter: got {a.dtype.name}, needs float32 or float64")
    return apply(special.nextafter, a, b)


@operation
def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative, or -0."""
    x = floating(input.detach())
    return (x < 0) | (1 / x < 0)


@operation
def copysign(input: Tensor, other: Tensor | float) -> Tensor:
    """The size of `input` with the sign of `other`."""
    a, b = _pair("copysign", input, other, floats=True)
    return (-a.abs()).where(signbit(b), a.abs())


@operation
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of the two. NaN loses."""
    a, b = _pair("fmax", input, other)
    return a.where((a >= b) | b.isnan(), b)


@operation
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of the two. NaN loses."""
    a, b = _pair("fmin", input, other)
    return a.where((a <= b) | b.isnan(), b)


@operation
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, 1 above it, and `values` at it."""
    x, at_zero = _pair("heaviside", input, values)
    return at_zero.where(x == 0, (x > 0).to(x.dtype))


@operation
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """input·2^other."""
    x, exponent = _pair("ldexp", input, other, floats=True)
    half = (exponent.detach() / 2).floor().nan_to_num(0, 0, 0)  # 2^other itself may overflow
    return x * half.exp2() * (exponent - half).exp2()


@operation
def float_power(input: Tensor | float, exponent: Tensor | float) -> Tensor:
    """input^exponent, in float64."""
    base, power = (x.double() if isinstance(x, Tensor) else x for x in (input, exponent))
    result: Tensor = base**power
    return result


@operation
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """log₂(2ᵃ + 2ᵇ)."""
    return logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


@operation
def isposinf(input: Tensor) -> Tensor:
    """Whether each element is +∞."""
    return input == math.inf


@operation
def isneginf(input: Tensor) -> Tensor:
    """Whether each element is −∞."""
    return input == -math.inf


arcsinh, arccosh, asinh_, acosh_ = asinh, acosh, in_place(asinh), in_place(acosh)
