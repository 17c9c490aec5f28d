"""Memory that a program writes to in place."""

from __future__ import annotations

from collections import Counter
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
FEW = 16  # calls, which are too few to tell whether an array lasts


class Writes:
    """`written` has, for each input that is written: its place, that of its tensor, and its op."""

    def __init__(self, written: Sequence[tuple[int, int, Op]]) -> None:
        self.written = [(slot, position) for slot, position, _ in written]
        self.is_aligned = {slot: op.size >= LARGE for slot, _, op in written}
        self.are_ready = _ready_test(self.is_aligned)
        self.moves = Counter[int]()

    def prepare(self, arrays: list[Any], tensors: Sequence[Any], calls: int) -> None:
        """Put into `arrays` memory that may be written to, for a program with so many calls."""
        if self.are_ready(arrays):
            return
        aligned = sum(self.is_aligned.values())
        for slot, position in self.written:
            arrays[slot] = None  # or the list would count as another holder
            arrays[slot] = self._writable(slot, tensors[position]._cell, calls)
        if sum(self.is_aligned.values()) < aligned:
            self.are_ready = _ready_test(self.is_aligned)

    def _writable(self, slot: int, cell: Cell, calls: int) -> Array:
        """`cell.writable()`, at the start of a cache line if it is large: NumPy's straddle them.

        That does not pay for an array that is new at most calls, as a gradient that adds up is.
        """
        array = cell.writable()
        if cell.shared:
            return array
        if array.base is None and self.is_aligned[slot] and array.size < HUGE:
            array = cell.array = _aligned_like(array)
            self.moves[slot] += 1
            self.is_aligned[slot] = 2 * self.moves[slot] < max(calls, FEW)
        elif array.base is not None and array.size < LARGE:
            array = cell.array = array.copy(order="K")
        return array


def _ready_test(is_aligned: dict[int, bool]) -> Callable[[list[Array]], bool]:
    """Whether these arrays of a call are held by their cells alone, as they nearly always are.

    This is the usual case of `_writable`, in one expression: a tiny step takes a tenth less.
    """
    arrays = [_aligned_like(np.empty(1))] * 2  # held as by a cell and by the list of a call
    count, of_base = getrefcount(arrays[0]), getrefcount(arrays[0].base)
    plain = f"getrefcount(x[{{0}}]) == {count} and x[{{0}}].base is None"
    aligned = f"getrefcount(x[{{0}}]) == {count} and getrefcount(x[{{0}}].base) == {of_base}"
    aligned += " and type(x[{0}].base) is np.ndarray and x[{0}].base.base is None"
    tests = [(aligned if is_aligned[slot] else plain).format(slot) for slot in is_aligned]
    tests += [f"x[{slot}].flags.writeable" for slot in is_aligned if is_aligned[slot]]
    test: Callable[[list[Array]], bool] = eval(f"lambda x: {' and '.join(tests) or True}")
    return test


def _aligned_like(array: Array) -> Array:
    moved = np.ndarray(array.shape, array.dtype, aligned_bytes(array.nbytes), strides=array.strides)
    moved[...] = array
    return moved
