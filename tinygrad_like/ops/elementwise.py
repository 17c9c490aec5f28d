"""Functions of one tensor, element by element. Most turn integers into floats."""

from __future__ import annotations

import math

from ..core.dtypes import bool_
from ..core.primitive import Primitive
from ..core.primitives import elementwise as prim
from ..core.primitives import special
from ..core.tensor import Tensor, apply
from ._calls import in_place, operation
from ._promotion import floating
from .limits import finfo

__all__ = [
    "abs", "abs_", "absolute", "acos", "acos_", "arccos", "arcsin", "arctan", "asin", "asin_",
    "atan", "atan_", "atanh", "ceil", "ceil_", "cos", "cos_", "cosh", "cosh_", "deg2rad", "erf",
    "erf_", "exp", "exp2", "exp_", "expm1", "expm1_", "floor", "floor_", "frac", "log", "log10",
    "log10_", "log1p", "log1p_", "log2", "log2_", "log_", "logit", "nan_to_num", "nan_to_num_",
    "neg", "neg_", "negative", "positive", "rad2deg", "reciprocal", "reciprocal_", "relu", "relu_",
    "round", "round_", "rsqrt", "rsqrt_", "sigmoid", "sigmoid_", "sign", "sin", "sin_", "sinh",
    "sinh_", "sqrt", "sqrt_", "square", "square_", "tan", "tan_", "tanh", "tanh_", "trunc",
    "trunc_",
]  # fmt: skip


def _numbers(name: str, x: Tensor) -> Tensor:
    if x._dtype.kind == "b":
        raise RuntimeError(f"{name}: got bool, needs numbers")
    return x


def _rounded(op: Primitive, x: Tensor) -> Tensor:
    return apply(op if _numbers(op.name, x).dtype.is_floating_point else prim.copy, x)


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
    return apply(special.log2, floating(input))


@operation
def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return apply(special.log10, floating(input))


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
    return apply(prim.sign, input)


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
    largest = finfo(input.dtype).max
    x = input.masked_fill(input != input, nan or 0.0)
    x = x.masked_fill(input == math.inf, largest if posinf is None else posinf)
    return x.masked_fill(input == -math.inf, -largest if neginf is None else neginf)


absolute, arccos, arcsin, arctan, negative = abs, acos, asin, atan, neg

abs_, acos_, asin_, atan_ = in_place(abs), in_place(acos), in_place(asin), in_place(atan)
ceil_, cos_, cosh_, erf_ = in_place(ceil), in_place(cos), in_place(cosh), in_place(erf)
exp_, expm1_, floor_, log_ = in_place(exp), in_place(expm1), in_place(floor), in_place(log)
log10_, log1p_, log2_ = in_place(log10), in_place(log1p), in_place(log2)
nan_to_num_, neg_, reciprocal_ = in_place(nan_to_num), in_place(neg), in_place(reciprocal)
relu_, round_, rsqrt_ = in_place(relu), in_place(round), in_place(rsqrt)
sigmoid_, sin_, sinh_, sqrt_ = in_place(sigmoid), in_place(sin), in_place(sinh), in_place(sqrt)
square_, tan_, tanh_, trunc_ = in_place(square), in_place(tan), in_place(tanh), in_place(trunc)


class ElementwiseMethods:
    """These functions as methods of Tensor: see `methods.py`."""

    abs, abs_, acos, acos_, asin, asin_ = abs, abs_, acos, acos_, asin, asin_
    atan, atan_, ceil, ceil_, cos, cos_ = atan, atan_, ceil, ceil_, cos, cos_
    cosh, cosh_, erf, erf_, exp, exp_ = cosh, cosh_, erf, erf_, exp, exp_
    expm1, expm1_, floor, floor_, log, log_ = expm1, expm1_, floor, floor_, log, log_
    log10, log10_, log1p, log1p_, log2, log2_ = log10, log10_, log1p, log1p_, log2, log2_
    nan_to_num, nan_to_num_, neg, neg_ = nan_to_num, nan_to_num_, neg, neg_
    reciprocal, reciprocal_, relu, relu_ = reciprocal, reciprocal_, relu, relu_
    round, round_, rsqrt, rsqrt_ = round, round_, rsqrt, rsqrt_
    sigmoid, sigmoid_, sin, sin_, sinh, sinh_ = sigmoid, sigmoid_, sin, sin_, sinh, sinh_
    sqrt, sqrt_, square, square_, tan, tan_ = sqrt, sqrt_, square, square_, tan, tan_
    tanh, tanh_, trunc, trunc_ = tanh, tanh_, trunc, trunc_
    atanh, deg2rad, exp2, frac, logit, rad2deg = atanh, deg2rad, exp2, frac, logit, rad2deg
    sign, sign_ = sign, in_place(sign)
