"""Reductions. `axes` is a sorted tuple, and reduced axes stay, with size 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dtypes import Shape
from .elementwise import cast, eq, ne, where
from .kinds import reduction
from .shape import sum_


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
