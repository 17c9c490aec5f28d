"""Primitives that move elements, and the sum that undoes broadcasting.

Axes are never negative here, and shapes hold no -1. A `key` is a tuple of ints, slices and Nones
that ends in `...`, so that NumPy returns an array even for one element.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..batching import (
    Operands,
    along_axes,
)
from ..dtypes import HALVES, Array, Shape, working_type
from ..primitive import Kind, Primitive, Variadic
from .kinds import move, reduction, view

Key = tuple[Any, ...]


def inverse_permutation(axes: Shape) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def along(axis: int, item: int | slice) -> Key:
    """The key that takes `item` along one axis."""
    return (slice(None),) * axis + (item, ...)


def part(x: Any, axis: int, start: int, stop: int | None) -> Any:
    """x[start:stop] along one axis, for a rule. A plain array needs no primitive."""
    key = along(axis, slice(start, stop))
    return x[key] if type(x) is np.ndarray else slice_(x, key=key)


def _permute_batch(op: Primitive, args: Operands, *, axes: Shape) -> Any:
    return op(args[0].value, axes=(0, *[axis + 1 for axis in axes]))


def _broadcast_batch(op: Primitive, args: Operands, *, shape: Shape) -> Any:
    return op(args[0].aligned(len(shape)), shape=(args[0].size, *shape))


def _broadcast(x: Array, *, shape: Shape) -> Array:
    """`np.broadcast_to`, which spends most of its time on working out the strides."""
    if type(x) is not np.ndarray or x.dtype.kind != "f" or not (x.flags.c_contiguous and x.size):
        return np.broadcast_to(x, shape)
    repeated: Array = np.ndarray(shape, x.dtype, x, 0, _strides(x.shape, x.itemsize, shape))
    repeated.flags.writeable = False
    return repeated


@functools.lru_cache(256)
def _strides(given: Shape, itemsize: int, shape: Shape) -> Shape:
    """Of a contiguous array, once it is broadcast."""
    whole = np.broadcast_to(np.broadcast_to(False, given), shape)  # or it raises
    steps = [itemsize * math.prod(given[i + 1 :]) * (n > 1) for i, n in enumerate(given)]
    return (0,) * (whole.ndim - len(given)) + tuple(steps)


reshape: Primitive = view(
    "reshape",
    lambda x, *, shape: x.reshape(shape),
    lambda g, _, _x, *, shape: reshape(g, shape=_x.shape),
)
permute: Primitive = view(
    "permute",
    lambda x, *, axes: x.transpose(axes),
    lambda g, _, _x, *, axes: permute(g, axes=inverse_permutation(axes)),
    batching=_permute_batch,
)
broadcast = view(
    "broadcast",
    _broadcast,
    lambda g, _, _x, *, shape: g,
    batching=_broadcast_batch,
)


RUN = 1024  # the most terms to add one after another: rounding errors grow with their number
_ONES = {np.dtype(each): np.ones(RUN, each) for each in (np.float32, np.float64)}


@functools.lru_cache(64)
def _as_product(shape: Shape, axes: Shape) -> tuple[int, bool, Shape] | None:
    """NumPy pays dearly for each short row of a sum. A product with ones has no such cost.

    If that will do: the number of terms, whether their axes lead, and the shape of the result.
    """
    if not 0 < len(axes) < len(shape):
        return None
    terms, leading = math.prod([shape[axis] for axis in axes]), axes[-1] == len(axes) - 1
    if not leading and (axes[0] != len(shape) - len(axes) or terms > RUN):
        return None
    return terms, leading, tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def _sum_of_rows(rows: Array) -> Any:
    ones, spare = _ONES[rows.dtype], len(rows) % 64
    if len(rows) <= RUN:
        return ones[: len(rows)].dot(rows)
    fewer = ones[:64].dot(rows[spare:].reshape(64, -1)).reshape(-1, rows.shape[1])
    return _sum_of_rows(fewer) + _sum_of_rows(rows[:spare])


def _adds_pairwise(x: Array, axes: Shape) -> bool:
    """Whether NumPy's own float32 sum is accurate.

    It halves a run of neighbours in memory again and again, but adds one run to the next, and
    such a total stops growing at 2²⁴ times its terms.
    """
    terms, run = math.prod([x.shape[axis] for axis in axes]), 1
    for axis in sorted(range(x.ndim), key=lambda axis: abs(x.strides[axis])):
        if x.shape[axis] > 1 and (axis not in axes or x.strides[axis] != run * x.itemsize):
            break
        run *= x.shape[axis]
    return terms <= RUN * run


def _sum(x: Array, *, axes: Shape) -> Any:
    """Sum over the sorted `axes`, which stay with size 1."""
    suited = x.size >= 512 and x.dtype in _ONES and x.flags.c_contiguous
    if suited and (found := _as_product(x.shape, axes)):
        terms, leading, shape = found
        if leading:
            return _sum_of_rows(x.reshape(terms, -1)).reshape(shape)
        return x.reshape(-1, terms).dot(_ONES[x.dtype][:terms]).reshape(shape)
    if x.size > 4096 and x.dtype == np.float32 and not _adds_pairwise(x, axes):
        return np.add.reduce(x, axes, np.float64, keepdims=True).astype(x.dtype)
    if HALVES and x.dtype in HALVES:  # in a backward pass on plain arrays
        return _sum(x.astype(np.float32), axes=axes).astype(x.dtype)
    return np.add.reduce(x, axes, x.dtype, keepdims=True)


sum_ = reduction("sum", _sum, lambda g, _, _x, *, axes: broadcast(g, shape=_x.shape))


@functools.lru_cache(256)
def _repeated_axes(full: Shape, shape: Shape) -> Shape:
    padded = (1,) * (len(full) - len(shape)) + shape
    return tuple([axis for axis, size in enumerate(full) if size != padded[axis]])


def unbroadcast(g: Any, shape: Shape) -> Any:
    """Sum a gradient over the axes along which an argument of this shape was repeated."""
    axes = _repeated_axes(g.shape, shape)
    if type(g) is np.ndarray:
        return (_sum(g, axes=axes) if axes else g).reshape(shape)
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
    out = np.array(x)
    out[key] = values
    return out


def _concat(*pieces: Array, axis: int) -> Array:
    """NumPy keeps the pieces' order in memory, which suits only images with their channels last.

    A cache of keys would keep that of its first piece for good.
    """
    out = np.concatenate(pieces, axis)
    is_fit = out.flags.c_contiguous or (out.shape[1] > 1 and out.strides[1] == out.itemsize)
    return out if is_fit else np.ascontiguousarray(out)


def _split(g: Any, _: Any, *_pieces: Any, axis: int) -> list[Any]:
    edges = itertools.accumulate([piece.shape[axis] for piece in _pieces], initial=0)
    return [part(g, axis, start, stop) for start, stop in itertools.pairwise(edges)]


def _slice_batch(op: Primitive, args: Operands, *, key: Key, **params: Any) -> Any:
    """`slice`, `unslice` and `put_slice`. The last two broadcast what they write."""
    values = [arg.expanded() for arg in args]
    if op is not slice_:
        whole = params.get("shape", args[0].shape)
        values[-1] = args[-1].expanded(np.broadcast_to(0, whole)[key].shape)
    if params:
        params["shape"] = (args[0].size, *params["shape"])
    return op(*values, key=(slice(None), *key), **params)


slice_: Primitive = view(
    "slice",
    lambda x, *, key: x[key],
    lambda g, _, _x, *, key: unslice(g, key=key, shape=_x.shape),
    batching=_slice_batch,
)
unslice: Primitive = move(
    "unslice", _unslice, lambda g, _, _x, *, key, shape: slice_(g, key=key), batching=_slice_batch
)
put_slice: Primitive = move(
    "put_slice",
    _put_slice,
    lambda g, _, _x, _values, *, key: put_slice(g, 0, key=key),
    lambda g, _, _x, _values, *, key: slice_(g, key=key),
    batching=_slice_batch,
)
concat = Variadic(
    "concat",
    _concat,
    _split,
    kind=Kind.MOVE,
    batching=along_axes,
)

# Sliding windows over the last len(size) axes


def _windows(
    x: Array, *, size: Shape, stride: Shape, dilation: Shape, writes: bool = False
) -> Array:
    """(..., H, W) -> (..., OH, OW, KH, KW): out[y, x, i, j] = in[y·s + i·d, x·s + j·d]."""
    lead = x.ndim - len(size)
    axes = list(zip(x.shape[lead:], x.strides[lead:], size, stride, dilation, strict=True))
    counts = [(length - d * (k - 1) - 1) // s + 1 for length, _, k, s, d in axes]
    between = [step * s for _, step, _, s, _ in axes]
    within = [step * d for _, step, _, _, d in axes]
    shape, strides = (*x.shape[:lead], *counts, *size), (*x.strides[:lead], *between, *within)
    return as_strided(x, shape, strides, writeable=writes)


def disjoint_parts(counts: Shape, size: Shape) -> Iterator[Key]:
    """Keys that cut windows (..., *counts, *size) into few parts, none of which has a place twice.

    Along each axis, a part is one tap of all windows, or if those are fewer, one whole window.
    """
    every, axes = slice(None), []
    for count, taps in zip(counts, size, strict=True):
        by_taps = [(every, tap) for tap in range(taps)]
        axes.append(by_taps if taps <= count else [(each, every) for each in range(count)])
    for pairs in itertools.product(*axes):
        yield (*[window for window, _ in pairs], *[tap for _, tap in pairs])


def add_windows(out: Array, x: Array, stride: Shape, dilation: Shape) -> None:
    """Add windows (..., OH, OW, KH, KW) to the places that they came from, from the corner on."""
    counts, size = x.shape[out.ndim - len(stride) : out.ndim], x.shape[out.ndim :]
    places = _windows(out, size=size, stride=stride, dilation=dilation, writes=True)
    used: Key = (..., *map(slice, counts + size))
    places = places[used]
    for key in disjoint_parts(counts, size):
        part = places[(..., *key)]
        part += x[(..., *key)]


def _unwindows(x: Array, *, shape: Shape, stride: Shape, dilation: Shape) -> Array:
    """Add windows (..., OH, OW, KH, KW) back into the places of `shape` that they came from."""
    corner: Key = (..., *[0] * len(stride))
    out: Array = np.zeros_like(x[corner], working_type(x.dtype), shape=shape)  # laid out as x is
    add_windows(out, x, stride, dilation)
    return out.astype(x.dtype, copy=False)


windows = view(
    "windows",
    _windows,
    lambda g, _, _x, *, size, **steps: unwindows(g, shape=_x.shape, **steps),
)
unwindows: Primitive = Primitive(
    "unwindows",
    _unwindows,
    lambda g, _, _x, *, shape, **steps: windows(g, size=_x.shape[len(shape) :], **steps),
    batching=along_axes,
)
