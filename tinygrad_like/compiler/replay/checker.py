"""Runs the guards of one way through a step: as Python, and once they are hot as machine code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from ..guards.tensors import TensorChecks
from ..interrupts import THREADS_TAKE_TURNS, Undisturbed, lock

PATIENCE = 512  # calls, whose lines lose about half the time that it takes to write steps for them


class Checker:
    steps: Callable[..., Any] | None = None
    passed = 0  # calls that the lines have passed, and the steps have not

    def __init__(self, checks: TensorChecks) -> None:
        self.lines = checks.capture.guards.names.function(checks.checks, checks.result())
        self.source = "\n".join([*[check.text for check in checks.checks], checks.result()])

    def check(self, args: Any, kwargs: Any) -> Any:
        """The arguments of a replay, or the position of a check that fails."""
        if self.steps is not None:
            try:
                if (found := self.steps(args, kwargs)) is not NotImplemented:
                    return found
            except Exception:  # as for a key that is gone. The lines tell which check that is
                pass
        if type(found := self.lines(args, kwargs)) is not int:
            self.passed += 1
            if self.passed >= PATIENCE and self.passed.bit_count() == 1 and THREADS_TAKE_TURNS:
                self._write_steps(args, kwargs)
        return found

    def _write_steps(self, args: Any, kwargs: Any) -> None:
        """That fails if another thread changes what is checked, and then the lines go on."""
        with lock, Undisturbed(), contextlib.suppress(Exception):
            from ..quick import guards

            self.steps = guards.as_steps(self.source, self.lines.__globals__, args, kwargs)
