"""Rebuilds what a step returned, around new tensors."""

from __future__ import annotations

import copy
import enum
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.dtypes import DType
from ...core.handle import Handle
from ..guards import kinds
from ..guards.attributes import is_opaque, own_attributes, slot_names
from ..guards.uses import Guards

Builder = Callable[[list[Any]], Any]  # from the list of a call's tensors
DEEPEST = 32


def tensors_in(value: Any, guards: Guards) -> list[Handle]:
    found: list[Handle] = []
    builder(value, guards, lambda tensor: found.append(tensor) or 0)  # type: ignore[func-returns-value]
    return found


def builder(
    value: Any, guards: Guards, position: Callable[[Handle], int], depth: int = 0
) -> Builder:
    """`position` says where in the list a tensor will be."""
    if isinstance(value, Handle):
        return operator.itemgetter(position(value))
    if kinds.is_scalar(value) or isinstance(value, type | enum.Enum | DType):
        return lambda _: value
    kind = type(value)
    if kind is np.ndarray and id(value) not in guards.reached and value.base is None:
        array = value.copy()
        return lambda _: array.copy()
    is_new = id(value) not in guards.reached or kind is tuple
    if not is_new or depth > DEEPEST or isinstance(value, types.FunctionType) or is_opaque(kind):
        guards.verdict.refuse(
            f"it returns {kinds.described(value)}, which cannot be made again", ""
        )
        return lambda _: None

    def parts(items: Any) -> list[Builder]:
        return [builder(item, guards, position, depth + 1) for item in items]

    if isinstance(value, tuple):
        items = parts(value)
        return lambda made: tuple.__new__(kind, [item(made) for item in items])
    if kind is list:
        items = parts(value)
        return lambda made: [item(made) for item in items]
    return _object_builder(value, guards, parts)


def _object_builder(value: Any, guards: Guards, parts: Callable[[Any], list[Builder]]) -> Builder:
    """For a dict, or an object such as a dataclass: a copy, with its items and attributes set."""
    keys = list(value) if isinstance(value, dict) else []
    if isinstance(value, kinds.SEQUENCES) or not all(map(kinds.is_scalar, keys)):
        guards.verdict.refuse(
            f"it returns {kinds.described(value)}, which cannot be made again", ""
        )
    names = [*own_attributes(value), *[x for x in slot_names(type(value)) if hasattr(value, x)]]
    items, fields = parts(value[key] for key in keys), parts(getattr(value, x) for x in names)

    def filled(made: list[Any] | None, empty: Any) -> Any:
        new = copy.copy(empty)
        for key, item in zip(keys, items, strict=True):
            new[key] = made and item(made)
        for name, field in zip(names, fields, strict=True):
            object.__setattr__(new, name, made and field(made))
        return new

    blank = filled(None, value)  # which holds none of the first call's tensors
    return lambda made: filled(made or [None], blank)
