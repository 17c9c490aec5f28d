"""Has the guards read, in a running frame, what `bytecode.py` says that a line will read."""

from __future__ import annotations

import builtins
import importlib.util
import sys
from dataclasses import replace
from types import FrameType, ModuleType
from typing import Any

from ...core.tensor import Tensor
from ...nn import Module
from . import safe
from .attributes import member_of, own_attributes
from .bytecode import Chain, Line, Lookup
from .kinds import is_ours, is_scalar
from .script import MISSING
from .slots import UNKNOWN
from .uses import Guards

_BUILTINS = dict(vars(builtins))  # as they are before anybody replaces one


class Reader:
    """For the user's code."""

    def __init__(self, guards: Guards, frame: FrameType) -> None:
        self.guards, self.frame, self.variables = guards, frame, frame.f_locals

    def read(self, line: Line) -> None:
        guards = self.guards
        if line.unknown:
            guards.verdict.refuse(f"it has an instruction that is not understood, {line.unknown}")
        for chain in line.chains:
            value = self.follow(chain)
            if not chain.is_target:
                guards.use(value)
        for lookup in line.lookups:
            self.look_up(lookup)
        for name in line.imports:
            self.read_import(name)
        for name in sorted(line.loose | line.assigned):
            guards.use_loose(name, name in line.assigned)
        if line.matches:
            guards.reflect()
        guards.compares_identity |= line.compares_identity

    def root(self, chain: Chain) -> Any:
        if not chain.is_global:
            return self.variables.get(chain.name, UNKNOWN)
        for namespace in (self.frame.f_globals, self.frame.f_builtins):
            if (value := self.guards.entry(namespace, chain.name, chain.name)) is not MISSING:
                return value
        return UNKNOWN

    def follow(self, chain: Chain) -> Any:
        """Step through the links for as long as their values are known. Returns the last."""
        value = self.root(chain)
        for position, (is_item, key) in enumerate(chain.links):
            if not is_item and (value is UNKNOWN or type(value) is super or not chain.is_settled):
                self.use_loose(key, chain.is_target and position == len(chain.links) - 1)
            if value is UNKNOWN:
                continue
            owner, value = value, (self.guards.item if is_item else self.attribute)(value, key)
            if value is UNKNOWN and is_item:
                self.guards.use(owner)
        return value

    def use_loose(self, name: str, may_be_missing: bool) -> None:
        self.guards.use_loose(name, may_be_missing)

    def attribute(self, owner: Any, name: str) -> Any:
        value = self.guards.attribute(owner, name)
        if value is UNKNOWN:  # code runs, which may do anything with the owner
            self.guards.use(owner, _is_given_to_library(owner, name))
        is_plain_template = type(owner) is str and "." not in owner
        if name in safe.UNSAFE_ATTRIBUTES or (value is UNKNOWN and not is_plain_template):
            self.use_method(owner, name)
        return value

    def use_method(self, owner: Any, name: str) -> None:
        if name not in own_attributes(owner) or isinstance(owner, type):
            self.guards.use_method(name)

    def settled(self, argument: Chain | str | None) -> Any:
        """The value of an argument, if it is known by now."""
        if isinstance(argument, Chain):
            return self.follow(argument) if argument.is_settled else UNKNOWN
        return UNKNOWN if argument is None else argument

    def look_up(self, lookup: Lookup) -> None:
        guards, function = self.guards, lookup.function
        owner, name = self.settled(lookup.owner), self.settled(lookup.name)
        usual = object if function.links else _BUILTINS[function.name]
        if self.follow(replace(function, links=function.links[:-1])) is not usual:
            guards.use(self.follow(function))
        elif type(name) is str and owner is UNKNOWN:
            guards.use_loose(name, True)
        elif type(name) is str:
            guards.use(self.attribute(owner, name))
        elif owner is UNKNOWN or type(owner) is super:
            guards.reflect()
        else:
            guards.open(owner)

    def read_import(self, name: str) -> None:
        """The level of a relative import is not known, so each that is possible counts."""
        package = self.frame.f_globals.get("__package__") or ""
        levels = range(1, package.count(".") + 2) if package else ()
        names = [importlib.util.resolve_name("." * level + name, package) for level in levels]
        for each in (name, name.partition(".")[0], *names):
            self.guards.use(self.guards.entry(sys.modules, each, f"the module {each}"))


class LibraryReader(Reader):
    """For the framework, which is known to be pure but for what it reads of objects."""

    def read(self, line: Line) -> None:
        for chain in line.chains:
            value = self.follow(chain)
            if not chain.is_target:
                self.guards.use(value, id(value) in self.guards.receivers)
        for lookup in line.lookups:
            self.look_up(lookup)

    def root(self, chain: Chain) -> Any:
        if not chain.is_global:
            value = self.variables.get(chain.name, UNKNOWN)
            is_plain = isinstance(value, Tensor) or is_scalar(value)
            return UNKNOWN if is_plain or not self.is_users(value) else value
        value = self.frame.f_globals.get(chain.name)
        is_public = isinstance(value, ModuleType) and value.__name__ in safe.PUBLIC_MODULES
        return value if is_public else UNKNOWN

    def is_users(self, value: Any) -> bool:
        """Whether it is from outside the step, or is of a class that the user has named."""
        return id(value) in self.guards.reached or id(type(value)) in self.guards.reached

    def use_loose(self, name: str, may_be_missing: bool) -> None:
        """The library names what it reads of the user's objects in a line before."""

    def use_method(self, owner: Any, name: str) -> None:
        """The library's own calls of such methods are harmless."""

    def look_up(self, lookup: Lookup) -> None:
        owner = self.settled(lookup.owner)
        name: Any = lookup.name
        name = self.variables.get(name.name) if _is_local(name) else name
        if owner is UNKNOWN:
            return
        if type(name) is str:
            self.guards.use(self.attribute(owner, name))
        else:
            self.guards.receivers.discard(id(owner))
            wants_members = isinstance(owner, Module) and "repr" not in self.frame.f_code.co_name
            self.guards.open(owner, only_members=wants_members)


def _is_local(name: Any) -> bool:
    return isinstance(name, Chain) and name.is_settled and not (name.is_global or name.links)


def _is_given_to_library(owner: Any, name: str) -> bool:
    """Whether `owner.name` is a method of an optimizer or the like, which shows `self` nobody."""
    return not isinstance(owner, Module | Tensor | type) and is_ours(member_of(type(owner), name))
