"""Looks up attributes as Python would, but without running any code, and checks every slot."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from ...core.handle import Handle
from . import purity
from .purity import is_ours, package_of
from .script import MISSING, Check
from .slots import UNKNOWN, Reached, Slots

# Descriptors that only fetch what is stored: of `__slots__`, of C classes, and of named tuples.
_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType, type(vars(Check)["text"]))


class Attributes(Slots):
    def use(self, value: Any) -> None:
        raise NotImplementedError

    def attribute(self, owner: Any, name: str, *, even_if_missing: bool = True) -> Any:
        """The value of an attribute, or UNKNOWN for a method, a property or a missing one."""
        if isinstance(owner, types.ModuleType):
            return self._of_module(owner, name)
        if isinstance(owner, type):
            return self._unless_bound(self._of_class(owner, name))
        kind = type(owner)
        if isinstance(owner, np.ndarray) or purity.is_scalar(owner) or purity.is_opaque(kind):
            return UNKNOWN
        is_inherited = any(name in vars(base) for base in kind.__mro__)
        if even_if_missing or is_inherited or name in own_attributes(owner):
            return self._of_instance(owner, name, is_inherited)
        return UNKNOWN

    def _of_instance(self, owner: Any, name: str, is_inherited: bool) -> Any:
        inherited, reached = self._of_class(type(owner), name), self.reached.get(id(owner))
        if isinstance(owner, Handle) and is_inherited:  # the capture follows what these do
            return self._unless_bound(inherited)
        if reached is not None and isinstance(inherited, _FIELDS):
            source = f"getattr({reached.name}, {name!r}, MISSING)"
            value = self.read(source, getattr(owner, name, MISSING), f"{reached.subject}.{name}")
            return UNKNOWN if value is MISSING else value
        if hasattr(type(inherited), "__set__"):
            return self._unless_bound(inherited)
        own = own_attributes(owner)
        is_internal = name.startswith("_") and is_ours(inherited) and name not in own
        if reached is not None and type(owner).__dictoffset__ and not is_internal:
            self.entry(own, name, f"{reached.subject}.{name}", self.dict_of(reached))
        return own[name] if name in own else self._unless_bound(inherited)

    def dict_of(self, reached: Reached) -> str:
        """The variable that holds an object's `__dict__`."""
        name = f"{reached.name}_dict"
        if self.first_time(name):
            self.add(f"{name} = {reached.name}.__dict__", reached.subject, is_test=False)
        return name

    def _of_module(self, module: types.ModuleType, name: str) -> Any:
        subject = f"{module.__name__}.{name}"
        if is_ours(module) or package_of(module) in ("numpy", "math", "builtins"):
            value = getattr(module, name, MISSING)
            return UNKNOWN if value is MISSING else self.pinned(value, subject)
        value = self.entry(vars(module), name, subject)
        return UNKNOWN if value is MISSING else value

    def _of_class(self, kind: type, name: str) -> Any:
        for base in kind.__mro__:
            members, subject = vars(base), f"{base.__name__}.{name}"
            if not purity.is_fixed_class(base):
                self.entry(members, name, subject, f"{self.names.constant(base)}.__dict__")
            if name in members:
                return self.pinned(members[name], subject)
        return MISSING

    def _unless_bound(self, member: Any) -> Any:
        """A method or a property is known only by running it, which the tracer will see."""
        if member is not MISSING and not hasattr(type(member), "__get__"):
            return member
        if not isinstance(member, (*_FIELDS, *purity.METHODS)):
            self.use(member)
        return UNKNOWN


def own_attributes(owner: Any) -> dict[str, Any]:
    return vars(owner) if type(owner).__dictoffset__ else {}


def slot_names(kind: type) -> list[str]:
    """Those that a class and its bases declare in `__slots__`."""
    bases = (vars(base) for base in kind.__mro__ if not purity.is_compiled_class(base))
    members = (pair for members in bases for pair in members.items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
