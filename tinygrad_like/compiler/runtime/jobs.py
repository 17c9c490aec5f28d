"""Work on another thread. An executor would refuse it once the main thread has ended."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def started(function: Callable[..., T], *args: Any) -> Callable[[], T]:
    """Start a call. What comes back waits for it, and then returns or raises as it did."""
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(function(*args))
        except BaseException as error:
            errors.append(error)

    def result() -> T:
        thread.join()
        if errors:
            raise errors.pop()
        return results[0]

    thread = threading.Thread(target=run, name="tinygrad_like builder")
    try:
        thread.start()
    except RuntimeError:  # Python is shutting down, or the system has no thread to give
        return lambda: function(*args)
    return result
