"""A program may go on in the workers, while Python goes on with the user's code.

    optimizer.step()      starts the program, and returns
    loss.item()           helps until the loss is there; the backward pass goes on
    x, y = next(loader)   ...and so does Python, up to the next program

There is one such run at a time. Each way to memory that it writes waits for it first, so only a
clock can tell. Whoever waits takes a share of the parts that are left.
"""

from __future__ import annotations

import atexit
import functools
import os
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...core.dtypes import Array
from ...core.modes import finish_running, running, watched_by
from ..interrupts import Undisturbed, lock
from ..plan.memory import KEPT
from .driver import CALL_ARRAYS, CALL_PROGRESS, FAILED, OVER, REDOING
from .redo import CheckFailed, redo, spoil

if TYPE_CHECKING:
    from .program import Program

Sequel = Callable[[], object]  # completes a result, once the program has given it


class Run:
    """`advance(goal)` waits until the program has made that progress, and gives what it has made.

    `ready` has the progress at which each result is there. Once `slack` bytes of what it updates
    have been dropped, it is made to end.
    """

    is_allowed = True
    late: Collection[int] = ()  # results that are there only at its end
    error: Exception | None = None  # that a finalizer could not raise, so the next wait does

    def __init__(
        self, advance: Callable[[int], int], ready: Sequence[int], kept: Array, slack: int
    ) -> None:
        self.advance, self.ready, self.kept, self.slack = advance, ready, kept, slack
        self.positions: dict[int, int] = {}  # among the results, by the id of what holds each
        self.sequels: dict[int, Sequel] = {}  # by the position of the result

    def wait(self) -> None:
        """For the end. Ctrl-C may come anywhere in this, so all of it can be done twice."""
        with lock:
            if self._reach(OVER) == OVER:
                _call_all(self.sequels)
                running.pop(self, None)

    def wait_for(self, holder: object) -> None:
        """For one result, if it holds any. The caller has the lock."""
        i = self.positions.get(id(holder))
        if i is None:
            return
        reached = self._reach(goal := OVER if i in self.late else self.ready[i])
        if reached == OVER and not self.sequels:
            running.pop(self, None)
        elif i in self.sequels and reached >= goal:
            self.sequels[i]()
            self.sequels.pop(i, None)

    def note_dropped(self, size: int) -> None:
        """Of memory that it updates. A model's must not outlive the model."""
        self.slack -= size
        if self.slack < 0 and lock.acquire(blocking=False):  # a finalizer must not wait for a lock
            try:
                self.wait()
            except Exception as error:
                self.error = error
            finally:
                lock.release()

    def _reach(self, goal: int) -> int:
        if (error := self.error) is not None:
            self.error = None
            raise error
        return self.advance(goal)


def start(program: Program, arrays: list[Array]) -> None:
    """Of its last table."""
    call = np.empty(CALL_ARRAYS + len(arrays), np.int64)
    advance = functools.partial(_advance, program, call, arrays)
    slack = program.state_bytes // 2  # for gradients, which a loop drops after each step
    run = Run(advance, program.image.ready, arrays[KEPT], slack)
    running[run] = program.pool.start(program.last, call, arrays)  # one line, for a debugger's sake


def _advance(program: Program, call: Array, arrays: list[Array], goal: int) -> int:
    reached: int = program.pool.wait(call, goal)
    if reached < FAILED:
        return -1 if reached == REDOING else reached
    with Undisturbed(), watched_by(()):
        try:
            call[CALL_PROGRESS] = REDOING
            redo(program, arrays, reached - FAILED)
        except CheckFailed as error:  # for want of memory, as indices were checked before
            spoil(program, arrays, reached - FAILED)
            raise error.__cause__ or error from None
        finally:
            call[CALL_PROGRESS] = OVER
    return OVER


def complete_results(
    sequels: dict[int, Sequel], late: Collection[int], in_background: bool
) -> None:
    """Of the program that this thread has just run: each call comes before its result's use.

    It is then taken out of `sequels`. Those that are `late` need the whole run.
    """
    for run in [*running] if in_background else ():
        run.sequels, run.late = sequels, late
    if not (in_background and running):  # a debugger may have waited for it a moment ago
        _call_all(sequels)


def _call_all(sequels: dict[int, Sequel]) -> None:
    for sequel in [*sequels.values()]:
        sequel()
    sequels.clear()


@atexit.register
def _stop() -> None:
    """Python's last clean-up would free memory that is being written to."""
    Run.is_allowed = False
    finish_running()


def _before_fork() -> None:
    """The child has no workers."""
    lock.acquire()
    finish_running()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lock.release)
