"""The less common elementwise functions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..dtypes import Array
from ..primitive import Primitive
from .elementwise import eq, exp, flat, sqrt, where
from .kinds import elementwise

SLOPE = 2 / math.sqrt(math.pi)  # of erf at 0

# erf(x) ≈ tanh(x·P(x²)) on [-4, 4]. P, lowest power first, is fitted to a relative error of 1e-7.
ERF_POLYNOMIAL = (
    *(1.12837927, 0.102769055, -1.91829059e-4, -6.19786555e-4),
    *(8.76381753e-5, -5.66863452e-6, 1.41862417e-7),
)
ERF_REACH = 4.5  # far enough for tanh to round to 1
STEPS = 256  # entries in the table of erf, for each unit of x


def _erf_single(x: Array) -> Any:
    x = x.clip(-ERF_REACH, ERF_REACH)
    square = x * x
    total = square * ERF_POLYNOMIAL[-1]
    for coefficient in ERF_POLYNOMIAL[-2:0:-1]:
        total += coefficient
        total *= square
    total += ERF_POLYNOMIAL[0]
    total *= x
    return np.tanh(total)


@functools.cache
def _erf_table() -> Array:
    return np.array([math.erf(step / STEPS) for step in range(6 * STEPS + 1)])


def _erf_double(x: Array) -> Any:
    """Taylor's series about the nearest entry of a table, at a. Beyond 6, erf is 1."""
    size = np.minimum(np.abs(x), 6)
    steps = np.rint(np.fmin(size, 6) * STEPS)  # fmin gives NaN a place in the table
    a = steps / STEPS
    d, s = size - a, a * a
    tail = a * (3 - 2 * s) / 6 + d * ((4 * s * (s - 3) + 3) / 30)
    series = d * (1 + d * (d * ((2 * s - 1) / 3 + d * tail) - a))
    return np.copysign(_erf_table()[steps.astype(np.intp)] + SLOPE * np.exp(-s) * series, x)


erf = elementwise(
    "erf",
    lambda x: _erf_single(x) if x.dtype == np.float32 else _erf_double(x),
    lambda g, _, x: g * (SLOPE * exp(-(x * x))),
    cost=24,
)
log2 = elementwise("log2", np.log2, lambda g, _, x: g / (x * math.log(2)), c_function="log2")
log10 = elementwise("log10", np.log10, lambda g, _, x: g / (x * math.log(10)), c_function="log10")
hypot: Primitive = elementwise(
    "hypot",
    np.hypot,
    lambda g, out, a, _b: g * (a / where(eq(out, 0), 1, out)),
    lambda g, out, _a, b: g * (b / where(eq(out, 0), 1, out)),
    c_function="hypot",
)
asinh = elementwise("asinh", np.arcsinh, lambda g, _, x: g / hypot(x, 1.0), c_function="asinh")
acosh = elementwise(
    "acosh", np.arccosh, lambda g, _, x: g / (sqrt(x - 1) * sqrt(x + 1)), c_function="acosh"
)
nextafter = elementwise(
    "nextafter",
    np.nextafter,
    lambda g, _, _a, _b: g,
    lambda g, _, _a, _b: flat(g),
    c_function="nextafter",
)
left_shift = elementwise("left_shift", np.left_shift)
right_shift = elementwise("right_shift", np.right_shift)
