"""Memory that a program writes to in place."""

from __future__ import annotations

import numpy as np

from ...core.dtypes import Array
from ...core.storage import Cell
from ..plan.memory import aligned_bytes

LARGE = 8192  # elements from which a weight's alignment is worth the time to see to it


def writable_for_program(cell: Cell) -> Array:
    """`cell.writable()`, at the start of a cache line if it is large: NumPy's arrays straddle them."""
    array = cell.writable()
    if array.size >= LARGE and array.base is None and not cell.shared:
        memory = aligned_bytes(array.nbytes)
        moved = np.ndarray(array.shape, array.dtype, memory, strides=array.strides)
        moved[...] = array
        array = cell.array = moved
    return array
