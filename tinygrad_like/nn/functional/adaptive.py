"""Pooling to a given size. The input is (N, C, *size) or (C, *size)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.primitives.index import take
from ...core.primitives.pooling import max_pool
from ...core.tensor import Tensor, apply, wrap
from ...ops._calls import operation
from ._checks import Sizes, per_axis
from .pooling import check_input

Wanted = int | Sequence[int | None]


def _output_size(name: str, dims: int, x: Tensor, output_size: Any) -> Shape:
    check_input(name, dims, x)
    size = x._shape[-dims:]
    if isinstance(output_size, Sequence) and len(output_size) == dims:
        output_size = [n if new is None else new for n, new in zip(size, output_size, strict=True)]
    return per_axis(name, "output_size", output_size, dims, 0)


def averaged(dims: int, x: Tensor, output_size: Any) -> Tensor:
    """One axis at a time."""
    wanted = _output_size(f"adaptive_avg_pool{dims}d", dims, x, output_size)
    for axis in range(-1, -dims - 1, -1):
        each, sizes = _windows(x.movedim(axis, -1), wanted[axis], 0)
        x = (each.mean(-1) if sizes is None else each.sum(-1) / wrap(sizes)).movedim(-1, axis)
    return x.clone()


def _largest(dims: int, x: Tensor, output_size: Any, return_indices: bool) -> Any:
    """One axis at a time, and the last first: so the first maximum in reading order wins."""
    wanted, size = _output_size(f"adaptive_max_pool{dims}d", dims, x, output_size), x._shape[-dims:]
    places = None
    if return_indices:
        places = wrap(np.arange(math.prod(size)).reshape(size)).expand(x._shape)
    for axis in range(-1, -dims - 1, -1):
        each, _ = _windows(x.movedim(axis, -1), wanted[axis], -math.inf)
        layout = {"size": each._shape[-1:], "stride": (1,), "dilation": (1,), "border": (0,)}
        x = apply(max_pool, each, **layout).squeeze(-1).movedim(-1, axis)
        if places is not None:
            places, _ = _windows(places.movedim(axis, -1), wanted[axis], 0)
            places = places.gather(-1, each.argmax(-1, keepdim=True)).squeeze(-1).movedim(-1, axis)
    return x.clone() if places is None else (x.clone(), places.clone())


def _windows(x: Tensor, count: int, filling: float) -> tuple[Tensor, Array | None]:
    """`count` windows along the last axis, filled up to the longest; and their sizes, if uneven."""
    length = x._shape[-1]
    if count and length % count == 0:
        return x.unflatten(-1, (count, length // count)), None
    edges = np.arange(count + 1)[:, None] * length
    starts, stops = edges[:-1] // max(count, 1), -(-edges[1:] // max(count, 1))
    places = starts + np.arange((stops - starts).max(initial=1))
    each = apply(take, x, np.minimum(places, length - 1), axis=x.ndim - 1)
    return each.where(wrap(places < stops), filling), (places < stops).sum(-1)


@operation
def adaptive_avg_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """`adaptive_avg_pool2d`, for (N, C, L)."""
    return averaged(1, input, output_size)


@operation
def adaptive_avg_pool2d(input: Tensor, output_size: Wanted) -> Tensor:
    """Means over windows chosen to give `output_size`, in which None keeps the input's size.

    Of n windows along a length L, window i covers ⌊i·L/n⌋ up to ⌈(i + 1)·L/n⌉.
    """
    return averaged(2, input, output_size)


@operation
def adaptive_avg_pool3d(input: Tensor, output_size: Wanted) -> Tensor:
    """`adaptive_avg_pool2d`, for (N, C, D, H, W)."""
    return averaged(3, input, output_size)


@operation
def adaptive_max_pool1d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d`, for (N, C, L)."""
    return _largest(1, input, output_size, return_indices)


@operation
def adaptive_max_pool2d(input: Tensor, output_size: Wanted, return_indices: bool = False) -> Any:
    """Maxima of the windows of `adaptive_avg_pool2d`: (N, C, H, W) to (N, C, *output_size)."""
    return _largest(2, input, output_size, return_indices)


@operation
def adaptive_max_pool3d(input: Tensor, output_size: Wanted, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d`, for (N, C, D, H, W)."""
    return _largest(3, input, output_size, return_indices)
