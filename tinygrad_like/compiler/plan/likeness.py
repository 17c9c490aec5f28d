"""Kernels that are alike: they differ only in which buffers they use, and where in those.

Layers and time steps give thousands of kernels, of a few dozen kinds. What one costs, how it can be
cut and how its code is called is worked out for the first of each kind alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from .expressions import Access, Buffer
from .kernels import Foreign, Kernel, Recurrence
from .loops import Loop

T = TypeVar("T")


class Firsts(dict[Kernel, Kernel]):
    """For any kernel, the first one like it that was asked about."""

    def __init__(self) -> None:
        self.by_kind: dict[Any, Kernel] = {}

    def __missing__(self, kernel: Kernel) -> Kernel:
        first = self[kernel] = self.by_kind.setdefault(_kind_of(kernel), kernel)
        return first

    def once(self, function: Callable[..., T]) -> Callable[..., T]:
        """For a function of a kernel that gives the same for all that are alike."""
        cached = functools.cache(function)
        return functools.cache(lambda kernel, *args: cached(self[kernel], *args))


def _kind_of(kernel: Kernel) -> Any:
    if isinstance(kernel, Foreign | Recurrence):
        return kernel
    if isinstance(kernel, Loop):
        kind: list[Any] = [kernel.shape, kernel.formula]
    else:
        fields = [getattr(kernel, name) for name in kernel.__dataclass_fields__]
        kind = [field for field in fields if type(field) is not Access]
    seen: dict[Buffer, tuple[int, int]] = {}  # the number of each, and where it is first used
    for buffer, offset, strides, _ in kernel.reads + kernel.writes:
        number, start = seen.setdefault(buffer, (len(seen), offset))
        kind += number, offset - start, strides, buffer.size, buffer.dtype, buffer.is_state
    return tuple(kind)
