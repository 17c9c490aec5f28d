"""Max pooling over the last len(size) axes, as `windows` has them. The first maximum wins.

The twins reduce over all the windows at once. That is slow in NumPy, as windows are short, so
the forwards go through the places of a window, and take each from all the windows at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..dtypes import Array, Shape
from ..primitive import Primitive
from .elementwise import eq, ne, where
from .reduce import max_, min_
from .shape import Key, reshape, sum_, unwindows, windows


def _places(counts: Shape, size: Shape, stride: Shape, dilation: Shape) -> Iterator[Key]:
    """For each place in a window, the key that takes it from every window."""
    for offsets in np.ndindex(size):
        axes = zip(offsets, counts[-len(size) :], stride, dilation, strict=True)
        yield (..., *[slice(i * d, i * d + count * s, s) for i, count, s, d in axes])


def _max_pool(x: Array, **layout: Shape) -> Array:
    first, *rest = _places(windows(x, **layout).shape[: x.ndim], **layout)
    out = x[first].copy(order="K")
    for place in rest:
        np.maximum(out, x[place], out=out)
    return out


def _max_unpool(g: Array, x: Array, out: Array, **layout: Shape) -> Array:
    """Zeros like x, with each element of g added where its window has its first maximum."""
    result, unsent, aligned = np.zeros_like(x), np.ones_like(out, bool), np.empty_like(out)
    aligned[...] = g
    has_nan = np.isnan(out).any()
    for place in _places(out.shape, **layout):
        wins = x[place] == out
        if has_nan:
            wins |= np.isnan(x[place])
        wins &= unsent
        unsent ^= wins
        result[place] += where(wins, aligned, 0)
    return result


def _over_windows(reduction: Primitive, x: Any, size: Shape) -> Any:
    lead = x.ndim - len(size)
    return reshape(reduction(x, axes=tuple(range(lead, x.ndim))), shape=x.shape[:lead])


def _for_windows(x: Any, size: Shape) -> Any:
    """One number for each window, in a shape that broadcasts against the windows."""
    return reshape(x, shape=x.shape + (1,) * len(size))


def _first_maxima(x: Any, out: Any, *, size: Shape, **steps: Shape) -> Any:
    """A mask over the windows of x, true once in each."""
    each = windows(x, size=size, **steps)
    order = np.arange(math.prod(size), dtype=np.float32).reshape(size)
    wins = eq(each, _for_windows(out, size)) | ne(each, each)  # a NaN wins
    first = _over_windows(min_, where(wins, order, order.size), size)
    return eq(order, _for_windows(first, size))


def _max_pool_twin(x: Any, **layout: Shape) -> Any:
    return _over_windows(max_, windows(x, **layout), layout["size"])


def _max_unpool_twin(g: Any, x: Any, out: Any, *, size: Shape, **steps: Shape) -> Any:
    spread = where(_first_maxima(x, out, size=size, **steps), _for_windows(g, size), 0)
    return unwindows(spread, shape=x.shape, **steps)


def _max_unpool_by_gradient(h: Any, _: Any, _g: Any, x: Any, out: Any, **layout: Shape) -> Any:
    chosen = where(_first_maxima(x, out, **layout), windows(h, **layout), 0)
    return _over_windows(sum_, chosen, layout["size"])


max_unpool = Primitive("max_unpool", _max_unpool, _max_unpool_by_gradient, twin=_max_unpool_twin)
max_pool = Primitive(
    "max_pool",
    _max_pool,
    lambda g, out, x, **layout: max_unpool(g, x, out, **layout),
    twin=_max_pool_twin,
)
