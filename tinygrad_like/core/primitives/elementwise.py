"""Primitives that work element by element, and broadcast. See `primitive.py` for the notation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..dtypes import Array
from ..primitive import Primitive
from .kinds import elementwise

# Arithmetic

add = elementwise("add", np.add, lambda g, _, _a, _b: g, lambda g, _, _a, _b: g)
sub = elementwise("sub", np.subtract, lambda g, _, _a, _b: g, lambda g, _, _a, _b: -g)
mul = elementwise("mul", np.multiply, lambda g, _, _a, b: g * b, lambda g, _, a, _b: g * a)
div = elementwise(
    "div", np.divide, lambda g, _, _a, b: g / b, lambda g, out, _a, b: -g * out / b, cost=4
)
neg = elementwise("neg", np.negative, lambda g, _, _x: -g)
floor_divide = elementwise(
    "floor_divide",
    np.floor_divide,
    lambda g, _, _a, _b: flat(g),
    lambda g, _, _a, _b: flat(g),
    cost=60,
    jumps=True,
)
remainder = elementwise(
    "remainder",
    np.remainder,
    lambda g, _, _a, _b: g,
    lambda g, _, a, b: -g * floor_divide(a, b),
    cost=60,
    jumps=True,
)


def _trunc_divide(a: Any, b: Any) -> Any:
    quotient = div(a, b)
    return where(quotient < 0, ceil(quotient), floor(quotient))


# Of floats. As a composite, its gradient of 0 would be divided by b, and be NaN where b is 0.
trunc_divide = elementwise(
    "trunc_divide",
    _trunc_divide,
    lambda g, _, _a, _b: flat(g),
    lambda g, _, _a, _b: flat(g),
    twin=_trunc_divide,
    cost=8,
)


def _power(base: Any, exponent: Any) -> Any:
    """NumPy would refuse integers to a negative power, but `ops.pow` never passes those on."""
    if type(exponent) in (int, float) and exponent in (1, 2, 3):  # np.power is 20 times slower
        return +base if exponent == 1 else base * base if exponent == 2 else base * base * base
    return np.power(base, exponent)


def _power_by_base(g: Any, _: Any, base: Any, exponent: Any) -> Any:
    if type(exponent) in (int, float):
        return flat(g) if exponent == 0 else g * (exponent * power(base, exponent - 1))
    # x⁰ is constant, but the formula would give 0·∞ at x = 0.
    return g * (exponent * power(where(eq(exponent, 0) & eq(base, 0), 1, base), exponent - 1))


def _power_by_exponent(g: Any, out: Any, base: Any, exponent: Any) -> Any:
    if type(base) in (int, float):
        if base == 0:
            return g * where(exponent >= 0, 0, out * -math.inf)
        return g * out * (math.log(base) if base > 0 else math.nan)
    return g * out * log(where(eq(base, 0) & (exponent >= 0), 1, base))


power = elementwise("pow", _power, _power_by_base, _power_by_exponent, c_function="pow")

# Smooth functions


def _sigmoid(x: Array) -> Any:
    y = np.asarray(-x)
    np.exp(y, out=y)
    y += 1
    return np.reciprocal(y, out=y)


def _squared_radius(y: Any, x: Any) -> Any:
    """∞ at the origin, which gives `atan2` a gradient of 0 there."""
    square = x * x + y * y
    return where(eq(square, 0), math.inf, square)


exp = elementwise("exp", np.exp, lambda g, out, _x: g * out, cost=16)
expm1 = elementwise("expm1", np.expm1, lambda g, _, x: g * exp(x), cost=16)
log = elementwise("log", np.log, lambda g, _, x: g / x, cost=16)
log1p = elementwise("log1p", np.log1p, lambda g, _, x: g / (1 + x), cost=16)
sqrt = elementwise("sqrt", np.sqrt, lambda g, out, _x: g / (2 * out), cost=6)
sin = elementwise("sin", np.sin, lambda g, _, x: g * cos(x), cost=16)
cos: Primitive = elementwise("cos", np.cos, lambda g, _, x: -g * sin(x), cost=16)
tan = elementwise("tan", np.tan, lambda g, out, _x: g * (1 + out * out), c_function="tan")
asin = elementwise("asin", np.arcsin, lambda g, _, x: g / sqrt(1 - x * x), c_function="asin")
acos = elementwise("acos", np.arccos, lambda g, _, x: -g / sqrt(1 - x * x), c_function="acos")
atan = elementwise("atan", np.arctan, lambda g, _, x: g / (1 + x * x), c_function="atan")
atan2 = elementwise(
    "atan2",
    np.arctan2,
    lambda g, _, y, x: g * x / _squared_radius(y, x),
    lambda g, _, y, x: -g * y / _squared_radius(y, x),
    c_function="atan2",
)
sinh = elementwise("sinh", np.sinh, lambda g, _, x: g * cosh(x), c_function="sinh")
cosh: Primitive = elementwise("cosh", np.cosh, lambda g, _, x: g * sinh(x), c_function="cosh")
tanh = elementwise("tanh", np.tanh, lambda g, out, _x: tanh_slope(g, out), cost=24)
sigmoid = elementwise("sigmoid", _sigmoid, lambda g, out, _x: g * (out * (1 - out)), cost=20)


def _tanh_slope(g: Any, y: Any) -> Any:
    """The gradient through y = tanh(x). As one node, it halves the graph of a third derivative."""
    return g * (1 - y * y)


tanh_slope: Primitive = elementwise(
    "tanh_slope",
    _tanh_slope,
    lambda g, _, _factor, y: tanh_slope(g, y),
    lambda g, _, factor, y: g * factor * y * -2,
    twin=_tanh_slope,
    cost=3,
)

# Corners and jumps. A gradient is selected, never multiplied by a mask, as 0·∞ would be NaN.


def _where(condition: Any, a: Any, b: Any) -> Any:
    if type(b) is int and b == 0 and type(a) is np.ndarray and a.dtype.kind == "f":
        # Keeping or clearing the bits has no branch to mispredict: several times np.where's speed.
        return np.multiply(a.view(f"i{a.itemsize}"), condition).view(a.dtype)
    array = a if type(a) is np.ndarray else b
    if type(array) is not np.ndarray or array.size < 4096 or array.dtype.kind != "f":
        return np.where(condition, a, b)
    a, b = [np.asarray(x, array.dtype).view(f"i{array.itemsize}") for x in (a, b)]
    bits = np.multiply(a ^ b, condition)  # the same, for the bits in which a differs from b
    return np.bitwise_xor(bits, b, out=bits).view(array.dtype)


def _relu(x: Array) -> Any:
    """`clip` takes longer to start, but `maximum` with a number is not vectorised."""
    return x.clip(0, np.inf) if x.size > 8192 and x.dtype.kind == "f" else np.maximum(x, 0)


def flat(g: Any) -> Any:
    """The gradient through a function that is constant between its jumps: zeros like g."""
    return where(False, g, 0)


def _share(g: Any, loses: Any, ties: Any) -> Any:
    """The gradient of one side of `maximum` or `minimum`: a tie gets half."""
    return where(~loses, where(ties, g * 0.5, g), 0)


def _sign(x: Array) -> Any:
    """NaN gives 0, so a missing target that is masked out of an L1 loss spoils no gradient."""
    return np.subtract(x > 0, x < 0, dtype=x.dtype)


where: Primitive = elementwise(
    "where",
    _where,
    None,
    lambda g, _, condition, _a, _b: where(condition, g, 0),
    lambda g, _, condition, _a, _b: where(invert(condition), g, 0),
)
absolute = elementwise("abs", np.abs, lambda g, _, x: g * sign(x))
relu = elementwise("relu", _relu, lambda g, out, _x: where(ne(out, 0), g, 0))
maximum = elementwise(
    "maximum",
    np.maximum,
    lambda g, _, a, b: _share(g, a < b, eq(a, b)),
    lambda g, _, a, b: _share(g, b < a, eq(a, b)),
)
minimum = elementwise(
    "minimum",
    np.minimum,
    lambda g, _, a, b: _share(g, b < a, eq(a, b)),
    lambda g, _, a, b: _share(g, a < b, eq(a, b)),
)
clamp = elementwise(
    "clamp",
    lambda x, low, high, out=None: x.clip(low, high, out=out),
    lambda g, _, x, low, high: where((x >= low) & (x <= high), g, 0),
    lambda g, _, x, low, high: where((x < low) & (low <= high), g, 0),
    lambda g, _, x, low, high: where((x > high) | (high < low), g, 0),
    cost=2,
)
sign: Primitive = elementwise("sign", _sign, lambda g, _, _x: flat(g), jumps=True)
floor = elementwise("floor", np.floor, lambda g, _, _x: flat(g), jumps=True)
ceil = elementwise("ceil", np.ceil, lambda g, _, _x: flat(g), jumps=True)
rint = elementwise("round", np.rint, lambda g, _, _x: flat(g), jumps=True)

# Comparisons and logic, which have no derivative. On integers, the last four work bit by bit.

eq: Primitive = elementwise("eq", np.equal)
ne: Primitive = elementwise("ne", np.not_equal)
lt = elementwise("lt", np.less)
le = elementwise("le", np.less_equal)
and_ = elementwise("and", np.bitwise_and)
or_ = elementwise("or", np.bitwise_or)
xor = elementwise("xor", np.bitwise_xor)
invert: Primitive = elementwise("invert", np.invert)

# The same numbers, stored differently

cast: Primitive = elementwise(
    "cast", lambda x, *, dtype: x.astype(dtype), lambda g, _, _x, *, dtype: cast(g, dtype=_x.dtype)
)
copy = elementwise(
    "copy", lambda x, *, order="C": np.array(x, order=order), lambda g, _, _x, *, order="C": g
)


def _flush(x: Array, out: Array | None = None) -> Any:
    kept = np.multiply(x, np.abs(x) >= FLUSH_BELOW[x.dtype], out=out)
    return np.add(kept, 0, out=out)  # which turns -0 into the 0 that machine code gives


# Decaying averages end up as subnormal numbers, on which many processors are a hundred times
# slower. `flush` turns those into zero, and the ones that a learning rate would make subnormal.
FLUSH_BELOW = {np.dtype(each): np.finfo(each).tiny * 2.0**12 for each in (np.float32, np.float64)}
flush = elementwise("flush", _flush, lambda g, _, _x: g, cost=3)
