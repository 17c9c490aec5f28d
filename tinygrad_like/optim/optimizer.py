"""What all optimizers have: groups of parameters with their settings, and state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..core.modes import consult, state
from ..core.tensor import Tensor
from ..nn.parameter import is_lazy

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]
SCHEDULED = "lr", "momentum", "betas"  # the settings that schedulers change
LATE_SETTINGS = {"maximize", "decoupled_weight_decay"}  # states from an older PyTorch lack these


class Optimizer:
    """The base of all optimizers, yours too: pass it the default settings, and write `step`.

    `params` holds tensors, (name, tensor) pairs, or groups such as `{"params": ..., "lr": 0.1}`,
    whose settings override `defaults`. `param_groups` is the list of groups, which may be edited
    between steps, and `state[p]` is a dict of what the optimizer remembers about p.
    """

    # Once the state of a scheduled run is loaded: each setting that making a schedule has since
    # replaced, as (group, name, old value, new value). Loading the schedule puts them back.
    _displaced: list[tuple[Group, str, Any, Any]] | None = None

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(f"{self._name}: got one tensor, needs a list of tensors or of groups")
        self._refuse_set(params)
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{self._name}: got an empty parameter list")
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def add_param_group(self, param_group: Group) -> None:
        """Start to optimize more parameters: `{"params": ..., setting: value, ...}`."""
        if not isinstance(param_group, dict):
            raise TypeError(f"{self._name}: got {type(param_group).__name__} as a parameter group")
        given = param_group["params"]
        self._refuse_set(given)
        params = [given] if isinstance(given, Tensor) else list(given)
        if params and all(isinstance(each, tuple) for each in params):
            param_group["param_names"] = [name for name, _ in params]
            params = [p for _, p in params]
        self._check_parameters(params)
        param_group["params"] = params
        for setting, default in self.defaults.items():
            param_group.setdefault(setting, default)
        self._check_settings(param_group)
        self.param_groups.append(param_group)

    def _refuse_set(self, params: object) -> None:
        if isinstance(params, set):
            raise TypeError(f"{self._name}: got a set, whose order changes from run to run")

    def _check_parameters(self, params: list[Any]) -> None:
        seen = {id(p) for group in self.param_groups for p in group["params"]}
        for position, p in enumerate(params):
            if not isinstance(p, Tensor):
                raise TypeError(f"{self._name}: got {type(p).__name__}, can only optimize tensors")
            shape = "unknown" if is_lazy(p) else p._shape
            which = f"{self._name}: parameter {position}, of shape {shape},"
            if not p.is_leaf:
                raise ValueError(f"{which} is the result of an operation, and needs to be a leaf")
            if id(p) in seen:
                raise ValueError(f"{which} is listed twice, and would be stepped twice")
            seen.add(id(p))

    def _check_settings(self, group: Group) -> None:
        """Raise ValueError if the settings of a group make no sense."""

    def _require(self, holds: bool, setting: str, value: Any, needs: str) -> None:
        if not holds:
            raise ValueError(f"{self._name}: got {setting}={value}, needs {needs}")

    def _require_nonnegative(self, group: Group, *settings: str) -> None:
        for setting in settings:
            self._require(group[setting] >= 0, setting, group[setting], "at least 0")

    def _refuse(self, **options: bool) -> None:
        for option, chosen in options.items():
            if chosen:
                raise NotImplementedError(f"{self._name}: {option}=True is not in tinygrad_like")

    def _consulted_groups(self) -> list[Group]:
        """The groups, with a compiled step told that it depends on all but what schedulers set."""
        if state.watchers:
            consult(vars(self))
            consult(self.param_groups)
            for group in self.param_groups:
                consult(group, ignore=SCHEDULED)
                consult(group["params"])
        return self.param_groups

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's gradient to None, or else fill the existing ones with zeros."""
        is_plain = set_to_none and not state.watchers
        for group in self._consulted_groups():
            for p in group["params"]:
                if is_plain:
                    p._grad = None
                elif set_to_none:
                    p.grad = None
                elif p.grad is not None:
                    if p.grad.requires_grad:
                        p.grad = p.grad.detach()
                    p.grad.zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients."""
        raise NotImplementedError(f"{self._name} defines no step()")

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and the state, in which parameters are known by their number."""
        params = [p for group in self.param_groups for p in group["params"]]
        number = {p: n for n, p in enumerate(params)}
        return {
            "state": {n: _copied(self.state[p]) for p, n in number.items() if self.state.get(p)},
            "param_groups": [
                _copied({**group, "params": [number[p] for p in group["params"]]})
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take on a copy of what `state_dict()` gave. If it does not fit, nothing changes."""
        sizes = [len(group["params"]) for group in self.param_groups]
        saved_sizes = [len(group["params"]) for group in state_dict["param_groups"]]
        if sizes != saved_sizes:
            raise ValueError(
                f"{self._name}.load_state_dict: got groups of {saved_sizes} parameters, "
                f"needs {sizes}"
            )
        groups: list[Group] = []
        states: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        for own, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            if missing := sorted(self.defaults.keys() - saved.keys() - LATE_SETTINGS):
                raise ValueError(
                    f"{self._name}.load_state_dict: the state lacks the settings {missing}, "
                    "so it is of another kind of optimizer"
                )
            group = {**own, **_copied(saved), "params": own["params"]}
            self._check_settings(group)
            groups.append(group)
            for p, n in zip(own["params"], saved["params"], strict=True):
                if n in state_dict["state"]:
                    states[p] = self._restored(group, p, state_dict["state"][n])
        self.param_groups, self.state = groups, states
        scheduled = any("initial_lr" in saved for saved in state_dict["param_groups"])
        self._displaced = [] if scheduled else None

    def _restored(self, group: Group, p: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        """The state of p, from a saved one."""
        held: dict[str, Any] = _copied(saved, like=p)
        return held

    def __repr__(self) -> str:
        lines = [f"{self._name} ("]
        for n, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {n}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def _copied(item: Any, like: Tensor | None = None) -> Any:
    """A copy of nested containers and their tensors. Floats get the dtype of `like`."""
    if isinstance(item, Tensor):
        copy = item.detach().clone()
        return copy.to(like.dtype) if like is not None and copy.dtype.is_floating_point else copy
    if isinstance(item, dict):
        return {key: _copied(value, like) for key, value in item.items()}
    if type(item) in (list, tuple):
        return type(item)(_copied(value, like) for value in item)
    return item
