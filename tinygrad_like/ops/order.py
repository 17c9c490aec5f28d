"""Operations that depend on the order of values, or of positions, along one dimension."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import DType, Shape
from ..core.primitive import Primitive
from ..core.primitives import reduce, scan
from ..core.primitives.elementwise import copy
from ..core.primitives.shape import along, slice_
from ..core.tensor import Tensor, apply, wrap
from ._calls import axis_of, operation, require, require_floats
from ._promotion import promote
from .arithmetic import lerp, maximum, minimum
from .positions import flat, pick
from .rearrange import cat, stack
from .reduce import extreme, require_elements, totalled
from .views import atleast_1d, part, shaped

__all__ = [
    "argmax", "argmin", "argsort", "bucketize", "cumprod", "cumsum", "kthvalue", "max", "median",
    "min", "quantile", "searchsorted", "sort", "topk", "unique",
]  # fmt: skip


class Picked(NamedTuple):
    """Elements, and where along the dimension they were."""

    values: Tensor
    indices: Tensor


def _along(name: str, x: Tensor, dim: int) -> tuple[Tensor, int]:
    """x with at least one dimension, and the axis."""
    return x if x._shape else atleast_1d(x), axis_of(name, dim, len(x._shape))


def _reduced(shape: Shape, axis: int, keepdim: bool) -> Shape:
    return (*shape[:axis], *[1][: keepdim and len(shape)], *shape[axis + 1 :])


def _picked(x: Tensor, axis: int, indices: Tensor, shape: Shape) -> Picked:
    return Picked(shaped(pick(x, axis, indices), shape), shaped(indices, shape))


def _position(op: Primitive, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None:
        x = input if len(input._shape) == 1 else flat(input)
        require_elements(op.name, x, (0,), 0)
        return shaped(apply(op, x, axis=0), (1,) * len(input._shape) * keepdim)
    x, axis = _along(op.name, input, dim)
    require_elements(op.name, x, (axis,), dim)
    return shaped(apply(op, x, axis=axis), _reduced(input._shape, axis, keepdim))


@operation
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest element along `dim`, or in the flattened input."""
    return _position(reduce.argmax, input, dim, keepdim)


@operation
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest element along `dim`, or in the flattened input."""
    return _position(reduce.argmin, input, dim, keepdim)


def _winners(op: Primitive, name: str, input: Tensor, dim: int, keepdim: bool) -> Picked:
    x, axis = _along(name, input, dim)
    require_elements(name, x, (axis,), dim)
    return _picked(x, axis, apply(op, x, axis=axis), _reduced(input._shape, axis, keepdim))


@operation
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The largest element; (values, indices) along `dim`; or `maximum` with another tensor."""
    if isinstance(dim, Tensor) or other is not None:
        return maximum(input, dim if other is None else other)
    if dim is None:
        return extreme(reduce.max_, "max", input, None, keepdim)
    return _winners(reduce.argmax, "max", input, dim, keepdim)


@operation
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The smallest element; (values, indices) along `dim`; or `minimum` with another tensor."""
    if isinstance(dim, Tensor) or other is not None:
        return minimum(input, dim if other is None else other)
    if dim is None:
        return extreme(reduce.min_, "min", input, None, keepdim)
    return _winners(reduce.argmin, "min", input, dim, keepdim)


@operation
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The positions that sort along `dim`. Ties always keep their order; NaN is the largest."""
    x, axis = _along("argsort", input, dim)
    return shaped(apply(scan.argsort, x, axis=axis, descending=bool(descending)), input._shape)


@operation
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Picked:
    """(values, indices) in order along `dim`. Ties always keep their order."""
    x, axis = _along("sort", input, dim)
    return _picked(x, axis, argsort(x, axis, descending), input._shape)


@operation
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Picked:
    """(values, indices) of the k largest or smallest along `dim`, always in order."""
    x, axis = _along("topk", input, dim)
    if not 0 <= k <= x._shape[axis]:
        raise RuntimeError(f"topk: got k={k} for {x._shape[axis]} elements")
    count = operator.index(k) if input._shape else 1
    indices = apply(scan.argtop, x, axis=axis, descending=bool(largest), count=count)
    return _picked(x, axis, indices, indices._shape if input._shape else ())


@operation
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Picked:
    """(values, indices) of the k-th smallest along `dim`, counting from 1."""
    x, axis = _along("kthvalue", input, dim)
    if not 1 <= k <= x._shape[axis]:
        raise RuntimeError(f"kthvalue: got k={k} for {x._shape[axis]} elements")
    order, stop = apply(scan.argsort, x, axis=axis, descending=False), operator.index(k)
    indices = apply(copy, apply(slice_, order, key=along(axis, slice(stop - 1, stop))))
    return _picked(x, axis, indices, _reduced(input._shape, axis, keepdim))


@operation
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the middle elements, or (values, indices) of those along `dim`. NaN wins."""
    if dim is None:
        middle = median(input.flatten(), 0).values
        ties = (input == middle) | input.isnan()
        return input.where(ties, -math.inf).amax() if input.requires_grad else middle  # ties share
    x, axis = _along("median", input, dim)
    require_elements("median", x, (axis,), dim)
    indices, missing = kthvalue(x, (x._shape[axis] + 1) // 2, axis, True).indices, x.isnan()
    indices = argmax(missing, axis, True).where(missing.any(axis, True), indices)
    return _picked(x, axis, indices, _reduced(input._shape, axis, keepdim))


@operation
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The values below which the fractions `q` of the elements lie. A vector q adds a first dim."""
    require_floats("quantile", input)
    x, axis = _along("quantile", input.flatten() if dim is None else input, dim or 0)
    require_elements("quantile", x, (axis,), None)
    fractions = input.new_tensor(q) if isinstance(q, (int, float)) else q.to(input.dtype)
    require((fractions >= 0) & (fractions <= 1), "quantile: needs q between 0 and 1")
    ranks = fractions * (x._shape[axis] - 1)
    low, high = ranks.floor(), ranks.ceil()
    weights = {"linear": ranks - low, "lower": 0, "higher": 1, "midpoint": 0.5}
    weights["nearest"] = ranks.round() - low
    if interpolation not in weights:
        raise RuntimeError(f"quantile: got {interpolation!r}, needs one of {', '.join(weights)}")
    rows = sort(x.movedim(axis, -1)).values
    below, above = (rows.index_select(-1, each.long()) for each in (low, high))
    result = lerp(below, above, weights[interpolation])  # type: ignore[arg-type]
    result = result.masked_fill(rows[..., -1:].isnan(), math.nan).movedim(-1, 0)
    whole = (1,) * input.ndim * keepdim
    shape = whole if dim is None else _reduced(input._shape, axis, keepdim)
    return result.reshape(fractions._shape + shape)


@operation
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Tensor:
    """Where each value would go in a sorted row: before its equals, or with `right` after them."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: got side={side!r} and right={right}")
    rows, values = promote("searchsorted", sorted_sequence, input)
    values = values if isinstance(values, Tensor) else rows.new_tensor(values)
    if not rows._shape or (rows.ndim > 1 and rows._shape[:-1] != values._shape[:-1]):
        raise RuntimeError(f"searchsorted: values {values._shape} do not fit rows {rows._shape}")
    places = apply(scan.searchsorted, rows, values, right=right or side == "right")
    return places.int() if out_int32 else places


@operation
def bucketize(
    input: Tensor, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The number of the bucket, between sorted boundaries, that each element falls in."""
    if len(boundaries._shape) != 1:
        raise RuntimeError(f"bucketize: boundaries have shape {boundaries._shape}, needs a vector")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@operation
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements (or slices along `dim`) in order, then what else is asked for."""
    axis = None if dim is None else axis_of("unique", dim, len(input._shape))
    array = input._escape("unique()")
    values, inverse, counts = np.unique(array, False, True, True, axis, equal_nan=False)
    inverse = inverse.reshape(array.shape if dim is None else -1)
    extras = [inverse] * return_inverse + [counts] * return_counts
    return (wrap(values), *[wrap(x.astype(np.int64)) for x in extras]) if extras else wrap(values)


@operation
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along `dim`."""
    x, axis = _along("cumsum", totalled("cumsum", input, dtype), dim)
    return shaped(apply(scan.cumsum, x, axis=axis), input._shape)


@operation
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along `dim`. Every derivative is right at zeros too."""
    x, axis = _along("cumprod", totalled("cumprod", input, dtype), dim)
    return shaped(_running_product(x, axis).clone(), input._shape)


def _running_product(x: Tensor, axis: int) -> Tensor:
    """Solve the half-sized problem for pairs of neighbours, and fill in between."""
    size = x._shape[axis]
    if size < 2:
        return x
    if size % 2:
        head = _running_product(part(x, axis, slice(-1)), axis)
        last = slice(-1, None)
        return cat([head, part(head, axis, last) * part(x, axis, last)], axis)
    even, odd = part(x, axis, slice(0, None, 2)), part(x, axis, slice(1, None, 2))
    at_odd = _running_product(even * odd, axis)
    later = part(at_odd, axis, slice(-1)) * part(even, axis, slice(1, None))
    at_even = cat([part(even, axis, slice(1)), later], axis)
    return stack([at_even, at_odd], axis + 1).reshape(x._shape)
