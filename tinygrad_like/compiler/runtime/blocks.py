"""Memory that is used again from call to call: it stays in the cache, and faults no pages."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from sys import getrefcount

import numpy as np

from ...core.dtypes import Array
from ..plan.memory import LINE

SPARE = 3  # blocks that are kept


class Blocks:
    """Hands out a block that nobody else refers to, so there is no need to give one back."""

    def __init__(self, slack: float = math.inf) -> None:
        self._blocks: list[Array] = []
        self._slack = slack  # how many times larger than was asked a block may be

    @functools.cached_property
    def for_keeping(self) -> Blocks:
        """Others, which outlive their calls, and so are not much larger than was asked."""
        return Blocks(slack=2)

    def take(self, size: int) -> Array:
        """At least `size` bytes, starting at a cache line."""
        # A thread names a block before it counts, so of two that try at once, neither gets it.
        for block in self._blocks:
            if getrefcount(block) == _FREE and size <= len(block) <= size * self._slack:
                return block
        memory = np.empty(size + LINE, np.uint8)
        # Through a memoryview, so that views of the block hold the block and not `memory`.
        block = np.frombuffer(memory.data, np.uint8, size, -memory.ctypes.data % LINE)
        others = [each for each in self._blocks if not size / self._slack <= len(each) < size]
        self._blocks = [*others[-SPARE + 1 :], block]
        return block


def return_free_memory() -> None:
    """Glibc keeps what NumPy's steps have freed, in pieces too small for the block that follows."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


def _count_when_free() -> int:
    for block in [np.empty(0)]:
        return getrefcount(block)
    raise AssertionError


_FREE = _count_when_free()
