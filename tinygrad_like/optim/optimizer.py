"""What all optimizers have: parameter groups and state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..core.modes import consult, state
from ..tensor import Tensor

Group = dict[str, Any]


class Optimizer:
    """The base class."""

    def __init__(self, params: Iterable[Any], defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = [{**defaults, "params": list(params)}]

    def _consulted_groups(self) -> list[Group]:
        """The groups, with a compiled step told that it depends on all but their rates."""
        if state.watchers:
            consult(vars(self))
            consult(self.param_groups)
            for group in self.param_groups:
                consult(group, ignore=("lr",))
                consult(group["params"])
        return self.param_groups

    def zero_grad(self) -> None:
        """Clear the gradient of every parameter."""
        for group in self._consulted_groups():
            for p in group["params"]:
                p.grad = None
