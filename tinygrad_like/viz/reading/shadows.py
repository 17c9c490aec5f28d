"""The histories of tensors that need no gradient.

The engine keeps none. Under `debug` their operations get nodes too, called shadows, so that a
diagram can follow an input through `x / 255` or a frozen layer. Only notes point to shadows, so
`backward` never meets one. A shadow such as `h > 0` points on to the history of `h`. A `detach`
does not: it is there to let go of that history.

A shadow lasts no longer than its array. While the block runs its recorder holds it, and afterwards
the tensor's own cell: nothing global does, so a mask that its own model keeps is just a cycle.
"""

from __future__ import annotations

import weakref
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.node import Node
from ...core.storage import Cell
from .statistics import Summary, norm_of


class Shadow(NamedTuple):
    """What stands in for the result of an operation that needs no gradient."""

    summary: Summary
    array: weakref.ref[Array]
    terms: int  # its multiply-adds
    factor: Shape  # of a product, the shape of the second


_Held = dict[int, tuple[weakref.ref[Array], Node]]
_SHADOWS: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()  # by `id(array)`


def find(array: Array | None) -> Node | None:
    """The shadow that was made for this array."""
    shadow = _SHADOWS.get(id(array))
    return shadow if shadow is not None and shadow.note.shadow.array() is array else None


def shadow_of(array: Array) -> Node | None:
    """How `debug` saw this array made, unless it has been written to since."""
    if (shadow := find(array)) is None:
        return None
    then, now = shadow.note.shadow.summary.norm, norm_of(array)
    return shadow if np.isclose(then, now, rtol=1e-5, atol=0, equal_nan=True) else None


class Keeper:
    """Holds the shadows of one block."""

    def __init__(self) -> None:
        self.held: _Held = {}
        self.cells: weakref.WeakValueDictionary[int, Cell] = weakref.WeakValueDictionary()

    def add(self, array: Array, shadow: Node) -> None:
        _SHADOWS[id(array)] = shadow
        _hold(self.held, array, shadow)

    def place(self, array: Array | None, cell: Cell) -> None:
        """A tensor on this cell has the array."""
        self.cells[id(array)] = cell

    def forget(self, array: Array | None) -> None:
        self.held.pop(id(array), None)
        _SHADOWS.pop(id(array), None)

    def forget_before(self, seq: float) -> None:
        for key, (_, shadow) in list(self.held.items()):
            if shadow.seq < seq:
                self.held.pop(key, None)

    def hand_over(self) -> None:
        for key, (reference, shadow) in list(self.held.items()):
            array, cell = reference(), self.cells.get(key)
            if array is not None and cell is not None:
                cell.shadows = getattr(cell, "shadows", {})
                _hold(cell.shadows, array, shadow)
        self.held.clear()


def _hold(held: _Held, array: Array, shadow: Node) -> None:
    key = id(array)
    held[key] = weakref.ref(array, lambda _: held.pop(key, None)), shadow
