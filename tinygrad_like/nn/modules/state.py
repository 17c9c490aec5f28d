"""A module's parameters and buffers as a flat dict, for saving and loading."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...core.dtypes import Array
from ...core.grad_mode import GradMode
from ...core.storage import Cell, steps_between
from ...core.tensor import Tensor
from ..parameter import Parameter
from .tree import Tree, joined

_EXTRA = "_extra_state"
Places = Mapping[str, tuple[Tree, str, Tensor]]  # for each key: a module, a name in it, the tensor


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` found in the module only, and in the dict only."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


class Stateful(Tree):
    """The part of Module that saves and loads."""

    _optional_state: ClassVar[tuple[str, ...]] = ()  # names that published weights often lack

    def _saved_tensors(self) -> dict[str, Tensor]:
        own = self._own_tensors().items()
        return {name: tensor for name, tensor in own if self._buffer_is_saved.get(name, True)}

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by name. They share the module's memory.

        A module saves more by defining `get_extra_state()` and `set_extra_state(state)`.
        """
        found = OrderedDict() if destination is None else destination
        for name, tensor in self._saved_tensors().items():
            found[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(self, "get_extra_state"):
            found[prefix + _EXTRA] = self.get_extra_state()
        for name, child in self._modules.items():
            child.state_dict(destination=found, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return found

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers: all of them, or on an error none.

        If `strict`, the names must match exactly. With `assign` the module takes the given
        tensors in place of its own. Tied weights stay tied, and must be given equal values.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: got {type(state_dict).__name__}, needs a dict")
        places, extras = {}, {}
        for path, module in self.named_modules(remove_duplicate=False):
            for name, tensor in module._saved_tensors().items():
                places[joined(path, name)] = module, name, tensor
            if hasattr(module, "set_extra_state"):
                extras[joined(path, _EXTRA)] = module.set_extra_state
        needed = [
            key for key, (module, name, _) in places.items() if name not in module._optional_state
        ]
        keys = IncompatibleKeys(
            [key for key in (*needed, *extras) if key not in state_dict],
            [key for key in state_dict if key not in places and key not in extras],
        )
        given = {key: state_dict[key] for key in places if key in state_dict}
        problems = _problems_with_keys(keys) if strict else []
        problems += [p for key in given if (p := _misfit(key, given[key], places[key][2]))]
        problems = problems or _conflicts({key: places[key][2] for key in given}, given)
        if problems:
            heading = f"Error(s) in loading state_dict for {type(self).__name__}:"
            raise RuntimeError("\n\t".join([heading, *problems]))
        (_assign if assign else _copy)(places, given)
        for key, load in extras.items():
            if key in state_dict:
                load(state_dict[key])
        return keys


@GradMode(False)
def _copy(places: Places, given: dict[str, Tensor]) -> None:
    if any(places[key][2].is_meta and not value.is_meta for key, value in given.items()):
        message = "load_state_dict: copying into meta tensors does nothing; pass assign=True"
        warnings.warn(message, stacklevel=4)
    for key, value in given.items():
        places[key][2].copy_(value)


def _assign(places: Places, given: dict[str, Tensor]) -> None:
    """Every name of a tensor gets the same new one, even if only one of them is given."""
    values = {(places[key][2]._cell, places[key][2]._view): x for key, x in given.items()}
    made: dict[int, Tensor] = {}
    for module, name, old in places.values():
        if (value := values.get((old._cell, old._view))) is not None:
            learned = isinstance(old, Parameter)
            new = Parameter(value, old.requires_grad) if learned else value.detach()
            setattr(module, name, made.setdefault(id(old), new))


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


def _problems_with_keys(keys: IncompatibleKeys) -> list[str]:
    return [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names)
        for kind, names in zip(("Missing", "Unexpected"), keys, strict=True)
        if names
    ]


def _misfit(key: str, value: Any, tensor: Tensor) -> str | None:
    if not isinstance(value, Tensor):
        return f"{key} is of type {type(value).__name__}, needs a tensor"
    if value.shape != tensor.shape:
        return f"size mismatch for {key}: got {tuple(value.shape)}, needs {tuple(tensor.shape)}"
    return None
