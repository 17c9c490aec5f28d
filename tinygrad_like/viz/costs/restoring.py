"""Lets a model run, and then puts back all that it has changed."""

from __future__ import annotations

import collections
import dataclasses
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...core.tensor import Tensor
from ...nn import Module
from .. import pytorch


def is_tensor(thing: object) -> bool:
    return isinstance(thing, Tensor) or pytorch.is_tensor(thing)


def is_record(thing: object) -> bool:
    """Whether it is an object that only holds data, in its attributes."""
    is_instance = dataclasses.is_dataclass(type(thing)) and hasattr(thing, "__dict__")
    return is_instance or isinstance(thing, SimpleNamespace)


@contextmanager
def restored(model: Any, inputs: Any) -> Iterator[Any]:
    """Gives the inputs to call the model with. Afterwards both are as they were."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        guard = _Guard(undo)
        for parameter in model.parameters():
            guard.parameter(parameter)
        guard.stand_in(model)
        yield guard.stand_in(inputs)


class _Guard:
    """Goes through modules, containers and records, and leaves in `undo` how to restore each."""

    def __init__(self, undo: ExitStack) -> None:
        self.undo = undo
        self.seen: dict[int, tuple[Any, Any]] = {}  # each thing, held, and what stands in for it

    def parameter(self, parameter: Any) -> None:
        """It stays the same object, as which it is counted, but has a copy of its memory."""
        self.seen[id(parameter)] = parameter, parameter
        for name in "grad", "requires_grad", "data":
            self.undo.callback(setattr, parameter, name, getattr(parameter, name))
        parameter.data, parameter.grad = parameter.data.clone(), None

    def stand_in(self, thing: Any) -> Any:
        if id(thing) not in self.seen:
            self.seen[id(thing)] = thing, thing  # it may hold itself
            self.seen[id(thing)] = thing, self._guard(thing)
        return self.seen[id(thing)][1]

    def _guard(self, thing: Any) -> Any:
        """A write may give a tensor a history too, so a copy takes the tensor's place."""
        if is_tensor(thing):
            return thing.detach().requires_grad_(thing.requires_grad).clone()
        if isinstance(thing, tuple):
            members = [*map(self.stand_in, thing)]
            is_same = _are_same(members, thing)
            return thing if is_same else getattr(thing, "_make", type(thing))(members)
        if isinstance(thing, Module) or pytorch.is_module(thing) or is_record(thing):
            self.stand_in(vars(thing))
        if isinstance(thing, dict):
            self.undo.callback(_refill_dict, thing, dict(thing))
            _refill_dict(thing, {key: self.stand_in(each) for key, each in thing.items()})
        elif isinstance(thing, list | set | collections.deque):
            self.undo.callback(_refill, thing, list(thing))
            _refill(thing, [*map(self.stand_in, thing)])
        elif type(thing) is np.ndarray and thing.flags.writeable:
            self.undo.callback(np.copyto, thing, thing.copy())
        elif type(thing).__name__ == "Generator" and hasattr(thing, "get_state"):  # of any library
            self.undo.callback(thing.set_state, thing.get_state())
        elif isinstance(thing, np.random.Generator):
            self.undo.callback(setattr, thing.bit_generator, "state", thing.bit_generator.state)
        return thing


def _are_same(some: Any, others: Any) -> bool:
    return [*map(id, some)] == [*map(id, others)]


def _refill(container: Any, members: list[Any]) -> None:
    if not _are_same(container, members):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(members)


def _refill_dict(container: dict[Any, Any], items: dict[Any, Any]) -> None:
    if not _are_same(container, items):
        container.clear()
    for key, value in items.items():
        if key not in container or container[key] is not value:
            container[key] = value
