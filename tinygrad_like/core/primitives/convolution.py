"""Two-dimensional convolution and its two gradients, which are each other's derivatives.

    conv(x, w)[n, o, y, x] = Σ w[o, c, i, j] · padded x[n, c, y·s + i·d, x·s + j·d]

x is (N, C, H, W), w is (O, C / groups, KH, KW), and the result and its gradient g are
(N, O, OH, OW). Each is a matrix product with the windows of x laid out as columns. In memory the
batch comes last: NumPy is quick only along long runs, and a row of all the images is one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..batching import (
    Operands,
    folded,
    one_by_one,
    unfolded,
)
from ..dtypes import Array, Shape
from ..primitive import Primitive
from .kinds import product
from .shape import add_windows, windows

BAND = 1 << 17  # elements of columns made at a time, so that they are used while in the cache


def _batch_last(x: Array) -> Array:
    return x.transpose(1, 2, 3, 0)


def _batch_first(x: Array) -> Array:
    return x.transpose(3, 0, 1, 2)


def _grouped(x: Array, groups: int) -> Array:
    """(C, ...) -> (groups, C / groups, all the rest)."""
    return x.reshape(groups, len(x) // groups, math.prod(x.shape[1:]))


def _padded_zeros(shape: Shape, padding: Shape, like: Array) -> tuple[Array, Array]:
    """Zeros for images of `shape` with a border, and the part inside it. Both are (N, C, H, W)."""
    (n, c, h, w), (top, left) = shape, padding
    whole = _batch_first(np.zeros((c, h + 2 * top, w + 2 * left, n), like.dtype))
    return whole, whole[:, :, top : top + h, left : left + w]


def _patches(x: Array, size: Shape, stride: Shape, padding: Shape, dilation: Shape) -> Array:
    """The windows of x, as a view (C, KH, KW, OH, OW, N)."""
    whole, inside = _padded_zeros(x.shape, padding, x)
    inside[...] = x
    patches: Array = windows(whole, size=size, stride=stride, dilation=dilation)
    return patches.transpose(1, 4, 5, 2, 3, 0)


def _bands(shape: Shape) -> Iterator[slice]:
    """Ranges of output rows, for patches of this shape."""
    height = shape[3]
    step = max(1, BAND * height // max(1, math.prod(shape)))
    return (slice(start, min(start + step, height)) for start in range(0, height, step))


def _columns(patches: Array, rows: slice, groups: int) -> Array:
    """A copy (groups, C / groups · KH · KW, rows · OW · N)."""
    band = patches[:, :, :, rows]
    return band.reshape(groups, math.prod(band.shape[:3]) // groups, math.prod(band.shape[3:]))


def _conv(
    x: Array, w: Array, *, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Array:
    patches, filters = _patches(x, w.shape[2:], stride, padding, dilation), _grouped(w, groups)
    out = np.empty((len(w), *patches.shape[3:]), x.dtype)
    for rows in _bands(patches.shape):
        np.matmul(filters, _columns(patches, rows, groups), out=_grouped(out[:, rows], groups))
    return _batch_first(out)


def _conv_weight_grad(
    x: Array, g: Array, *, size: Shape, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Array:
    """The gradient of w. `size` is (KH, KW)."""
    patches, g = _patches(x, size, stride, padding, dilation), np.ascontiguousarray(_batch_last(g))
    out = np.zeros((len(g), x.shape[1] // groups, *size), x.dtype)
    total = _grouped(out, groups)
    for rows in _bands(patches.shape):
        total += _grouped(g[:, rows], groups) @ _columns(patches, rows, groups).mT
    return out


def _conv_input_grad(
    g: Array, w: Array, *, size: Shape, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Array:
    """The gradient of x. `size` is (H, W)."""
    channels = w.shape[1] * groups
    whole, inside = _padded_zeros((len(g), channels, *size), padding, g)
    g, filters = np.ascontiguousarray(_batch_last(g)), _grouped(w, groups).mT
    for rows in _bands((channels, *w.shape[2:], *g.shape[1:])):
        band = g[:, rows]
        columns = (filters @ _grouped(band, groups)).reshape(
            channels, *w.shape[2:], *band.shape[1:]
        )
        below = whole[:, :, rows.start * stride[0] :]
        add_windows(below, columns.transpose(5, 0, 3, 4, 1, 2), stride, dilation)
    return inside


def _as_groups(axes: Shape, op: Primitive, args: Operands, *, groups: int, **layout: Any) -> Any:
    """A batch, with each example as a group. `axes` has the channels of operands and result."""
    size = args[0].size
    if not size:
        return one_by_one(op, args)
    joined = [folded(arg.expanded(), axis) for arg, axis in zip(args, axes, strict=False)]
    result = op(*joined, groups=groups * size, **layout)
    return unfolded(result, axes[2], size, result.shape[axes[2]] // size)


def _terms(g: Any, w: Any) -> int:
    """Each element of a convolution's result takes one filter."""
    return math.prod(g.shape) * math.prod(w.shape[1:])


conv: Primitive = product(
    "conv",
    _conv,
    lambda g, _, _x, w, **layout: conv_input_grad(g, w, size=_x.shape[2:], **layout),
    lambda g, _, x, _w, **layout: conv_weight_grad(x, g, size=_w.shape[2:], **layout),
    batching=partial(_as_groups, (1, 0, 1)),
    terms=lambda out, _, w: _terms(out, w),
)
conv_input_grad: Primitive = product(
    "conv_input_grad",
    _conv_input_grad,
    lambda h, _, _g, w, *, size, **layout: conv(h, w, **layout),
    lambda h, _, g, _w, *, size, **layout: conv_weight_grad(h, g, size=_w.shape[2:], **layout),
    batching=partial(_as_groups, (1, 0, 1)),
    terms=lambda _, g, w: _terms(g, w),
)
conv_weight_grad: Primitive = product(
    "conv_weight_grad",
    _conv_weight_grad,
    lambda h, _, _x, g, *, size, **layout: conv_input_grad(g, h, size=_x.shape[2:], **layout),
    lambda h, _, x, _g, *, size, **layout: conv(x, h, **layout),
    batching=partial(_as_groups, (1, 1, 0)),
    terms=lambda out, _, g: _terms(g, out),
)
