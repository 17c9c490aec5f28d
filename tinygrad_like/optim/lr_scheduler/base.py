"""What all schedules share: counting epochs, setting the rates, and saving where they stand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...core.modes import Undo, host
from ..optimizer import Optimizer


class LRScheduler:
    """The base of all schedules: a subclass gives `get_lr()`, from `last_epoch` and `base_lrs`.

    Call `step()` after `optimizer.step()`, inside a compiled step or outside it. To resume,
    use `load_state_dict`, or load the optimizer's state and pass `last_epoch`.
    """

    _unsaved: tuple[str, ...] = ("optimizer",)  # attributes that stay out of the state dict

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for n, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: resuming at last_epoch={last_epoch} needs "
                    f"'initial_lr' in parameter group {n}; load the optimizer's state first"
                )
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch: Any = last_epoch
        self._step_count = 0
        with self._starting():
            self._advance()

    @contextmanager
    def _starting(self) -> Iterator[None]:
        """Note which settings of a loaded optimizer the start of this schedule replaces."""
        before = [(group, group.copy()) for group in self.optimizer.param_groups]
        yield
        if self.optimizer._displaced is not None:
            self.optimizer._displaced += [
                (group, name, old, group[name])
                for group, settings in before
                for name, old in settings.items()
                if group[name] is not old
            ]

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            got = type(optimizer).__name__
            raise TypeError(f"{type(self).__name__}: got {got}, needs an optimizer")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _scaled(self, factor: float) -> list[float]:
        return [rate * factor for rate in self._rates()]

    def _per_group(self, name: str, value: Any) -> list[Any]:
        """A setting for each parameter group, from a list of them or from one for all."""
        count = len(self.optimizer.param_groups)
        if not isinstance(value, list | tuple):
            return [value] * count
        if len(value) != count:
            raise ValueError(f"{type(self).__name__}: got {len(value)} {name} for {count} groups")
        return list(value)

    def _require(self, holds: bool, setting: str, value: Any, needs: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: got {setting}={value!r}, needs {needs}")

    def _check_momentum(self, cycle_momentum: bool) -> None:
        possible = not cycle_momentum or not {"momentum", "betas"}.isdisjoint(
            self.optimizer.defaults
        )
        self._require(possible, "cycle_momentum", True, "an optimizer with momentum or betas")

    @staticmethod
    def _set_momentum(group: dict[str, Any], momentum: float) -> None:
        if "betas" in group:
            group["betas"] = (momentum, group["betas"][1])
        else:
            group["momentum"] = momentum

    def get_lr(self) -> list[float]:
        """The rate of each parameter group at `last_epoch`. Only `step` should call this."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_lr()")

    def get_last_lr(self) -> list[float]:
        """The rates that the last step set."""
        return self._last_lr

    def step(self) -> None:
        """Move on by one epoch, or by whatever one call stands for."""
        self._on_host(self._advance)

    def _on_host(self, change: Callable[[], None]) -> None:
        self.optimizer._consulted_groups()  # as they are now, for a schedule of the momentum too
        host(change, self._checkpoint)

    def _advance(self) -> None:
        self._step_count += 1
        self.last_epoch += 1
        self._set(self.get_lr())

    def _set(self, rates: list[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate
        self._last_lr = self._rates()

    def _checkpoint(self) -> Undo:
        saved = [(each, each.copy()) for each in self._changing()]

        def undo() -> None:
            for each, copy in saved:
                each.update(copy)

        return undo

    def _changing(self) -> list[dict[str, Any]]:
        """The dicts whose entries a step replaces."""
        return [vars(self), *self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands. The rates themselves are in the optimizer's state."""
        return {key: value for key, value in vars(self).items() if key not in self._unsaved}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from what `state_dict()` gave. The optimizer may be loaded before or after."""
        vars(self).update({k: v for k, v in state_dict.items() if k not in self._unsaved})
        while self.optimizer._displaced:
            group, name, old, new = self.optimizer._displaced.pop()
            if group[name] is new:  # or it has been set again since
                group[name] = old
