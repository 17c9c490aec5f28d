"""Schedules that follow half a cosine, once or in cycles."""

from __future__ import annotations

import math
from typing import Any

from ..optimizer import Group, Optimizer
from .base import LRScheduler


def _fall(progress: float) -> float:
    """Half a cosine, from 1 at 0 to 0 at 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Half a cosine from the initial rate down to `eta_min`, in `T_max` epochs:

    rate = eta_min + (initial − eta_min)·(1 + cos(π·epoch/T_max))/2
    """

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, "T_max", T_max, "at least 1")
        self.T_max, self.eta_min = T_max, float(eta_min)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        epoch, low = self.last_epoch, self.eta_min
        if self._step_count == 1 or epoch == 0:
            return self._rates()
        now, before = _fall(epoch / self.T_max), _fall((epoch - 1) / self.T_max)
        if (epoch - 1) % (2 * self.T_max) == self.T_max:  # at the bottom there is nothing to scale
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [rate + (base - low) * now for rate, base in pairs]
        return [low + (rate - low) * now / before for rate in self._rates()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine down to `eta_min` in `T_0` epochs, then again, each `T_mult` times as long."""

    _unsaved = ("optimizer", "T_cur", "T_i")

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self._require(T_0 > 0, "T_0", T_0, "at least 1")
        self._require(T_mult >= 1, "T_mult", T_mult, "at least 1")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, float(eta_min)
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Move on by one epoch, or to `epoch`, which may be a fraction."""
        if epoch is None:
            super().step()
        else:
            self._require(epoch >= 0, "epoch", epoch, "at least 0")
            self._on_host(lambda: self._move_to(epoch))

    def _move_to(self, epoch: float) -> None:
        self.last_epoch = math.floor(epoch)
        self._set(self._rates_at(epoch))

    def _place_of(self, epoch: float) -> tuple[float, int]:
        """How far into its cycle an epoch is, and the length of that cycle."""
        length = self.T_0
        while epoch >= length and self.T_mult > 1:
            epoch, length = epoch - length, length * self.T_mult
        return epoch % length, length

    def _rates_at(self, epoch: float) -> list[float]:
        gone, length = self._place_of(epoch)
        share = _fall(gone / length)
        return [self.eta_min + (base - self.eta_min) * share for base in self.base_lrs]

    def get_lr(self) -> list[float]:
        return self._rates_at(self.last_epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands. PyTorch goes on from the place in the cycle."""
        gone, length = self._place_of(self.last_epoch)
        return super().state_dict() | {"T_cur": gone, "T_i": length}


class OneCycleLR(LRScheduler):
    """Rise to `max_lr` over the first `pct_start` of the steps, then fall far below the start.

    The rate starts at max_lr/div_factor, and ends `final_div_factor` times lower than that.
    With `cycle_momentum` the momentum (or Adam's β₁) moves the opposite way.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        *,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(total > 0, "total_steps", total_steps, "it, or epochs and steps_per_epoch")
        self._require(0 <= pct_start <= 1, "pct_start", pct_start, "a number in [0, 1]")
        known = anneal_strategy in ("cos", "linear")
        self._require(known, "anneal_strategy", anneal_strategy, "'cos' or 'linear'")
        self._check_momentum(cycle_momentum)
        self.total_steps, self.peak = total, pct_start * total - 1
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum
        if last_epoch == -1:
            for group, top, low, high in zip(
                optimizer.param_groups,
                self._per_group("max_lr", max_lr),
                self._per_group("base_momentum", base_momentum),
                self._per_group("max_momentum", max_momentum),
                strict=True,
            ):
                start = top / div_factor
                with self._starting():
                    group.update(initial_lr=start, max_lr=top, min_lr=start / final_div_factor)
                    group.update(base_momentum=low, max_momentum=high)
        super().__init__(optimizer, last_epoch)

    def _between(self, group: Group, start: str, peak: str, end: str) -> float:
        """The present value of a setting that passes through three of the group's entries."""
        if self.last_epoch <= self.peak:
            origin, progress = start, self.last_epoch / self.peak if self.peak else 1
        else:
            origin = end
            progress = (self.total_steps - 1 - self.last_epoch) / (self.total_steps - 1 - self.peak)
        share = 1 - _fall(progress) if self.anneal_strategy == "cos" else progress
        return float(group[origin] + (group[peak] - group[origin]) * share)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR: step {self.last_epoch} of only {self.total_steps}")
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            momentum = self._between(group, "max_momentum", "base_momentum", "max_momentum")
            self._set_momentum(group, momentum)
        return [self._between(group, "initial_lr", "max_lr", "min_lr") for group in groups]
