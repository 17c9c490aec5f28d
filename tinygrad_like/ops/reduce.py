"""Reductions over `dim`: one dimension, several, or by default all.

With `keepdim` the reduced dimensions stay, with size 1.
"""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from ..core.dtypes import FLOATS, DType, Shape, uint8
from ..core.primitive import Primitive
from ..core.primitives import elementwise, moments, stable
from ..core.primitives.reduce import max_, min_, prod_
from ..core.primitives.shape import reshape, sum_
from ..core.tensor import Tensor, apply, wrap
from ._calls import Dims, axes_of, axis_of, operation, require_floats
from ._promotion import BOOL, INT64, converted, floating, requested

__all__ = [
    "all", "amax", "amin", "any", "count_nonzero", "log_softmax", "logsumexp", "mean", "nanmean",
    "nansum", "prod", "softmax", "std", "std_mean", "sum", "var", "var_mean",
]  # fmt: skip


def dropped(result: Tensor, axes: Shape, keepdim: bool) -> Tensor:
    """The result of a primitive, without the reduced axes unless they are to be kept."""
    if keepdim or not axes:
        return result
    shape = list(result._shape)
    for axis in reversed(axes):
        del shape[axis]
    return apply(reshape, result, shape=tuple(shape))


def count_of(x: Tensor, axes: Shape) -> int:
    """How many elements go into each result."""
    shape = x._shape
    return math.prod([shape[axis] for axis in axes])


def totalled(name: str, x: Tensor, dtype: DType | None) -> Tensor:
    """x in the dtype in which to total it: the one given, or int64 for any integers."""
    if dtype is not None:
        return requested(name, x, dtype)
    return x if x._dtype.kind in FLOATS else converted(x, INT64)


@operation
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum. Integers and bools add up as int64."""
    axes = axes_of("sum", dim, len(input._shape))
    return dropped(apply(sum_, totalled("sum", input, dtype), axes=axes), axes, keepdim)


@operation
def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The average of floats."""
    x = requested("mean", input, dtype)
    require_floats("mean", x)
    axes = axes_of("mean", dim, len(x._shape))
    return dropped(
        apply(elementwise.div, apply(sum_, x, axes=axes), count_of(x, axes)), axes, keepdim
    )


@operation
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The sum of all that is not NaN."""
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim)


@operation
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The average of all that is not NaN."""
    require_floats("nanmean", input)
    return nansum(input, dim, keepdim) / sum(~input.isnan(), dim, keepdim)


@operation
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are not 0."""
    return sum(converted(input, BOOL), dim)


@operation
def prod(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product. Every derivative is right at zeros too."""
    axes, x = axes_of("prod", dim, len(input._shape)), totalled("prod", input, dtype)
    if count_of(x, axes) == 0:
        x = apply(elementwise.add, apply(sum_, x, axes=axes), True)
    return dropped(apply(prod_, x, axes=axes), axes, keepdim)


def _spread(
    name: str,
    op: Primitive,
    x: Tensor,
    dim: Dims,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> Tensor:
    require_floats(name, x)
    if isinstance(dim, bool):  # var(x, False)
        dim, unbiased = None, dim
    if correction is None:
        correction = 0 if unbiased is not None and not unbiased else 1
    axes = axes_of(name, dim, len(x._shape))
    freedom = float(builtins.max(count_of(x, axes) - correction, 0))
    return dropped(apply(op, x, axes=axes, freedom=freedom), axes, keepdim)


@operation
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Σ(x - mean)² / (n - correction). The correction is 1, or 0 if `unbiased` is false."""
    return _spread("var", moments.variance, input, dim, unbiased, keepdim, correction)


@operation
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """√var. Where all elements are equal, its gradient is 0."""
    return _spread("std", moments.deviation, input, dim, unbiased, keepdim, correction)


def length(x: Tensor, axes: Shape) -> Tensor:
    """√Σx², with the axes kept."""
    return apply(stable.norm if count_of(x, axes) else sum_, x, axes=axes)


def _mean_beside(x: Tensor, dim: Dims, spread: Tensor) -> tuple[Tensor, Tensor]:
    axes = axes_of("mean", None if isinstance(dim, bool) else dim, len(x._shape))
    return spread, apply(reshape, apply(moments.mean, x, axes=axes), shape=spread._shape)


@operation
def var_mean(input: Tensor, dim: Dims = None, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """`var`, which takes these arguments, and the mean."""
    return _mean_beside(input, dim, var(input, dim, *args, **kwargs))


@operation
def std_mean(input: Tensor, dim: Dims = None, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """`std`, which takes these arguments, and the mean."""
    return _mean_beside(input, dim, std(input, dim, *args, **kwargs))


def extreme(op: Primitive, name: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    axes = axes_of(name, dim, len(x._shape))
    require_elements(name, x, axes, dim)
    return dropped(apply(op, x, axes=axes), axes, keepdim)


def require_elements(name: str, x: Tensor, axes: Shape, dim: Dims) -> None:
    if count_of(x, axes) == 0:
        error = RuntimeError if dim is None else IndexError
        raise error(f"{name}: shape {x._shape} has no elements along dims {axes}")


@operation
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest element. Ties share the gradient."""
    return extreme(max_, "amax", input, dim, keepdim)


@operation
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest element. Ties share the gradient."""
    return extreme(min_, "amin", input, dim, keepdim)


def _quantify(op: Primitive, name: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    axes = () if dim in ((), []) else axes_of(name, dim, len(x._shape))
    if count_of(x, axes):
        result = apply(op, converted(x, BOOL), axes=axes)
    else:
        shape = [1 if axis in axes else size for axis, size in enumerate(x._shape)]
        result = wrap(np.full(shape, op is min_))
    result = dropped(result, axes, keepdim)
    return converted(result, x._dtype) if x.dtype is uint8 else result


@operation
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return _quantify(max_, "any", input, dim, keepdim)


@operation
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _quantify(min_, "all", input, dim, keepdim)


@operation
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log Σ exp(x), without overflow. A row that is all -∞ gets a gradient of 0."""
    x, axes = floating(input), axes_of("logsumexp", dim, len(input._shape))
    if count_of(x, axes) == 0:
        return sum(x, axes, keepdim) - math.inf
    return dropped(apply(stable.logsumexp, x, axes=axes), axes, keepdim)


def _normalized(op: Primitive, x: Tensor, dim: int, dtype: DType | None) -> Tensor:
    x = requested(op.name, x, dtype)
    require_floats(op.name, x)
    shape = x._shape
    axis = axis_of(op.name, dim, len(shape))
    return x.clone() if 0 in shape else apply(op, x, axes=(axis,) if shape else ())


@operation
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """exp(x) / Σ exp(x) along `dim`, without overflow. -∞ gives 0."""
    return _normalized(stable.softmax, input, dim, dtype)


@operation
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """x - log Σ exp(x) along `dim`, without overflow."""
    return _normalized(stable.log_softmax, input, dim, dtype)
