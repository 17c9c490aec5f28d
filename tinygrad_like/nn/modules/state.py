"""A module's parameters and buffers as a flat dict, for saving and loading."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from ...core.grad_mode import GradMode
from ...tensor import Tensor
from ..parameter import Parameter
from .tree import Tree, joined

_EXTRA = "_extra_state"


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
        tensors in place of its own.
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
        if problems:
            heading = f"Error(s) in loading state_dict for {type(self).__name__}:"
            raise RuntimeError("\n\t".join([heading, *problems]))
        for key, value in given.items():
            _load(*places[key], value, assign)
        for key, load in extras.items():
            if key in state_dict:
                load(state_dict[key])
        return keys


@GradMode(False)
def _load(module: Tree, name: str, old: Tensor, value: Tensor, assign: bool) -> None:
    if not assign:
        old.copy_(value)
    elif isinstance(old, Parameter):
        setattr(module, name, Parameter(value, old.requires_grad))
    else:
        setattr(module, name, value.detach())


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
