"""One schedule after another."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

from ..optimizer import Optimizer
from .base import LRScheduler
from .plateau import ReduceLROnPlateau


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
