"""Max pooling over the last len(size) axes, as `windows` has them. The first maximum wins.

A NaN wins over any number, and as in PyTorch the last one does. `border` says how many leading
places of each axis are padding, which holds -∞ but must lose to an element that is -∞ too.

The twins reduce over all the windows at once. That is slow in NumPy, as windows are short, so
the forwards go through the places of a window, and take each from all the windows at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..batching import (
    along_axes,
)
from ..dtypes import Array, Shape
from ..primitive import Primitive
from .elementwise import absolute, eq, ne, where
from .kinds import reduction
from .reduce import max_, min_
from .shape import Key, reshape, sum_, unwindows, windows


def _places(counts: Shape, size: Shape, stride: Shape, dilation: Shape) -> Iterator[Key]:
    """For each place in a window, the key that takes it from every window."""
    for offsets in np.ndindex(size):
        axes = zip(offsets, counts[-len(size) :], stride, dilation, strict=True)
        yield (..., *[slice(i * d, i * d + count * s, s) for i, count, s, d in axes])


def _max_pool(x: Array, *, border: Shape, **layout: Shape) -> Array:
    first, *rest = _places(windows(x, **layout).shape[: x.ndim], **layout)
    out = x[first].copy(order="K")
    for place in rest:
        np.maximum(out, x[place], out=out)
    return out


def _elements(shape: Shape, border: Shape) -> Array:
    """A mask over the pooled axes, false in the border."""
    mask = np.zeros(shape[-len(border) :], bool)
    mask[tuple(slice(width, None) for width in border)] = True
    return mask


def _max_unpool(g: Array, x: Array, out: Array, *, border: Shape, **layout: Shape) -> Any:
    """Zeros like x, with each element of g added where its window has its winner."""
    if not (out > -np.inf).all():  # NaN and -∞ are rare, and are left to the slow way
        return _max_unpool_twin(g, x, out, border=border, **layout)
    result, unsent, aligned = np.zeros_like(x), np.ones_like(out, bool), np.empty_like(out)
    aligned[...] = g
    for place in _places(out.shape, **layout):
        wins = x[place] == out
        wins &= unsent
        unsent ^= wins
        result[place] += where(wins, aligned, 0)
    return result


def _windows(x: Any, *, size: Shape, **steps: Shape) -> Any:
    """One window over all of x is a reshape, which stays the same when the size of x changes."""
    if x.shape[-len(size) :] == size:
        return reshape(x, shape=x.shape[: -len(size)] + (1,) * len(size) + size)
    return windows(x, size=size, **steps)


def _over_windows(op: Primitive, x: Any, size: Shape) -> Any:
    lead = x.ndim - len(size)
    return reshape(op(x, axes=tuple(range(lead, x.ndim))), shape=x.shape[:lead])


def _for_windows(x: Any, size: Shape) -> Any:
    """One number for each window, in a shape that broadcasts against the windows."""
    return reshape(x, shape=x.shape + (1,) * len(size))


def _winners(x: Any, out: Any, *, border: Shape, size: Shape, **steps: Shape) -> Any:
    """A mask over the windows of x, true at the winner of each."""
    each = _windows(x, size=size, **steps)
    order = np.arange(math.prod(size), dtype=np.int32).reshape(size)
    wins = eq(each, _for_windows(out, size))
    if any(border):
        wins &= windows(_elements(x.shape, border), size=size, **steps)
    # In a window with a NaN, `out` is one too, and equals nothing.
    ranks = where(ne(each, each), -order, where(wins, order, order.size))
    return eq(order, absolute(min_(ranks, axes=tuple(range(out.ndim, each.ndim)))))


def _max_pool_twin(x: Any, *, border: Shape, **layout: Shape) -> Any:
    return _over_windows(max_, _windows(x, **layout), layout["size"])


def _max_unpool_twin(g: Any, x: Any, out: Any, *, border: Shape, **layout: Shape) -> Any:
    chosen = _winners(x, out, border=border, **layout)
    size = layout.pop("size")
    spread = where(chosen, _for_windows(g, size), 0)
    if x.shape[-len(size) :] == size:
        return reshape(spread, shape=x.shape)
    return unwindows(spread, shape=x.shape, **layout)


def _max_unpool_by_gradient(
    h: Any, _: Any, _g: Any, x: Any, out: Any, *, border: Shape, **layout: Shape
) -> Any:
    chosen = where(_winners(x, out, border=border, **layout), windows(h, **layout), 0)
    return _over_windows(sum_, chosen, layout["size"])


max_unpool = Primitive(
    "max_unpool", _max_unpool, _max_unpool_by_gradient, twin=_max_unpool_twin, batching=along_axes
)
max_pool = reduction(
    "max_pool",
    _max_pool,
    lambda g, out, x, **layout: max_unpool(g, x, out, **layout),
    twin=_max_pool_twin,
)
