"""`x[key]` and `x[key] = value`.

Integers, slices, None and `...` are applied first, and give a view. Tensors, arrays and lists
in the key then pick from that view: their axes are merged into one, so that one `take` or `put`
does the work.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.calls import composite
from ..core.dtypes import FLOATS, Array, Shape
from ..core.modes import quiet, state
from ..core.primitives import index as prim
from ..core.primitives.elementwise import add, mul
from ..core.primitives.shape import Key, permute, reshape, slice_
from ..core.storage import steps_between
from ..core.tensor import Tensor, apply, take_view, wrap
from ..core.writes import may_repeat, needs_recording, open_for_writing, write
from ._calls import common_shape, operation, require_one_dtype
from ._promotion import constant, converted, operand
from .arithmetic import masked_fill, storable
from .inplace import assign, unaliased
from .positions import checked, limits_of
from .scattering import Placement
from .views import shaped

__all__ = ["index_put"]

Picks = list[tuple[int, Any]]  # indices and masks, each with the first axis that it covers
ALL = slice(None)
_BOUNDS = frozenset({int, type(None)})
_NESTED = (Tensor, np.ndarray, Sequence, slice, type(None), type(...))


def _item(item: Any) -> Any:
    """One item of a key as an int, a slice, None, `...`, or a tensor of integers or bools.

    Positions that come as a list or from NumPy give an array.
    """
    if type(item) in (int, slice) or item is None or item is ...:
        return item
    if isinstance(item, (Sequence, np.ndarray, bool, np.bool_)) and not isinstance(item, str):
        array = np.array(item)
        if array.dtype == np.uint8 and isinstance(item, np.ndarray):
            raise IndexError("index: a uint8 array is ambiguous; convert it to int64 or bool")
        if array.dtype.kind in "iu" or (array.size == 0 and array.dtype.kind != "b"):
            return array.astype(np.int64, copy=False) if array.ndim else int(array)
        item = wrap(array) if array.dtype.kind == "b" else array.flat[0]
    if isinstance(item, Tensor):
        kind = item._dtype.kind
        if kind in FLOATS:
            raise IndexError(f"index: got a {item.dtype.name} tensor, needs integers or bools")
        if kind != "i":
            return converted(item, np.dtype(bool))
        if item._shape or any(watcher.batches for watcher in state.watchers):
            return item
        return int(item._escape("an index without dimensions"))
    if not hasattr(item, "__index__"):
        raise IndexError(f"index: got {type(item).__name__}, needs integers, slices or masks")
    return operator.index(item)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item._dtype.kind == "b"


def _width(item: Any) -> int:
    """How many of the tensor's axes an item uses up."""
    return 0 if item is None or item is ... else len(item._shape) if _is_mask(item) else 1


def _plain_slice(item: slice) -> slice:
    parts = item.start, item.stop, item.step
    return slice(*[None if each is None else operator.index(each) for each in parts])


def _plain_key(shape: Shape, items: tuple[Any, ...]) -> Key | None:
    """The usual keys, quickly: of None, slices of integers, and integers that are in range."""
    key, axis = [], 0
    for item in items:
        if type(item) is slice:
            if not _BOUNDS.issuperset((type(item.start), type(item.stop), type(item.step))):
                return None
        elif item is not None:
            if type(item) is Tensor and not (item._shape or item._slot or state.watchers):
                item = _item(item) if item._dtype.kind == "i" else None
            size = shape[axis] if axis < len(shape) else 0
            if type(item) is not int or not -size <= item < size:
                return None
            item %= size
        key.append(item)
        axis += item is not None
    return (*key, ...) if axis <= len(shape) else None


def _parse(shape: Shape, key: Any) -> tuple[Key, Picks]:
    """The key that gives the view, and what is then picked from it."""
    if type(key) is int and shape and -shape[0] <= key < shape[0]:
        return (key % shape[0], ...), []
    if plain := _plain_key(shape, key if type(key) is tuple else (key,)):
        return plain, []
    if type(key) is list and len(key) < 32 and any(isinstance(x, _NESTED) for x in key):
        key = tuple(key)  # PyTorch reads x[[rows, columns]] so
    items = [_item(item) for item in key] if isinstance(key, tuple) else [_item(key)]
    spare = len(shape) - sum(map(_width, items))
    if spare < 0:
        raise IndexError(f"index: too many indices for a tensor of shape {shape}")
    basic: list[Any] = []
    picks: Picks = []
    axis = kept = 0  # the next axis of the tensor, and of the view
    for item in items:
        if type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(f"index: {item} is out of range for dim {axis} of shape {shape}")
            basic.append(item % shape[axis])
            axis += 1
            continue
        if type(item) is slice:
            entries: list[Any] = [item if item == ALL else _plain_slice(item)]
        elif item is ...:
            entries, spare = [ALL] * spare, 0
        else:
            entries = [ALL] * _width(item) or [None]
            if item is not None:
                picks.append((kept, item))
        basic += entries
        kept += len(entries)
        axis += len(entries) - entries.count(None)
    return (*basic, ...), picks


def _mask_shape(view: Tensor, axis: int, mask: Tensor) -> Shape:
    covered = view._shape[axis : axis + (len(mask._shape) or 1)]
    if (mask._shape or (1,)) != covered:
        raise IndexError(f"index: a mask {mask._shape} does not fit {view._shape} at dim {axis}")
    return covered


def _positions(mask: Tensor, shape: Shape) -> list[Tensor]:
    found = mask._escape("indexing with a mask").reshape(shape).nonzero()
    return [wrap(each.astype(np.int64)) for each in found]


def _within(index: Tensor | Array, size: int) -> Tensor:
    """An array is checked here and now, so that no record of the call has a step that may fail."""
    if isinstance(index, Tensor):
        return checked("index", index, size, IndexError, negative=True)
    if np.count_nonzero(prim.outside(index, 0, size)):
        index = prim.check_index.forward(index, **limits_of("index", size, negative=True)) % size
    return wrap(index)


class _Selection:
    """Index tensors for some axes of a view, as positions along one axis made of those."""

    def __init__(self, view: Tensor, picks: Picks) -> None:
        shape = view._shape
        self.indices: dict[int, Tensor] = {}
        for axis, item in picks:
            if _is_mask(item):
                found = _positions(item, _mask_shape(view, axis, item))
                self.indices.update(enumerate(found, axis))
            else:
                self.indices[axis] = _within(item, shape[axis])
        axes = list(self.indices)
        rest = [axis for axis in range(len(shape)) if axis not in axes]
        # As in NumPy: picked dimensions stay in place if they are neighbours, or else come first.
        spans = [axis for axis in axes if self.indices[axis]._shape] or axes
        apart = any(spans[0] < axis < spans[-1] for axis in rest)
        self.axis = 0 if apart else sum(axis < spans[0] for axis in rest)
        self.order = (*rest[: self.axis], *axes, *rest[self.axis :])
        before, after = (
            [shape[a] for a in side] for side in (rest[: self.axis], rest[self.axis :])
        )
        self.merged = (*before, math.prod([shape[axis] for axis in axes]), *after)
        self.places = self.indices[axes[0]]
        for axis in axes[1:]:
            common_shape("index", self.places._shape, self.indices[axis]._shape, error=IndexError)
            self.places = apply(add, apply(mul, self.places, shape[axis]), self.indices[axis])
        self.shape = (*before, *self.places._shape, *after)

    def merge(self, view: Tensor) -> Tensor:
        if len(self.indices) == 1:
            return view
        if self.order != tuple(sorted(self.order)):
            view = apply(permute, view, axes=self.order)
        return apply(reshape, view, shape=self.merged)


def _sliced(x: Tensor, basic: Key) -> Tensor:
    is_whole = basic.count(ALL) == len(basic) - 1  # the last is `...`
    return x if is_whole else take_view(slice_, x, key=basic)


@composite
def index(input: Tensor, key: Any) -> Tensor:
    """`input[key]`, as in NumPy. A key without tensors, arrays or lists gives a view."""
    key = _item(key) if type(key) is np.ndarray else key
    is_tensor = type(key) is Tensor and bool(key._shape)
    # For a batch of rows, the general way would take as long again as NumPy does.
    if input._shape and (type(key) is np.ndarray or (is_tensor and key._dtype.kind == "i")):
        return apply(prim.take, input, _within(key, input._shape[0]), axis=0)
    if is_tensor and key._dtype.kind == "b" and key._shape == input._shape[: len(key._shape)]:
        rows = math.prod(key._shape)
        merged = shaped(input, (rows, *input._shape[len(key._shape) :]))
        return apply(prim.take, merged, *_positions(key, (rows,)), axis=0)
    basic, picks = _parse(input._shape, key)
    if not picks:
        return take_view(slice_, input, key=basic)
    view = _sliced(input, basic)
    selection = _Selection(view, picks)
    return apply(prim.take, selection.merge(view), selection.places, axis=selection.axis)


def _value(target: Tensor, value: Any) -> Tensor:
    """What is assigned, as a tensor of the target's dtype."""
    dtype = target._dtype
    value = (
        target.new_tensor(value) if isinstance(value, (list, tuple)) else operand("setitem", value)
    )
    if not isinstance(value, Tensor):
        return wrap(constant(storable("setitem", value, dtype), dtype))
    return converted(value, dtype)


def _trimmed(tensor: Tensor, ndim: int) -> Tensor:
    """Without the leading dimensions of size 1 that the target lacks."""
    while tensor.ndim > ndim and tensor._shape[0] == 1:
        tensor = tensor.squeeze(0)
    return tensor


@composite
def setitem(input: Tensor, key: Any, value: Any) -> None:
    """`input[key] = value`. Of several writes to one place the last stays, and has the gradient."""
    basic, picks = _parse(input._shape, key)
    if not picks and _is_set_directly(input, basic, value):
        return
    view = _sliced(input, basic)
    value = _value(view, value)
    if not picks:
        assign("setitem", view, _trimmed(value, len(view._shape)))
    elif len(picks) == 1 and _is_mask(picks[0][1]) and not value._shape:
        axis, mask = picks[0]  # one value needs no positions, so this can be compiled
        covered = _mask_shape(view, axis, mask)
        mask = mask.view(covered + (1,) * (view.ndim - axis - len(covered)))
        write(view, masked_fill(view, mask, value), "setitem")
    else:
        _put("setitem", view, picks, value)


def _is_set_directly(x: Tensor, key: Key, value: Any) -> bool:
    """Write with NumPy alone, if nobody needs to know. Loops that fill data do this."""
    is_number = type(value) in (int, float, bool)
    if not (is_number or (type(value) is Tensor and value._dtype is x._dtype)):
        return False
    if needs_recording(x, value) or (x._view and may_repeat(steps_between(None, x._view))):
        return False
    if is_number:
        values = storable("setitem", value, x._dtype)
    elif value._shape in ((), x._read()[key].shape):
        values = unaliased(x, value)
    else:
        return False
    if (memory := open_for_writing(x, "setitem", partly=True)) is not None:
        quiet().run(memory.__setitem__, key, values)
    return memory is not None


def _put(name: str, view: Tensor, picks: Picks, value: Tensor, adds: bool = False) -> None:
    selection = _Selection(view, picks)
    shape, order = selection.shape, selection.order
    value = _trimmed(value, len(shape))
    if common_shape(name, value._shape, shape) != shape:
        raise RuntimeError(f"{name}: shape {value._shape} does not fit {shape}")
    axes = range(selection.axis, selection.axis + len(selection.indices))
    placement = Placement(value.expand(shape) if adds else value, selection.places, axes, adds)
    placement.into(name, view if order == tuple(sorted(order)) else view.permute(order))


@composite
def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`index_put`, in place."""
    if not accumulate:
        setitem(input, tuple(indices), values)
        return input
    require_one_dtype("index_put", input, values)
    basic, picks = _parse(input._shape, tuple(indices))
    view = _sliced(input, basic)
    if picks:
        _put("index_put", view, picks, values, adds=True)
    else:
        view.add_(_trimmed(values, view.ndim))
    return input


@operation
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """A copy with `copy[indices] = values`. With `accumulate`, values add to their places."""
    return index_put_(input.clone(), indices, values, accumulate)
