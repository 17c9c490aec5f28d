"""Memory that a program writes to in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.storage import Cell
from ...core.tape import Op
from ..plan.memory import aligned_bytes

LARGE = 8192  # elements from which a weight's alignment is worth the time to see to it
HUGE = 1 << 24  # and from which it is not worth the memory for a copy


class Writes:
    """`written` has, for each input that is written: its place, that of its tensor, and its op."""

    def __init__(self, written: Sequence[tuple[int, int, Op]]) -> None:
        self.written = [(slot, position) for slot, position, _ in written]
        self.slots = [(slot, op.size >= LARGE) for slot, _, op in written]
        self.are_ready = _ready_test(self.slots)

    def prepare(self, arrays: list[Any], tensors: Sequence[Any]) -> None:
        """Put into `arrays` memory that may be written to."""
        if not self.are_ready(arrays):
            for slot, position in self.written:
                arrays[slot] = None  # or the list would count as another holder
                arrays[slot] = _writable(tensors[position]._cell)


def _ready_test(slots: list[tuple[int, bool]]) -> Callable[[list[Array]], bool]:
    """Whether these arrays of a call are held by their cells alone, as they nearly always are.

    This is the usual case of `_writable`, in one expression: a tiny step takes a tenth less.
    """
    arrays = [_aligned_like(np.empty(1))] * 2  # held as by a cell and by the list of a call
    count, of_base = getrefcount(arrays[0]), getrefcount(arrays[0].base)
    small = f"getrefcount(x[{{0}}]) == {count} and x[{{0}}].base is None"
    large = f"getrefcount(x[{{0}}]) == {count} and getrefcount(x[{{0}}].base) == {of_base}"
    large += " and type(x[{0}].base) is np.ndarray and x[{0}].base.base is None"
    tests = [(large if is_large else small).format(slot) for slot, is_large in slots]
    tests += [f"x[{slot}].flags.writeable" for slot, is_large in slots if is_large]
    test: Callable[[list[Array]], bool] = eval(f"lambda x: {' and '.join(tests) or True}")
    return test


def _writable(cell: Cell) -> Array:
    """`cell.writable()`, at the start of a cache line if it is large: NumPy's straddle them."""
    array = cell.writable()
    if array.base is None and LARGE <= array.size < HUGE and not cell.shared:
        array = cell.array = _aligned_like(array)
    elif array.base is not None and array.size < LARGE and not cell.shared:
        array = cell.array = array.copy(order="K")
    return array


def _aligned_like(array: Array) -> Array:
    moved = np.ndarray(array.shape, array.dtype, aligned_bytes(array.nbytes), strides=array.strides)
    moved[...] = array
    return moved
