"""Rebuilds what a step returned, around new tensors. No code of the user's runs in that."""

from __future__ import annotations

import enum
import operator
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.dtypes import DType
from ...core.tensor import Tensor
from ..guards import kinds
from ..guards.attributes import own_attributes, slot_names
from ..guards.uses import Guards

Builder = Callable[[list[Any]], Any]  # from the list of a call's tensors
DEEPEST = 32
# The classes written in C that hold nothing but items and attributes.
_BASES = (object, tuple, list, dict, OrderedDict, defaultdict, types.SimpleNamespace)


def tensors_in(value: Any, guards: Guards) -> list[Tensor]:
    found: list[Tensor] = []
    builder(value, guards, lambda tensor: found.append(tensor) or 0)  # type: ignore[func-returns-value]
    return found


def builder(value: Any, guards: Guards, position: Callable[[Tensor], int]) -> Builder:
    """`position` says where in the list a tensor will be."""
    return _builder(value, guards, position, {}, 0)


def _builder(
    value: Any, guards: Guards, position: Callable[[Tensor], int], built: dict[int, int], depth: int
) -> Builder:
    """Each object that is built joins the end of the list, where a second mention finds it."""
    if isinstance(value, Tensor):
        return operator.itemgetter(position(value))
    if id(value) in built:
        return operator.itemgetter(built[id(value)] - len(built))
    if _is_constant(value, guards):
        return lambda _: value
    if depth > DEEPEST or not _can_be_made(value, guards):
        what = kinds.described(value)
        guards.verdict.refuse(f"it returns {what}, which cannot be made again", "")
    if not guards.verdict.is_open:
        return lambda _: None
    make = _maker(value, lambda part: _builder(part, guards, position, built, depth + 1))
    built[id(value)] = len(built)

    def build(made: list[Any]) -> Any:
        made.append(new := make(made))
        return new

    return build


def _is_constant(value: Any, guards: Guards) -> bool:
    if isinstance(value, type):  # one that the step made may hold its tensors
        return id(value) in guards.reached or kinds.is_untraced(value) or kinds.is_ours(value)
    return kinds.is_scalar(value) or isinstance(value, enum.Enum | DType)


def _base_of(value: Any) -> Any:
    bases = (base for base in type(value).__mro__ if base.__module__ != "typing")
    return next(filter(kinds.is_compiled_class, bases))


def _can_be_made(value: Any, guards: Guards) -> bool:
    kind = type(value)
    if id(value) in guards.reached and kind is not tuple:
        return False
    if kind is np.ndarray:
        return value.base is None and not value.dtype.hasobject
    if isinstance(value, dict) and not all(map(kinds.is_scalar, dict.keys(value))):
        return False
    return _base_of(value) in _BASES and _is_constant(kind, guards)


def _maker(value: Any, visit: Callable[[Any], Builder]) -> Builder:
    """Parts are built in the order in which they are visited."""
    kind, base = type(value), _base_of(value)
    if kind is np.ndarray:
        array = value.copy("K")
        return lambda _: array.copy("K")
    items = [visit(item) for item in base.__iter__(value)] if base in (tuple, list) else []
    if kind is base and items:
        return lambda made: base([item(made) for item in items])
    pairs = [(k, visit(v)) for k, v in base.items(value)] if isinstance(value, dict) else []
    attributes = [(name, visit(part)) for name, part in own_attributes(value).items()]
    names = slot_names(kind) + ["default_factory"] * (base is defaultdict)
    slots = [(name, visit(getattr(value, name))) for name in names if hasattr(value, name)]

    def make(made: list[Any]) -> Any:
        parts = [item(made) for item in items]
        new = tuple.__new__(kind, parts) if base is tuple else base.__new__(kind)
        if base is list:
            list.extend(new, parts)
        for key, part in pairs:
            base.__setitem__(new, key, part(made))
        if attributes:
            own_attributes(new).update({name: part(made) for name, part in attributes})
        for name, part in slots:
            object.__setattr__(new, name, part(made))
        return new

    return make
