"""Ties the code that runs to a function that the guards have reached.

Python calls methods such as `__call__` and `__mul__` without naming them. So the functions of a
class in use are only noted, and the slot of one is checked if its code turns out to run.
"""

from __future__ import annotations

import types
from collections import defaultdict
from types import CodeType, FrameType, FunctionType
from typing import Any

from ...core.primitive import Primitive
from ..verdict import Verdict
from . import safe
from .attributes import Attributes, member_of
from .kinds import WRAPPERS, is_compiled_class, is_ours, is_special
from .script import MISSING


class Callables(Attributes):
    """Code is known by its id: equal code may be that of another function, and hashing is slow."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.functions: dict[int, list[FunctionType]] = defaultdict(list)  # the user's, in use
        self.members: dict[int, list[tuple[FunctionType, type, str]]] = defaultdict(list)
        self.nested: set[int] = set()  # the code of functions that the step itself can make
        self._looked_for: set[tuple[int, ...]] = set()

    def use_object(self, value: Any) -> None:
        raise NotImplementedError

    def use_fields(self, value: Any, *fields: str) -> None:
        _, name, subject = self.reached[id(value)]
        for field in fields:
            self.use(self.read(f"{name}.{field}", getattr(value, field), subject))

    def use_untraced(self, function: Any) -> None:
        owner = None if isinstance(function, type) else getattr(function, "__self__", None)
        if safe.is_reflective(function) or function.__name__ in safe.REFLECTIVE_METHODS:
            self.reflect()
        elif function.__name__ in safe.UNSAFE_ATTRIBUTES:
            self.verdict.refuse(f"it uses {function.__name__}, which is not known to be safe")
        if owner is not None and not isinstance(owner, types.ModuleType):
            self.use_fields(function, "__self__")
        elif not (safe.is_pure(function) or safe.is_reflective(function)):
            subject = self.reached[id(function)].subject
            self.verdict.refuse(f"it calls {subject}, which is not known to be pure")

    def reflect(self) -> None:
        raise NotImplementedError

    def use_function(self, function: FunctionType) -> None:
        if is_ours(function):  # a decorator or a hook may hold a function of the user's
            for inner in map(_contents, function.__closure__ or ()):
                if callable(inner) and not isinstance(inner, type | Primitive):
                    self.use(self.pinned(inner))
        else:
            self.use_object(function)
            self.functions[id(function.__code__)].append(function)

    def use_class(self, kind: type) -> None:
        if is_compiled_class(kind) or not self.first_time("class", id(kind)):
            return
        self.use_class(type(kind))
        self._looked_for.clear()
        for base in kind.__mro__:
            if is_compiled_class(base):
                self._use_compiled_base(kind, base)
            elif self.first_time("base", id(base)):
                self.use_object(self.pinned(base))
                if not is_ours(base):
                    self.fix_names(base)
                else:  # it may gain a method that Python calls unnamed; counting is quicker
                    test = f"len({self.names.constant(base)}.__dict__) == {len(vars(base))}"
                    self.add(test, f"the class {base.__name__}", once=True)
        for name in {name for base in kind.__mro__ for name in vars(base)}:
            self._note_member(kind, name)

    def _use_compiled_base(self, kind: type, base: type) -> None:
        if not safe.is_pure(base):
            self.verdict.refuse(f"it uses a {kind.__name__}, whose state cannot be checked")

    def _note_member(self, kind: type, name: str) -> None:
        member = member_of(kind, name)
        inside = [getattr(member, field) for field in WRAPPERS.get(type(member), ())]
        functions = [each for each in (member, *inside) if isinstance(each, FunctionType)]
        for function in functions:
            self.members[id(function.__code__)].append((function, kind, name))
        is_inherited = any(name in vars(x) and is_compiled_class(x) for x in kind.__mro__)
        is_untouched = is_inherited and type(member).__module__ == "builtins"
        is_switched_off = member is None and name != "__doc__" and not is_ours(kind)
        is_method = callable(member) or is_switched_off
        if is_special(name) and is_method and not (functions or is_untouched):
            self.use(self.of_class(kind, name))

    def enter_member(self, frame: FrameType) -> None:
        """If this code is that of a method of a class in use, check that it still will be."""
        code = frame.f_code
        variables = frame.f_locals if code.co_freevars else {}
        key = id(code), *[id(variables.get(name)) for name in code.co_freevars]
        if key not in self._looked_for:
            self._looked_for.add(key)
            for function, kind, name in list(self.members[id(code)]):
                if _is_running(function, frame):
                    self.use(self.of_class(kind, name))

    def enter(self, frame: FrameType) -> None:
        """Of the user's code. The cells and defaults of a function matter only if it runs."""
        code = frame.f_code
        running = [each for each in self.functions.get(id(code), ()) if _is_running(each, frame)]
        if not running and id(code) not in self.nested:
            self.verdict.refuse(f"it calls {code.co_name} by a way that cannot be guarded")
        if self.first_time("code", id(code), self.names.constant(code)):
            self.nested.update(id(each) for each in code.co_consts if isinstance(each, CodeType))
        for function in running:
            if self.first_time("enter", id(function)):
                self._read_function(function)

    def read_signatures(self) -> None:
        """A call with the wrong arguments depends on these, though its function never runs."""
        members = [each for found in self.members.values() for each in found]
        for function, kind, name in members:
            if not is_ours(function):
                self.use(self.of_class(kind, name))
        for function in [each for found in self.functions.values() for each in found]:
            _, name, subject = self.reached[id(function)]
            self.add(f"{name}.__code__ is {self.names.constant(function.__code__)}", subject)
            self.use_fields(function, "__defaults__", "__kwdefaults__")

    def _read_function(self, function: FunctionType) -> None:
        (_, name, subject), code = self.reached[id(function)], function.__code__
        constant = self.names.constant
        self.add(f"{name}.__code__ is {constant(code)}", subject)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            value, source = _contents(cell), f"{constant(cell)}.cell_contents"
            if value is MISSING:
                source = f"{constant(_contents)}({constant(cell)})"
            self.read(source, value, variable)
        defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
        self.use_fields(function, *defaults)


def _is_running(function: FunctionType, frame: FrameType) -> bool:
    """Functions that share their code differ in their globals or their cells."""
    if function.__globals__ is not frame.f_globals:
        return False
    variables = frame.f_locals if function.__closure__ else {}
    cells = zip(frame.f_code.co_freevars, function.__closure__ or (), strict=True)
    return all(variables.get(name, MISSING) is _contents(cell) for name, cell in cells)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has not been assigned yet
        return MISSING
