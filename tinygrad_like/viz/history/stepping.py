"""Counts the steps of a training loop, from its backward passes alone.

So any optimizer will do, or an update written by hand. A pass begins a step if it fills a gradient
that was None and that the present step has filled already. So the passes of a critic and of its
generator are one step. In a loop that never clears gradients so, a pass begins one if the weights
have changed. That is read off a *probe* or two, one element each, which also show a NaN or a sudden
growth.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .library import Library
from .samples import Record

STALL = 256  # passes without a sign of a step, after which the probes are chosen anew
MOST_OPTIMIZERS = 4  # that take turns in the first step, for it to be known as one
GROWTH = 8  # the factor by which a probe may grow without an alarm


class Steps:
    def __init__(self, record: Record, library: Library, alarm: Callable[[], None]) -> None:
        self.record, self.library, self.alarm = record, library, alarm
        self.stalled = self.coasts_until = 0
        self.is_regular = True  # whether each pass has begun a step
        self.clears = False  # whether the loop sets gradients to None
        self.empty: list[str] = []  # the parameters that this pass found without a gradient
        self.filled: set[str] = set()  # those that the present step has given one
        self.latest: set[str] = set()  # likewise, the last pass alone
        self.trained: set[str] = set()  # likewise, since the pacer last emptied this
        self.has_moved = False  # whether the weights show that this pass begins a step
        self.moves = 0  # the latest passes in a row that found them changed, and filled nothing
        self.is_mixed = False  # whether the loop sets gradients to None only now and then
        self._probe_all()

    def _probe_all(self) -> None:
        self.probe([(p, 0) for p in self.record.parameters.values() if p.numel()])

    def probe(self, elements: Sequence[tuple[Any, int]]) -> None:
        """From now on, read these elements of these parameters."""
        self.probes = [self.library.probe(*element) for element in elements]
        self.readings = [probe()[0] for probe in self.probes]
        self.limit = GROWTH * (1 + sum(abs(each or 0) for each in self.readings))

    def coast(self) -> bool:
        """Count the coming pass as a step, if all is as usual. Then no more need be done."""
        record, limit = self.record, self.limit
        if record.steps >= self.coasts_until:
            return False
        for probe in self.probes:
            reading, lacks_gradient = probe()
            if not lacks_gradient or reading is None or not -limit < reading < limit:
                return False
        record.steps += 1
        return True

    def may_coast(self, until: int) -> None:
        """It does so in a loop that clears its gradients, and has had one pass for each step."""
        self.coasts_until = until if self.clears and self.is_regular else 0

    def before_pass(self) -> bool:
        """Whether it may begin a step."""
        before, readings, limit = self.readings, [], self.limit
        for probe in self.probes:
            readings.append(reading := probe()[0])
            if reading is not None and not -limit < reading < limit:
                self.limit, limit = GROWTH * (1 + abs(reading)), math.inf
                self.alarm()
        self.readings, self.empty = readings, self.library.lacking(self.record.parameters)
        self.has_moved = not self.clears and (readings != before or None in before)
        is_known = self.record.first_nan is None and None not in before + readings
        self.moves = self.moves + 1 if is_known and readings != before else 0
        if self.stalled >= STALL:
            self._probe_all()
            self.clears, self.has_moved = False, True
        return self.has_moved or not self.filled.isdisjoint(self.empty) or not self.record.steps

    def after_pass(self, surely: bool = False) -> bool:
        """Whether it began a step."""
        record = self.record
        filled = set(self.empty).difference(self.library.lacking(record.parameters))
        if surely and not (filled or record.steps):  # it has added to gradients from before
            filled = set(record.parameters).difference(self.empty)
        is_again = not filled.isdisjoint(self.filled)
        self.filled = filled if is_again else self.filled | filled
        self.latest = filled
        self.trained |= filled
        self.moves *= not filled
        if self.clears and self.moves > 1:  # one alone may be a critic's, after its update
            self.clears, self.is_mixed, self.has_moved = False, True, True
            record.steps += 1  # the one before
        if not (is_again or self.has_moved or surely or (filled and not record.steps)):
            self.stalled, self.is_regular = self.stalled + 1, False
            return False
        if is_again and not (self.clears or self.is_mixed):
            self.clears = True
            if 1 < record.steps <= MOST_OPTIMIZERS:
                record.steps = 1  # the others were no steps, but the like of a generator's pass
                self.is_regular = False
                del record.samples[1:]
        record.steps, self.stalled = record.steps + 1, 0
        return True
