"""Counting and combining elements by their values, or by an index."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..core.primitives.index import put, put_extreme
from ..core.tensor import Tensor, apply, wrap
from ._calls import axis_of, in_place, operation
from .order import Picked, searchsorted
from .positions import flat
from .rearrange import cat
from .reduce import require_elements
from .scattering import elements_at, scatter_add
from .views import atleast_1d, shaped

__all__ = ["aminmax", "histc", "mode", "scatter_reduce"]


class Extremes(NamedTuple):
    """The smallest and the largest."""

    min: Tensor
    max: Tensor


@operation
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """(`amin`, `amax`)."""
    return Extremes(input.amin(dim, keepdim), input.amax(dim, keepdim))


@operation
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements fall in each of `bins` equal parts of [min, max], or of their range."""
    values = input._escape("histc()").ravel()
    values = values if values.dtype == np.float64 else values.astype(np.float32)
    low, high = (values.min(), values.max()) if min == max and values.size else (min, max)
    low, high = (low - 1, high + 1) if low == high else (low, high)
    if bins < 1 or not -math.inf < low < high < math.inf:
        raise RuntimeError(
            f"histc: got {bins} bins in [{low}, {high}], needs some in a finite range"
        )
    inside = values[(values >= low) & (values <= high)]
    places = ((inside - low) * bins / (high - low)).astype(np.int64).clip(max=bins - 1)
    return wrap(np.bincount(places, minlength=bins)).to(input.dtype)


@operation
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Picked:
    """(values, indices) of the commonest along `dim`: the smallest such, at its last place."""
    x, axis = atleast_1d(input), axis_of("mode", dim, input.ndim)
    require_elements("mode", x, (axis,), dim)
    rows, order = x.detach().movedim(axis, -1).sort()
    ends = searchsorted(rows, rows, right=True)
    best = (ends - searchsorted(rows, rows)).argmax(-1, keepdim=True)
    indices = order.gather(-1, ends.gather(-1, best) - 1).movedim(-1, axis)
    found = x.gather(axis, indices), indices
    return Picked(*[each if keepdim and input.ndim else each.squeeze(axis) for each in found])


@operation
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, where what meets at a place gives its "sum", "prod", "mean", "amax" or "amin".

    Without `include_self`, a place that is written to forgets what it held.
    """
    if reduce not in ("sum", "prod", "mean", "amax", "amin"):
        raise RuntimeError(f"scatter_reduce: got {reduce!r}, needs sum, prod, mean, amax or amin")
    if reduce in ("amax", "amin"):
        return _scattered_extreme(input, dim, index, src, reduce == "amax", include_self)
    counts = _counts(input, dim, index)
    is_kept = (counts == 0) | include_self
    if reduce == "prod":
        return input.where(is_kept, input.new_ones(())) * _scattered_product(input, dim, index, src)
    total = scatter_add(input.where(is_kept, input.new_zeros(())), dim, index, src)
    if reduce == "sum":
        return total
    counts = counts + is_kept
    return (total / counts if total.is_floating_point() else total // counts).to(input.dtype)


def _counts(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """How often each place of x is written to."""
    return scatter_add(index.new_zeros(x._shape), dim, index, index.new_ones(index._shape))


def _scattered_product(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Sort the factors by their place, and multiply along each run in log₂(n) rounds."""
    placement = elements_at("scatter_reduce", x, dim, index, src, adds=False)
    places, order = placement.places.flatten().sort()
    factors, reach = placement.values.flatten()[order], 1
    while reach < len(places):
        earlier = factors[:-reach].where(places[:-reach] == places[reach:], x.new_ones(()))
        factors, reach = cat([factors[:reach], factors[reach:] * earlier]), 2 * reach
    return x.new_ones(x.numel()).scatter(0, places, factors).view(x._shape)  # the last stays


def _scattered_extreme(
    x: Tensor, dim: int, index: Tensor, src: Tensor, is_max: bool, include_self: bool
) -> Tensor:
    """Elements that tie for a place share its gradient."""
    src, places, *_ = elements_at("scatter_reduce", x, dim, index, atleast_1d(src), adds=False)
    if not index.numel():
        return x.clone()
    start, values = flat(x.detach()), src.detach()
    if not include_self:  # any of the values will do
        start = apply(put, start, values, places, axis=0)
    best = apply(put_extreme, start, values, places, combine="maximum" if is_max else "minimum")
    result, index = shaped(best, x._shape), atleast_1d(index)
    if not (x.requires_grad or src.requires_grad):
        return result
    is_kept = include_self or _counts(x, dim, index) == 0
    own, given = (x == result) & is_kept, src == atleast_1d(result).gather(dim, index)
    ties = scatter_add(own.to(x.dtype), dim, index, given.to(x.dtype))
    shared = scatter_add(x.where(own, 0), dim, index, src.where(given, 0)) / ties.clamp(min=1)
    is_finite = shared.isfinite()  # the first term below is zero, with the gradient of `shared`
    return ((shared - shared.detach()) + result).where(is_finite, shared)


scatter_reduce_ = in_place(scatter_reduce)
