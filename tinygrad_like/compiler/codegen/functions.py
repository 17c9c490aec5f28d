"""exp, log and their kin on whole vectors, to within a few units in the last place.

Each reduces its argument to a short interval and sums a polynomial there. The polynomials are
Taylor's series, shortened by Chebyshev's economisation to the precision of the dtype.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from ...core.primitives.special import ERF_REACH
from .builder import DType, Vector, scalar_type

FLOAT64 = np.dtype(np.float64)
LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687553")

# The coefficient of the k-th power, and the interval. With r the reduced argument and s = r²:
SERIES: dict[str, tuple[Callable[[int], float], tuple[float, float]]] = {
    "exp": (lambda k: 1 / math.factorial(k + 2), (-0.35, 0.35)),  # (eʳ - 1 - r) / r², in r
    "log": (lambda k: 2 / (2 * k + 3), (0, 0.03)),  # (2·atanh r - 2r) / r³, in s
    "sin": (lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3), (0, 0.62)),  # (sin r - r) / r³
    "cos": (lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 2), (0, 0.62)),  # (cos r - 1) / r²
    "atan": (lambda k: (-1) ** (k + 1) / (2 * k + 3), (0, 0.172)),  # (atan r - r) / r³
}
# erfc(x) ≈ (1 + x·P(x))⁻⁸ for x ≥ 0. P, lowest power first, gives erf a relative error of 2e-8.
ERFC_ROOT = (
    *(0.141047403, 0.0895244107, 0.0245421994, 3.37401312e-3, 1.32815226e-3),
    *(2.62858317e-4, 3.16572296e-5, -3.26952227e-6, 4.66970141e-6),
)


@functools.cache
def _coefficients(name: str, dtype: DType) -> list[float]:
    term, interval = SERIES[name]
    series = np.polynomial.Polynomial([term(k) for k in range(16)])
    chebyshev = series.convert(domain=interval, kind=np.polynomial.Chebyshev)
    shortened = chebyshev.trim(float(np.finfo(dtype).eps) / 2)
    return list(shortened.convert(kind=np.polynomial.Polynomial).coef)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """A long one is split into its even and odd powers, as each step waits for the one before."""
    if len(coefficients) > 6:
        square = x * x
        even, odd = (_polynomial(square, coefficients[i::2]) for i in range(2))
        return odd.fma(x, even)
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def series(name: str, x: Vector) -> Vector:
    """One of SERIES."""
    return _polynomial(x, _coefficients(name, x.dtype))


def _bits(x: Vector) -> Vector:
    return x.converted("bitcast", np.dtype(f"i{x.dtype.itemsize}"))


def _clamped(x: Vector, low: float, high: float) -> Vector:
    """A NaN stays."""
    x = x.unless(x < low, low)
    return x.unless(x > high, high)


def _reduced(x: Vector, period: Fraction, digits: int, pieces: int) -> tuple[Vector, Vector]:
    """x = n·period + r. Returns r, and integers whose low bits are n.

    The period is taken away in pieces of so few `digits` that n times a piece is exact.
    """
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # adding this rounds to a whole number
    shifted = x.fma(float(1 / period), magic)
    n = shifted - magic
    for count in range(1, pieces):
        piece = Fraction(round(period * 2 ** (digits * count)), 2 ** (digits * count))
        x, period = n.fma(-float(piece), x), period - piece
    return n.fma(-float(period), x), _bits(shifted)


def _exponential(x: Vector) -> tuple[Vector, Vector]:
    """eˣ = (1 + p)·2ⁿ. Returns p, and n where a float has its exponent."""
    digits = np.finfo(x.dtype).nmant
    r, n = _reduced(x, LN2, digits // 2, 2)
    return (r * r).fma(series("exp", r), r), n.binary("shl", digits)


def _power_of_two(n: Vector, like: Vector) -> Vector:
    return (n + _bits(like.like(1))).converted("bitcast", like.dtype)


def exp(x: Vector) -> Vector:
    limits = np.finfo(x.dtype)
    # Results that round to zero are set aside, as computing an underflow is slow on some cores.
    vanishes = x < math.log(limits.smallest_subnormal) - math.log(2)
    x, highest = x.unless(vanishes, 0), math.log(limits.max) + 1
    p, n = _exponential(x.unless(x > highest, highest))
    # 2ⁿ itself may be out of range, so it comes in two factors, one of them fixed by the sign.
    step = n.like(1 << (limits.nmant + limits.nexp - 2))
    step = step.unless(x < 0, -(1 << (limits.nmant + limits.nexp - 2)))
    first, second = _power_of_two(n - step, x), _power_of_two(step, x)
    return (p.fma(first, first) * second).unless(vanishes, 0)


def _small_expm1(x: Vector) -> Vector:
    """For |x| up to 80."""
    p, n = _exponential(x)
    scale = _power_of_two(n, x)
    return p.fma(scale, scale - 1)


def expm1(x: Vector) -> Vector:
    return _small_expm1(_clamped(x, -40, 40)).unless(x > 40, exp(x)).intrinsic("copysign", x)


def sigmoid(x: Vector) -> Vector:
    """Beyond the range that one power of two can give, the result is 1 or all but 0 anyway."""
    p, n = _exponential(_clamped(-x, -40, np.finfo(x.dtype).maxexp * math.log(2)))
    return x.like(1) / (p + 1).fma(_power_of_two(n, x), 1)


def tanh(x: Vector) -> Vector:
    size = abs(x)
    size = size.unless(size > 20, 20)
    grown = _small_expm1(size + size)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def erf(x: Vector) -> Vector:
    """erf = q / (q + 1), where q = 1/erfc - 1. Leaving out the 1 keeps the digits of a small q."""
    if x.dtype == FLOAT64:
        return library("erf", x)
    size = abs(x)
    size = size.unless(size > ERF_REACH, ERF_REACH)
    q = size * _polynomial(size, ERFC_ROOT)
    for _ in range(3):
        q = q.fma(q, q + q)
    return (q / (q + 1)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    """x = m·2ⁿ with m near 1, and log m = 2·atanh((m - 1) / (m + 1))."""
    limits = np.finfo(x.dtype)
    digits, subnormal = int(limits.nmant), x < float(limits.tiny)
    bits = _bits(x * x.like(1).unless(subnormal, 2.0**digits))
    n = (bits - _bits(x.like(math.sqrt(0.5)))).binary("ashr", digits)
    m = (bits - n.binary("shl", digits)).converted("bitcast", x.dtype)
    whole = n.converted("sitofp", x.dtype) - x.like(0).unless(subnormal, digits)
    r = (m - 1) / (m + 1)
    square = r * r
    result = whole.fma(float(LN2), (r * square).fma(series("log", square), r + r))
    result = x.unless(x < math.inf, result)  # infinity and NaN are their own logarithms
    return result.unless(x.compare("eq", 0), -math.inf).unless(x < 0, math.nan)


def log1p(x: Vector) -> Vector:
    """The quotient makes up for what was rounded away in 1 + x."""
    total = x + 1
    result = log(total) * (x / (total - 1))
    return result.unless(total.compare("eq", 1) | x.compare("eq", math.inf), x)


def _sine(name: str, x: Vector, quarter_turns: int) -> Vector:
    wide = x if x.dtype == FLOAT64 else x.converted("fpext", FLOAT64)
    r, n = _reduced(wide, HALF_PI, 30, 3)
    if x.dtype != FLOAT64:
        r, n = r.converted("fptrunc", x.dtype), n.converted("trunc", np.dtype(np.int32))
    n, square = n + quarter_turns, r * r
    sine, cosine = (
        (r * square).fma(series("sin", square), r),
        square.fma(series("cos", square), 1),
    )
    value = sine.unless((n & 1).compare("ne", 0), cosine)
    huge = abs(x) > 1e6  # here the reduction is no longer exact
    return or_library(value.unless((n & 2).compare("ne", 0), -value), huge, name, x)


def sin(x: Vector) -> Vector:
    return _sine("sin", x, 0).unless(x.compare("eq", 0), x)  # -0 keeps its sign


def cos(x: Vector) -> Vector:
    return _sine("cos", x, 1)


def any_lane(mask: Vector) -> str:
    return mask.code.call("i1", f"llvm.vector.reduce.or.v{mask.width}i1", (mask.type, mask.name))


def or_library(value: Vector, is_wrong: Vector, name: str, *args: Vector) -> Vector:
    """The value, but the C library's in the lanes where it is wrong."""
    result = value.code.variable(value)
    with value.code.when(any_lane(is_wrong)):
        result.set(value.unless(is_wrong, library(name, *args)))
    return result.get()


def library(name: str, x: Vector, *others: Vector) -> Vector:
    """A function of the C library, lane by lane."""
    code, kind, result = x.code, scalar_type(x.dtype), x.code.variable(x)
    with code.loop(0, x.width) as lane:
        args = [(kind, code.value(f"extractelement {each}, i64 {lane}")) for each in (x, *others)]
        scalar = code.call(kind, name + ("f" if kind == "float" else ""), *args)
        result.set(x.made(f"insertelement {result.get()}, {kind} {scalar}, i64 {lane}"))
    return result.get()
