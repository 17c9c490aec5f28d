"""A module's parameters and buffers as a flat dict, for saving and loading."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from ...core.gradients import RemovableHandle
from ...core.tensor import Tensor
from .loading import Loading
from .tree import Tree

EXTRA = "_extra_state"
State = dict[str, Any]


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` found in the module only, and in the dict only."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


class Stateful(Tree):
    """The part of Module that saves and loads.

    As in PyTorch, a subclass may override `_save_to_state_dict` and `_load_from_state_dict`, to
    rename old keys for instance. The second is told the `_version` of the class that saved.
    """

    _version = 1
    _optional_state: ClassVar[tuple[str, ...]] = ()  # names that published weights often lack
    _state_hooks: list[tuple[str, Callable[..., Any]]] | None = None

    def _saved_tensors(self) -> dict[str, Tensor]:
        own = self._own_tensors().items()
        return {name: tensor for name, tensor in own if self._buffer_is_saved.get(name, True)}

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._saved_tensors().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(self, "get_extra_state"):
            destination[prefix + EXTRA] = self.get_extra_state()

    def state_dict(
        self, *, destination: State | None = None, prefix: str = "", keep_vars: bool = False
    ) -> State:
        """The parameters and persistent buffers by name. They share the module's memory.

        A module saves more by defining `get_extra_state()` and `set_extra_state(state)`.
        """
        found = OrderedDict() if destination is None else destination
        metadata = {"version": self._version}
        if self._version != 1 and isinstance(found, OrderedDict):
            vars(found).setdefault("_metadata", {})[prefix[:-1]] = metadata
        for hook in self._hooks_for("before saving"):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(found, prefix, keep_vars)
        for name, child in self._modules.items():
            child.state_dict(destination=found, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._hooks_for("after saving"):
            changed = hook(self, found, prefix, metadata)
            found = found if changed is None else changed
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
        keys, problems = IncompatibleKeys([], []), list[str]()
        versions = getattr(state_dict, "_metadata", None) or {}

        def load(module: Stateful, given: State, prefix: str) -> None:
            metadata = {**versions.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
            metadata["loading"] = loading
            module._load_from_state_dict(given, prefix, metadata, True, *keys, problems)
            shares = _by_member(given, prefix)
            for name, child in module._modules.items():
                load(child, shares.get(name, {}), f"{prefix}{name}.")
            for hook in module._hooks_for("after loading"):
                loading.write_so_far()
                hook(module, keys)

        with Loading(self, assign) as loading:
            load(self, OrderedDict(state_dict), "")
            problems = (_problems_with_keys(keys) if strict else []) + problems
            if problems := problems or loading.conflicts():
                heading = f"Error(s) in loading state_dict for {type(self).__name__}:"
                raise RuntimeError("\n\t".join([heading, *problems]))
        return keys

    def _load_from_state_dict(
        self,
        state_dict: State,
        prefix: str,
        local_metadata: State,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors, and add what is amiss to the three lists."""
        lists = missing_keys, unexpected_keys, error_msgs
        for hook in self._hooks_for("before loading"):
            hook(self, state_dict, prefix, local_metadata, strict, *lists)
        assign = local_metadata.get("assign_to_params_buffers", False)
        loading = local_metadata.get("loading") or Loading(self, assign)
        own: State = self._saved_tensors()
        if hasattr(self, "set_extra_state"):
            own[EXTRA] = self.set_extra_state
        for name, target in own.items():
            if (key := prefix + name) not in state_dict:
                missing_keys += [key] * (strict and name not in self._optional_state)
            elif name == EXTRA:
                loading.extras.append((target, state_dict[key]))
            elif problem := _misfit(key, state_dict[key], target):
                error_msgs.append(problem)
            else:
                loading.add(key, target, state_dict[key])
        if strict:
            known, children = {prefix + name for name in own}, self._modules
            for name, share in _by_member(state_dict, prefix).items():
                ours = share.keys() & {prefix + name} if name in children else share
                unexpected_keys += [key for key in ours if key not in known]
        if "loading" not in local_metadata:
            loading.finish()
        elif type(self)._load_from_state_dict is not Stateful._load_from_state_dict:
            loading.write_so_far()  # for the rest of the override to see

    # Hooks

    def _hooks_for(self, moment: str) -> list[Callable[..., Any]]:
        return [hook for when, hook in self._state_hooks or () if when == moment]

    def _add_state_hook(self, when: str, hook: Callable[..., Any]) -> RemovableHandle:
        self._state_hooks = self._state_hooks or []
        return RemovableHandle(self._state_hooks, (when, hook))

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module's state is gathered."""
        return self._add_state_hook("before saving", hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata)` afterwards. It may change the dict."""
        return self._add_state_hook("after saving", hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, ...)` with the arguments of `_load_from_state_dict`, before it."""
        return self._add_state_hook("before loading", hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` once this module and its children have loaded."""
        return self._add_state_hook("after loading", hook)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> RemovableHandle:
        given = hook if with_module else functools.partial(_without_module, hook)
        return self.register_load_state_dict_pre_hook(given)

    _register_state_dict_hook = register_state_dict_post_hook


def _without_module(hook: Callable[..., Any], _: Stateful, *args: Any) -> Any:
    return hook(*args)


def _by_member(state: State, prefix: str) -> dict[str, State]:
    """The entries under `prefix`, by the name that follows it."""
    shares: dict[str, State] = {}
    for key, value in state.items():
        if str(key).startswith(prefix):
            shares.setdefault(str(key)[len(prefix) :].partition(".")[0], {})[key] = value
    return shares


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
