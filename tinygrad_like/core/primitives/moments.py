"""The mean, the spread about it, and values divided by their spread.

`axes` is a sorted tuple. Reduced axes stay, with size 1.

The plain formulas fail in two ways. Far from zero, the rounding error of the mean is as large as
the spread; so the deviations are centred a second time. And squares overflow long before the
result does; so x is scaled by a power of two, which is exact. On arrays the plain formulas are
tried first, and their results tell whether they were enough.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..batching import (
    along_axes,
)
from ..dtypes import Array, Shape
from ..primitive import Primitive
from .elementwise import absolute, cast, eq, maximum, sqrt, where
from .kinds import reduction
from .shape import broadcast, sum_

FAR = 16  # a mean of up to so many standard deviations costs the deviations only four bits
# For each dtype: the sums of squares that need no scaling, and the factor that brings others in.
_RANGES = {
    np.dtype(np.float32): (2.0**-48, 2.0**126, 2.0**80),
    np.dtype(np.float64): (2.0**-384, 2.0**1022, 2.0**640),
}


def _count(x: Any, axes: Shape) -> int:
    return math.prod([x.shape[axis] for axis in axes])


def _plain_mean(x: Any, axes: Shape) -> Any:
    return sum_(x, axes=axes) / _count(x, axes)


def _safe_mean(x: Any, *, axes: Shape) -> Any:
    """The terms are made so small that their sum cannot overflow."""
    count = _count(x, axes)
    shrink = 0.5 ** count.bit_length()
    return sum_(x * shrink, axes=axes) / (count * shrink)


def _mean_twin(x: Any, *, axes: Shape) -> Any:
    """Its factor is the same for all counts, so that one program can serve many."""
    plain = _plain_mean(x, axes)
    safe = sum_(x * 2.0**-40, axes=axes) / _count(x, axes) * 2.0**40
    return where(absolute(plain) < math.inf, plain, safe)


def _mean(x: Array, *, axes: Shape) -> Any:
    result = _plain_mean(x, axes)
    return result if np.isfinite(result).all() else _safe_mean(x, axes=axes)


def _scale(x: Any, axes: Shape, raise_tiny: bool) -> Any:
    """1, or the power of two that brings the squares of x into range."""
    low, high, factor = _RANGES[x.dtype]
    squares = sum_(x * x, axes=axes)
    scale = maximum(cast(squares < high, dtype=x.dtype), 1 / factor)
    return where(squares < low, factor, scale) if raise_tiny else scale


def _deviations(
    x: Any, axes: Shape, *, eps: float = 0, centred: bool = True, raise_tiny: bool = False
) -> tuple[Any, Any, Any]:
    """d = (x - mean)·scale, Σd², and the scale. The mean counts as 0 unless `centred`.

    `eps` will be added to the variance, so errors well below it do not matter.
    """
    if type(x) is np.ndarray:
        count, (low, high, _) = _count(x, axes), _RANGES[x.dtype]
        centre = _plain_mean(x, axes) if centred else 0
        d = x - centre if centred else x
        squares = sum_(d * d, axes=axes)
        least = centre * centre * (count / FAR**2) + (low * raise_tiny - eps * count)
        if ((least <= squares) & (squares < high)).all():
            return d, squares, 1
    scale = _scale(x, axes, raise_tiny)
    d = x * scale
    if centred:
        # Half of the mean cannot overflow, and 1 / count lets one program serve many counts.
        d -= sum_(x * (0.5 / max(_count(x, axes), 1)), axes=axes) * (2 * scale)
        d -= _plain_mean(d, axes)
    squares = sum_(d * d, axes=axes)
    return d, squares, where(eq(squares, 0), 1, scale)  # zeros need none, and it would lose eps


# variance(x) = Σ(x - mean)² / freedom, and deviation(x) is its root


def _variance(x: Any, *, axes: Shape, freedom: float) -> Any:
    _, squares, scale = _deviations(x, axes)
    return squares / freedom / scale / scale


def _variance_by_input(g: Any, _: Any, x: Any, *, axes: Shape, freedom: float) -> Any:
    d, _, scale = _deviations(x, axes)
    d *= g * 2 / freedom
    return d if type(scale) is int else d / scale


def _deviation(x: Any, *, axes: Shape, freedom: float) -> Any:
    _, squares, scale = _deviations(x, axes, raise_tiny=True)
    return sqrt(squares / freedom) / scale


def _deviation_by_input(g: Any, _: Any, x: Any, *, axes: Shape, freedom: float) -> Any:
    """Where all elements are equal, it is 0."""
    d, squares, _ = _deviations(x, axes, raise_tiny=True)
    d /= sqrt(where(eq(squares, 0), math.inf, squares))
    d *= g / math.sqrt(freedom)
    return d


# standardize(x) = (x - mean) / √(variance + eps): layer, group and batch norm, and, if not
# `centred`, RMS norm


def _standard_parts(x: Any, axes: Shape, eps: float, centred: bool) -> tuple[Any, Any, Any]:
    """The scaled deviations, the factor that standardises them, and the scale."""
    d, squares, scale = _deviations(x, axes, eps=eps, centred=centred, raise_tiny=eps == 0)
    return d, 1 / sqrt(squares / _count(x, axes) + eps * scale * scale), scale


def _standardize(x: Any, *, axes: Shape, eps: float, centred: bool = True) -> Any:
    d, factor, _ = _standard_parts(x, axes, eps, centred)
    if d is x:
        return x * factor
    d *= factor
    return d


def _standardize_by_input(
    g: Any, out: Any, x: Any, *, axes: Shape, eps: float, centred: bool = True
) -> Any:
    result = out * -_plain_mean(g * out, axes)
    result += g
    if centred:
        result -= _plain_mean(g, axes)
    _, factor, scale = _standard_parts(x, axes, eps, centred)
    result *= factor * scale
    return result


mean = reduction(
    "mean",
    _mean,
    lambda g, _, _x, *, axes: broadcast(g / _count(_x, axes), shape=_x.shape),
    twin=_mean_twin,
)
variance = reduction("variance", _variance, _variance_by_input, twin=_variance, cost=8)
deviation = reduction("deviation", _deviation, _deviation_by_input, twin=_deviation, cost=8)
standardize = Primitive(
    "standardize",
    _standardize,
    _standardize_by_input,
    twin=_standardize,
    batching=along_axes,
    cost=8,
)
