"""Primitives whose addresses are data: integer arrays that pick positions along one axis.

With x of shape (*before, n, *after), `take` gives (*before, *index.shape, *after). Every index
that reaches them is in [0, n), which `check_index` sees to: it alone may raise.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..batching import (
    Operand,
    Operands,
    folded,
    moved,
    unfolded,
)
from ..dtypes import Array, Shape, working_type
from ..primitive import Primitive, Value
from .elementwise import eq, where
from .kinds import elementwise, move
from .shape import reshape

ADDRESSES = 1 << 15  # that are spelled out at a time, so that they stay in the cache


def outside(index: Array, low: int, high: int) -> Any:
    if low == 0 and index.itemsize == 8:  # a negative index wraps round to a huge one
        return index.view(np.uint64) >= high
    return (index < low) | (index >= high)


def _check_index(
    index: Array, *, low: int, high: int, message: str, error: type[Exception] = IndexError
) -> Array:
    """The index itself, if it is all in [low, high). `message` has {} for the first that is not."""
    if np.count_nonzero(is_bad := outside(index, low, high)):
        raise error(message.format(index[is_bad].flat[0]))
    return index.view()


def _are_distinct(places: Array, size: int) -> bool:
    """False also if that would take long to see."""
    if not np.count_nonzero(places[1:] <= places[:-1]):
        return True
    return len(places) <= size < 8 * len(places) and np.bincount(places).max() == 1


def add_into(out: Array, values: Array, index: Array, axis: int) -> None:
    """Add each value at its index along `axis` of a contiguous array."""
    if axis == 0 and out.ndim > 1 and _are_distinct(places := index.reshape(-1), len(out)):
        out[places] += values.reshape(len(places), *out.shape[1:])
    else:
        _add_in_turn(out, values, index, axis)


def _add_in_turn(out: Array, values: Array, index: Array, axis: int) -> None:
    if out.ndim == 1:
        np.add.at(out, index.reshape(-1), values.reshape(-1))
        return
    outer, inner = math.prod(out.shape[:axis]), math.prod(out.shape[axis + 1 :])
    # np.add.at is quick only in one dimension, so spell out the address of every element.
    rows = (np.arange(outer)[:, None] * out.shape[axis] + index.reshape(-1)).reshape(-1, 1)
    flat, values = out.reshape(-1), values.reshape(len(rows), inner)
    step = max(1, ADDRESSES // max(1, inner))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        places = block if inner == 1 else block * inner + np.arange(inner)
        np.add.at(flat, places.reshape(-1), values[start : start + step].reshape(-1))


def _put_add(values: Array, index: Array, *, axis: int, size: int) -> Array:
    """Zeros with `size` places along `axis`, to which each value is added at its index."""
    shape = (*values.shape[:axis], size, *values.shape[axis + index.ndim :])
    if axis == 0 and _are_distinct(index.reshape(-1), size):
        (out := np.zeros(shape, values.dtype))[index] = values
        return out
    out = np.zeros(shape, working_type(values.dtype))
    _add_in_turn(out, values.astype(out.dtype, copy=False), index, axis)
    return out.astype(values.dtype, copy=False)


def _put(x: Array, values: Any, index: Array, *, axis: int) -> Any:
    """x with `values` at the index. Of several writes to one place, the last stays."""
    out: Any = x.copy()
    out[(*[slice(None)] * axis, index)] = values
    return out


def _put_extreme(x: Array, values: Array, index: Array, *, combine: str) -> Array:
    """Each element of a vector, or the "maximum" or "minimum" of it and the values at its index."""
    out = x.copy()
    getattr(np, combine).at(out, index.reshape(-1), values.reshape(-1))
    return out


def _put_by_values(g: Any, _: Any, _x: Any, _values: Any, index: Any, *, axis: int) -> Any:
    """Only a write that survived has an effect. Find those by writing serial numbers."""
    serial = np.arange(math.prod(index.shape)).reshape(index.shape)
    last = take(put(np.zeros(g.shape[axis], np.int64), serial, index, axis=0), index, axis=0)
    shape: Shape = index.shape + (1,) * (g.ndim - axis - 1)
    return where(reshape(eq(last, serial), shape=shape), take(g, index, axis=axis), 0)


def addresses(shape: Shape, axis: int, index: Any) -> Any:
    """Positions in a flattened array: `index` along `axis`, each element's own along the rest."""
    counts = (*index.shape[:axis], 1, *index.shape[axis + 1 :])
    starts = (_few_starts if math.prod(counts) <= 1024 else _starts)(shape, counts)
    stride = math.prod(shape[axis + 1 :])
    return (index if stride == 1 else index * stride) + starts


def _starts(shape: Shape, counts: Shape) -> Array:
    """The flat positions of the corner of `shape` that has these sizes."""
    starts = np.zeros((), np.int64)
    for size, count in zip(shape, counts, strict=True):
        starts = starts[..., None] * size + np.arange(count)
    return starts


_few_starts = functools.lru_cache(64)(_starts)


def _pick(x: Any, index: Any, *, axis: int) -> Any:
    """out[i, j] = x[i, index[i, j]] for axis 1, and likewise for others."""
    return take(reshape(x, shape=(math.prod(x.shape),)), addresses(x.shape, axis, index), axis=0)


def _pick_by_input(g: Any, _: Any, _x: Any, index: Any, *, axis: int) -> Any:
    flat = put_add(g, addresses(_x.shape, axis, index), axis=0, size=math.prod(_x.shape))
    return reshape(flat, shape=_x.shape)


def _take(x: Array, index: Array, *, axis: int) -> Array:
    if x.flags.c_contiguous:  # NumPy's `take` is quicker, but would copy all of any other
        return np.asarray(x.take(index, axis))
    key: Any = (*[slice(None)] * axis, index, ...)
    return np.asarray(x[key], order="C")


def _in_batch(index: Operand, length: int) -> Any:
    """Each example's indices, counted from its own start in the examples laid end to end."""
    starts = np.arange(index.size).reshape(index.size, *[1] * len(index.shape)) * length
    return Value(starts) + index.value


def _take_batch(op: Primitive, args: Operands, *, axis: int) -> Any:
    x, index = args
    if not index.batched:
        return op(x.value, index.value, axis=axis + 1)
    if not x.batched:
        return moved(op(x.value, index.value, axis=axis), axis, 0)
    return moved(op(folded(x.value, axis), _in_batch(index, x.shape[axis]), axis=axis), axis, 0)


def _put_add_batch(op: Primitive, args: Operands, *, axis: int, size: int) -> Any:
    values, index = args
    spread = moved(values.expanded(), 0, axis)
    total = op(spread, _in_batch(index, size), axis=axis, size=index.size * size)
    return unfolded(total, axis, index.size, size)


def _put_batch(op: Primitive, args: Operands, *, axis: int) -> Any:
    x, values, index = args
    length, new = x.shape[axis], values.value
    if type(new) is Value:
        shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
        new = moved(values.expanded(shape), 0, axis)
    result = op(folded(x.expanded(), axis), new, _in_batch(index, length), axis=axis)
    return unfolded(result, axis, x.size, length)


check_index = elementwise("check_index", _check_index, may_raise=True)
take = move(
    "take",
    _take,
    lambda g, _, _x, index, *, axis: put_add(g, index, axis=axis, size=_x.shape[axis]),
    batching=_take_batch,
)
pick = move("pick", _pick, _pick_by_input, twin=_pick)
put_add: Primitive = Primitive(
    "put_add",
    _put_add,
    lambda g, _, _values, index, *, axis, size: take(g, index, axis=axis),
    batching=_put_add_batch,
)
# Not a move, which would leave halves as bits that machine code compares as integers.
put_extreme = Primitive("put_extreme", _put_extreme)  # `scatter_reduce` gives it no histories
put: Primitive = move(
    "put",
    _put,
    lambda g, _, _x, _values, index, *, axis: put(g, 0, index, axis=axis),
    _put_by_values,
    batching=_put_batch,
)
