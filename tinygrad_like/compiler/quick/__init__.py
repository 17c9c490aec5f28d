"""The Python round an operation that is not deferred, as steps for machine code.

NumPy computes what it would anyway. But on small tensors that takes less time than making the
result's tensor, cell and node, or passing its gradient on.

The functions of `core/` say what is right. The steps cover their usual cases, and give
NotImplemented for any other before they have changed anything.

writer    what the others share
forward   `apply` and `take_view`
backward  one node of a `Sweep`
guards    and likewise the checks of a compiled step,
replay    and the Python round its program
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from ...core.modes import state
from ...core.primitive import Primitive
from ..interrupts import THREADS_TAKE_TURNS
from ..runtime.stepper import stepper
from .backward import Backward
from .forward import Apply, TakeView
from .writer import Writer

MOST_OPERANDS = 8
PATIENCE = 300  # calls, which lose about the time that it takes to write their steps
Key = tuple[Primitive, int]


class _Functions(dict[Key, Callable[..., Any]]):
    """For a primitive with so many operands."""

    def __init__(self, writer: type[Writer]) -> None:
        self.writer, self.calls = writer, Counter[Key]()

    def __missing__(self, key: Key) -> Callable[..., Any]:
        if 0 < key[1] <= MOST_OPERANDS:
            self.calls[key] += 1
            if self.calls[key] > PATIENCE:
                return self.setdefault(key, self.writer(*key).function())
        return lambda *_: NotImplemented


class Quick:
    apply, take_view, pass_on = map(_Functions, (Apply, TakeView, Backward))


def switch_on() -> None:
    """For this thread. The steps take no lock, so they need the GIL."""
    if THREADS_TAKE_TURNS:
        with contextlib.suppress(OSError):  # a system may forbid machine code
            stepper()
            state.quick = Quick
