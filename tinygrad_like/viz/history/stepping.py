"""Counts the steps of a training loop, from its backward passes alone.

So any optimizer will do, or an update written by hand. A pass begins a step if it fills gradients
that were None, or, in a loop that never clears them so, if the weights have changed. That is read
off a *probe* or two, one element each, which also show a NaN or a sudden growth.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .library import Library
from .samples import Record

STALL = 256  # passes without a sign of a step, after which the probes are chosen anew
GROWTH = 8  # the factor by which a probe may grow without an alarm


class Steps:
    def __init__(self, record: Record, library: Library, alarm: Callable[[], None]) -> None:
        self.record, self.library, self.alarm = record, library, alarm
        self.stalled = self.coasts_until = 0
        self.is_regular = True  # whether each pass has begun a step
        self.clears = False  # whether the loop sets gradients to None
        self.was_filled = False  # whether the last step began so
        self.cleared: list[Any] = []  # the probed parameters that this pass found without one
        self.has_moved = False
        self._probe_all()

    def _probe_all(self) -> None:
        self.probe([(p, 0) for p in self.record.parameters.values() if p.numel()])

    def probe(self, elements: Sequence[tuple[Any, int]]) -> None:
        """From now on, read these elements of these parameters."""
        self.probes = [self.library.probe(*element) for element in elements]
        self.readings = [probe()[1] for probe in self.probes]
        self.limit = GROWTH * (1 + sum(abs(each or 0) for each in self.readings))

    def coast(self) -> bool:
        """Count the coming pass as a step, if all is as usual. Then no more need be done."""
        record, limit = self.record, self.limit
        if record.steps >= self.coasts_until:
            return False
        for probe in self.probes:
            _, reading, lacks_gradient = probe()
            if not lacks_gradient or reading is None or not -limit < reading < limit:
                return False
        record.steps += 1
        return True

    def may_coast(self, until: int) -> None:
        """It does so in a loop that clears its gradients, and has had one pass for each step."""
        self.coasts_until = until if self.clears and self.is_regular else 0

    def before_pass(self) -> bool:
        """Whether it may begin a step."""
        before, readings, cleared, limit = self.readings, [], [], self.limit
        for probe in self.probes:
            parameter, reading, lacks_gradient = probe()
            readings.append(reading)
            if lacks_gradient:
                cleared.append(parameter)
            if reading is not None and not -limit < reading < limit:
                self.limit, limit = GROWTH * (1 + abs(reading)), math.inf
                self.alarm()
        self.readings, self.cleared = readings, cleared
        self.has_moved = not self.clears and (readings != before or None in before)
        if self.stalled >= STALL:
            self._probe_all()
            self.clears, self.has_moved = False, True
        return bool(cleared) or self.has_moved or not self.record.steps

    def after_pass(self, surely: bool = False) -> bool:
        """Whether it began a step."""
        record, filled = self.record, self.library.has_gradient(self.cleared)
        if not (filled or self.has_moved or surely):
            self.stalled, self.is_regular = self.stalled + 1, False
            return False
        if filled and not self.clears and record.steps and len(self.cleared) == len(self.probes):
            self.clears = True
            if record.steps == 2 and not self.was_filled:
                record.steps = 1  # the second was no step, but the like of a critic's second pass
                del record.samples[1:]
        record.steps, self.stalled, self.was_filled = record.steps + 1, 0, filled
        return True
