"""Several schedules: one after another, or all at once."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

from ..optimizer import Optimizer
from .base import LRScheduler
from .plateau import ReduceLROnPlateau


class _Several(LRScheduler):
    _unsaved = ("optimizer", "_schedulers")

    def _take(self, schedulers: Sequence[LRScheduler]) -> None:
        if any(
            s.optimizer is not self.optimizer or type(s) is ReduceLROnPlateau for s in schedulers
        ):
            name = type(self).__name__
            raise ValueError(f"{name}: needs schedules by the epoch, all of this optimizer")
        self._schedulers = list(schedulers)

    def _changing(self) -> list[dict[str, Any]]:
        return [vars(self), *(each for s in self._schedulers for each in s._changing())]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for scheduler, saved in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(saved)


class SequentialLR(_Several):
    """Follow `schedulers` in turn. At each of `milestones` the next starts from its epoch 0."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        self._attach(optimizer)
        fits = len(milestones) == len(schedulers) - 1
        self._require(fits, "milestones", milestones, "one between each two schedulers")
        ordered = all(a <= b for a, b in itertools.pairwise(milestones))
        self._require(ordered, "milestones", milestones, "them in ascending order")
        self._take(schedulers)
        self._milestones = list(milestones)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch == 0 or self.last_epoch in self._milestones:
            self._set(self.base_lrs)
            current.last_epoch, current._step_count = -1, 0
        current._advance()
        return self._rates()


class ChainedScheduler(_Several):
    """Step all of `schedulers` at each epoch, so that their effects multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._require(len(schedulers) > 0, "schedulers", schedulers, "at least one")
        self._attach(optimizer or schedulers[0].optimizer)
        self._take(schedulers)
        self.last_epoch = self._step_count = 0

    def get_lr(self) -> list[float]:
        for scheduler in self._schedulers:
            scheduler._advance()
        return self._rates()
