"""A compiled function: it replays a captured call whose guards hold, or captures another."""

from __future__ import annotations

import functools
import sys
import types
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, Generic, ParamSpec, TypeVar

from ..core import dtypes
from ..core.deferral import are_deterministic_algorithms_enabled
from ..core.dtypes import Shape
from ..core.modes import settle, state, watching
from ..core.tensor import Tensor
from .capture.tensors import Capture
from .codegen.jit import is_available
from .collector import held_back
from .guards.tensors import TensorChecks
from .guards.tracer import can_trace
from .ration import Ration
from .replay.entry import Entry, Replay, effects_of
from .report import Report, report_of
from .runtime import threads
from .runtime.blocks import Blocks
from .runtime.redo import CheckFailed
from .verdict import Verdict

P = ParamSpec("P")
R = TypeVar("R")

MOST_ENTRIES = 16  # the one that has gone unused longest makes room
DEEPEST = 4  # containers within each other, in which the shapes of arguments are looked for


class Compiled(Generic[P, R]):
    """What `compile` returns. Call it as you would the function."""

    def __init__(self, function: Callable[P, R], fullgraph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.fullgraph = function, fullgraph
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._entries: list[Entry] = []  # the latest used first; replaced whole, for other threads
        self._arenas = Blocks()
        self._notes: deque[str] = deque(maxlen=8)
        self._ration = Ration()
        self._warned, self._is_new = False, True

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.function, self.fullgraph)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if (onlooker := state.onlooker) is not None:
            seen: R = onlooker.compiled(self, args, kwargs)
            return seen
        ration = self._ration
        if state.watchers or ration.rest:  # `debug` or an outer capture has to see each step
            ration.rest = max(0, ration.rest - 1)
            return self.function(*args, **kwargs)
        if state.engine is not None:
            settle("a compiled function")
        entries, miss = self._entries, None
        for entry in entries:
            found = entry.guards(args, kwargs)
            if type(found) is int:
                miss = miss or (entry, found)
                continue
            entry.calls += 1
            if miss:
                self._entries = [entry, *[each for each in entries if each is not entry]]
            if entry.replay is None:
                self._rest_if_idle()
            else:
                ration.replays += 1
                deferrer, state.deferrer = state.deferrer, None
                try:
                    result: R = entry.replay.call(found[0], found[1], args, kwargs)
                    return result
                except CheckFailed:
                    pass  # the eager call raises the error, from the right line
                finally:
                    state.deferrer = deferrer if deferrer is state.engine else None
            del found
            return self.function(*args, **kwargs)
        if self._has_changing_shapes(args, kwargs) or (miss and self._has_changing_number(*miss)):
            return self.function(*args, **kwargs)
        return self._missed(args, kwargs, miss[0].subjects[miss[1]] if miss else None)

    def _rest_if_idle(self) -> None:
        if not (self.fullgraph or any(entry.replay for entry in self._entries)):
            self._ration.take_rest()

    def _has_changing_shapes(self, args: Any, kwargs: Any) -> bool:
        """Deferral has one program for many sizes, where each capture would make another."""
        if self.fullgraph or are_deterministic_algorithms_enabled():
            return False
        if not self._ration.is_one_of_many(tuple(_shapes((*args, *kwargs.values())))):
            return False
        self._note("Deferred, because the shapes of its arguments keep changing.")
        return True

    def _has_changing_number(self, entry: Entry, failed: int) -> bool:
        """Deferral makes an input of it, where each capture would make another literal."""
        if self.fullgraph or are_deterministic_algorithms_enabled():
            return False
        subject, number = entry.subjects[failed], entry.new_number(failed)
        if number is None or not self._ration.is_changing(subject, number, entry.calls):
            return False
        self._note(f"Deferred, with {subject} as an input, because it keeps changing.")
        return True

    def _missed(self, args: Any, kwargs: Any, changed: str | None) -> R:
        if not can_trace():
            return self.function(*args, **kwargs)
        # Whether a call is eager or native shows in the last bits, so that is no matter to guess.
        is_exact = self.fullgraph or are_deterministic_algorithms_enabled()
        verdict = Verdict(self.name, self.fullgraph, may_put_off=self._is_new and not is_exact)
        self._is_new = False
        if not is_available():
            verdict.refuse("llvmlite is missing: pip install llvmlite", "")
        elif not self._ration.grants():
            verdict.refuse(f"{changed or 'the state of the library'} keeps changing", "")
        else:
            if changed:
                self._notes.append(f"Captured again because of a change in {changed}.")
            with verdict.while_open, closing(Capture(verdict)) as capture, capture.tracer.eagerly():
                # No longer than that, as the call may turn out to be a whole run of training.
                verdict.while_open.enter_context(held_back())
                return self._capture(capture, args, kwargs)
        self._not_replayed(verdict, stacklevel=4)
        return self.function(*args, **kwargs)

    def _capture(self, capture: Capture, args: Any, kwargs: Any) -> R:
        verdict = capture.verdict
        with watching(capture):
            self._guard_call(capture, args, kwargs)
            with capture.tracer.tracing(sys._getframe()):
                result = self.function(*args, **kwargs)
            settle("a compiled function")
            verdict.enforce()  # in case the step caught it
            if not capture.is_lasting():
                return result
            checks = TensorChecks(capture)
            effects = effects_of(capture, checks, result, self._arenas) if verdict.is_open else None
        entry = Entry(checks)
        if effects is not None and verdict.is_open:
            try:
                entry.replay = Replay(capture, checks, effects, self._arenas, entry.guards)
            except Exception as error:  # the step itself has run, and its result is not to be lost
                verdict.refuse(f"the compiler failed on it, with {error!r}", "")
        if entry.replay is not None:
            result = entry.replay.redo(capture, checks, result)
        else:
            self._not_replayed(verdict, stacklevel=5)
        self._entries = [entry, *self._entries[: MOST_ENTRIES - 1]]
        self._ration.captured(is_refused=entry.replay is None)
        return result

    def _guard_call(self, capture: Capture, args: Any, kwargs: Any) -> None:
        guards = capture.guards
        name = guards.names.constant
        guards.arguments(args, kwargs)
        guards.read(f"{name(state)}.grad_enabled", state.grad_enabled, "the grad mode")
        default = dtypes.get_default_dtype()
        guards.read(f"{name(dtypes.get_default_dtype)}()", default, "the default dtype")
        guards.read(f"{name(threads)}.chosen", threads.chosen, "the number of threads")
        guards.use(guards.read(name(self.function), self.function, self.name))

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)

    def _not_replayed(self, verdict: Verdict, stacklevel: int) -> None:
        self._note(f"Not replayed: {verdict.cause}")
        if not self._warned:
            self._warned = True
            message = f"compile: {self.name} runs as ordinary code: {verdict.cause}"
            warnings.warn(message, stacklevel=stacklevel)

    def report(self) -> Report:
        """The kernels of the latest call with their times, and why calls were not replayed."""
        replay = self._entries[0].replay if self._entries else None
        notes = list(self._notes)
        if not self._entries and not notes:
            notes.append("Call it first: twice, if the first call makes the optimizer's state.")
        return report_of(self.name, replay.programs() if replay else [], notes)

    def explain(self) -> str:
        """Print the report as a table, and return that text."""
        text = str(self.report())
        print(text)
        return text


def _shapes(items: Iterable[Any], depth: int = DEEPEST) -> Iterator[Shape]:
    """Of the tensors among them and in them, as in a batch or a list of each layer's keys."""
    for item in items:
        if isinstance(item, Tensor):
            yield item._shape
        elif depth and isinstance(item, (tuple, list, dict)):
            yield from _shapes(item.values() if isinstance(item, dict) else item, depth - 1)
