"""Reductions. `axes` is a sorted tuple, and reduced axes stay, with size 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dtypes import Shape
from .elementwise import cast, eq, ne, where
from .kinds import reduction
from .shape import concat, part, sum_


def _share_among_ties(g: Any, out: Any, x: Any, *, axes: Shape) -> Any:
    winners = eq(x, out) | ne(x, x)  # a NaN wins, though it equals nothing
    return where(winners, g / sum_(cast(winners, dtype=g.dtype), axes=axes), 0)


max_ = reduction(
    "max", lambda x, *, axes: np.maximum.reduce(x, axes, keepdims=True), _share_among_ties
)
min_ = reduction(
    "min", lambda x, *, axes: np.minimum.reduce(x, axes, keepdims=True), _share_among_ties
)
argmax = reduction("argmax", lambda x, *, axis: np.asarray(x.argmax(axis, keepdims=True), np.int64))
argmin = reduction("argmin", lambda x, *, axis: np.asarray(x.argmin(axis, keepdims=True), np.int64))


# A product multiplies one half by the other, again and again. So its rule never divides, and is
# right at zeros too. It works in float64, or 1e30·1e30 would be infinite before it met 1e-30 or 0.


def _halved(x: Any, axis: int) -> Any:
    """[a, b, c, d, e] -> [a·c, b·d, e]"""
    half, odd = divmod(x.shape[axis], 2)
    pairs = part(x, axis, 0, half) * part(x, axis, half, 2 * half)
    return concat(pairs, part(x, axis, 2 * half, None), axis=axis) if odd else pairs


def _wide(x: Any) -> Any:
    return cast(x, dtype=np.dtype(np.float64)) if x.dtype == np.float32 else x


def _prod(x: Any, *, axes: Shape) -> Any:
    result = _wide(x)
    for axis in axes:
        while result.shape[axis] > 1:
            result = _halved(result, axis)
    return cast(result, dtype=x.dtype)


def _times_others(g: Any, x: Any, axes: Shape) -> Any:
    """For each element, g times the product of all the others."""
    if (axis := next((axis for axis in axes if x.shape[axis] > 1), None)) is None:
        return g
    g, half = _times_others(g, _halved(x, axis), axes), x.shape[axis] // 2
    shared, odd = part(g, axis, 0, half), part(g, axis, half, None)
    parts = shared * part(x, axis, half, 2 * half), shared * part(x, axis, 0, half)
    return concat(*parts, *[odd][: x.shape[axis] % 2], axis=axis)


prod_ = reduction(
    "prod",
    _prod,
    lambda g, _, x, *, axes: cast(_times_others(_wide(g), _wide(x), axes), dtype=x.dtype),
    twin=_prod,
)
