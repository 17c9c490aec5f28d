"""Attributes whose owner or name is not known before the line runs.

make_config().rate          the owner is unknown: `rate` is checked on every object in use
getattr(self, f"fc{n}")     the name is unknown: every attribute of `self` is checked
attrgetter("a.b")(model)    both are unknown: every attribute of every object in use is
"""

from __future__ import annotations

import types
from typing import Any

from ...core.tensor import Tensor
from ...nn import Module
from ..verdict import Verdict
from . import safe
from .attributes import own_attributes, slot_names
from .callables import Callables
from .kinds import is_compiled_class, is_ours, is_special


class Reflection(Callables):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.objects: list[Any] = []  # those in use
        # Names, and whether an object may well lack them.
        self.loose: dict[str, bool] = dict.fromkeys(safe.ASKED_BY_PYTHON, False)
        self.receivers: set[int] = set()  # objects that only the library's methods were given
        self.is_reflective = False

    def use_object(self, value: Any) -> None:
        self.objects.append(value)
        for name, may_be_missing in list(self.loose.items()):
            self.use(self.attribute(value, name, even_if_missing=may_be_missing))
        if self.is_reflective:
            self.open(value)

    def use_loose(self, name: str, may_be_missing: bool = False) -> None:
        if name not in self.loose or may_be_missing > self.loose[name]:
            self.loose[name] = may_be_missing
            self.use_method(name)
            for value in list(self.objects):
                self.use(self.attribute(value, name, even_if_missing=may_be_missing))

    def use_method(self, name: str) -> None:
        """For an attribute that may be a method written in C."""
        if name in safe.UNSAFE_ATTRIBUTES:
            self.verdict.refuse(f"it uses {name}, which is not known to be safe")
        elif name in safe.REFLECTIVE_METHODS:
            self.reflect()

    def reflect(self) -> None:
        if not self.is_reflective:
            self.is_reflective = True
            for value in list(self.objects):
                self.open(value)

    def open(self, value: Any, only_members: bool = False) -> None:
        """Check which attributes an object has, and use all of them, or those that modules list."""
        reached = self.reached.get(id(value))
        if id(value) in self.receivers or not self.first_time("open", id(value), only_members):
            return
        if isinstance(value, type):
            self._open_class(value)
            return
        if not only_members:
            self.open(type(value))
        if reached is None or not self.verdict.is_open:
            return
        own, subject = own_attributes(value), f"the attributes of {reached.subject}"
        if type(value).__dictoffset__:
            self.add(
                f"tuple({self.dict_of(reached)}) == {self.names.constant(tuple(own))}", subject
            )
        for name in [*own, *([] if isinstance(value, Tensor) else slot_names(type(value)))]:
            if only_members and not isinstance(own.get(name), Module | Tensor | None):
                self._expect_no_member(reached.value, name)
            elif not (is_special(name) and isinstance(value, types.ModuleType)):
                self.use(self.attribute(value, name))

    def _expect_no_member(self, module: Any, name: str) -> None:
        """An attribute that becomes a member moves to the end, which shows unless it was there."""
        if name == next(reversed(own := own_attributes(module))):
            reached, kind = self.reached[id(module)], self.names.constant(type(own[name]))
            test = f"type({self.dict_of(reached)}[{name!r}]) is {kind}"
            self.add(test, f"{reached.subject}.{name}", once=True)

    def _open_class(self, kind: type) -> None:
        for base in (base for base in kind.__mro__ if not is_compiled_class(base)):
            self.fix_names(base)
            for name, member in list(vars(base).items()):
                is_pythons = name == "_abc_impl" or (is_special(name) and name != "__match_args__")
                if not (is_pythons or is_ours(base) and hasattr(member, "__get__")):
                    self.use(self.attribute(base, name))
