"""Less common functions on whole vectors of float32, from those of `functions.py`.

The C library takes ten times as long, lane by lane. It still does float64, and any lane for which
a formula gives NaN. So a formula need not know the special cases, if it gives NaN for them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .builder import Vector
from .functions import FLOAT64, cos, exp, expm1, library, log, log1p, or_library, series, sin

Formula = Callable[..., Vector]


def _in_double(formula: Formula) -> Formula:
    """It rounds once, so log2(8) is 3 and 2³ is 8; and no square overflows."""

    def rounded(*args: Vector) -> Vector:
        wide = formula(*[x.converted("fpext", FLOAT64) for x in args])
        return wide.converted("fptrunc", args[0].dtype)

    return rounded


def _root(x: Vector) -> Vector:
    return x.intrinsic("sqrt")


def _has_minus(x: Vector) -> Vector:
    """Unlike x < 0, this holds for -0."""
    return x.like(1).intrinsic("copysign", x) < 0


def _power(base: Vector, exponent: Vector) -> Vector:
    return exp(exponent * log(base)).unless(_has_minus(base), math.nan)


def _atan2(y: Vector, x: Vector) -> Vector:
    """Symmetries take the slope t into [0, 1], and atan t = π/4 + atan((t - 1) / (t + 1))."""
    up, along = abs(y), abs(x)
    is_steep = up > along
    slope = up.unless(is_steep, along) / along.unless(is_steep, up)
    is_far = slope > math.tan(math.pi / 8)
    r = slope.unless(is_far, (slope - 1) / (slope + 1))
    angle = (r * r * r).fma(series("atan", r * r), r)
    angle = angle.unless(is_far, angle + math.pi / 4)
    angle = angle.unless(is_steep, -angle + math.pi / 2)
    return angle.unless(_has_minus(x), -angle + math.pi).intrinsic("copysign", y)


def _other_leg(x: Vector) -> Vector:
    """√(1 - x²), with all its digits near ±1."""
    return _root((-x + 1) * (x + 1))


def _cosh(x: Vector) -> Vector:
    """eˣ itself overflows before the result does."""
    root = exp(abs(x) * 0.5)
    half = root * 0.5 * root
    return half + x.like(0.25) / half


def _sinh(x: Vector) -> Vector:
    grown = expm1(abs(x))
    size = ((grown + grown / (grown + 1)) * 0.5).unless(abs(x) > 88, math.nan)
    return size.intrinsic("copysign", x)


def _asinh(x: Vector) -> Vector:
    return log1p(abs(x) + x * x / (_root(x * x + 1) + 1)).intrinsic("copysign", x)


def _acosh(x: Vector) -> Vector:
    return log(x + _root(x * x - 1)).unless(x < 1, math.nan)


def _lgamma(x: Vector) -> Vector:
    """Stirling's series at z = x + 8, as Γ(z) = Γ(x)·x·(x + 1)···(x + 7)."""
    z, product = x + 8, functools.reduce(Vector.__mul__, [x + step for step in range(8)])
    inverse, tail = x.like(1) / z, x.like(0)
    for coefficient in (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        tail = tail.fma(inverse * inverse, coefficient)
    result = (z - 0.5) * log(z) - z + tail * inverse - log(product * (2 * math.pi) ** -0.5)
    result = result.unless(x.compare("eq", 1) | x.compare("eq", 2), 0)
    return result.unless((x < 0) | (x > 1e30), math.nan)


FORMULAS: dict[str, Formula] = {  # by their names in the C library
    "pow": _in_double(_power),
    "log2": _in_double(lambda x: log(x) * (1 / math.log(2))),
    "log10": _in_double(lambda x: log(x) * (1 / math.log(10))),
    "hypot": _in_double(lambda a, b: _root(a * a + b * b)),
    "asinh": _in_double(_asinh),
    "acosh": _in_double(_acosh),
    "lgamma": _in_double(_lgamma),
    "tan": lambda x: sin(x) / cos(x),
    "atan2": _atan2,
    "atan": lambda x: _atan2(x, x.like(1)),
    "asin": lambda x: _atan2(x, _other_leg(x)),
    "acos": lambda x: _atan2(_other_leg(x), x),
    "sinh": _sinh,
    "cosh": _cosh,
}


def c_function(name: str, *args: Vector) -> Vector:
    """What the C library's function gives, to within a few units in the last place."""
    if name not in FORMULAS or args[0].dtype == FLOAT64:
        return library(name, *args)
    result = FORMULAS[name](*args)
    return or_library(result, result.compare("ne", result), name, *args)
