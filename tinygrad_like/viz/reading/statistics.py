"""What a diagram says about an array."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape

FEW = 9  # arrays of up to this many elements show their values
_FLOAT = np.dtype(float)


class Summary(NamedTuple):
    """`norm` is Euclidean: NaN if any element is, and otherwise infinite if any element is."""

    shape: Shape
    dtype: np.dtype[np.generic]
    norm: float
    values: Array | None  # a copy, if there are few
    fill: float | None  # the value of every element, if they are all the same


def summarize(array: Array) -> Summary:
    if array.size <= FEW:
        numbers = array.ravel().tolist()
        fill = numbers[0] if len(set(numbers)) == 1 else None
        return Summary(array.shape, array.dtype, _norm(numbers), array.copy(), fill)
    low, high = float(array.min()), float(array.max())
    norm = max(abs(low), abs(high))
    if 0 < norm < math.inf:
        with np.errstate(under="ignore"):  # scaled, or the squares of 1e-30 would all be zero
            norm *= float(np.linalg.norm(array / norm))
    return Summary(array.shape, array.dtype, norm, None, low if low == high else None)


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
