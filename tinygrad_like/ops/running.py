"""Results that run along a dimension: extremes and sums so far, and runs of equal elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.tensor import Tensor, wrap
from ._calls import axis_of, operation, require_floats
from .arithmetic import logaddexp
from .order import Picked
from .positions import pick
from .rearrange import cat
from .views import atleast_1d, part, shaped

__all__ = ["cummax", "cummin", "logcumsumexp", "unique_consecutive"]


def _so_far(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """`combine(earlier, later)` over all elements up to each one, in log₂(n) rounds."""
    reach = 1
    while reach < x._shape[axis]:
        joined = combine(part(x, axis, slice(-reach)), part(x, axis, slice(reach, None)))
        x, reach = cat([part(x, axis, slice(reach)), joined], axis), 2 * reach
    return x


def _records(name: str, input: Tensor, dim: int, wins: Callable[..., Tensor]) -> Picked:
    x, axis = atleast_1d(input), axis_of(name, dim, input.ndim)
    values = x.detach()

    def winner(earlier: Tensor, later: Tensor) -> Tensor:
        old, new = pick(values, axis, earlier), pick(values, axis, later)
        return later.where(wins(new, old) | new.isnan(), earlier)

    own = np.arange(x._shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    indices = _so_far(winner, wrap(np.broadcast_to(own, x._shape).copy()), axis)
    return Picked(shaped(pick(x, axis, indices), input._shape), shaped(indices, input._shape))


@operation
def cummax(input: Tensor, dim: int) -> Picked:
    """(values, indices) of the largest so far along `dim`. Of equals, the last counts."""
    return _records("cummax", input, dim, Tensor.ge)


@operation
def cummin(input: Tensor, dim: int) -> Picked:
    """(values, indices) of the smallest so far along `dim`. Of equals, the last counts."""
    return _records("cummin", input, dim, Tensor.le)


@operation
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(x))) along `dim`, with no overflow on the way."""
    require_floats("logcumsumexp", input)
    axis = axis_of("logcumsumexp", dim, input.ndim)
    return shaped(_so_far(logaddexp, atleast_1d(input), axis).clone(), input._shape)


@operation
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal elements (or slices along `dim`), then what is asked for."""
    axis = axis_of("unique_consecutive", dim or 0, input.ndim)
    array = input._escape("unique_consecutive()")
    rows = array.reshape(-1) if dim is None else np.moveaxis(np.atleast_1d(array), axis, 0)
    flat = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    starts = np.ones(len(rows), bool)
    starts[1:] = (flat[1:] != flat[:-1]).any(1)
    inverse = (starts.cumsum() - 1).reshape(array.shape if dim is None else -1)
    counts = np.diff(np.flatnonzero(starts), append=len(rows))
    values = wrap(np.moveaxis(rows[starts], 0, axis).copy())
    extras = [inverse] * return_inverse + [counts] * return_counts
    return (values, *[wrap(np.array(x, np.int64)) for x in extras]) if extras else values
