"""Keeps signal handlers and finalizers out of work that is half done.

To the program, a deferred call has returned. So Ctrl-C must not lose it, and a handler that saves
the model must not find it half written.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` spends microseconds on enums
import _thread
import gc
import os
import sys
import threading
from typing import Any


class Lock(_thread.RLock):  # type: ignore[misc]
    """One that Ctrl-C cannot leave held."""

    # That version may run a handler after an `__enter__` in C, and before the block protects it.
    if sys.version_info[:2] == (3, 14):

        def __enter__(self) -> bool:
            try:
                return self.acquire()
            except BaseException:
                if self._is_owned():  # or else it was still waiting
                    self.release()
                raise


THREADS_TAKE_TURNS = getattr(sys, "_is_gil_enabled", lambda: True)()
# Held while calls are written down or run, as any thread may come to need their results.
lock = Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )

_NAMES = "SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK"
_SIGNALS = [getattr(_signal, name) for name in _NAMES if hasattr(_signal, name)]


class Undisturbed:
    """Signals that arrive inside this block are handled at its end.

    A handler may raise while the others are being swapped, at either end.
    """

    is_inside = was_collecting = False

    def __enter__(self) -> None:
        self.arrived: list[tuple[int, Any]] = []
        self.handlers: dict[int, Any] = {}
        try:
            if threading.get_ident() == threading.main_thread().ident:  # which alone runs handlers
                for number in _SIGNALS:
                    if callable(handler := _signal.getsignal(number)):
                        self.handlers[number] = handler
                        _signal.signal(number, self._note)
            self.is_inside = True
        except BaseException:
            self._restore()
            raise
        self.was_collecting = gc.isenabled()
        gc.disable()

    def _note(self, number: int, frame: Any) -> None:
        if self.is_inside:
            self.arrived.append((number, frame))
        else:
            self.handlers[number](number, frame)

    def _restore(self) -> None:
        for number, handler in self.handlers.items():
            _signal.signal(number, handler)

    def __exit__(self, *exception: object) -> None:
        if self.was_collecting:
            gc.enable()
        try:
            self.is_inside = False
            self._restore()
        except BaseException:
            self._restore()
            raise
        finally:
            for number, frame in self.arrived:
                self.handlers[number](number, frame)
