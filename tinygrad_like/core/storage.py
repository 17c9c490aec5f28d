"""Memory that several tensors share.

A tensor and its aliases (views, `.data`, `.detach()`) have one `Cell`. A write goes into the
cell's array if nothing else holds that array, and into a copy otherwise. So what a graph or a
user was given never changes, and there are no version counters. Python already counts the
holders of an object, and a NumPy view holds the array that it looks into.
"""

from __future__ import annotations

import functools
import weakref
from sys import getrefcount
from typing import Any

import numpy as np

from .dtypes import Array, Shape
from .modes import finish_running, running, state
from .primitive import Primitive, Value

PRUNED_EVERY = 64  # views that a cell remembers
LARGE = 1 << 14  # bytes; the first tensor of this size is the sign of a program with large steps


@functools.cache
def keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it keeps freed memory for reuse.

    Otherwise it returns a step's activations to the system, and the next step spends up to a
    quarter of its time on page faults. The block is never touched, so it takes no memory.
    """
    np.empty(31 << 20, np.uint8)


def _count_holders(array: Array) -> tuple[int, int]:
    return getrefcount(array), getrefcount(array.base)


def _counts_for_one_holder() -> tuple[int, int]:
    """What the counts include besides the holder depends on the version of Python."""
    array = np.empty(1)[:]
    return _count_holders(array)


_ALONE, _BASE_ALONE = _counts_for_one_holder()


def is_only_holder(array: Array, names: int = 1) -> bool:
    """Whether the caller, who has so many `names` for it, alone can reach this writable memory."""
    if getrefcount(array) != _ALONE + names - 1 or not array.flags.writeable:
        return False
    return array.base is None or (
        type(array.base) is np.ndarray
        and array.base.base is None
        and getrefcount(array.base) == _BASE_ALONE
    )


def transposition(array: Array) -> Shape | None:
    """The axes in the order of memory, if the array is a transposed contiguous one."""
    if array.flags.c_contiguous:
        return None
    order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return order if array.transpose(order).flags.c_contiguous else None


class Cell:
    """The array behind a tensor and its aliases. Its shape and dtype never change.

    A `shared` cell holds the user's own NumPy array, as `from_numpy` promises. It is always
    written in place, so whoever needs its values to last takes a copy.
    """

    __slots__ = (
        *("array", "shared", "views", "piecemeal", "addressed", "turned", "strides_shown"),
        *("is_weight", "pending", "shadows", "__weakref__"),
    )
    shadows: Any  # set only by `debug`
    is_written_later = False  # whether deferred work that has not begun will write to it

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shared = False
        self.views: list[weakref.ref[View]] | None = None  # those that hold an array now
        self.piecemeal = False  # whether a write to a part has had to copy the whole
        self.addressed: weakref.ref[Array] | None = None  # the array whose address was given out
        self.turned = False  # whether it comes from a transposed tensor, and is not contiguous
        self.strides_shown = False  # whether the program has asked; see `ops/memory.py` for both
        self.is_weight = False  # whether it has been a parameter's or its state, for deferral
        self.pending: Any = None  # the deferred work that uses this memory

    def writable(self, partly: bool = False) -> Array:
        """The array, ready to be changed in place."""
        if self.pending is not None:
            self.pending.flush("a write to a tensor that it uses")
        if self.views:
            self.release_views()
        if self.shared:
            if not self.array.flags.writeable:
                raise RuntimeError(
                    "cannot write to a tensor that shares a read-only NumPy array, such as "
                    "numpy() gives; copy() the array, or clone() the tensor"
                )
            return self.array
        array = self.array
        if running and not is_only_holder(array, names=2):
            finish_running()  # which may be the other holder
        if not is_only_holder(array, names=2):
            array = self.array = array.copy(order="K")
            self.piecemeal |= partly
        return array

    def replace(self, array: Array) -> None:
        """Take on new contents."""
        if self.pending is not None:
            self.pending.flush("a write to a tensor that it uses")
        for watcher in state.watchers:
            watcher.on_write(self, array)
        if self.shared:
            self.writable()[...] = array
        else:
            self.release_views()
            self.array = array

    def remember(self, view: View) -> None:
        """Note a view that holds an array, to make it let go before the next write."""
        if self.views is None:
            self.views = []
        elif len(self.views) % PRUNED_EVERY == 0 and _mostly_dead(self.views):
            self.views = [each for each in self.views if each() is not None]
        self.views.append(weakref.ref(view))

    def release_views(self) -> None:
        for each in self.views or ():
            if (view := each()) is not None:
                view.array = None
        self.views = None


def _mostly_dead(views: list[weakref.ref[View]]) -> bool:
    """Judged by a sample, so that pruning costs a constant time for each view."""
    sample = views[:: len(views) // 8 + 1]
    return 2 * sum(each() is None for each in sample) > len(sample)


class View:
    """How an alias is taken from a cell: `op(parent, **params)`. No parent means the whole cell."""

    __slots__ = ("parent", "op", "params", "shape", "dtype", "array", "__weakref__")

    def __init__(
        self, parent: View | None, op: Primitive, params: dict[str, Any], array: Array
    ) -> None:
        self.parent = parent
        self.op = op
        self.params = params
        self.shape = array.shape
        self.dtype = array.dtype
        self.array: Array | None = array  # None after a write, until it is taken again

    def read(self, cell: Cell) -> Array:
        """The current values."""
        stale = []
        view: View | None = self
        while view is not None and view.array is None:
            stale.append(view)
            view = view.parent
        array = cell.array if view is None else view.array
        assert array is not None
        for view in reversed(stale):
            array = view.array = view.op(Value(array), **view.params).array
            cell.remember(view)
        return array


def steps_between(outer: View | None, inner: View | None) -> list[View]:
    """The views that lead from `outer` to `inner`, in the order in which they were taken."""
    steps = []
    while inner is not outer:
        assert inner is not None
        steps.append(inner)
        inner = inner.parent
    return steps[::-1]
