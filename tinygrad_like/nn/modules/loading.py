"""The writes of one `load_state_dict`: all of them happen, or none."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.grad_mode import GradMode
from ...core.storage import Cell, steps_between
from ...core.tensor import Tensor
from ..parameter import Parameter, is_lazy
from .tree import Tree


class Loading:
    """Writes wait until all is checked. Those that a hook has to see earlier can be taken back."""

    def __init__(self, root: Tree, assign: bool) -> None:
        self.assign = assign
        self.targets: dict[str, Tensor] = {}
        self.given: dict[str, Tensor] = {}
        self.extras: list[tuple[Callable[[Any], None], Any]] = []
        self._waiting: list[str] = []
        self._undo: list[tuple[Any, ...]] = []
        self._replaced: dict[int, Tensor] = {}  # by the id of what was assigned in its place
        # For each tensor's memory: all the names that it has.
        self._places: dict[Any, list[tuple[Tree, str, Tensor]]] = {}
        for module in root.modules() if assign else ():
            for name, old in module._own_tensors().items():
                memory = id(old) if is_lazy(old) else (old._cell, old._view)
                self._places.setdefault(memory, []).append((module, name, old))

    def add(self, key: str, target: Tensor, value: Tensor) -> None:
        self.targets[key], self.given[key] = self._replaced.get(id(target), target), value
        self._waiting.append(key)

    def conflicts(self) -> list[str]:
        return _conflicts(self.targets, self.given)

    @GradMode(False)
    def write_so_far(self, for_good: bool = False) -> None:
        waiting, self._waiting = self._waiting, []
        for key in waiting:
            target = self.targets[key]
            if self.assign:
                self._assign(target, self.given[key])
                continue
            if target.is_meta and not self.given[key].is_meta:
                message = "copying into meta tensors does nothing; pass assign=True"
                warnings.warn(f"load_state_dict: {message}", stacklevel=6)
            if not for_good:
                self._undo.append((Tensor.copy_, target, target.detach().clone()))
            target.copy_(self.given[key])

    def _assign(self, target: Tensor, value: Tensor) -> None:
        """Every name of a tensor gets the same new one, even if only one of them is given."""
        made: dict[int, Tensor] = {}
        was_lazy = self._places.pop(id(target), [])
        for module, name, old in self._places.pop((target._cell, target._view), was_lazy):
            learned = isinstance(old, Parameter)
            new = Parameter(value, old.requires_grad) if learned else value.detach()
            self._undo.append((setattr, module, name, old))
            setattr(module, name, made.setdefault(id(old), new))
            self._replaced[id(made[id(old)])] = old

    def finish(self) -> None:
        self.write_so_far(for_good=True)
        for load, state in self.extras:
            load(state)

    def __enter__(self) -> Loading:
        return self

    @GradMode(False)
    def _take_back(self) -> None:
        for function, *args in reversed(self._undo):
            function(*args)

    def __exit__(self, error: object, *_: object) -> None:
        (self.finish if error is None else self._take_back)()


def _conflicts(tensors: dict[str, Tensor], given: dict[str, Tensor]) -> list[str]:
    """Where tensors share memory and are given different values, the last would win unnoticed."""
    sharing: dict[Cell, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        sharing.setdefault(tensor._cell, {})[key] = tensor
    return [
        f'"{first}" and "{second}" are tied, and got different values; '
        "leave one out and pass strict=False, or untie them"
        for cell, members in sharing.items()
        if len(members) > 1
        and not any(given[key].is_meta for key in members)
        and not _plainly_agree(members, given)
        for first, second in _overwritten(cell, members, given)
    ]


def _plainly_agree(members: dict[str, Tensor], given: dict[str, Tensor]) -> bool:
    """The usual case, which needs no scratch memory: one tensor, given equal values."""
    first, *others = members
    return all(members[key] is members[first] and given[key].equal(given[first]) for key in others)


def _overwritten(
    cell: Cell, members: dict[str, Tensor], given: dict[str, Tensor]
) -> Iterator[tuple[str, str]]:
    """Load into scratch memory, and name each pair of keys whose second changes the first."""
    keys, size = list(members), cell.array.size
    whole = np.arange(size).reshape(cell.array.shape)
    values, writers = np.zeros(size, cell.array.dtype), np.full(size, -1, np.int32)
    for number, (key, tensor) in enumerate(members.items()):
        places: Array = whole
        for step in steps_between(None, tensor._view):
            places = step.op.forward(places, **step.params)
        places = places.ravel()
        new = given[key].detach().to(tensor.dtype)._escape("load_state_dict()").ravel()
        old, earlier = values[places], writers[places]
        changed = (earlier >= 0) & (old != new) & ~(np.isnan(old) & np.isnan(new))
        if changed.any():
            yield keys[earlier[changed.argmax()]], key
        values[places], writers[places] = new, number
