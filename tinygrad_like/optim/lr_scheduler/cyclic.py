"""A rate that goes up and down in straight lines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..optimizer import Optimizer
from .base import LRScheduler


class CyclicLR(LRScheduler):
    """Up from `base_lr` to `max_lr` and down again, over and over. The momentum does the opposite.

    The height stays ("triangular"), halves with each cycle ("triangular2"), is gamma^step
    ("exp_range"), or is `scale_fn` of the "cycle" or of the "iterations".
    """

    _unsaved = ("optimizer", "_scale_fn", "_scale_fn_custom")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | list[float],
        max_lr: float | list[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.8,
        max_momentum: float | list[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        modes = "triangular", "triangular2", "exp_range"
        self._require(mode in modes or scale_fn is not None, "mode", mode, f"one of {modes}")
        self.up, self.down = (
            step_size_up,
            step_size_up if step_size_down is None else step_size_down,
        )
        self._require(min(self.up, self.down) > 0, "step sizes", (self.up, self.down), "above 0")
        self._check_momentum(cycle_momentum)
        self.mode, self.gamma, self.cycle_momentum = mode, gamma, cycle_momentum
        if scale_fn is None:  # PyTorch goes by this for its own modes too, once it loads our state
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self._scale_fn, self.scale_mode = scale_fn, scale_mode
        self.max_lrs = self._per_group("max_lr", max_lr)
        self.base_momentums = self._per_group("base_momentum", base_momentum)
        self.max_momentums = self._per_group("max_momentum", max_momentum)
        if last_epoch == -1:
            with self._starting():
                self._set(self._per_group("base_lr", base_lr))
        super().__init__(optimizer, last_epoch)

    def _height(self) -> float:
        cycle, step = divmod(self.last_epoch, self.up + self.down)
        share: float = step / self.up if step <= self.up else 1 - (step - self.up) / self.down
        if self._scale_fn is not None:
            return share * self._scale_fn(
                cycle + 1 if self.scale_mode == "cycle" else self.last_epoch
            )
        if self.mode == "exp_range":
            return share * float(self.gamma**self.last_epoch)
        return share * float(0.5**cycle) if self.mode == "triangular2" else share

    def get_lr(self) -> list[float]:
        height, groups = self._height(), self.optimizer.param_groups
        if self.cycle_momentum:
            for group, low, top in zip(
                groups, self.base_momentums, self.max_momentums, strict=True
            ):
                self._set_momentum(group, top - (top - low) * height)
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [low + (top - low) * height for low, top in pairs]

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands. PyTorch's loading needs a blank for `scale_fn`."""
        return super().state_dict() | {"_scale_fn_custom": None}
