"""All that an operation can tell of a tensor, but for its values.

Calls on tensors of the same kinds give results of the same kinds, or raise the same error.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.node import Node
from ...core.storage import Cell, steps_between
from ...core.tape import fills_memory
from ...core.tensor import Tensor
from ...core.writes import may_repeat
from ...ops.memory import has_no_gaps, is_in_order_by_chance
from ...ops.views import as_if_in_order

NO_HISTORY, LEAF, RESULT = range(3)
# A cell's array as it is now. To ask the cell would first do a write that is pending.
stored: Callable[[Cell], Array] = vars(Cell)["array"].__get__


@dataclass(eq=False)
class Kind:
    """`Kinds` makes only one of each, so that comparing and hashing cost next to nothing."""

    shape: Shape
    dtype: np.dtype[Any]
    strides: Shape
    history: int
    has_hooks: bool
    is_shared: bool  # with a NumPy array
    view: tuple[Any, ...] | None  # what decides whether it reshapes freely, and may be written to

    def __post_init__(self) -> None:
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    def fits_history(self, node: Node | None) -> bool:
        has_hooks = node is not None and bool(node.hooks)
        return self.history == _history_of(node) and self.has_hooks == has_hooks

    @property
    def is_in_order_by_chance(self) -> bool:
        """Then `contiguous()` copies it, though not a whole tensor with the same strides."""
        return self.view is not None and self.view[-1]

    @property
    def is_ordinary(self) -> bool:
        """Whether it is whole, or a view of a result that gives views as a whole tensor would."""
        follows_base = RESULT, True, False
        return self.view in (None, (self.strides, False, follows_base, True, False))

    @functools.cached_property
    def order(self) -> Shape | None:
        """The axes as they lie in memory, if the elements fill a run of it."""
        steps = tuple(step // self.dtype.itemsize for step in self.strides)
        return _order(self.shape, steps) if fills_memory(self.shape, steps) else None

    @functools.cached_property
    def outline(self) -> tuple[Any, ...]:
        """All but its sizes."""
        view = self.view and (_order(self.shape, self.view[0]), *self.view[1:])
        layout = self.order is None, _order(self.shape, self.strides)
        return self.dtype, self.history, self.has_hooks, self.is_shared, view, layout


def _order(shape: Shape, strides: Shape) -> Shape:
    """Those of size 1 stay where they are, as their strides mean nothing."""
    moved = iter(sorted([i for i, n in enumerate(shape) if n > 1], key=lambda i: -strides[i]))
    return tuple([next(moved) if n > 1 else i for i, n in enumerate(shape)])


class Kinds:
    def __init__(self) -> None:
        self._made: WeakValueDictionary[tuple[Any, ...], Kind] = WeakValueDictionary()

    def of(self, tensor: Tensor) -> Kind:
        """For a tensor that has its memory. A write to that memory may be pending."""
        cell, node = tensor._cell, tensor._node
        if tensor._view is None:
            view = None
            strides = stored(cell).strides
        else:
            strides, node, view = tensor._read().strides, tensor._history(), _as_view(tensor)
        history = NO_HISTORY if node is None else LEAF if node.op is None else RESULT
        has_hooks = node is not None and bool(node.hooks)
        key = tensor._shape, tensor._dtype, strides, history, has_hooks, cell.shared, view
        kind = self._made.get(key)
        if kind is None:
            kind = self._made[key] = Kind(*key)
        return kind


def is_dense(cell: Cell) -> bool:
    array = stored(cell)
    return array.flags.c_contiguous or has_no_gaps(array)


def _as_view(tensor: Tensor) -> tuple[Any, ...]:
    origin = tensor._origin
    repeats = may_repeat(steps_between(None, tensor._view))
    base = origin and (_history_of(origin.base._node), origin.recorded, bool(origin.detours))
    if tensor._cell.array.flags.c_contiguous:  # the usual case of what follows
        return tensor._read().strides, repeats, base, True, False
    strides = as_if_in_order(tensor).strides
    return strides, repeats, base, is_dense(tensor._cell), is_in_order_by_chance(tensor)


def _history_of(node: Node | None) -> int:
    return NO_HISTORY if node is None else LEAF if node.op is None else RESULT
