"""Looks up attributes as Python would, but without running any code, and checks every slot."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from ...core.tensor import Tensor
from . import safe
from .kinds import METHODS, is_compiled_class, is_ours, is_scalar, package_of
from .script import MISSING, Check
from .slots import UNKNOWN, Reached, Slots

# Descriptors that only fetch what is stored: of `__slots__`, of C classes, and of named tuples.
_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType, type(vars(Check)["text"]))


class Attributes(Slots):
    def use(self, value: Any) -> None:
        raise NotImplementedError

    def attribute(self, owner: Any, name: str, *, even_if_missing: bool = True) -> Any:
        """The value of an attribute, or UNKNOWN for a method, a property or a missing one."""
        kind = type(owner)
        if isinstance(owner, types.ModuleType):
            return self._of_module(owner, name)
        if isinstance(owner, np.ndarray):
            if name == "base" and id(owner) in self.reached:
                self.verdict.refuse("it reads the base of a NumPy array")
            return UNKNOWN
        if not isinstance(owner, type) and (is_scalar(owner) or is_opaque(kind)):
            return UNKNOWN
        if not (even_if_missing or has_attribute(owner, name) or _answers_any_name(kind)):
            return UNKNOWN
        value = (self._of_type if isinstance(owner, type) else self._of_instance)(owner, name)
        return UNKNOWN if _is_intercepted(kind) else value

    def _of_instance(self, owner: Any, name: str) -> Any:
        own, reached = own_attributes(owner), self.reached.get(id(owner))
        inherited = self.of_class(type(owner), name, is_shadowed=name in own)
        if isinstance(inherited, _FIELDS) and reached is not None:
            is_engine = isinstance(owner, Tensor) and name not in ("__dict__", "__class__")
            return UNKNOWN if is_engine else self._field(reached, name)
        if hasattr(type(inherited), "__set__"):
            return self._unless_bound(inherited)
        is_internal = name.startswith("_") and is_ours(inherited) and name not in own
        if reached is not None and type(owner).__dictoffset__ and not is_internal:
            self.entry(own, name, f"{reached.subject}.{name}", self.dict_of(reached))
        return own[name] if name in own else self._unless_bound(inherited)

    def _of_type(self, kind: type, name: str) -> Any:
        """A class is an instance too, of its metaclass."""
        above = self.of_class(type(kind), name, is_shadowed=True)
        if isinstance(above, _FIELDS):
            if name == "__dict__":
                self.verdict.refuse(f"it reads {kind.__name__}.__dict__")
            return self._field(self.reached[id(self.pinned(kind))], name)
        member = self.of_class(kind, name)
        is_above = member is MISSING or hasattr(type(above), "__set__")
        return self._unless_bound(above if is_above else member)

    def _field(self, reached: Reached, name: str) -> Any:
        fetch = _stored if _is_intercepted(type(reached.value)) else getattr
        source = f"{self.names.constant(fetch)}({reached.name}, {name!r}, MISSING)"
        value = self.read(source, fetch(reached.value, name, MISSING), f"{reached.subject}.{name}")
        return UNKNOWN if value is MISSING else value

    def dict_of(self, reached: Reached) -> str:
        """The variable that holds an object's `__dict__`."""
        name = f"{reached.name}_dict"
        if self.first_time(name):
            source = f"{reached.name}.__dict__"
            if _is_intercepted(type(reached.value)):
                source = f"{self.names.constant(own_attributes)}({reached.name})"
            self.add(f"{name} = {source}", reached.subject, is_test=False)
        return name

    def _of_module(self, module: types.ModuleType, name: str) -> Any:
        members, subject = vars(module), f"{module.__name__}.{name}"
        if name not in members and (is_ours(module) or package_of(module) == "numpy"):
            getattr(module, name, None)  # these load some parts on first use
        if type(module) is not types.ModuleType:
            self.use(self.of_class(type(module), name))
        if name == "__dict__":
            return self.pinned(members, subject)
        value = self.entry(members, name, subject)
        if value is MISSING and not is_ours(module):
            self.use(self.entry(members, "__getattr__", f"{module.__name__}.__getattr__"))
        return UNKNOWN if value is MISSING else value

    def of_class(self, kind: type, name: str, *, is_shadowed: bool = False) -> Any:
        """What a class has or inherits under a name, or MISSING."""
        member, subject = member_of(kind, name), f"{kind.__name__}.{name}"
        bases = [base for base in kind.__mro__ if not is_compiled_class(base)]
        is_internal = name.startswith("_") and not name.endswith("__") and is_ours(member)
        if not bases or is_internal or isinstance(member, _FIELDS):
            return member if member is MISSING else self.pinned(member, subject)
        if member is not MISSING and _is_read_plainly(kind, name, member):
            return self.read(f"{self.names.constant(kind)}.{name}", member, subject)
        for base in bases:
            if name not in vars(base) and not is_ours(base):
                self.fix_names(base)
            elif name in vars(base) or not is_shadowed:
                self.entry(vars(base), name, subject, self.names.members(base))
            if name in vars(base):
                break
        return member if member is MISSING else self.pinned(member, subject)

    def fix_names(self, kind: type) -> None:
        """Check that a class has gained and lost no member, and no base."""
        if self.first_time("names", id(kind)):
            name, subject = self.names.constant, f"the class {kind.__name__}"
            test = f"tuple({self.names.members(kind)}) == {name(tuple(vars(kind)))}"
            self.add(f"{test} and {name(kind)}.__mro__ is {name(kind.__mro__)}", subject, once=True)

    def _unless_bound(self, member: Any) -> Any:
        """A method or a property is known only by running it, which the tracer will see."""
        if member is not MISSING and not hasattr(type(member), "__get__"):
            return member
        if not isinstance(member, (*_FIELDS, *METHODS)):
            self.use(member)
        return UNKNOWN


def member_of(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in (members := vars(base)):
            return members[name]
    return MISSING


def _is_read_plainly(kind: type, name: str, member: Any) -> bool:
    """Whether `kind.name` gives the member itself and runs no code: one test for all bases."""
    binds = hasattr(type(member), "__get__")
    is_plain = not binds or type(member) in (types.FunctionType, property)
    is_hidden = hasattr(type(member_of(type(kind), name)), "__set__")
    return is_plain and name.isidentifier() and not (is_hidden or _answers_any_name(type(kind)))


def has_attribute(owner: Any, name: str) -> bool:
    kinds = (type(owner), owner) if isinstance(owner, type) else (type(owner),)
    return name in own_attributes(owner) or any(member_of(x, name) is not MISSING for x in kinds)


def _answers_any_name(kind: type) -> bool:
    fallback = member_of(kind, "__getattr__")
    return _is_intercepted(kind) or not (fallback is MISSING or is_ours(fallback))


def _is_intercepted(kind: type) -> bool:
    return type(member_of(kind, "__getattribute__")) not in METHODS


def _stored(owner: Any, name: str, default: Any) -> Any:
    """`getattr` of a field, past a `__getattribute__` of the user's."""
    try:
        return member_of(type(owner), name).__get__(owner)
    except AttributeError:
        return default


def is_opaque(kind: type) -> bool:
    """Whether its objects have state that only untraced code can see, as iterators do."""
    return package_of(kind) == "numpy" or any(
        is_compiled_class(base) and base not in safe.TRANSPARENT and base.__module__ != "typing"
        for base in kind.__mro__
    )


def own_attributes(owner: Any) -> dict[str, Any]:
    members: dict[str, Any] = {}
    if type(owner).__dictoffset__:  # `vars` would ask a `__getattribute__` of the user's
        members = member_of(type(owner), "__dict__").__get__(owner)
    return members


def slot_names(kind: type) -> list[str]:
    """Those that a class and its bases declare in `__slots__`."""
    bases = (vars(base) for base in kind.__mro__ if not is_compiled_class(base))
    members = (pair for members in bases for pair in members.items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
