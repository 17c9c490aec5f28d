"""Averaging many gradients in a few large messages.

    w.grad, b.grad, ...  ->  [ w.grad / n | b.grad / n | ... ]  ->  summed over the ranks

Packing is the only copy: the averages are views of their bucket.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.dtypes import Array
from ..core.tensor import Tensor
from .groups import ProcessGroup, for_arithmetic

ALIGNMENT = 16  # elements, so that no gradient starts in the middle of a vector


def averaged(
    group: ProcessGroup, parameters: list[Tensor], terms: list[list[Array]], most_bytes: float
) -> list[Array]:
    """For each parameter, the mean over the ranks of the sum of its terms. It may have none."""
    averages: dict[int, Array] = {}
    for dtype, starts, size in _buckets(parameters, most_bytes):
        bucket = _aligned(size, dtype)
        for i, start in starts.items():
            shape = parameters[i]._shape
            end = start + math.prod(shape)
            bucket[end : _rounded(end)] = 0
            averages[i] = bucket[start:end].reshape(shape)
            _pack(terms[i], 1 / group.size(), averages[i])
        group.combine(bucket)
    return [averages[i].astype(p._dtype, copy=False) for i, p in enumerate(parameters)]


def _buckets(
    parameters: list[Tensor], most_bytes: float
) -> Iterator[tuple[np.dtype[Any], dict[int, int], int]]:
    """Each one's dtype, where its parameters start, and its size. None is ever cut in two."""
    for kind in dict.fromkeys(p._dtype for p in parameters):
        dtype, size = for_arithmetic(kind), 0
        starts: dict[int, int] = {}
        for i, p in enumerate(parameters):
            if p._dtype == kind:
                length = _rounded(math.prod(p._shape))
                if starts and (size + length) * dtype.itemsize > most_bytes:
                    yield dtype, starts, size
                    starts, size = {}, 0
                starts[i], size = size, size + length
        yield dtype, starts, size


def _pack(terms: list[Array], share: float, out: Array) -> None:
    if not terms:
        out[...] = 0
    else:
        total = np.add(terms[0], terms[1], out=out, dtype=out.dtype) if terms[1:] else terms[0]
        np.multiply(total, share, out=out, dtype=out.dtype)


def _rounded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _aligned(size: int, dtype: np.dtype[Any]) -> Array:
    memory = np.empty(size + ALIGNMENT, dtype)
    start = -memory.ctypes.data // dtype.itemsize % ALIGNMENT
    return memory[start : start + size]
