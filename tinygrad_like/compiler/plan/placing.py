"""Primitives that put elements in other places: joins, pads, windows and indices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.primitives.shape import Key, along, disjoint_parts
from .expressions import INT64, Lazy, allocate, cast
from .statements import Statements, filled

CHANNELS_LAST = (0, 2, 3, 1)


def concat(out: Statements, pieces: list[Lazy], axis: int, shape: Shape) -> Lazy:
    whole = allocate(shape, pieces[0].dtype, max(pieces, key=lambda piece: piece.size).order())
    whole.access.buffer.pieces = True
    start = 0
    for piece in pieces:
        out.assign(whole.slice(along(axis, slice(start, start + piece.shape[axis]))), piece)
        start += piece.shape[axis]
    return whole


def pad(out: Statements, x: Lazy, borders: Sequence[tuple[int, int]], order: Sequence[int]) -> Lazy:
    """x with so many zeros before and after it along each axis."""
    pairs = list(zip(x.shape, borders, strict=True))
    whole = allocate(tuple(size + sum(border) for size, border in pairs), x.dtype, order)
    inside = [slice(before, before + size) for size, (before, _) in pairs]
    out.assign(whole.slice(tuple(inside)), x)
    for axis, middle in enumerate(inside):
        for side in (slice(middle.start), slice(middle.stop, None)):
            out.assign(whole.slice((*inside[:axis], side)), filled((), 0, x.dtype))
    return whole


def padded_image(out: Statements, x: Lazy, borders: list[tuple[int, int]]) -> Lazy:
    """x stored with its channels last, and with borders of zeros around each image.

    It may be a part of an earlier copy that has wider borders.
    """
    copies: list[tuple[Array, Lazy]] = out.copies.setdefault(x.expr, [])
    if x.is_stored and (x.shape[1] == 1 or x.access.strides[1] == 1):
        copies = copies or [(np.zeros((2, 2), int), x)]
    for widths, padded in copies:
        if (widths >= borders).all():
            pairs = zip((widths - borders).tolist(), padded.shape[2:], strict=True)
            inside = [slice(before, size - after) for (before, after), size in pairs]
            return padded.slice((slice(None), slice(None), *inside))
    padded = pad(out, x, [(0, 0), (0, 0), *borders], CHANNELS_LAST)
    out.copies[x.expr].append((np.array(borders), padded))
    return padded


def unslices(out: Statements, pieces: list[Lazy], keys: list[Key], shape: Shape) -> Lazy:
    """Zeros, with each piece added at its key."""
    dtype, alike = pieces[0].dtype, all(_is_all_slices(key) for key in keys)
    order = pieces[0].order() if alike and len(pieces[0].shape) == len(shape) else None
    if order and len(keys) == 1 and (borders := _thin_borders(out, pieces[0], keys[0], shape)):
        return pad(out, pieces[0], borders, order)
    whole = allocate(shape, dtype, order)
    places = [whole.slice(key) for key in keys]
    overlap = _overlap(keys, shape)
    if overlap or sum(place.size for place in places) < whole.size:
        out.assign(whole, filled((), 0, dtype))
    else:
        whole.access.buffer.pieces = True
    for place, piece in zip(places, pieces, strict=True):
        out.assign(
            place, out.apply("add", place, piece.broadcast(place.shape)) if overlap else piece
        )
    return whole


def _thin_borders(out: Statements, x: Lazy, key: Key, shape: Shape) -> list[tuple[int, int]] | None:
    """What lies around x at its key, if to clear that alone saves a pass over far memory."""
    items = [item for item in key if isinstance(item, slice)]
    items += [slice(None)] * (len(shape) - len(items))
    taken = [range(size)[item] for size, item in zip(shape, items, strict=True)]
    is_block = tuple(map(len, taken)) == x.shape and all(each.step == 1 for each in taken)
    is_large = x.size * x.dtype.itemsize > out.machine.cache / 2
    if not (is_block and is_large and x.size > 0.75 * math.prod(shape)):
        return None
    return [(each.start, size - each.stop) for each, size in zip(taken, shape, strict=True)]


def _is_all_slices(key: Key) -> bool:
    return all(item is ... or isinstance(item, slice) for item in key)


def _overlap(keys: list[Key], shape: Shape) -> bool:
    """Whether two keys take the same element. Axes that all of them take whole do not matter."""
    keys = [tuple(item for item in key if item is not None and item is not ...) for key in keys]
    cut = {axis for key in keys for axis, item in enumerate(key) if item != slice(None)}
    taken = np.zeros([size if axis in cut else 1 for axis, size in enumerate(shape)], bool)
    for key in keys:
        if taken[key].any():
            return True
        taken[key] = True
    return False


def unwindows(out: Statements, x: Lazy, shape: Shape, stride: Shape, dilation: Shape) -> Lazy:
    """Add windows (..., OH, OW, KH, KW) back into the places that they came from."""
    rank, size = len(shape), x.shape[len(shape) :]
    whole = allocate(shape, x.dtype, [axis for axis in x.order() if axis < rank])
    places = whole.windows(x.shape, stride, dilation)
    counts = x.shape[rank - len(size) : rank]
    axes = zip(counts, size, stride, dilation, strict=True)
    apart = all(count == 1 or d * (k - 1) < s for count, k, s, d in axes)
    if not apart or x.size < whole.size:
        out.assign(whole, filled((), 0, x.dtype))
    if apart:
        out.assign(places, x)
        return whole
    for part in disjoint_parts(counts, size):
        key = (*[slice(None)] * (rank - len(size)), *part)
        out.assign(places.slice(key), out.apply("add", places.slice(key), x.slice(key)))
    return whole


def indexed(out: Statements, x: Lazy, index: Lazy, axis: int) -> Lazy:
    """The view of a stored x that `take` gives.

    The index is held inside the axis. A bad one is reported by its check, but not at once.
    """
    before, after = range(axis), range(axis + 1, len(x.shape))
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    steps = [*[(i, 1) for i in before], *[None] * len(index.shape), *[(i, 1) for i in after]]
    strides = tuple(x.access.strides[step[0]] if step else 0 for step in steps)
    index = Lazy(index.shape, cast(index.expr, INT64))
    index = out.apply("minimum", out.apply("maximum", index, 0), x.shape[axis] - 1)
    index = out.apply("mul", index, x.access.strides[axis])
    own = [(i, 1) for i in range(len(index.shape))]
    offsets = index.view(shape, [*[None] * len(before), *own, *[None] * len(after)])
    return Lazy.indexed(x.access._replace(strides=strides), offsets)


def scatter(
    out: Statements, whole: Lazy, values: Lazy, index: Lazy, axis: int, combine: str | None
) -> Lazy:
    """Write values into a buffer at an index, one after the other, so that the last stays."""
    target = indexed(out, whole, index, axis)
    out.assign(target, values, combine, order=range(len(target.shape)))
    return whole
