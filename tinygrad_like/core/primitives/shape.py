"""Primitives that move elements, and the sum that undoes broadcasting.

Axes are never negative here, and shapes hold no -1. A `key` is a tuple of ints, slices and Nones
that ends in `...`, so that NumPy returns an array even for one element.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..dtypes import Array, Shape
from ..primitive import Primitive, Variadic

Key = tuple[Any, ...]


def inverse_permutation(axes: Shape) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def along(axis: int, item: int | slice) -> Key:
    """The key that takes `item` along one axis."""
    return (*[slice(None)] * axis, item, ...)


reshape: Primitive = Primitive(
    "reshape",
    lambda x, *, shape: x.reshape(shape),
    lambda g, _, _x, *, shape: reshape(g, shape=_x.shape),
)
permute: Primitive = Primitive(
    "permute",
    lambda x, *, axes: x.transpose(axes),
    lambda g, _, _x, *, axes: permute(g, axes=inverse_permutation(axes)),
)
broadcast = Primitive(
    "broadcast", lambda x, *, shape: np.broadcast_to(x, shape), lambda g, _, _x, *, shape: g
)


def _sum(x: Array, *, axes: Shape) -> Any:
    """Sum over the sorted `axes`, which stay with size 1."""
    count = len(axes)
    if x.size >= 512 and x.dtype.kind == "f" and x.flags.c_contiguous and 0 < count < x.ndim:
        # NumPy pays dearly for each short row. A product with ones has no such cost.
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        terms = x.size // math.prod(shape)
        if axes[-1] == count - 1 and terms <= 65536:
            return (np.ones(terms, x.dtype) @ x.reshape(terms, -1)).reshape(shape)
        if axes[0] == x.ndim - count and terms <= 1024:
            return (x.reshape(-1, terms) @ np.ones(terms, x.dtype)).reshape(shape)
    return np.add.reduce(x, axes, x.dtype, keepdims=True)


sum_ = Primitive("sum", _sum, lambda g, _, _x, *, axes: broadcast(g, shape=_x.shape))


def unbroadcast(g: Any, shape: Shape) -> Any:
    """Sum a gradient over the axes along which an argument of this shape was repeated."""
    padded = (1,) * (g.ndim - len(shape)) + shape
    axes = tuple([axis for axis, size in enumerate(g.shape) if size != padded[axis]])
    if axes:
        g = sum_(g, axes=axes)
    return g if g.shape == shape else reshape(g, shape=shape)


# Slices


def _unslice(x: Array, *, key: Key, shape: Shape) -> Array:
    """Zeros of `shape`, with x at `key`. This is also how to pad."""
    out = np.zeros(shape, x.dtype)
    out[key] = x
    return out


def _put_slice(x: Array, values: Any, *, key: Key) -> Array:
    out = x.copy(order="K")
    out[key] = values
    return out


def _split(g: Any, _: Any, *_pieces: Any, axis: int) -> list[Any]:
    edges = itertools.accumulate((piece.shape[axis] for piece in _pieces), initial=0)
    return [slice_(g, key=along(axis, slice(*pair))) for pair in itertools.pairwise(edges)]


slice_ = Primitive(
    "slice",
    lambda x, *, key: x[key],
    lambda g, _, _x, *, key: unslice(g, key=key, shape=_x.shape),
)
unslice: Primitive = Primitive(
    "unslice", _unslice, lambda g, _, _x, *, key, shape: slice_(g, key=key)
)
put_slice: Primitive = Primitive(
    "put_slice",
    _put_slice,
    lambda g, _, _x, _values, *, key: put_slice(g, 0, key=key),
    lambda g, _, _x, _values, *, key: slice_(g, key=key),
)
concat = Variadic("concat", lambda *pieces, axis: np.concatenate(pieces, axis), _split)

# Sliding windows over the last len(size) axes


def _windows(x: Array, *, size: Shape, stride: Shape, dilation: Shape) -> Array:
    """(..., H, W) -> (..., OH, OW, KH, KW): out[y, x, i, j] = in[y·s + i·d, x·s + j·d]."""
    lead = x.ndim - len(size)
    axes = list(zip(x.shape[lead:], x.strides[lead:], size, stride, dilation, strict=True))
    counts = [(length - d * (k - 1) - 1) // s + 1 for length, _, k, s, d in axes]
    between = [step * s for _, step, _, s, _ in axes]
    within = [step * d for _, step, _, _, d in axes]
    shape, strides = (*x.shape[:lead], *counts, *size), (*x.strides[:lead], *between, *within)
    return as_strided(x, shape, strides, writeable=False)


def _unwindows(x: Array, *, shape: Shape, stride: Shape, dilation: Shape) -> Array:
    """Add windows (..., OH, OW, KH, KW) back into the places of `shape` that they came from."""
    counts, size = x.shape[len(shape) - len(stride) : len(shape)], x.shape[len(shape) :]
    corner: Key = (..., *[0] * len(size))
    out: Array = np.zeros_like(x[corner], shape=shape)  # laid out in memory as x is
    for offsets in np.ndindex(*size):
        axes = zip(offsets, counts, stride, dilation, strict=True)
        places = [slice(i * d, i * d + count * s, s) for i, count, s, d in axes]
        target: Key = (..., *places)
        source: Key = (..., *offsets)
        out[target] += x[source]
    return out


windows = Primitive(
    "windows",
    _windows,
    lambda g, _, _x, *, size, **steps: unwindows(g, shape=_x.shape, **steps),
)
unwindows: Primitive = Primitive(
    "unwindows",
    _unwindows,
    lambda g, _, _x, *, shape, **steps: windows(g, size=_x.shape[len(shape) :], **steps),
)
