"""The gamma function, the error function's kin and Bessel's functions, computed by SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import Array
from ..primitive import Primitive
from .borrowed import scipy
from .elementwise import cast, eq, exp, log, minimum, sqrt, where
from .kinds import elementwise
from .special import SLOPE

ROOT_2, ROOT_2PI = math.sqrt(2), math.sqrt(2 * math.pi)
_TINY = -40  # below e to this power, a gamma quantile is the first term of its series
_DOUBLE = np.dtype(np.float64)


def _by_scipy(name: str) -> Callable[..., Any]:
    return lambda *args: np.asarray(getattr(scipy("special"), name)(*args), np.result_type(*args))


def _slope(op: Primitive, a: Any, x: Any, scale: Callable[[Any], Any]) -> Any:
    """∂op(a, x)/∂a where no formula is known: by a five-point difference, in float64.

    op changes little while a moves by `scale(a)`, so about ten digits are right.
    """
    wide = cast(a, dtype=_DOUBLE)
    x, step = x if type(x) is float else cast(x, dtype=_DOUBLE), scale(wide) * 1e-3
    near, far = (op(wide + step * n, x) - op(wide - step * n, x) for n in (1, 2))
    return cast((8 * near - far) / (12 * step), dtype=a.dtype)


def _gamma_scale(a: Any) -> Any:
    return minimum(a, sqrt(a))


def _lgamma(x: Array) -> Any:
    """At -∞, SciPy differs from the C library."""
    return _by_scipy("gammaln")(np.where(x == -np.inf, np.inf, x))


lgamma = elementwise("lgamma", _lgamma, lambda g, _, x: g * digamma(x), c_function="lgamma")
digamma: Primitive = elementwise("digamma", _by_scipy("psi"), lambda g, _, x: g * zeta(2.0, x))
zeta: Primitive = elementwise(
    "zeta",
    _by_scipy("zeta"),
    lambda g, _, s, q: g * _slope(zeta, s, q, lambda s: minimum(s - 1, 1.0)),
    lambda g, _, s, q: g * -s * zeta(s + 1, q),
)


def _gamma_density(a: Any, x: Any) -> Any:
    power = (a - 1) * log(where(eq(a, 1) & eq(x, 0), 1, x))
    return exp(power - x - lgamma(a))


gammainc: Primitive = elementwise(
    "gammainc",
    _by_scipy("gammainc"),
    lambda g, _, a, x: g * _slope(gammainc, a, x, _gamma_scale),
    lambda g, _, a, x: g * _gamma_density(a, x),
)
gammaincc: Primitive = elementwise(
    "gammaincc",
    _by_scipy("gammaincc"),
    lambda g, _, a, x: g * _slope(gammaincc, a, x, _gamma_scale),
    lambda g, _, a, x: -g * _gamma_density(a, x),
)


def _log_gamma_quantile(a: Array, p: Array) -> Any:
    """log x, where gammainc(a, x) = p. For an x too small to hold, that is xᵃ / Γ(a + 1) = p."""
    special = scipy("special")
    tiny = (np.log(p) + special.gammaln(a + 1)) / a
    return np.where(tiny < _TINY, tiny, np.log(special.gammaincinv(a, p)))


def _log_gamma_quantile_by_shape(g: Any, out: Any, a: Any, _p: Any) -> Any:
    """x moves so that gammainc(a, x) stays the same."""
    is_tiny = out < _TINY
    log_x = where(is_tiny, 0, out)
    x = exp(log_x)
    usual = -_slope(gammainc, a, x, _gamma_scale) * exp(x - a * log_x + lgamma(a))
    return g * where(is_tiny, (digamma(a + 1) - out) / a, usual)


# At a uniform p this is a draw from the gamma distribution, and its rule the implicit gradient.
log_gamma_quantile: Primitive = elementwise(
    "log_gamma_quantile",
    _log_gamma_quantile,
    _log_gamma_quantile_by_shape,
    lambda g, out, a, _p: g * exp(exp(out) - a * out + lgamma(a)),
)

erfc = elementwise(
    "erfc", _by_scipy("erfc"), lambda g, _, x: g * (-SLOPE * exp(-(x * x))), c_function="erfc"
)
erfcx = elementwise("erfcx", _by_scipy("erfcx"), lambda g, out, x: g * (2 * x * out - SLOPE))
erfinv = elementwise("erfinv", _by_scipy("erfinv"), lambda g, out, _x: g * exp(out * out) / SLOPE)
ndtri = elementwise(
    "ndtri", _by_scipy("ndtri"), lambda g, out, _p: g * exp(out * out / 2) * ROOT_2PI
)


def _log_ndtr_by_input(g: Any, out: Any, x: Any) -> Any:
    """The density over the distribution function. Below 0, erfcx keeps the digits of both."""
    below = (2 / ROOT_2PI) / erfcx(where(x < 0, x, 0) / -ROOT_2)
    return g * where(x < 0, below, exp(where(x < 0, 0, x * x / -2 - out)) / ROOT_2PI)


log_ndtr = elementwise("log_ndtr", _by_scipy("log_ndtr"), _log_ndtr_by_input)


def _scaled_bessel(x: Array, order: int) -> Any:
    """exp(-|x|)·Iₙ(x), with Iₙ the modified Bessel function of the first kind."""
    lowest = _by_scipy(f"i{order % 2}e")(x)
    if order < 2:
        return lowest
    # SciPy gives NaN this far out, where the orders differ only in their sign.
    return np.where(abs(x) > 1e9, lowest, _by_scipy("ive")(order, x))


def _bessel(x: Array, *, order: int, scaled: bool) -> Any:
    """Iₙ(x), times exp(-|x|) if `scaled`."""
    if scaled:
        return _scaled_bessel(x, order)
    half = np.exp(abs(x) / 2)  # all of the scale would overflow before the result does
    return _scaled_bessel(x, order) * half * half


def _bessel_by_input(g: Any, out: Any, x: Any, *, order: int, scaled: bool) -> Any:
    """The slope of Iₙ is the mean of its two neighbours. The scale has a slope of its own."""
    below, above = (bessel(x, order=n, scaled=scaled) for n in (abs(order - 1), order + 1))
    mean = below / 2 + above / 2
    return g * (mean - where(x < 0, -out, out) if scaled else mean)


bessel: Primitive = elementwise("bessel", _bessel, _bessel_by_input)
