"""Chooses the steps to sample. The others are only counted, so a hot loop stays in machine code.

Counts decide, never a clock: a full sample runs on NumPy, which shows in the last bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from .findings import LASTING, calls_for_a_look, is_suspect
from .library import Library
from .measuring import Measurer
from .samples import Record, Sample
from .stepping import Steps
from .tracing import Trace, Units

R = TypeVar("R")

# The steps between two samples are half of those so far, within limits.
WIDEST = 64
MOST_TURNS = 6  # samples in a row, to find the layers that train in only some steps
SHARE = 0.025  # of a native loop's time, that its glances may take
# Rough seconds, of a native step and of a glance at one parameter; and of each for an element.
STEP, STEP_ELEMENT, GLANCE, GLANCE_ELEMENT = 6e-5, 1.2e-9, 9e-5, 2e-9


class Pacer:
    def __init__(self, model: Any, library: Library, every: int | None) -> None:
        self.library, self.every, self.record = library, every, Record(model)
        self.steps = Steps(self.record, library, self._alarm)
        self.measurer, self.units = Measurer(self.record, library), Units()
        self.hurried = 0  # full samples that have followed at once on another
        self.awaited: set[str] = set()  # the layers that none of those has seen
        self.rare: set[str] = set()  # those that the first of them did not
        self.due = self.full_due = 0  # the steps of the next sample, and of the next full one
        self.is_hurried, self.usual = False, (0, 0)  # those two, were there no hurry
        self.met: set[str] = set()  # the parameters that have had a gradient
        self.gap = WIDEST  # between two glances
        self.is_sure = False  # that the next pass begins a step
        self.native = library.native_work()  # at the last sample

    def backward(self, run: Callable[[], None], roots: Any) -> None:
        """`run()` is the pass from `roots`."""
        record = self.record
        may_begin = self.steps.before_pass() or self.is_sure
        loss = self.library.known_loss(roots)
        if loss != loss and record.first_nan is None:
            self._sample(run, roots)
        elif may_begin and (self.is_sure or record.steps >= self.due):
            (self._sample if self._needs_full() else self._glance)(run, roots)
        elif not may_begin and self.measurer.sample and self.measurer.sample.is_full:
            self._extend(run, roots, self.measurer.sample)
        else:
            self._count(run)
        if not (self.every or self.steps.latest <= self.met):
            self._meet(self.steps.latest)
        self.steps.may_coast(0 if self.measurer.sample else self.due)

    def hidden(self, replay: Callable[[], R], plain: Callable[[], R]) -> R:
        """A whole step, whose pass can be seen only if it is run the `plain` way."""
        record, measurer = self.record, self.measurer
        if measurer.sample:
            self._end_sample()
        self.steps.before_pass()
        if record.steps >= self.due and self._needs_full():
            self.is_sure = True
            return plain()
        glances = record.steps >= self.due and measurer.can_glance
        weights = self._trained_weights() if glances else None
        result = replay()
        record.steps += 1
        if weights is not None:
            self._begin(Sample(record.steps - 1), weights, {})
        return result

    def close(self) -> None:
        if self.measurer.sample:
            self._end_sample()
        if self.record.steps:
            self.measurer.look_for_nan(self.record.steps - 1)

    def _meet(self, names: set[str]) -> None:
        """A layer that trains for the first time, as when it is unfrozen, is sampled soon."""
        self.met |= names
        if new := {self.record.homes[name] for name in names}.difference(self.record.order):
            self.awaited |= new
            self.due = self.full_due = 0

    def _is_native(self) -> bool:
        return not self.every and self.library.native_work() > self.native

    def _needs_full(self) -> bool:
        return self.is_sure or self.record.steps >= self.full_due or not self._is_native()

    def _alarm(self) -> None:
        """A probe has become NaN, or has grown."""
        self.measurer.look_for_nan(max(0, self.record.steps - 1))
        if self.record.first_nan is None and not self.every:
            self.due = self.full_due = 0

    def _trained_weights(self) -> dict[str, Any]:
        parameters = self.record.parameters
        return self.measurer.copies({name: p for name, p in parameters.items() if p.requires_grad})

    def _count(self, run: Callable[[], None]) -> bool:
        """Run a pass without a look at its graph, and tell whether it began a step."""
        run()
        began = self.steps.after_pass()
        if self.measurer.sample and began:
            self._end_sample()
        elif self.measurer.sample and not self.measurer.accumulates:
            self.measurer.is_exact = False  # it may have come after the update
        return began

    def _glance(self, run: Callable[[], None], _roots: Any) -> None:
        if not self._count(run):
            return
        if self.measurer.can_glance:
            self._begin(Sample(self.record.steps - 1), self._trained_weights(), {})
        else:
            self.due = self.full_due

    def _sample(self, run: Callable[[], None], roots: Any) -> None:
        library, record, measurer = self.library, self.record, self.measurer
        trace = Trace(library.links(roots), record.layer_of)
        if not trace.layers:  # the pass of some other model
            run()
            return
        loss = library.known_loss(roots)
        is_first_nan = loss != loss and record.first_nan is None
        origin = measurer.nan_origin(trace) if is_first_nan else None
        sample = Sample(record.steps, True, math.nan if loss is None else loss)
        self.units.measure(trace, library.activation, sample)
        used = {name: p for name, p in record.parameters.items() if id(p) in trace.used}
        earlier = measurer.copies({name: p.grad for name, p in used.items()})
        layers, self.gap = list(trace.layers), _gap(trace, [p.numel() for p in used.values()])
        del trace  # the pass is to free the graph as it goes
        run()
        began = self.steps.after_pass(surely=self.is_sure or not record.steps)
        self.is_sure = False
        if origin:
            record.first_nan = record.steps - 1, *origin
        if began:
            if measurer.sample:
                self._end_sample()
            # The graph of a reentrant checkpoint does not show the parameters inside it.
            used |= {x: p for x, p in record.parameters.items() if x in self.steps.latest}
            record.place(layers)
            sample.step = record.steps - 1
            self._begin(sample, measurer.copies(used), earlier)

    def _extend(self, run: Callable[[], None], roots: Any, sample: Sample) -> None:
        """A later pass of a sampled step: it adds to the gradients, or trains other layers."""
        library, record, measurer = self.library, self.record, self.measurer
        trace = Trace(library.links(roots), record.layer_of)
        used = {name: p for name, p in record.parameters.items() if id(p) in trace.used}
        untraced = (name for name in measurer.weights if record.homes[name] not in record.order)
        used |= {name: record.parameters[name] for name in untraced}  # as in a checkpoint
        used = {name: p for name, p in used.items() if measurer.awaits_update(name)}
        new = {name: p.grad for name, p in used.items() if name not in measurer.weights}
        if new:
            self.units.measure(trace, library.activation, part := Sample(sample.step))
            sample.dead, sample.saturated = (
                part.dead | sample.dead,
                part.saturated | sample.saturated,
            )
            record.place(list(trace.layers))
        if used:
            sample.loss += library.known_loss(roots) or 0
        earlier = measurer.copies(new)
        del trace
        run()
        self.steps.after_pass()
        if used:
            measurer.extend(used, earlier)
            self._hurry(sample)

    def _begin(self, sample: Sample, weights: dict[str, Any], earlier: dict[str, Any]) -> None:
        record, steps = self.record, self.steps
        self.measurer.begin(sample, weights, earlier)
        least, most = (self.gap // 3, self.gap) if self._is_native() else (1, WIDEST)
        self.due = sample.step + (self.every or min(most, max(least, sample.step // 2)))
        if self.library.defers and not (self.every or sample.step):
            self.due = 2  # the step between shows whether the loop is native already
        self.native = self.library.native_work()
        if not sample.is_full or self.every:
            return
        self.full_due = sample.step + min(max(10 * self.gap, 300), 1000)
        if record.first_nan is not None:
            self.due = self.full_due
        self.hurried = self.hurried + 1 if self.is_hurried else 0
        if not self.hurried:
            self.rare = set()
            trained = {record.homes[name] for name in steps.trained}
            self.awaited, steps.trained = trained if steps.clears else set(record.order), set()
        self.usual = self.due, self.full_due
        self._hurry(sample)

    def _hurry(self, sample: Sample) -> None:
        """A few full samples follow at once on one that looks wrong, or that missed some layers."""
        if self.every or self.record.first_nan is not None:
            return
        self.awaited -= sample.gradient.keys()
        self.rare |= self.awaited
        self.is_hurried = (
            (self.hurried < MOST_TURNS and bool(self.awaited))
            or (self.hurried < LASTING and is_suspect(self.record))
            or (
                self.hurried < LASTING * MOST_TURNS
                and any(is_suspect(self.record, layer) for layer in self.rare)
            )
        )
        self.due, self.full_due = (0, 0) if self.is_hurried else self.usual

    def _end_sample(self) -> None:
        sample = self.measurer.sample
        if probes := self.measurer.end():
            self.steps.probe(probes)
        if sample is None:
            return
        if sample.is_full:
            if not self.measurer.is_exact and self.record.first_nan is None:
                # Only full samples give gradients here, so they thin out by degrees.
                self.full_due = min(self.full_due, sample.step + max(self.gap, sample.step))
            return
        if calls_for_a_look(self.record, sample, self.measurer.is_exact):
            self.due = self.full_due = 0
        if not self.measurer.is_exact:
            sample.gradient, sample.zeros = {}, {}
        self.record.add(sample)


def _gap(trace: Trace, sizes: list[int]) -> int:
    """The steps between two glances, for parameters of these sizes. A small model needs most."""
    step = STEP + STEP_ELEMENT * (sum(sizes) + sum(link.size for link in trace.links))
    glance = GLANCE * len(sizes) + GLANCE_ELEMENT * sum(sizes)
    return min(max(round(glance / step / SHARE), 9), 200)
