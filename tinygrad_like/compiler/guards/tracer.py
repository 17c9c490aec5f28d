"""Watches the lines of a step as they run, and has the guards read what each is about to read.

Only lines that run count, so a `print` on a branch that is not taken does no harm. And a slot is
read before the step can change it, which is how a change is noticed afterwards.

The user's code is traced, and any other package's that it calls. So is the library's framework,
for what it reads of the user's objects.
"""

from __future__ import annotations

import abc
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from ...core.deferral import eager
from ...core.modes import Watcher, state
from ...core.source import quoted
from ..verdict import NotCompilable, Verdict
from . import safe
from .bytecode import Line, lines_of
from .kinds import PACKAGE, is_standard
from .lines import LibraryReader, Reader
from .uses import Guards

_IMPORTING = "importlib", "_frozen_importlib"
_PRIMITIVES = [PACKAGE, "core", "primitives"]


@contextmanager
def _traced_by(function: Any) -> Iterator[None]:
    outer = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(outer)


def can_trace() -> bool:
    """Not at a debugger's prompt, which is inside a trace function itself."""
    events: list[str] = []
    with _traced_by(lambda _frame, event, _argument: events.append(event)):
        return bool((lambda: events)())


class Tracer:
    def __init__(self, guards: Guards, verdict: Verdict, tape: Watcher) -> None:
        self.guards, self.verdict, self.tape = guards, verdict, tape
        self.paused = False  # inside a host function, which every call runs afresh
        self.made: set[int] = set()  # the ids of the library's objects that it has made
        self.lines_run = 0  # of the user's
        self._engine: dict[int, Any] = {}  # code, by its id, as hashing code is slow
        self._eagerness = ExitStack()
        self._eager_depth = self._bottom = 0  # at the start; the id of the frame below the step's

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        """Nothing is deferred in this block, unless the tracer leaves it early."""
        with self._eagerness:
            self._eagerness.enter_context(eager())
            self._eager_depth = state.eager_depth
            yield

    @contextmanager
    def tracing(self, caller: FrameType) -> Iterator[None]:
        """Of the step that this frame is about to call."""
        with _traced_by(self.on_call):
            self._bottom = id(caller)
            self.leave_if_refused(caller)
            yield
            if sys.gettrace() != self.on_call:  # Python drops one that is interrupted
                self.verdict.refuse("the compiler was interrupted while it took notes", "")

    def leave_if_refused(self, frame: FrameType | None) -> None:
        """The rest of the call is ordinary code, as it may be a whole run of training.

        Deferral goes on only from where the library is in the middle of nothing.
        """
        if self.verdict.is_open or state.watchers != (self.tape,):
            return
        while frame is not None and _package(frame) != PACKAGE:
            frame = frame.f_back
        is_clear = id(frame) == self._bottom and state.eager_depth == self._eager_depth
        if is_clear or self.verdict.is_put_off:
            sys.settrace(None)
            state.watchers = ()
        if is_clear:
            self._eagerness.close()

    @property
    def is_on(self) -> bool:
        return self.verdict.cause is None and not self.paused

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if id(code) in self._engine and id(code) not in self.guards.members or not self.is_on:
            return None
        return self.guarded(self.enter, frame)

    def guarded(self, method: Any, *args: Any) -> Any:
        """An object that the guards cannot make sense of must not break the step."""
        try:
            return method(*args)
        except NotCompilable:
            raise
        except Exception as error:
            self.verdict.refuse(f"an object that it uses cannot be checked: {error!r}")

    def enter(self, frame: FrameType) -> Any:
        """Returns the function that is to trace this frame's lines, if any is."""
        code, module = frame.f_code, frame.f_globals.get("__name__") or ""
        package = _package(frame)
        if id(code) in self.guards.members:
            self.guards.enter_member(frame)
        if package == PACKAGE:
            return self.enter_library(frame, module)
        caller = frame.f_back
        for_user = caller is not None and caller.f_trace == self.on_line
        if package == "numpy":  # which the guards have found on their list
            return None
        if package == "scipy" and _caller(frame, ("scipy", "numpy"))[:3] == _PRIMITIVES:
            return None  # it only computes the result of one
        if is_standard(package, code.co_filename) and self.skips(frame, package, for_user):
            return None
        if self.tape not in state.watchers:
            self.verdict.refuse("it runs code out of the compiler's sight")
        self.guards.enter(frame)
        return self.on_line

    def skips(self, frame: FrameType, package: str, for_user: bool) -> bool:
        """For the standard library, which the library itself may use freely."""
        if package in _IMPORTING:
            name = frame.f_code.co_name
            # The library's own imports pause earlier, as any package's finder may run for them.
            is_ours = name == "_find_and_load_unlocked" and _caller(frame, _IMPORTING)[0] == PACKAGE
            if is_ours or name == "_load_unlocked":
                self.verdict.is_setting_up = self.paused = True
            return not (for_user and frame.f_back and not _line_at(frame.f_back).imports)
        if package == "abc" and for_user:  # `isinstance` depends on what has been registered
            source = f"{self.guards.names.constant(abc.get_cache_token)}()"
            self.guards.read(source, abc.get_cache_token(), "the classes that are registered")
        return package == "abc" or not for_user

    def enter_library(self, frame: FrameType, module: str) -> Any:
        code = frame.f_code
        part = safe.part_of_library(module, code.co_name)
        if part is None and _loads_a_part(frame):
            self.verdict.is_setting_up = self.paused = True
        elif part is None:
            owner = frame.f_locals.get("self")
            name = code.co_name if owner is None else type(owner).__name__
            self.verdict.refuse(f"it uses {module}.{name}, which cannot be replayed")
        elif part == "engine":
            self._engine[id(code)] = code
        elif code.co_name == "__init__":
            self.made.add(id(frame.f_locals.get("self")))
        return self.on_library_line if part == "framework" else None

    def on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            self.on_error(frame, argument[1], argument[2])
        elif event == "line" and self.is_on:
            self.read_line(frame)
        elif self.is_on and frame.f_back and frame.f_back.f_trace == self.on_line:
            self.read_line(frame.f_back)  # the call may have changed what the rest of it reads
        self.leave_if_refused(frame)
        return self.on_line

    def read_line(self, frame: FrameType) -> None:
        self.lines_run += 1
        self.guards.place = _place(frame)
        self.guarded(Reader(self.guards, frame).read, _line_at(frame))

    def on_library_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line" and self.is_on:
            self.guarded(LibraryReader(self.guards, frame).read, _line_at(frame))
        return self.on_library_line

    def on_error(self, frame: FrameType, error: BaseException, trace: Any) -> None:
        """An error that leaves the step ends the capture, so this is about those it catches."""
        is_ours = any(_package(each) == PACKAGE for each, _ in traceback.walk_tb(trace))
        if isinstance(error, TypeError) and self.is_on:
            self.guarded(self.guards.read_signatures)
        if isinstance(error, AttributeError) and self.is_on:
            for name in list(self.guards.loose):
                self.guarded(self.guards.use_loose, name, True)
        elif self.paused or not (
            isinstance(error, safe.SIGNALS)
            or (isinstance(error, safe.REPEATABLE_ERRORS) and not is_ours)
        ):
            cause = f"it catches {type(error).__name__}, which another call may not raise"
            self.verdict.note(cause, _place(frame))


def _line_at(frame: FrameType) -> Line:
    return lines_of(frame.f_code).get(frame.f_lineno) or Line()


def _package(frame: FrameType) -> str:
    return (frame.f_globals.get("__name__") or "").partition(".")[0]


def _place(frame: FrameType) -> str:
    return quoted((frame.f_code.co_filename, frame.f_lineno or 0))


def _caller(frame: FrameType, packages: tuple[str, ...]) -> list[str]:
    """The dotted name, in parts, of the nearest module on the stack outside these packages."""
    path = (frame.f_globals.get("__name__") or "").split(".")
    return _caller(frame.f_back, packages) if path[0] in packages and frame.f_back else path


def _loads_a_part(frame: FrameType) -> bool:
    """Whether this is the first use of a name such as `tl.linalg`, which is there from then on."""
    code = frame.f_code
    if code.co_name != "__getattr__":
        return False
    return frame.f_locals[code.co_varnames[code.co_argcount - 1]] in sys.modules[PACKAGE]._PART_OF
