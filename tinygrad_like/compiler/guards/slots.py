"""Checks of the values that a step reads from outside.

A slot is a place that a value comes from: a global, a cell, an attribute or an item. Reading one
checks the value shallowly: a number by equality, an object by identity, a container or a tensor by
its type. Only when the value is used, and not just stepped through, are its contents checked too.
So `config["rate"]` does not depend on `config["epoch"]`.
"""

from __future__ import annotations

import dataclasses
import functools
import types
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ...core.handle import Handle
from ...nn import Module
from ..verdict import Verdict
from . import purity
from .purity import SEQUENCES, is_ours, package_of
from .script import MISSING, Check, Namespace

MOST_ITEMS = 10_000  # of one container
MOST_CHECKS = 200_000
LARGEST_ARRAY = 1 << 20  # bytes, all of which are compared at every call

UNKNOWN = object()  # what an attribute is if only running code can tell
_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType, type(Check.text))


class Reached(NamedTuple):
    value: Any
    name: str  # of its variable in the checks
    subject: str


class TensorSlot(NamedTuple):
    """Stands for the checks of a tensor, which depend on what the step goes on to do to it."""

    reached: Reached
    place: str
    is_ours: bool


class Guards:
    def __init__(self, verdict: Verdict, adopt: Callable[[Handle, str], None]) -> None:
        self.verdict, self.adopt, self.names = verdict, adopt, Namespace()
        self.checks: list[Check | TensorSlot] = []
        self.gradient_checks: set[int] = set()  # positions; a step may change what these read
        self.reached: dict[int, Reached] = {}
        self.place, self.for_library = "", False
        self.functions: dict[types.CodeType, list[types.FunctionType]] = defaultdict(list)
        self.entered: set[types.CodeType] = set()
        self.objects: list[Any] = []  # those in use, which a loose attribute may be read from
        self.loose: dict[str, bool] = {}  # those attributes, and whether they are assigned to
        self.is_reflective = False
        self.strings: set[str] = set()
        self._done: set[Any] = set()

    def first_time(self, *key: Any) -> bool:
        new = key not in self._done
        self._done.add(key)
        return new

    def add(self, text: str, subject: str, is_test: bool = True) -> None:
        if len(self.checks) > MOST_CHECKS:
            self.verdict.refuse(f"it reads more than {MOST_CHECKS:,} Python values")
        is_ours = self.for_library or subject.endswith(".training")
        self.checks.append(Check(text, is_test, subject, self.place, is_ours))

    # Shallow checks

    def read(self, source: str, value: Any, subject: str) -> Any:
        """Check that the expression `source` still gives `value`, or something as good."""
        if self.first_time(source):
            name = self.names.variable()
            self.add(f"{name} = {source}", subject, is_test=False)
            self.expect(name, value, subject)
        return value

    def expect(self, name: str, value: Any, subject: str) -> None:
        constant = self.names.constant
        if value is None or value is MISSING or type(value) is bool:
            self.add(f"{name} is {constant(value)}", subject)
        elif purity.is_scalar(value):
            quick = "" if type(value) is str else f"{name} is {constant(value)} or "
            self.add(f"{quick}same({name}, {constant(value)})", subject)
            self.strings.update([value] if type(value) is str else [])
        elif id(value) in self.reached:
            self.add(f"{name} is {self.reached[id(value)].name}", subject)
        else:
            self.reached[id(value)] = reached = Reached(value, name, subject)
            if isinstance(value, Handle):
                self.tensor(reached)
            elif _is_data(value):
                self.add(f"type({name}) is {constant(type(value))}", subject)
            else:
                self.add(f"{name} is {constant(value)}", subject)

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.add(f"len(args) == {len(args)} and len(kwargs) == {len(kwargs)}", "the arguments")
        for position, value in enumerate(args):
            self.use(self.read(f"args[{position}]", value, f"argument {position}"))
        if len(kwargs) > 1:
            self.add(f"tuple(kwargs) == {tuple(kwargs)!r}", "the arguments")
        for name, value in kwargs.items():
            self.use(self.read(f"kwargs[{name!r}]", value, f"argument {name}"))

    def tensor(self, reached: Reached) -> None:
        tensor, name, subject = reached
        self.checks.append(TensorSlot(reached, self.place, self.for_library))
        self.adopt(tensor, name)
        node = tensor._history()
        if node is not None and node.op is None:
            start = len(self.checks)
            self.use(self.read(f"{name}._node.hooks", node.hooks, f"the hooks of {subject}"))
            self.gradient_checks.update(range(start, len(self.checks)))

    def gradient(self, name: str, gradient: Handle | None) -> None:
        start, owner = len(self.checks), next(x for x in self.reached.values() if x.name == name)
        self.read(f"{name}.grad", gradient, f"{owner.subject}.grad")
        self.gradient_checks.update(range(start, len(self.checks)))

    def entry(self, mapping: Any, key: str, subject: str, source: str | None = None) -> Any:
        """One name in a namespace, which may be missing."""
        source, value = source or self.names.constant(mapping), mapping.get(key, MISSING)
        if value is not MISSING:
            return self.read(f"{source}[{key!r}]", value, subject)
        if self.first_time(f"{source}[{key!r}]"):
            self.add(f"{key!r} not in {source}", subject)
        return MISSING

    def item(self, owner: Any, key: Any) -> Any:
        reached = self.reached.get(id(owner))
        if type(owner) is dict:
            found = purity.is_scalar(key) and not isinstance(key, slice) and key in owner
        else:
            found = (
                type(owner) in (list, tuple)
                and type(key) is int
                and -len(owner) <= key < len(owner)
            )
        if not found:
            return UNKNOWN
        if reached is None:
            return owner[key]
        source = f"{reached.name}[{self.names.constant(key)}]"
        return self.read(source, owner[key], f"{reached.subject}[{key!r}]")

    def attribute(self, owner: Any, name: str, *, even_if_missing: bool = True) -> Any:
        """The value of an attribute, if it can be known without running any code."""
        if isinstance(owner, types.ModuleType):
            return self.module_attribute(owner, name)
        if isinstance(owner, type):
            return self.plain(self.class_attribute(owner, name))
        if (
            isinstance(owner, np.ndarray)
            or purity.is_scalar(owner)
            or purity.is_opaque(type(owner))
        ):
            return UNKNOWN
        own = getattr(owner, "__dict__", {}) if type(owner).__dictoffset__ else {}
        defined = any(name in vars(base) for base in type(owner).__mro__)
        if not (even_if_missing or defined or name in own):
            return UNKNOWN
        inherited, reached = self.class_attribute(type(owner), name), self.reached.get(id(owner))
        if hasattr(type(inherited), "__set__") or (isinstance(owner, Handle) and defined):
            if reached is None or isinstance(owner, Handle) or not isinstance(inherited, _FIELDS):
                return self.plain(inherited)
            value = getattr(owner, name, MISSING)
            source = f"getattr({reached.name}, {name!r}, MISSING)"
            return self.plain(self.read(source, value, f"{reached.subject}.{name}"), is_own=True)
        if reached is not None and type(owner).__dictoffset__:
            self.entry(own, name, f"{reached.subject}.{name}", self.dict_of(reached))
        return own[name] if name in own else self.plain(inherited)

    def dict_of(self, reached: Reached) -> str:
        name = f"{reached.name}_dict"
        if self.first_time(name):
            self.add(f"{name} = {reached.name}.__dict__", reached.subject, is_test=False)
        return name

    def module_attribute(self, module: types.ModuleType, name: str) -> Any:
        if is_ours(module) or package_of(module) in ("numpy", "math", "builtins"):
            return getattr(module, name, UNKNOWN)
        return self.plain(self.entry(vars(module), name, f"{module.__name__}.{name}"), is_own=True)

    def class_attribute(self, kind: type, name: str) -> Any:
        for base in kind.__mro__:
            members = vars(base)
            if not (is_ours(base) or purity.is_compiled_class(base)):
                source = f"{self.names.constant(base)}.__dict__"
                self.entry(members, name, f"{base.__name__}.{name}", source)
            if name in members:
                return members[name]
        return MISSING

    def plain(self, value: Any, is_own: bool = False) -> Any:
        """A method or a property is known only by running it, which the tracer will see."""
        if value is MISSING:
            return UNKNOWN
        if is_own or not hasattr(type(value), "__get__"):
            return value
        if not isinstance(value, (*_FIELDS, *purity.METHODS)):
            self.use(value)
        return UNKNOWN

    # Deep checks

    def use(self, value: Any) -> None:
        """The step may do anything with this value."""
        if value is UNKNOWN or value is MISSING or purity.is_scalar(value):
            return
        reached = self.reached.get(id(value))
        if reached is None and not (callable(value) or isinstance(value, _CODE)):
            return  # the step made it, from values that were used to make it
        if not self.verdict.is_open or not self.first_time("use", id(value)):
            return
        self.names.constant(value)  # which keeps it alive, and so its id its own
        if isinstance(value, np.ndarray):
            self.use_array(value, reached)
        elif isinstance(value, types.ModuleType):
            self.use_object(value)
        elif not self.use_code(value, reached):
            self.use_instance(value, reached)

    def use_array(self, array: Any, reached: Any) -> None:
        if array.nbytes > LARGEST_ARRAY or array.dtype.hasobject:
            cause = "is too large to compare at every call; pass a tensor"
            self.verdict.refuse(f"the NumPy array {reached.subject} {cause}")
        else:
            copy = self.names.constant(array.copy())
            self.add(f"same_array({reached.name}, {copy})", reached.subject)

    def use_code(self, value: Any, reached: Reached | None) -> bool:
        """Returns whether this was a function or a class of some kind."""
        if any(value is each for each in purity.REFLECTIVE):
            self.reflect()
        elif isinstance(value, types.FunctionType) and package_of(value) != "numpy":
            self.use_function(value)
        elif isinstance(value, _WRAPPERS):
            for field in ("__func__", "__self__", "fget", "fset", "func", "args", "keywords"):
                if hasattr(type(value), field):
                    self.use_field(value, field, reached)
        elif (
            isinstance(value, type)
            and not purity.is_compiled_class(value)
            and package_of(value) != "numpy"
        ):
            self.use_class(value)
        elif isinstance(value, purity.COMPILED_CODE) or (
            callable(value) and package_of(type(value)) == "numpy"
        ):
            owner = getattr(value, "__self__", None)
            if not (owner is None or isinstance(owner, types.ModuleType)):
                self.use_field(value, "__self__", reached or self.pinned(value))
            elif not purity.is_pure(value):
                self.verdict.refuse(
                    f"it calls {purity.described(value)}, which may not be repeatable"
                )
        else:
            return False
        return True

    def pinned(self, value: Any) -> Reached:
        return Reached(value, self.names.constant(value), purity.described(value))

    def use_field(self, owner: Any, field: str, reached: Reached | None) -> None:
        value = getattr(owner, field)
        if reached is not None:
            self.read(f"{reached.name}.{field}", value, reached.subject)
        self.use(value)

    def use_function(self, function: types.FunctionType) -> None:
        if is_ours(function):  # a decorator or a hook may hold a function of the user's
            for cell in function.__closure__ or ():
                inner = _contents(cell)
                if callable(inner) and not isinstance(inner, type) and package_of(inner) != "numpy":
                    self.use(self.read(self.names.constant(inner), inner, purity.described(inner)))
        elif function not in self.functions[function.__code__]:
            self.functions[function.__code__].append(function)
            if function.__code__ in self.entered:
                self.enter(function.__code__)

    def enter(self, code: types.CodeType) -> None:
        """The cells and defaults of a function matter only if it runs."""
        self.entered.add(code)
        for function in self.functions.get(code, ()):
            if self.first_time("enter", id(function)):
                own, subject = self.names.constant(function), function.__qualname__
                self.add(f"{own}.__code__ is {self.names.constant(code)}", subject)
                for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                    if (value := _contents(cell)) is not MISSING:
                        self.read(f"{self.names.constant(cell)}.cell_contents", value, name)
                for field in ("__defaults__", "__kwdefaults__"):
                    if getattr(function, field):
                        self.use_field(function, field, self.pinned(function))

    def use_class(self, kind: type) -> None:
        """Python calls methods such as `__call__` and `__getitem__` without naming them."""
        for base in kind.__mro__:
            if not (is_ours(base) or purity.is_compiled_class(base)) and self.first_time(
                "class", base
            ):
                self.use_object(base)
                for member in vars(base).values():
                    if isinstance(
                        member, (types.FunctionType, staticmethod, classmethod, property)
                    ):
                        self.use_methods(member)

    def use_methods(self, member: Any) -> None:
        for function in (member, *[getattr(member, x, None) for x in ("__func__", "fget", "fset")]):
            if isinstance(function, types.FunctionType):
                self.use(function)

    def use_instance(self, value: Any, reached: Reached | None) -> None:
        if reached is None:
            return
        if is_ours(type(value)) and hasattr(value, "__wrapped__"):  # a compiled function
            self.use_field(value, "function", reached)
        elif purity.is_opaque(type(value)):
            kind = purity.described(value)
            self.verdict.refuse(f"it uses {reached.subject}, {kind}, whose state cannot be checked")
        else:
            self.use_class(type(value))
            if isinstance(value, (dict, *SEQUENCES)):
                self.use_items(reached)
            if type(value).__dictoffset__ or not purity.is_compiled_class(type(value)):
                self.use_object(value)

    def use_items(self, reached: Reached) -> None:
        for _, item in self.items(reached):
            self.use(item)

    def items(self, reached: Reached, ignore: tuple[str, ...] = ()) -> list[tuple[str, Any]]:
        """Shallow checks of a container's keys and items. Returns them with their variables."""
        container, name, subject = reached
        if len(container) > MOST_ITEMS:
            self.verdict.refuse(f"it uses {subject}, which has over {MOST_ITEMS:,} items")
            return []
        if not isinstance(container, dict):
            base = next(kind for kind in SEQUENCES if isinstance(container, kind))
            source = (
                name if type(container) is base else f"{self.names.constant(base)}.__iter__({name})"
            )
            return self.unpack(source, enumerate(base.__iter__(container)), subject)
        keys, found = tuple(container.keys()), []
        if all(type(key) is str for key in keys):
            self.strings.update(keys)
            self.add(f"tuple({name}) == {self.names.constant(keys)}", subject)
        else:
            found = self.unpack(name, enumerate(keys), f"list({subject})")
        return found + self.unpack(f"{name}.values()", container.items(), subject, ignore)

    def unpack(
        self,
        source: str,
        pairs: Iterable[tuple[Any, Any]],
        subject: str,
        ignore: tuple[str, ...] = (),
    ) -> list[tuple[str, Any]]:
        named = [(self.names.variable(), key, item) for key, item in pairs]
        self.add(f"[{', '.join(name for name, _, _ in named)}] = {source}", subject, is_test=False)
        named = [each for each in named if not (type(each[1]) is str and each[1] in ignore)]
        for name, key, item in named:
            self.expect(
                name, item, f"{subject}[{key!r}]" if purity.is_scalar(key) else f"{subject}[...]"
            )
        return [(name, item) for name, _, item in named]

    def consult(self, container: Any, ignore: tuple[str, ...]) -> None:
        """The library holds on to what it consults, so inner containers must stay the same too."""
        if self.first_time("consult", id(container)):
            self.for_library = True
            reached = Reached(container, self.names.constant(container), "the optimizer")
            for name, item in self.items(reached, ignore):
                if isinstance(item, list | dict):
                    self.add(f"{name} is {self.names.constant(item)}", reached.subject)
            self.for_library = False

    # Attributes whose owner or name is not known

    def use_object(self, value: Any) -> None:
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
        """Check which attributes an object has, and all of them, or those that modules list."""
        reached = self.reached.get(id(value))
        if reached is None or isinstance(value, type | types.ModuleType):
            return
        if not (is_ours(type(value)) and not isinstance(value, Module)) and self.first_time(
            "open", id(value), only_members
        ):
            own = getattr(value, "__dict__", {})
            if type(value).__dictoffset__:
                keys = self.names.constant(tuple(own))
                self.add(
                    f"tuple({self.dict_of(reached)}) == {keys}",
                    f"the attributes of {reached.subject}",
                )
            fields = [
                x
                for base in type(value).__mro__
                for x, y in vars(base).items()
                if isinstance(y, types.MemberDescriptorType)
            ]
            for name in [*own, *([] if isinstance(value, Handle) else fields)]:
                if (
                    not only_members
                    or own.get(name) is None
                    or isinstance(own[name], Module | Handle)
                ):
                    self.use(self.attribute(value, name))


_WRAPPERS = (*(types.MethodType, staticmethod, classmethod, property, functools.partial),)
_CODE = (*_WRAPPERS, types.ModuleType)


def _is_data(value: Any) -> bool:
    """Whether an equal object would do as well, so that a new one may be passed to each call."""
    if isinstance(value, (dict, *SEQUENCES, np.ndarray, types.SimpleNamespace, types.MethodType)):
        return True
    return dataclasses.is_dataclass(value) and not isinstance(value, type | Module)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has not been assigned yet
        return MISSING
