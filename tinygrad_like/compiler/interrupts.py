"""Keeps signal handlers and finalizers out of work that is half done.

To the program, a deferred call has returned. So Ctrl-C must not lose it, and a handler that saves
the model must not find it half written.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` spends microseconds on enums
import gc
import os
import threading
from typing import Any

# Held while calls are written down or run, as any thread may come to need their results.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )

_NAMES = "SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK"
_SIGNALS = [getattr(_signal, name) for name in _NAMES if hasattr(_signal, name)]


class Undisturbed:
    """Signals that arrive inside this block are handled at its end."""

    def __enter__(self) -> None:
        self.arrived: list[tuple[int, Any]] = []
        self.handlers: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():  # which alone runs handlers
            for number in _SIGNALS:
                if callable(_signal.getsignal(number)):
                    self.handlers[number] = _signal.signal(number, self._note)
        self.was_collecting = gc.isenabled()
        gc.disable()

    def _note(self, number: int, frame: Any) -> None:
        self.arrived.append((number, frame))

    def __exit__(self, *exception: object) -> None:
        if self.was_collecting:
            gc.enable()
        for number in reversed(self.handlers):
            _signal.signal(number, self.handlers[number])
        for number, frame in self.arrived:
            self.handlers[number](number, frame)
