"""What a diagram says about an array."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..core.dtypes import Array, Shape

FEW = 9  # arrays of up to this many elements show their values


class Summary(NamedTuple):
    """`norm` is Euclidean: NaN if any element is, and otherwise infinite if any element is."""

    shape: Shape
    dtype: np.dtype[np.generic]
    norm: float
    values: Array | None  # a copy, if there are few


def summarize(array: Array) -> Summary:
    if array.size <= FEW:
        numbers = array.ravel().tolist()
        norm = math.nan if any(map(math.isnan, numbers)) else math.hypot(*numbers)
        return Summary(array.shape, array.dtype, norm, array.copy())
    norm = float(np.abs(array).max())
    if 0 < norm < math.inf:
        with np.errstate(under="ignore"):  # scaled, or the squares of 1e-30 would all be zero
            norm *= float(np.linalg.norm(array / norm))
    return Summary(array.shape, array.dtype, norm, None)


def has_nan(summary: Summary | None) -> bool:
    return summary is not None and math.isnan(summary.norm)


def is_finite(summary: Summary | None) -> bool:
    return summary is not None and math.isfinite(summary.norm)
