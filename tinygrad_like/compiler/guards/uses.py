"""Deep checks: of a value that the step does not just step through, and may do anything with.

a container    all its items are used
an array       is compared with a copy
a function     its cells and defaults are read, if it runs
an object      its attributes are read as the step's code names them
anything else  is refused, unless `purity.py` knows it
"""

from __future__ import annotations

import functools
import types
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.handle import Handle
from ...nn import Module
from ..verdict import Verdict
from . import purity
from .attributes import Attributes, own_attributes, slot_names
from .purity import SEQUENCES, is_ours
from .script import MISSING, Check
from .slots import Reached, TensorSlot

LARGEST_ARRAY = 1 << 20  # bytes, all of which are compared at every call

_WRAPPERS = {
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
}


class Guards(Attributes):
    """`adopt` is told of each tensor, with the name of its variable."""

    def __init__(self, verdict: Verdict, adopt: Callable[[Handle, str], None]) -> None:
        super().__init__(verdict)
        self.adopt = adopt
        self.functions: dict[types.CodeType, list[types.FunctionType]] = defaultdict(list)
        self.entered: set[types.CodeType] = set()
        self.objects: list[Any] = []  # those in use, which a loose attribute may be read from
        self.loose: dict[str, bool] = {}  # those attributes, and whether they are assigned to
        self.is_reflective = False
        self.of_gradients: set[int] = set()  # positions of checks that the step is free to break

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        names = f"tuple(kwargs) == {tuple(kwargs)!r}" if kwargs else "not kwargs"
        self.add(f"len(args) == {len(args)} and {names}", "the arguments")
        for position, value in enumerate(args):
            self.use(self.read(f"args[{position}]", value, f"argument {position}"))
        for name, value in kwargs.items():
            self.use(self.read(f"kwargs[{name!r}]", value, f"argument {name}"))

    def first_change(self, args: Any, kwargs: Any) -> Check | None:
        """After the step: the first check of Python state that no longer holds, if any."""
        checks = []
        for position, check in enumerate(self.checks):
            if isinstance(check, TensorSlot):
                (tensor, name, subject), place, is_ours = check
                text = f"{name} is {self.names.constant(tensor)}"
                check = Check(text, True, subject, place, is_ours)
            if position not in self.of_gradients:
                checks.append(check)
        failed = self.names.function(checks, "None")(args, kwargs)
        return None if failed is None else checks[failed]

    # Tensors

    def found_tensor(self, reached: Reached) -> None:
        tensor, name, subject = reached
        self.adopt(tensor, name)
        node = tensor._history()
        if node is not None and node.op is None:
            source = f"{name}._node and {name}._node.hooks"
            self.use(self.read(source, node.hooks, f"the hooks of {subject}"))

    def gradient(self, tensor: Handle) -> None:
        start, (_, name, subject) = len(self.checks), self.reached[id(tensor)]
        self.read(f"{name}.grad", tensor._grad, f"{subject}.grad")
        self.of_gradients.update(range(start, len(self.checks)))

    # Any value

    def use(self, value: Any) -> None:
        reached = self.reached.get(id(value))
        if reached is None or not self.verdict.is_open or not self.first_time("use", id(value)):
            return
        if isinstance(value, np.ndarray):
            self._use_array(reached)
        elif isinstance(value, types.ModuleType):
            self._use_object(value)
        elif any(value is each for each in purity.REFLECTIVE):
            self.reflect()
        elif type(value) in _WRAPPERS:
            self._use_fields(reached, *_WRAPPERS[type(value)])
        elif purity.is_untraced(value):
            self._use_untraced(reached)
        elif isinstance(value, types.FunctionType):
            self._use_function(value)
        elif isinstance(value, type):
            self._use_class(value)
        else:
            self._use_instance(reached)

    def _use_array(self, reached: Reached) -> None:
        array, name, subject = reached
        if array.nbytes > LARGEST_ARRAY or array.dtype.hasobject:
            cause = "is too large to compare at every call; pass a tensor"
            self.verdict.refuse(f"the NumPy array {subject} {cause}")
        else:
            self.add(f"same_array({name}, {self.names.constant(array.copy())})", subject)

    def _use_fields(self, reached: Reached, *fields: str) -> None:
        for field in fields:
            value = getattr(reached.value, field)
            self.use(self.read(f"{reached.name}.{field}", value, reached.subject))

    def _use_instance(self, reached: Reached) -> None:
        value, kind = reached.value, type(reached.value)
        if isinstance(value, functools.partial):
            self._use_fields(reached, "func", "args", "keywords")
        if is_ours(kind) and "__wrapped__" in own_attributes(value):  # a compiled function
            self._use_fields(reached, "__wrapped__")
        if is_ours(kind) and hasattr(kind, "_orig_mod"):  # a compiled module
            self._use_fields(reached, "_orig_mod")
        if purity.is_opaque(kind):
            what = f"{reached.subject}, a {kind.__name__}"
            self.verdict.refuse(f"it uses {what}, whose state cannot be checked")
        else:
            self._use_class(kind)
            for item in self.items(reached) if isinstance(value, (dict, *SEQUENCES)) else ():
                self.use(item)
            if kind.__dictoffset__ or not purity.is_compiled_class(kind):
                self._use_object(value)

    # Code

    def _use_untraced(self, reached: Reached) -> None:
        function = reached.value
        owner = None if isinstance(function, type) else getattr(function, "__self__", None)
        if owner is not None and not isinstance(owner, types.ModuleType):
            self._use_fields(reached, "__self__")
        elif not purity.is_pure(function):
            self.verdict.refuse(f"it calls {reached.subject}, which is not known to be pure")

    def _use_function(self, function: types.FunctionType) -> None:
        if is_ours(function):  # a decorator or a hook may hold a function of the user's
            for inner in map(_contents, function.__closure__ or ()):
                if callable(inner) and not isinstance(inner, type):
                    self.use(self.pinned(inner))
        else:
            self._use_object(function)
            self.functions[function.__code__].append(function)
            if function.__code__ in self.entered:
                self.enter(function.__code__)

    def enter(self, code: types.CodeType) -> None:
        """The cells and defaults of a function matter only if it runs."""
        self.entered.add(code)
        for function in list(self.functions.get(code, ())):
            if not self.first_time("enter", id(function)):
                continue
            reached = self.reached[id(function)]
            self.add(f"{reached.name}.__code__ is {self.names.constant(code)}", reached.subject)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                value, source = _contents(cell), f"{self.names.constant(cell)}.cell_contents"
                if value is MISSING:
                    source = f"{self.names.constant(_contents)}({self.names.constant(cell)})"
                self.read(source, value, name)
            defaults = [
                name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)
            ]
            self._use_fields(reached, *defaults)

    def _use_class(self, kind: type) -> None:
        """Python calls methods such as `__call__` and `__getitem__` without naming them."""
        for base in kind.__mro__:
            if not purity.is_fixed_class(base) and self.first_time("class", base):
                self._use_object(self.pinned(base))
                for member in vars(base).values():
                    fields = _WRAPPERS.get(type(member), ())
                    for function in (member, *[getattr(member, field) for field in fields]):
                        if isinstance(function, types.FunctionType):
                            self.use(self.pinned(function))

    # Attributes whose owner or name is not known

    def _use_object(self, value: Any) -> None:
        self.objects.append(value)
        for name, is_assigned in list(self.loose.items()):
            self.use(self.attribute(value, name, even_if_missing=is_assigned))
        if self.is_reflective:
            self.open(value)

    def use_loose(self, name: str, is_assigned: bool = False) -> None:
        if name not in self.loose or is_assigned > self.loose[name]:
            self.loose[name] = is_assigned
            for value in list(self.objects):
                self.use(self.attribute(value, name, even_if_missing=is_assigned))

    def reflect(self) -> None:
        """Any attribute of any object may be read, and any string may be a name."""
        self.is_reflective = True
        for value in list(self.objects):
            self.open(value)

    def open(self, value: Any, only_members: bool = False) -> None:
        """Check which attributes an object has, and use all of them, or those that modules list."""
        reached, kind = self.reached.get(id(value)), type(value)
        is_closed = isinstance(value, type | types.ModuleType | Handle)
        if reached is None or is_closed or (is_ours(kind) and not isinstance(value, Module)):
            return
        if self.first_time("open", id(value), only_members):
            own = own_attributes(value)
            if kind.__dictoffset__:
                text = f"tuple({self.dict_of(reached)}) == {self.names.constant(tuple(own))}"
                self.add(text, f"the attributes of {reached.subject}")
            for name in [*own, *slot_names(kind)]:
                if not only_members or isinstance(own.get(name), Module | Handle | None):
                    self.use(self.attribute(value, name))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has not been assigned yet
        return MISSING
