"""Functions of one tensor, element by element. Most turn integers into floats."""

from __future__ import annotations

import math

import numpy as np

from ..core.dtypes import bool_
from ..core.primitive import Primitive
from ..core.primitives import elementwise as prim
from ..core.primitives import special
from ..core.tensor import Tensor, apply
from ._calls import operation
from ._promotion import floating

__all__ = [
    "abs", "absolute", "acos", "arccos", "arcsin", "arctan", "asin", "atan", "atanh", "ceil", "cos",
    "cosh", "deg2rad", "erf", "exp", "exp2", "expm1", "floor", "frac", "log", "log10", "log1p",
    "log2", "logit", "nan_to_num", "neg", "negative", "positive", "rad2deg", "reciprocal", "relu",
    "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh", "trunc",
]  # fmt: skip


def _numbers(name: str, x: Tensor) -> Tensor:
    if x._dtype.kind == "b":
        raise RuntimeError(f"{name}: got bool, needs numbers")
    return x


def _rounded(op: Primitive, x: Tensor) -> Tensor:
    return apply(op if _numbers(op.name, x).dtype.is_floating_point else prim.copy, x)


def _logarithm(x: Tensor, base: int) -> Tensor:
    return apply(special.logarithm, floating(x), base=base)


@operation
def exp(input: Tensor) -> Tensor:
    """eˣ."""
    return apply(prim.exp, floating(input))


@operation
def expm1(input: Tensor) -> Tensor:
    """eˣ - 1, accurate near 0."""
    return apply(prim.expm1, floating(input))


@operation
def log(input: Tensor) -> Tensor:
    """The natural logarithm."""
    return apply(prim.log, floating(input))


@operation
def log1p(input: Tensor) -> Tensor:
    """log(1 + x), accurate near 0."""
    return apply(prim.log1p, floating(input))


@operation
def sqrt(input: Tensor) -> Tensor:
    """√x."""
    return apply(prim.sqrt, floating(input))


@operation
def sin(input: Tensor) -> Tensor:
    """The sine of radians."""
    return apply(prim.sin, floating(input))


@operation
def cos(input: Tensor) -> Tensor:
    """The cosine of radians."""
    return apply(prim.cos, floating(input))


@operation
def tan(input: Tensor) -> Tensor:
    """The tangent of radians."""
    return apply(prim.tan, floating(input))


@operation
def asin(input: Tensor) -> Tensor:
    """The inverse sine."""
    return apply(prim.asin, floating(input))


@operation
def acos(input: Tensor) -> Tensor:
    """The inverse cosine."""
    return apply(prim.acos, floating(input))


@operation
def atan(input: Tensor) -> Tensor:
    """The inverse tangent."""
    return apply(prim.atan, floating(input))


@operation
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return apply(prim.sinh, floating(input))


@operation
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return apply(prim.cosh, floating(input))


@operation
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return apply(prim.tanh, floating(input))


@operation
def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + e⁻ˣ)."""
    return apply(prim.sigmoid, floating(input))


@operation
def erf(input: Tensor) -> Tensor:
    """The error function: 2/√π times the integral of exp(-t²) from 0 to x."""
    return apply(special.erf, floating(input))


@operation
def exp2(input: Tensor) -> Tensor:
    """2ˣ."""
    return apply(prim.power, 2.0, floating(input))


@operation
def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2, exact at powers of 2."""
    return _logarithm(input, 2)


@operation
def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return _logarithm(input, 10)


@operation
def rsqrt(input: Tensor) -> Tensor:
    """1 / √x."""
    return 1 / sqrt(input)


@operation
def reciprocal(input: Tensor) -> Tensor:
    """1 / x."""
    return 1 / floating(input)


@operation
def square(input: Tensor) -> Tensor:
    """x²."""
    return input**2


@operation
def neg(input: Tensor) -> Tensor:
    """-x."""
    return apply(prim.neg, _numbers("neg", input))


@operation
def positive(input: Tensor) -> Tensor:
    """x itself."""
    return _numbers("positive", input)


@operation
def abs(input: Tensor) -> Tensor:
    """|x|. Its gradient at 0 is 0."""
    return apply(prim.absolute, _numbers("abs", input))


@operation
def relu(input: Tensor) -> Tensor:
    """max(x, 0). Its gradient at 0 is 0."""
    return apply(prim.relu, _numbers("relu", input))


@operation
def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1. NaN gives 0."""
    if input.dtype is bool_:
        return input.clone()
    return apply(prim.where, input == input, apply(prim.sign, input), 0)


@operation
def floor(input: Tensor) -> Tensor:
    """The nearest whole number below."""
    return _rounded(prim.floor, input)


@operation
def ceil(input: Tensor) -> Tensor:
    """The nearest whole number above."""
    return _rounded(prim.ceil, input)


@operation
def trunc(input: Tensor) -> Tensor:
    """The nearest whole number towards 0."""
    return ceil(input).where(input < 0, floor(input))


@operation
def frac(input: Tensor) -> Tensor:
    """x - trunc(x)."""
    return input - trunc(input)


@operation
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return floating(input) * (math.pi / 180)


@operation
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return floating(input) * (180 / math.pi)


@operation
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    x = floating(input)
    return (log1p(x) - log1p(-x)) * 0.5


@operation
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """The nearest number with so many decimals. Halves go to the even neighbour."""
    if decimals == 0:
        return _rounded(prim.rint, input)
    if decimals > 0:
        return round(input * 10.0**decimals) / 10.0**decimals
    return round(input / 10.0**-decimals) * 10.0**-decimals


@operation
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """log(x / (1 - x)), with x first clamped to [eps, 1 - eps] if `eps` is given."""
    x = floating(input) if eps is None else floating(input).clamp(eps, 1 - eps)
    return log(x / (1 - x))


@operation
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and ±∞, by default with 0 and the dtype's largest and smallest numbers."""
    if not input.dtype.is_floating_point:
        return input.clone()
    largest = float(np.finfo(input.dtype.numpy).max)
    x = input.masked_fill(input != input, nan or 0.0)
    x = x.masked_fill(input == math.inf, largest if posinf is None else posinf)
    return x.masked_fill(input == -math.inf, -largest if neginf is None else neginf)


absolute, arccos, arcsin, arctan, negative = abs, acos, asin, atan, neg
