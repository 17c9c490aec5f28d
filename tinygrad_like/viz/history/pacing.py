"""Counts the steps of a training loop, and samples a few.

All that it sees is each backward pass, so any optimizer will do, or an update written by hand. A
pass begins a step if it fills gradients that were None, or, in a loop that never clears them so, if
the weights have changed. Between samples that is read off a *probe* or two, one element each,
which also show a NaN. The pass itself is left alone, so a hot loop stays in machine code.

A sampled step is read before and after its pass, and its update at the start of the next step.
Counts decide when, never a clock: a sample runs on NumPy, which shows in the last bits.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ..pictures.text import span
from ..reading.statistics import norm_of
from .findings import LASTING, is_suspect
from .library import Library
from .samples import Record, Sample, layers_of
from .tracing import Trace, Units

WIDEST = 200  # steps between two samples; early on, half the steps so far
STALL = 256  # passes without a sign of a step, after which the probes are chosen anew
GROWTH = 8  # a probe that has grown by this factor calls for a sample


class Pacer:
    def __init__(self, model: Any, library: Library, every: int | None) -> None:
        self.library, self.every = library, every
        self.record, self.units = Record(layers_of(model)), Units()
        layers = self.record.layers
        self.parameters = {name: p for each in layers.values() for name, p in each.items()}
        self.homes = {id(p): layer for layer, each in layers.items() for p in each.values()}
        self.fingerprints = {name: self._fingerprint(p) for name, p in self.parameters.items()}
        self.passes = self.stalled = self.due = self.hurried = 0
        self.clears = False  # whether the loop sets gradients to None
        self.was_filled = False  # whether the last step began so
        self.weights: dict[str, Array] = {}  # as they were in the last sample, until its update
        self._probe(dict.fromkeys(self.parameters, 0))

    def _probe(self, elements: dict[str, int]) -> None:
        """From now on, read these elements of these parameters."""
        chosen = [(self.parameters[name], index) for name, index in elements.items()]
        self.probed = [p for p, _ in chosen if p.numel()]
        self.probes = [self.library.probe(p, index) for p, index in chosen if p.numel()]
        self.readings = [probe() for probe in self.probes]
        self.limit = GROWTH * (1 + sum(abs(each or 0) for each in self.readings))

    # Each pass

    def backward(self, run: Callable[[], None], roots: Any) -> None:
        """`run()` is the pass from `roots`."""
        self.passes += 1
        lacks, record = self.library.lacks_gradient, self.record
        cleared = [p for p in self.probed if lacks(p)]
        moved = self._has_moved() and not self.clears
        if self.stalled >= STALL:
            self._probe(dict.fromkeys(self.parameters, 0))
            self.clears, moved = False, True
        loss = self.library.known_loss(roots)
        is_lost = loss is not None and loss != loss and record.first_nan is None
        may_begin = cleared or moved or not record.steps
        if is_lost or (may_begin and record.steps >= self.due):
            self._sample(run, roots, cleared, moved)
        else:
            run()
            if self._count(cleared, moved) and self.weights:
                self._end_sample()

    def _has_moved(self) -> bool:
        before, self.readings = self.readings, [probe() for probe in self.probes]
        for reading in self.readings:
            if reading is None:  # a write is pending
                return True
            if not -self.limit < reading < self.limit:
                self._alarm()
        return self.readings != before

    def _alarm(self) -> None:
        if self.record.first_nan is None and not self._find_nan_in_weights():
            self.limit = GROWTH * max(self.limit, *(abs(each or 0) for each in self.readings))
            self.due = self.due if self.every else 0

    def _count(self, cleared: list[Any], moved: bool) -> bool:
        """After a pass: whether it began a step."""
        record = self.record
        filled = cleared and not all(map(self.library.lacks_gradient, cleared))
        if not (filled or moved):
            self.stalled += 1
            return False
        if filled and record.steps and not self.clears and len(cleared) == len(self.probed):
            self._learn_that_it_clears()
        record.steps, self.stalled, self.was_filled = record.steps + 1, 0, bool(filled)
        return True

    def _learn_that_it_clears(self) -> None:
        """So a second pass that was taken for a step, as a GAN's is for its critic, was none."""
        self.clears, record = True, self.record
        if record.steps == 2 and not self.was_filled:
            record.steps, self.weights = 1, {}
            del record.samples[1:]

    def is_due(self) -> bool:
        """Before a step that would hide its pass: whether to see it instead."""
        if self.weights:
            self._end_sample()
        return self.record.steps >= self.due

    def count_hidden_step(self) -> None:
        self.record.steps += 1
        readings = self.readings
        self._has_moved()
        self.readings = readings  # or the next pass that is seen would find no change

    # A sampled step

    def _sample(self, run: Callable[[], None], roots: Any, cleared: list[Any], moved: bool) -> None:
        library, record = self.library, self.record
        trace = Trace(library.links(roots), self.homes)
        if not trace.layers:  # the pass of some other model
            return run()
        loss = library.known_loss(roots)
        sample = Sample(0, math.nan if loss is None else loss)
        origin = None
        if loss is not None and math.isnan(loss) and record.first_nan is None:
            origin = self._origin(trace)
        sample.dead, sample.saturated = self.units.measure(trace, library.activation)
        used = {name: p for name, p in self.parameters.items() if id(p) in trace.used}
        earlier = {name: self._copy(p.grad) for name, p in used.items() if p.grad is not None}
        del trace.links[:], trace.latest  # the pass is to free the graph as it goes
        run()
        began = self._count(cleared, moved or not record.steps)
        if origin:
            record.first_nan = max(0, record.steps - 1), *origin
        if began:
            sample.step = record.steps - 1
            if self.weights:
                self._end_sample()
            record.place(list(trace.layers))
            self._measure(sample, used, earlier)
            record.add(sample)
            self._schedule(sample)
        return None

    def _measure(self, sample: Sample, used: dict[str, Any], earlier: dict[str, Any]) -> None:
        """What `.grad` held before is no part of this pass's gradient."""
        for name, parameter in used.items():
            gradient = None if parameter.grad is None else self.library.values(parameter.grad)
            weights = self._copy(parameter)
            if gradient is None or weights is None:
                continue
            with np.errstate(all="ignore"):
                norm = norm_of(gradient if earlier.get(name) is None else gradient - earlier[name])
            layer, reached = self.homes[id(parameter)], self.record.reached
            sample.gradient[layer] = _together(sample.gradient.get(layer, 0), norm)
            reached[name], self.weights[name] = max(reached.get(name, 0), norm), weights

    def _end_sample(self) -> None:
        """Its update is done. The elements that moved most at the two ends are the new probes."""
        sample, moved = self.record.samples[-1], {}
        changes, sizes = dict.fromkeys(sample.gradient, 0.0), dict.fromkeys(sample.gradient, 0.0)
        for name, before in self.weights.items():
            now, layer = (
                self.library.values(self.parameters[name]),
                self.homes[id(self.parameters[name])],
            )
            if now is not None and now.shape == before.shape:
                sizes[layer] = _together(sizes[layer], norm_of(before))
                with np.errstate(all="ignore"):
                    change = norm_of(np.subtract(now, before, out=before))
                changes[layer] = _together(changes[layer], change)
                if change:
                    moved[layer] = name
        sample.update = {layer: changes[layer] / size for layer, size in sizes.items() if size}
        ends = [moved[layer] for layer in self.record.order if layer in moved]
        if ends:
            self._probe({x: int(abs(self.weights[x]).argmax()) for x in (ends[0], ends[-1])})
        self.weights = {}
        if not math.isfinite(sum(changes.values())) and self.record.first_nan is None:
            self._find_nan_in_weights()

    def _schedule(self, sample: Sample) -> None:
        """A few samples follow at once on one that looks wrong, or that missed some layers."""
        gap = self.every or min(WIDEST, max(1, sample.step // 2))
        is_partial = len(sample.gradient) < len(self.record.order)
        if is_suspect(self.record) and self.hurried < LASTING or is_partial and not self.hurried:
            gap, self.hurried = self.every or 1, self.hurried + 1
        else:
            self.hurried = 0
        self.due = sample.step + (gap if self.record.first_nan is None else max(gap, WIDEST))

    # NaN

    def _with_nan(self) -> list[str]:
        return [
            layer
            for layer in self.record.in_order()
            if any(math.isnan(self._norm(p)) for p in self.record.layers[layer].values())
        ]

    def _origin(self, trace: Trace) -> tuple[str, str] | None:
        """Of a loss that is NaN. Weights that went so in an update have that step to blame."""
        layers = self._with_nan()
        if layers and layers[0] in trace.layers:
            return layers[0], f"in the weights of {span(layers)}, before the forward pass"
        return trace.nan_origin(self.library.held)

    def _find_nan_in_weights(self) -> bool:
        """The step before has put it there. A NaN gradient spreads from its origin to the front."""
        if layers := self._with_nan():
            words = f"in the weights of {span(layers)} after the update"
            if len(layers) < len(self.record.order) and len(layers) > 1:
                words += f", so it arose in the backward pass just after {layers[-1]}"
            self.record.first_nan = max(0, self.record.steps - 1), layers[-1], words
        return bool(layers)

    # The whole run

    def close(self) -> None:
        if self.weights:
            self._end_sample()
        if self.record.steps and self.record.first_nan is None:
            self._find_nan_in_weights()

    def unchanged(self) -> list[str]:
        """The names of the parameters that need a gradient, and are as they were at the start."""
        trained = (
            (name, p) for name, p in self.parameters.items() if p.requires_grad and p.numel()
        )
        return [name for name, p in trained if self._fingerprint(p) == self.fingerprints[name]]

    def _fingerprint(self, parameter: Any) -> float:
        values = self.library.values(parameter)
        return math.nan if values is None else zlib.crc32(np.ascontiguousarray(values).data)

    def _copy(self, tensor: Any) -> Array | None:
        values = self.library.values(tensor)
        return None if values is None else values.copy("K")

    def _norm(self, tensor: Any) -> float:
        values = self.library.values(tensor)
        return 0.0 if values is None else norm_of(values)


def _together(a: float, b: float) -> float:
    return math.nan if math.isnan(a + b) else math.hypot(a, b)
