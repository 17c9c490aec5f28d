"""Where deferred execution meets the core. The work itself is in `compiler/paths`.

Each way into an operation offers its call to `state.deferrer`, if this thread has one. That may
write the call down, and return tensors that have a shape and a `_slot` but no values yet. Whatever
then needs more of such a tensor, or changes what a call that is written down will read, first
has the pending work done. So the rest of the library can be read as if all were eager.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .dtypes import Array
from .modes import NAP, finish_all, settle, state

vetoes: set[str] = set()  # what switches deferral off in all threads
if os.environ.get("TINYGRAD_LIKE_EAGER", "") not in ("", "0"):
    vetoes.add("TINYGRAD_LIKE_EAGER is set")
_DETERMINISTIC = "use_deterministic_algorithms(True) was called"


def wake() -> None:
    """This thread has run so many operations eagerly that it is time to look for a loop."""
    state.alarm = state.ran + NAP
    if vetoes or state.eager_depth or state.watchers:
        return
    if state.engine is None:
        from ..compiler.paths.deferrer import Deferrer

        state.engine = Deferrer()
    state.engine.wake()


def run_loop(args: Sequence[Any], params: dict[str, Any], steps: int) -> Array | None:
    """A recurrent layer's, which is not deferred, if it has machine code of its own."""
    if state.engine is None:
        state.alarm -= steps  # each of which is several operations' work
    if state.engine is None or vetoes or state.eager_depth or state.watchers:
        return None
    return state.engine.paths.lone.run(args, params)


def synchronize(device: object = None) -> None:
    """Return once all the work that this thread has asked for is done, as a timer needs."""
    finish_all("synchronize()")


def start_afresh() -> None:
    """Forget what is hot, so that what follows is computed as a new process would compute it."""
    settle("a new start")
    state.engine = state.deferrer = state.quick = None
    state.turn_began, state.alarm = state.ran, state.ran + NAP


class Ranks:
    """If there are many, an optimizer's formula rounds with NumPy as it does in machine code.

    Other work on weights alone is then not deferred.
    """

    are_many = False


def set_unison(wanted: bool) -> None:
    """In unison, nothing is deferred but an optimizer's formula. A layer's next call ends it.

    It is for the work between two data-parallel passes, such as clipping, which has to give the
    same bits on all ranks. Their loops get hot at different steps, and NumPy is what they share.
    """
    state.in_unison = wanted
    if state.engine is not None:
        state.engine.follow_unison()


class updating:
    """`no_grad` for an optimizer's step, which is deferred even if the rest is not.

    It ends a segment.
    """

    def __init__(self, optimizer: object) -> None:
        self.optimizer, self.engine, self.deferrer = optimizer, state.engine, state.deferrer
        self.grad_enabled, self.alarm = state.grad_enabled, state.alarm

    def __enter__(self) -> None:
        if self.engine is not None and not (vetoes or state.eager_depth or state.watchers):
            self.engine.begin_update(self.optimizer)
            state.deferrer = self.engine
        state.grad_enabled = False

    def __exit__(self, *exception: object) -> None:
        state.grad_enabled = self.grad_enabled
        if self.deferrer is None:
            state.deferrer = None
            if state.alarm == math.inf:  # it went off inside, and has to do so again
                state.alarm = self.alarm
        if self.engine is not None:
            self.engine.end_update(self.optimizer)


@contextmanager
def not_offered() -> Iterator[None]:
    """No call in this block is deferred. Work that is pending stays so."""
    deferrer, state.deferrer = state.deferrer, None
    state.eager_depth += 1
    try:
        yield
    finally:
        state.eager_depth -= 1
        state.deferrer = deferrer if deferrer is state.engine else None


@contextmanager
def _eagerly() -> Iterator[None]:
    settle("tl.eager()")
    engine, quick, state.quick = state.engine, state.quick, None
    try:
        with not_offered():
            yield
    finally:
        state.quick = quick if engine is state.engine else None


def eager(function: Callable[..., Any] | None = None) -> Any:
    """Compute each operation at once, with NumPy: `with eager():`, `@eager()` or `@eager`.

    Like `no_grad`, it holds for the current thread.
    """
    return _eagerly() if function is None else _eagerly()(function)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make the last bits of a result independent of what the process has run before.

    A run that is resumed from a checkpoint then matches the unbroken one. Nothing is deferred, in
    any thread; `compile` still gives machine code. No operation is refused, so none warns.
    """
    start_afresh()
    (vetoes.add if mode else vetoes.discard)(_DETERMINISTIC)


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given."""
    return _DETERMINISTIC in vetoes
