"""Reading at the positions that a tensor of integers gives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.dtypes import Shape
from ..core.meta import is_meta
from ..core.modes import state
from ..core.primitives import elementwise
from ..core.primitives import index as prim
from ..core.primitives.shape import reshape
from ..core.tensor import Tensor, apply, wrap
from ._calls import axis_of, common_shape, operation
from ._promotion import INT64, converted
from .views import atleast_1d, shaped

__all__ = [
    "argwhere", "gather", "index_select", "isin", "masked_select", "nonzero", "take",
    "take_along_dim",
]  # fmt: skip


def checked(
    name: str, index: Tensor, size: int, error: type[Exception], negative: bool = False
) -> Tensor:
    """The index as int64 in [0, size). With `negative`, it may count from the end."""
    if index._dtype.kind != "i" and 0 not in index._shape:
        raise error(f"{name}: the index is {index.dtype.name}, needs int64 or int32")
    if _is_plainly_within(index, size):
        return index
    limits = limits_of(name, size, negative)
    index = apply(prim.check_index, converted(index, INT64), **limits, error=error)
    return apply(elementwise.remainder, index, size) if negative and size else index


def limits_of(name: str, size: int, negative: bool) -> dict[str, Any]:
    """The settings of `check_index`."""
    message = f"{name}: index {{}} is out of range for size {size}"
    return {"low": -size if negative else 0, "high": size, "message": message}


def _is_plainly_within(index: Tensor, size: int) -> bool:
    """The usual case, in a fifth of the time. False also if primitives have to see the check."""
    if state.watchers or state.deferrer or index._dtype != INT64 or index._cell.shared:
        return False
    return not is_meta(index) and not np.count_nonzero(prim.outside(index._read(), 0, size))


def flat(x: Tensor) -> Tensor:
    return apply(reshape, x, shape=(math.prod(x._shape),))


def pick(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """`gather`, for an index that is known to be good."""
    return apply(prim.pick, x, index, axis=axis)


def checked_along(name: str, x: Tensor, dim: int, index: Tensor) -> tuple[Shape, int, Tensor]:
    """The shape of x, the axis and the index, each with at least one dimension."""
    shape, index = x._shape or (1,), shaped(index, index._shape or (1,))
    axis = axis_of(name, dim, len(shape))
    if 0 in index._shape:
        return shape, axis, wrap(np.zeros((0,) * len(shape), np.int64))
    sizes = enumerate(zip(index._shape, shape, strict=False))
    if index.ndim != len(shape) or any(n > size for each, (n, size) in sizes if each != axis):
        raise RuntimeError(
            f"{name}: index {index._shape} does not fit {shape} apart from dim {dim}"
        )
    return shape, axis, checked(name, index, shape[axis], RuntimeError)


@operation
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """out[i, j] = input[i, index[i, j]] for dim=1, and likewise for others."""
    shape, axis, places = checked_along("gather", input, dim, index)
    return shaped(pick(shaped(input, shape), axis, places), index._shape)


@operation
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast. Without `dim`, both are flattened."""
    if dim is None:
        return take(input, indices.flatten())
    axis, input = axis_of("take_along_dim", dim, len(input._shape)), atleast_1d(input)
    pairs = list(enumerate(zip(input._shape, indices._shape, strict=False)))
    shape = [-1 if each == axis else b if a == 1 else a for each, (a, b) in pairs]
    places = checked("take_along_dim", indices, input._shape[axis], RuntimeError, negative=True)
    return gather(input.expand(shape), axis, places.expand(shape))


@operation
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at these positions of the flattened input."""
    places = checked("take", index, input.numel(), IndexError, negative=True)
    return apply(prim.take, flat(input), places, axis=0)


def slices_at(name: str, x: Tensor, dim: int, index: Tensor) -> tuple[Tensor, int, Tensor]:
    """x with at least one dimension, the axis, and the index as a vector."""
    if len(index._shape) > 1:
        raise IndexError(f"{name}: the index has shape {index._shape}, needs a vector")
    axis, x = axis_of(name, dim, len(x._shape)), atleast_1d(x)
    return (
        x,
        axis,
        checked(name, atleast_1d(index), x._shape[axis], IndexError, name == "index_fill"),
    )


@operation
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
    x, axis, index = slices_at("index_select", input, dim, index)
    result = apply(prim.take, x, index, axis=axis)
    return result if input._shape else result.view(())


@operation
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the nonzero elements: (count, ndim), or a vector for each dimension."""
    array = input._escape("nonzero()")
    if as_tuple:
        return tuple(wrap(each.astype(np.int64)) for each in np.atleast_1d(array).nonzero())
    return wrap(np.argwhere(array).astype(np.int64, order="C"))


@operation
def argwhere(input: Tensor) -> Tensor:
    """The indices of the nonzero elements, as (count, ndim)."""
    indices: Tensor = nonzero(input)
    return indices


@operation
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements at which the mask, broadcast against them, is true."""
    if mask._dtype.kind != "b":
        raise RuntimeError(f"masked_select: the mask is {mask.dtype.name}, needs bool")
    shape = common_shape("masked_select", input._shape, mask._shape)
    x, mask = input.expand(shape), mask.expand(shape)  # apart, or the mask would be deferred too
    return apply(prim.take, flat(x), np.flatnonzero(mask._escape("masked_select()")), axis=0)


@operation
def isin(elements: Tensor, test_elements: Tensor, *, invert: bool = False) -> Tensor:
    """Whether each element is among `test_elements`."""
    arrays = [x._escape("isin()") for x in (elements, test_elements)]
    return wrap(np.isin(arrays[0], arrays[1], invert=invert))
