"""Reading and writing at the positions that a tensor of integers gives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.dtypes import Shape
from ..core.primitives import elementwise
from ..core.primitives import index as prim
from ..core.primitives.shape import reshape
from ..core.tensor import Tensor, apply, wrap
from ._calls import axis_of, operation, require_one_dtype
from ._promotion import INT64, converted
from .arithmetic import filling
from .views import atleast_1d, broadcast_tensors, shaped

__all__ = [
    "argwhere", "bincount", "gather", "index_add", "index_copy", "index_fill", "index_select",
    "isin", "masked_scatter", "masked_select", "nonzero", "scatter", "scatter_add", "take",
    "take_along_dim",
]  # fmt: skip


def checked(
    name: str, index: Tensor, size: int, error: type[Exception], negative: bool = False
) -> Tensor:
    """The index as int64 in [0, size). With `negative`, it may count from the end."""
    if index._dtype.kind != "i" and 0 not in index._shape:
        raise error(f"{name}: the index is {index.dtype.name}, needs int64 or int32")
    message = f"{name}: index {{}} is out of range for size {size}"
    limits = {"low": -size if negative else 0, "high": size}
    index = apply(prim.check_index, converted(index, INT64), **limits, message=message, error=error)
    return apply(elementwise.remainder, index, size) if negative and size else index


def _flat(x: Tensor) -> Tensor:
    return apply(reshape, x, shape=(math.prod(x._shape),))


def _addresses(shape: Shape, axis: int, index: Tensor) -> Tensor:
    """Positions in a flattened tensor: `index` along `axis`, each element's own along the rest."""
    own = np.zeros((), np.int64)
    for each, (size, count) in enumerate(zip(shape, index._shape, strict=True)):
        own = own[..., None] * size + np.arange(1 if each == axis else count)
    stride = math.prod(shape[axis + 1 :])
    return apply(elementwise.add, index if stride == 1 else index * stride, own)


def pick(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """`gather`, for an index that is known to be good."""
    return apply(prim.take, _flat(x), _addresses(x._shape, axis, index), axis=0)


def _checked_along(name: str, x: Tensor, dim: int, index: Tensor) -> tuple[Shape, int, Tensor]:
    """The shape of x, the axis and the index, each with at least one dimension."""
    shape, index = x._shape or (1,), atleast_1d(index)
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
    _, axis, places = _checked_along("gather", input, dim, index)
    return shaped(pick(atleast_1d(input), axis, places), index._shape)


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
    return apply(prim.take, _flat(input), places, axis=0)


def _scattered(name: str, x: Tensor, dim: int, index: Tensor, src: Any) -> tuple[Any, Tensor]:
    """The values to write, and their positions in the flattened x."""
    shape, axis, index = _checked_along(name, x, dim, index)
    places = _addresses(shape, axis, index)
    if not isinstance(src, Tensor):
        return x.new_full((), filling(name, x, src)).expand(index._shape), places
    values = atleast_1d(src)
    require_one_dtype(name, x, values)
    if 0 in index._shape:
        return _flat(values)[:0].view(index._shape), places
    if values.ndim != index.ndim or any(np.greater(index._shape, values._shape)):
        raise RuntimeError(f"{name}: src {values._shape} does not cover index {index._shape}")
    return values[tuple(map(slice, index._shape))], places


@operation
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | float | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """A copy in which out[i, index[i, j]] = src[i, j] for dim=1. Of repeats, the last stays."""
    source = value if src is None else src
    if reduce == "add":
        return scatter_add(input, dim, index, source)  # type: ignore[arg-type]
    if reduce is not None:
        raise NotImplementedError(f"scatter: got reduce={reduce!r}, needs None or 'add'")
    values, places = _scattered("scatter", input, dim, index, source)
    return apply(reshape, apply(prim.put, _flat(input), values, places, axis=0), shape=input._shape)


@operation
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy in which out[i, index[i, j]] += src[i, j] for dim=1."""
    values, places = _scattered("scatter_add", input, dim, index, src)
    added = apply(prim.put_add, values, places, axis=0, size=input.numel())
    return input + apply(reshape, added, shape=input._shape)


def _slices_at(name: str, x: Tensor, dim: int, index: Tensor) -> tuple[Tensor, int, Tensor]:
    """x with at least one dimension, the axis, and the index as a vector."""
    if len(index._shape) > 1:
        raise IndexError(f"{name}: the index has shape {index._shape}, needs a vector")
    axis, x = axis_of(name, dim, len(x._shape)), atleast_1d(x)
    return (
        x,
        axis,
        checked(name, atleast_1d(index), x._shape[axis], IndexError, name == "index_fill"),
    )


def _source_for(name: str, x: Tensor, axis: int, index: Tensor, source: Tensor) -> Tensor:
    require_one_dtype(name, x, source)
    source, shape = atleast_1d(source), (*x._shape[:axis], *index._shape, *x._shape[axis + 1 :])
    if source._shape != shape:
        raise RuntimeError(f"{name}: the source has shape {source._shape}, needs {shape}")
    return source


@operation
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
    x, axis, index = _slices_at("index_select", input, dim, index)
    result = apply(prim.take, x, index, axis=axis)
    return result if input._shape else result.view(())


@operation
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    """A copy with alpha times the i-th slice of `source` added to the slice at index[i]."""
    x, axis, index = _slices_at("index_add", input, dim, index)
    source = _source_for("index_add", x, axis, index, source)
    added = apply(prim.put_add, source, index, axis=axis, size=x._shape[axis])
    return input.add(added.view(input._shape), alpha=alpha)


@operation
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy with the i-th slice of `source` in place of the slice at index[i]."""
    x, axis, index = _slices_at("index_copy", input, dim, index)
    source = _source_for("index_copy", x, axis, index, source)
    return apply(reshape, apply(prim.put, x, source, index, axis=axis), shape=input._shape)


@operation
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    """A copy with `value` all over the slices at `index`."""
    x, axis, index = _slices_at("index_fill", input, dim, index)
    filled = apply(prim.put, x, filling("index_fill", x, value), index, axis=axis)
    return apply(reshape, filled, shape=input._shape)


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
    x, mask = broadcast_tensors(input, mask)
    return apply(prim.take, _flat(x), np.flatnonzero(mask._escape("masked_select()")), axis=0)


@operation
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source`, in order, where the mask is true."""
    x, mask = broadcast_tensors(input, mask)
    places = masked_select(wrap(np.arange(x.numel()).reshape(x._shape)), mask)
    return scatter(_flat(x), 0, places, _flat(source)).view(x._shape)


@operation
def isin(elements: Tensor, test_elements: Tensor, *, invert: bool = False) -> Tensor:
    """Whether each element is among `test_elements`."""
    arrays = [x._escape("isin()") for x in (elements, test_elements)]
    return wrap(np.isin(arrays[0], arrays[1], invert=invert))


@operation
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector, or the sum of its weights."""
    values = input._escape("bincount()")
    if values.ndim != 1 or values.dtype.kind not in "iu" or (values < 0).any() or minlength < 0:
        raise RuntimeError("bincount: needs a vector of integers and a minlength, none negative")
    index, size = input.long(), max(int(values.max()) + 1 if values.size else 0, minlength)
    if weights is None:
        weights = index.new_ones(values.shape)
    elif weights.dtype.name != "float32":
        weights = weights.double()
    return index_add(weights.new_zeros(size), 0, index, weights)
