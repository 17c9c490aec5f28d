"""Primitives in which an element depends on its place in an order."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..batching import (
    along_axes,
)
from ..dtypes import Array
from ..primitive import Primitive
from .elementwise import copy
from .shape import along, slice_


def _reversed(x: Any, axis: int) -> Any:
    return slice_(x, key=along(axis, slice(None, None, -1)))


def _cumsum(x: Array, *, axis: int) -> Array:
    """A float32 total would stop growing at 2²⁴ times its terms, so add in float64."""
    return x.cumsum(axis, np.float64 if x.dtype.kind == "f" else x.dtype).astype(x.dtype)


def _argsort_by_keys(x: Array) -> Any:
    """Sort float32 rows as integers with their positions in the low half, which vectorises."""
    bits = np.where(np.isnan(x), np.nan, x + 0).view(np.int32)  # one NaN, and one zero
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32
    return np.sort(keys | np.arange(x.shape[-1])) & 0xFFFFFFFF


def _argsort(x: Array, *, axis: int, descending: bool) -> Any:
    """Equal elements keep their order, and NaN counts as the largest."""
    if not descending:
        if x.dtype == np.float32 and 256 <= x.shape[axis] < 2**32:
            return _argsort_by_keys(x.swapaxes(axis, -1)).swapaxes(axis, -1)
        return x.argsort(axis, kind="stable").astype(np.int64, copy=False)
    backwards = _argsort(_reversed(x, axis), axis=axis, descending=False)
    return x.shape[axis] - 1 - _reversed(backwards, axis)


def _argtop(x: Array, *, axis: int, descending: bool, count: int) -> Any:
    """The start of `argsort`. Of a long row, only so many elements are sorted."""
    if count == 1 and descending:
        return x.argmax(axis, keepdims=True).astype(np.int64, order="C")
    rows = x.swapaxes(axis, -1)
    if (places := _places_of_top(rows, descending, count)) is None:
        return _argtop_twin(x, axis=axis, descending=descending, count=count)
    order = _argsort(np.take_along_axis(rows, places, -1), axis=x.ndim - 1, descending=descending)
    return np.take_along_axis(places, order, -1).swapaxes(axis, -1).astype(np.int64, order="C")


def _places_of_top(rows: Array, descending: bool, count: int) -> Any:
    """In the order in which they lie. None if that saves little, or a tie or NaN leaves it open."""
    if not count or (size := rows.shape[-1]) < max(256, 8 * count):
        return None
    rank = size - count if descending else count - 1
    last = np.partition(rows, rank)[..., rank, None]
    chosen = ~(rows < last) if descending else rows <= last
    if not (np.count_nonzero(chosen, -1) == count).all():
        return None
    return (np.flatnonzero(chosen) % size).reshape(*rows.shape[:-1], count)


def _argtop_twin(x: Any, *, axis: int, descending: bool, count: int) -> Any:
    order = argsort(x, axis=axis, descending=descending)
    return copy(slice_(order, key=along(axis, slice(0, count))))


def _searchsorted(rows: Array, values: Array, *, right: bool) -> Array:
    """Where values (..., m) would go in sorted rows (..., n), or in the one row (n,)."""
    if rows.ndim == 1:
        return np.asarray(rows.searchsorted(values, "right" if right else "left"), np.int64)
    size = rows.shape[-1]
    places = np.zeros(values.shape, np.int64)
    for bit in reversed(range(size.bit_length())):  # a binary search of every row at once
        further = np.minimum(places + (1 << bit), size)
        passed = np.take_along_axis(rows, further - 1, -1)
        places = np.where(passed > values if right else passed >= values, places, further)
    return places


def _choose(weights: Array, draws: Array) -> Any:
    """For weights (..., n), the classes (..., m) that draws from [0, 1) fall into."""
    edges = weights.cumsum(-1, np.float64)
    total = edges.item(-1) if edges.size == edges.shape[-1] else 0  # of one row, as for a token
    if 1e-300 < total < np.inf and weights.item(weights.argmin()) >= 0:
        # As nothing underflows, u · total < total for all u < 1.
        return edges.ravel().searchsorted(draws * total, "right").astype(np.int64, copy=False)
    totals = edges[..., -1:]
    # `argmin` takes a fifth of the time of `min` on a small array, and finds a NaN too.
    if weights.size and not (
        weights.item(weights.argmin()) >= 0 and totals.item(totals.argmax()) < np.inf
    ):
        raise RuntimeError("multinomial: a weight is inf, nan or below 0")
    if totals.size and totals.item(totals.argmin()) == 0:
        raise RuntimeError("multinomial: needs 1 weights above 0 in a row")
    edges = edges / totals
    if draws.shape[-1] > 8:
        return _searchsorted(edges, draws, right=True)
    return (edges[..., None, :] <= draws[..., None]).sum(-1, np.int64)


cumsum: Primitive = Primitive(
    "cumsum",
    _cumsum,
    lambda g, _, _x, *, axis: _reversed(cumsum(_reversed(g, axis), axis=axis), axis),
    batching=along_axes,
)
argsort = Primitive("argsort", _argsort, batching=along_axes)
argtop = Primitive("argtop", _argtop, batching=along_axes, twin=_argtop_twin)
searchsorted = Primitive("searchsorted", _searchsorted)
choose = Primitive("choose", _choose, may_raise=True)
