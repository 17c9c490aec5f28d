"""Views that depend on how elements lie in memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..dtypes import Array, Shape
from .index import put_add, take
from .kinds import view


def places(shape: Shape, strides: Shape, offset: int) -> Array:
    """At (i, j, ...), offset + i·strides[0] + j·strides[1] + ..."""
    steps = zip(np.indices(shape, np.int64, sparse=True), strides, strict=True)
    return np.asarray(sum((count * step for count, step in steps), np.int64(offset)))


def _strided(x: Array, *, shape: Shape, strides: Shape, offset: int) -> Array:
    """The elements of a vector at `places`, which the caller has checked."""
    return as_strided(x[offset:], shape, [step * x.strides[0] for step in strides])


def _reinterpret(x: Array, *, dtype: np.dtype[Any]) -> Array:
    """The same bytes as another dtype. If that has another size, so has the last axis."""
    if x.itemsize != dtype.itemsize and x.strides[-1] != x.itemsize:
        x = np.ascontiguousarray(x)
    return x.view(dtype)


strided = view(
    "strided",
    _strided,
    lambda g, _, _x, **layout: put_add(g, places(**layout), axis=0, size=_x.shape[0]),
    twin=lambda x, **layout: take(x, places(**layout), axis=0),
    batching=None,
)
reinterpret = view("reinterpret", _reinterpret)
