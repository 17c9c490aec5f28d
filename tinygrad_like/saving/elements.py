"""The elements of an array as bytes in a file: in order, least significant byte first.

Both ways go a piece at a time, so that no second copy is ever in memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from ..core.dtypes import Array

PIECE = 1 << 18  # bytes


def pieces(array: Array) -> Iterator[Any]:
    """The bytes of an array of any layout. Each piece lasts until the next is asked for."""
    unsigned = np.dtype(f"u{array.itemsize}")
    bits = array.view(unsigned if array.dtype.isnative else unsigned.newbyteorder())
    for piece in np.nditer(
        bits,
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=unsigned.newbyteorder("<"),
        order="C",
        buffersize=PIECE // array.itemsize,
    ):
        yield np.ascontiguousarray(piece).view(np.uint8).data


def fill(array: Array, file: IO[bytes], order: str = "<") -> None:
    """Read the elements of a contiguous array. With the order ">" their bytes are reversed."""
    size = array.itemsize
    bits = array.reshape(-1).view(f"u{size}")
    for start in range(0, bits.size, PIECE // size):
        part = bits[start : start + PIECE // size]
        if len(data := file.read(part.nbytes)) < part.nbytes:
            raise EOFError("a tensor's values are cut short")
        part[...] = np.frombuffer(data, f"{order}u{size}")


def make_valid(array: Array) -> Array:
    """A file may have any byte for True, and NumPy and machine code count on 1."""
    if array.dtype == bool:
        np.minimum(array.view(np.uint8), 1, out=array.view(np.uint8))
    return array
