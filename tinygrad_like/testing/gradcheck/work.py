"""Counts the work of checks, so that a search ends at the same place on any machine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

ELEMENTS_PER_CALL = 2000  # so many inputs and outputs count as one more call


class Work:
    """Of one check, or of all those of a search."""

    def __init__(self) -> None:
        self.calls = 0.0  # forward and backward passes
        self.compiled: dict[Any, Any] = {}  # what a library may reuse until the work is done


_CURRENT: ContextVar[Work] = ContextVar("work")


def current() -> Work:
    return _CURRENT.get(Work())


def spend(calls: float) -> None:
    current().calls += calls


@contextmanager
def counted() -> Iterator[Work]:
    work = Work()
    token = _CURRENT.set(work)
    try:
        yield work
    finally:
        _CURRENT.reset(token)
