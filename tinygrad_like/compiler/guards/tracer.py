"""Watches the lines of a step as they run, and has the guards read what each is about to read.

Only lines that run count, so a `print` on a branch that is not taken does no harm. And a slot is
read before the step can change it, which is how a change is noticed afterwards.

The user's code is traced, and any other package's that it calls. The library's own is trusted,
except that its methods read the attributes of the user's layers and schedulers.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from ...core.handle import Handle
from ...core.modes import Watcher, state
from ...core.source import quoted
from ...optim import Optimizer
from ..verdict import Verdict
from .bytecode import Chain, Line, lines_of
from .collector import held_back
from .purity import PACKAGE, is_impure_part, is_standard
from .script import MISSING
from .slots import UNKNOWN
from .uses import Guards

# An optimizer declares what these depend on, and leaves out what a host function reads.
_UNDECLARED = ("state_dict", "load_state_dict", "add_param_group")
_ENGINE = (f"{PACKAGE}.core.", f"{PACKAGE}.compiler.", f"{PACKAGE}.tensor")


def _is_method(code: CodeType) -> bool:
    return code.co_varnames[:1] == ("self",) or "self" in code.co_freevars


class Tracer:
    def __init__(self, guards: Guards, verdict: Verdict, tape: Watcher) -> None:
        self.guards, self.verdict, self.tape = guards, verdict, tape
        self.paused = False  # inside a host function, which every call runs afresh
        self.nested: set[CodeType] = set()  # of functions that the step itself can make
        self.made: set[int] = set()  # the ids of the library's objects that it has made
        self.trusted: dict[int, CodeType] = {}  # by id, as hashing code is slow

    @contextmanager
    def tracing(self) -> Iterator[None]:
        outer = sys.gettrace()
        with held_back():
            sys.settrace(self.on_call)
            try:
                yield
            finally:
                sys.settrace(outer)

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if id(frame.f_code) in self.trusted or self.paused or not self.verdict.is_open:
            return None
        module = frame.f_globals.get("__name__") or ""
        package, code = module.partition(".")[0], frame.f_code
        if package == PACKAGE:
            if is_impure_part(module, code.co_name):
                owner = frame.f_locals.get("self")
                name = code.co_name if owner is None else type(owner).__name__
                self.verdict.refuse(f"it uses {module}.{name}, which cannot be replayed")
            if not _is_method(code) or module.startswith(_ENGINE):
                self.trusted[id(code)] = code
                return None
            return self.on_library_line if self.reads_attributes(frame) else None
        if package in ("importlib", "_frozen_importlib"):
            if code.co_name == "_load_unlocked":
                self.verdict.is_setting_up = self.paused = True
            return None
        caller = frame.f_back
        for_user = caller is not None and caller.f_trace == self.on_line
        if package == "numpy" or (not for_user and is_standard(package, code.co_filename)):
            return None
        self.enter(frame)
        return self.on_line

    def reads_attributes(self, frame: FrameType) -> bool:
        code, owner = frame.f_code, frame.f_locals.get("self")
        if code.co_name == "__init__":
            self.made.add(id(owner))
        if isinstance(owner, Handle) or (
            isinstance(owner, Optimizer) and code.co_name not in _UNDECLARED
        ):
            return False
        return id(owner) in self.guards.reached

    def enter(self, frame: FrameType) -> None:
        code, guards = frame.f_code, self.guards
        if self.tape not in state.watchers:
            self.verdict.refuse("it runs code out of the compiler's sight")
        if code in guards.entered:
            return
        self.nested.update(each for each in code.co_consts if isinstance(each, CodeType))
        if set(code.co_freevars) - {"__class__"} and not (
            code in guards.functions or code in self.nested
        ):
            self.verdict.refuse(f"it calls {code.co_name} by a way that cannot be guarded")
        guards.enter(code)

    def on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        line = lines_of(frame.f_code).get(frame.f_lineno)
        if event == "line" and line is not None and self.verdict.is_open and not self.paused:
            try:
                self.read_line(frame, line)
            except RecursionError:
                self.verdict.refuse("the objects that it uses are nested too deeply")
        return self.on_line

    def read_line(self, frame: FrameType, line: Line) -> None:
        guards, variables = self.guards, frame.f_locals
        guards.place = quoted((frame.f_code.co_filename, frame.f_lineno))
        for chain in line.chains:
            if chain.is_global:
                self.follow(self.read_global(frame, chain.name), chain)
            else:
                self.follow(variables.get(chain.name, UNKNOWN), chain)
        for name in line.imports:
            for each in (
                name,
                name.partition(".")[0],
                f"{frame.f_globals.get('__package__')}.{name}",
            ):
                guards.use(guards.pinned(sys.modules.get(each.rstrip("."))))
        for name in sorted(line.loose | line.assigned):
            guards.use_loose(name, name in line.assigned)
        if line.matches:
            guards.reflect()
        guards.strings |= line.strings
        if guards.is_reflective:
            for name in sorted(guards.strings - guards.loose.keys()):
                guards.use_loose(name)

    def read_global(self, frame: FrameType, name: str) -> Any:
        value = self.guards.entry(frame.f_globals, name, name)
        if value is not MISSING:
            return value
        return self.guards.pinned(vars(builtins)[name]) if name in vars(builtins) else UNKNOWN

    def on_library_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        line = lines_of(frame.f_code).get(frame.f_lineno)
        if event == "line" and line is not None and self.verdict.is_open and not self.paused:
            guards, variables = self.guards, frame.f_locals
            for chain in line.chains:
                if chain.is_global and chain.name in ("vars", "getattr"):
                    guards.open(variables.get("self"), only_members=True)
                elif not chain.is_global and id(variables.get(chain.name)) in guards.reached:
                    self.follow(variables[chain.name], chain, by_library=True)
        return self.on_library_line

    def follow(self, value: Any, chain: Chain, by_library: bool = False) -> None:
        """Step through the links for as long as their values are known, and use the last one."""
        guards = self.guards
        for position, (is_item, key) in enumerate(chain.links):
            if value is UNKNOWN:
                if not (is_item or by_library):
                    guards.use_loose(key, chain.is_target and position == len(chain.links) - 1)
                continue
            owner = value
            value = guards.item(owner, key) if is_item else guards.attribute(owner, key)
            if value is UNKNOWN:
                guards.use(owner)
                if isinstance(owner, super) and not is_item:
                    guards.use_loose(key)
        if not chain.is_target:
            guards.use(value)
