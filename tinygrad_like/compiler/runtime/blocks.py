"""Memory that is used again from call to call: it stays in the cache, and faults no pages."""

from __future__ import annotations

from sys import getrefcount

import numpy as np

from ...core.dtypes import Array
from ..plan.memory import LINE

SPARE = 3  # blocks that are kept


class Blocks:
    """Hands out a block that nobody else refers to, so there is no need to give one back."""

    def __init__(self) -> None:
        self._blocks: list[Array] = []

    def take(self, size: int) -> Array:
        """At least `size` bytes, starting at a cache line."""
        # A thread names a block before it counts, so of two that try at once, neither gets it.
        for block in self._blocks:
            if getrefcount(block) == _FREE and len(block) >= size:
                return block
        memory = np.empty(size + LINE, np.uint8)
        # Through a memoryview, so that views of the block hold the block and not `memory`.
        block = np.frombuffer(memory.data, np.uint8, size, -memory.ctypes.data % LINE)
        self._blocks = [*[each for each in self._blocks if len(each) >= size][-SPARE + 1 :], block]
        return block


def _count_when_free() -> int:
    for block in [np.empty(0)]:
        return getrefcount(block)
    raise AssertionError


_FREE = _count_when_free()
