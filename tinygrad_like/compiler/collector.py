"""Holds the garbage collector back while any thread traces a step or compiles one.

It would run finalizers that are no part of the step, and the tracer would take them for it. And the
planner makes so many objects, none of them in a cycle, that it would search all of memory in vain.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from .interrupts import Lock

_lock = Lock()
_holders: list[bool] = []  # whether each found it running


@contextmanager
def held_back() -> Iterator[None]:
    """There is one collector for all threads, so only the last to leave lets it run again."""
    with _lock:
        was_running = gc.isenabled()
        gc.disable()
        _holders.append(was_running)
    try:
        yield
    finally:
        with _lock:
            if _holders.pop() and not _holders:
                gc.enable()
