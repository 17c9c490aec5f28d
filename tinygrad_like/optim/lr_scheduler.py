"""Schedules for the learning rate.

Most compute each rate from the one before, so several can act on one optimizer, and a rate
that is set by hand carries on from there.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..core.modes import Undo, host
from .optimizer import Group, Optimizer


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
        self._advance()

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
        """Go on from what `state_dict()` gave."""
        vars(self).update({k: v for k, v in state_dict.items() if k not in self._unsaved})


_LRScheduler = LRScheduler  # the name under which older programs subclass it


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(epoch)`, with one function or one for each group."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("functions", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * float(factor(self.last_epoch)) for base, factor in pairs]


class StepLR(LRScheduler):
    """Multiply the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size > 0, "step_size", step_size, "at least 1")
        self.step_size, self.gamma = step_size, float(gamma)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._scaled(self.gamma if due else 1)


class MultiStepLR(LRScheduler):
    """Multiply the rate by `gamma` at each epoch in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = list(milestones), float(gamma)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma ** sum(each == self.last_epoch for each in self.milestones))


class ExponentialLR(LRScheduler):
    """Multiply the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = float(gamma)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma if self._step_count > 1 else 1)


class LinearLR(LRScheduler):
    """Scale the rate by a factor that goes from `start_factor` to `end_factor` in a line."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor", start_factor, "a number in (0, 1]")
        self._require(0 <= end_factor <= 1, "end_factor", end_factor, "a number in [0, 1]")
        self.start_factor, self.end_factor = float(start_factor), float(end_factor)
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * epoch / self.total_iters

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._scaled(self.start_factor)
        if self._step_count == 1 or self.last_epoch > self.total_iters:
            return self._rates()
        return self._scaled(self._factor(self.last_epoch) / self._factor(self.last_epoch - 1))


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


def _fall(progress: float) -> float:
    """Half a cosine, from 1 at 0 to 0 at 1."""
    return (1 + math.cos(math.pi * progress)) / 2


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
        possible = not cycle_momentum or not {"momentum", "betas"}.isdisjoint(optimizer.defaults)
        self._require(possible, "cycle_momentum", True, "an optimizer with momentum or betas")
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
            if "betas" in group:
                group["betas"] = (momentum, group["betas"][1])
            else:
                group["momentum"] = momentum
        return [self._between(group, "initial_lr", "max_lr", "min_lr") for group in groups]


class SequentialLR(LRScheduler):
    """Follow `schedulers` in turn. At each of `milestones` the next starts from its epoch 0."""

    _unsaved = ("optimizer", "_schedulers")

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        self._attach(optimizer)
        fits = len(milestones) == len(schedulers) - 1
        self._require(fits, "milestones", milestones, "one between each two schedulers")
        ordered = all(a <= b for a, b in itertools.pairwise(milestones))
        self._require(ordered, "milestones", milestones, "them in ascending order")
        if any(s.optimizer is not optimizer or type(s) is ReduceLROnPlateau for s in schedulers):
            raise ValueError("SequentialLR: needs schedules by the epoch, all of this optimizer")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch == 0 or self.last_epoch in self._milestones:
            self._set(self.base_lrs)
            current.last_epoch, current._step_count = -1, 0
        current._advance()
        return self._rates()

    def _changing(self) -> list[dict[str, Any]]:
        return [vars(self), *(each for s in self._schedulers for each in s._changing())]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for scheduler, saved in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(saved)


class ReduceLROnPlateau(LRScheduler):
    """Multiply the rate by `factor` when a metric has not improved for over `patience` epochs.

    An improvement must exceed `threshold`: as a share of the best value so far, or as a
    difference with `threshold_mode="abs"`. After a cut, `cooldown` epochs are not counted.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | list[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(mode in ("min", "max"), "mode", mode, "'min' or 'max'")
        self._require(factor < 1, "factor", factor, "less than 1")
        known = threshold_mode in ("rel", "abs")
        self._require(known, "threshold_mode", threshold_mode, "'rel' or 'abs'")
        self._per_group("min_lr", min_lr)
        self.mode, self.factor, self.patience = mode, factor, patience
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.cooldown, self.min_lr, self.eps = cooldown, min_lr, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        """Take note of this epoch's metric, a number or a tensor of one element."""
        metric = float(metrics)
        self._on_host(lambda: self._observe(metric))

    def _improves(self, metric: float) -> bool:
        change = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + change) if self.threshold_mode == "rel" else self.best + change
        return metric < bar if self.mode == "min" else metric > bar

    def _observe(self, metric: float) -> None:
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            self.num_bad_epochs = 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for n, floor in enumerate(self._per_group("min_lr", self.min_lr)):
                lower = max(rates[n] * self.factor, floor)
                rates[n] = lower if rates[n] - lower > self.eps else rates[n]
        self._set(rates)
