"""Reductions. `axes` is a sorted tuple, and reduced axes stay, with size 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dtypes import Shape
from .elementwise import cast, copy, eq, ne, where
from .kinds import reduction
from .shape import along, concat, slice_, sum_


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
# right at zeros too.


def _part(x: Any, axis: int, start: int, stop: int | None) -> Any:
    key = along(axis, slice(start, stop))
    return x[key] if type(x) is np.ndarray else slice_(x, key=key)


def _halved(x: Any, axis: int) -> Any:
    """[a, b, c, d, e] -> [a·c, b·d, e]"""
    half, odd = divmod(x.shape[axis], 2)
    pairs = _part(x, axis, 0, half) * _part(x, axis, half, 2 * half)
    return concat(pairs, _part(x, axis, 2 * half, None), axis=axis) if odd else pairs


def _prod(x: Any, *, axes: Shape) -> Any:
    result = x
    for axis in axes:
        while result.shape[axis] > 1:
            result = _halved(result, axis)
    return copy(x) if result is x else result


def _prod_by_input(g: Any, _: Any, x: Any, *, axes: Shape) -> Any:
    if (axis := next((axis for axis in axes if x.shape[axis] > 1), None)) is None:
        return g
    g, half = _prod_by_input(g, _, _halved(x, axis), axes=axes), x.shape[axis] // 2
    shared, odd = _part(g, axis, 0, half), _part(g, axis, half, None)
    parts = shared * _part(x, axis, half, 2 * half), shared * _part(x, axis, 0, half)
    return concat(*parts, *[odd][: x.shape[axis] % 2], axis=axis)


prod_ = reduction("prod", _prod, _prod_by_input, twin=_prod)
