"""What a diagram says about an array."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...core.dtypes import FLOATS, Array, Shape

FEW = 9  # arrays of up to this many elements show their values
_FLOAT = np.dtype(float)


class Spread(NamedTuple):
    """Of the finite elements, but for the two counts."""

    low: float
    high: float
    mean: float
    deviation: float
    zeros: int
    nans: int = 0
    infinities: int = 0


class Summary(NamedTuple):
    """`norm` is Euclidean: NaN if any element is, and otherwise infinite if any element is."""

    shape: Shape
    dtype: np.dtype[np.generic]
    norm: float
    values: Array | None  # a copy, if there are few
    fill: float | None  # the value of every element, if they are all the same
    spread: Spread | None = None  # if there are more
    stored_as: str = ""  # the name of its type, where that is not `dtype`

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def type_name(self) -> str:
        return self.stored_as or self.dtype.name


def summarize(array: Array) -> Summary:
    if array.size <= FEW:
        numbers = array.ravel().tolist()
        fill = numbers[0] if len(set(numbers)) == 1 else None
        return Summary(array.shape, array.dtype, _norm(numbers), array.copy(), fill)
    low, high = float(array.min()), float(array.max())
    if math.isfinite(low) and math.isfinite(high):
        spread = _spread(array, low, high)
        norm = math.sqrt(array.size) * math.hypot(spread.mean, spread.deviation)
    else:
        finite, nans = array[np.isfinite(array)], int(np.isnan(array).sum())
        spread = Spread(math.nan, math.nan, math.nan, math.nan, 0)
        if finite.size:
            spread = _spread(finite, float(finite.min()), float(finite.max()))
        spread = spread._replace(nans=nans, infinities=array.size - finite.size - nans)
        norm = math.nan if nans else math.inf
    return Summary(array.shape, array.dtype, norm, None, low if low == high else None, spread)


def _spread(array: Array, low: float, high: float) -> Spread:
    if low == high:
        return Spread(low, high, low, 0.0, 0 if low else array.size)
    zeros = int(np.count_nonzero(array == 0)) if low <= 0 <= high else 0
    scale = max(-low, high)  # or the squares of 1e-30 would all be zero
    with np.errstate(under="ignore"):
        scaled = (array / scale).ravel("K")
        mean = float(scaled.mean())
        scaled -= mean
        deviation = math.sqrt(float(scaled @ scaled) / array.size)
    return Spread(low, high, mean * scale, deviation * scale, zeros)


def norm_of(array: Array) -> float:
    """`summarize(array).norm`, as a rule in one pass."""
    flat = array.ravel("K")
    with np.errstate(all="ignore"):
        squares = float(flat @ flat) if array.dtype.kind in FLOATS else 0.0
    return math.sqrt(squares) if 1e-24 < squares < math.inf else summarize(array).norm


def summarize_number(number: float) -> Summary:
    return Summary((), _FLOAT, abs(number), None, number)


def combined(parts: list[Summary]) -> Summary:
    """Several arrays as one."""
    size = sum(math.prod(part.shape) for part in parts)
    return Summary((size,), parts[0].dtype, _norm([part.norm for part in parts]), None, None)


def _norm(numbers: list[float]) -> float:
    norm = math.hypot(*numbers)  # in which an infinity beats a NaN
    return math.nan if math.isinf(norm) and any(map(math.isnan, numbers)) else norm


def has_nan(summary: Summary | None) -> bool:
    return summary is not None and math.isnan(summary.norm)


def is_finite(summary: Summary | None) -> bool:
    return summary is not None and math.isfinite(summary.norm)
