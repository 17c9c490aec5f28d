"""Looks for an entry of the Jacobian on which backpropagation and finite differences disagree.

Small inputs are moved one element at a time, and large ones along a few random directions. That
only raises suspicions. Halving narrows one to a single output and a single input, or a group of
tied inputs, and that entry then goes to trial.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from ...core.dtypes import Array
from .differences import FIRST_STEP, Line, Slopes, slopes
from .subject import Subject, random_signs
from .trial import SINGLE_RTOL, Mismatch, Settings, Trial

FEW_INPUTS = 128  # so many elements, from the smallest tensors, are moved one at a time
FEW_OUTPUTS = 256  # up to this many, each gets a backward pass of its own
SUSPECTS = 3  # followed up for each direction


class Search:
    """One comparison at the subject's point. Only the outputs that are `relevant` are judged."""

    def __init__(self, subject: Subject, settings: Settings, relevant: Array | bool = True) -> None:
        self.subject, self.settings = subject, settings
        self.rng = np.random.default_rng(0)
        self.x = subject.point
        self.scale = subject.scale
        self.judged = np.isfinite(subject.centre) & relevant
        self.cotangent = random_signs(self.rng, len(self.judged)) * self.judged
        self.gradient = subject.pull_back(self.cotangent)
        self.movable = np.isfinite(self.x) & np.isfinite(self.gradient)
        self.rows: Array | None = None  # the whole Jacobian, if it is small
        self.row_sizes = np.empty(0)
        self.spoiled: deque[Array] = deque()  # directions in which no output had just one slope
        self.compared = False
        self.errors: list[float] = []  # of the slopes in each direction
        self.steepest = 0.0

    def run(self) -> Mismatch | None:
        if not self.judged.any():
            return None
        if mismatch := self._non_finite_gradient():
            return mismatch
        outputs = len(self.judged)
        if outputs <= FEW_OUTPUTS and outputs * len(self.x) <= 1 << 23:
            self.rows = np.where(self.movable, self.subject.jacobian(self.judged), 0)
            self.row_sizes = abs(self.rows) @ self.scale
        for direction in itertools.chain(self._directions(), self._second_tries()):
            if direction.any() and (mismatch := self._follow(direction)):
                return mismatch
        return None

    def _pull_back(self, cotangent: Array) -> Array:
        return np.where(self.movable, self.subject.pull_back(cotangent), 0)

    def _non_finite_gradient(self) -> Mismatch | None:
        """A NaN or an infinity is wrong if the outputs have a slope, or two, along that input.

        If some outputs are not finite, the input may be one that only they depend on.
        """
        broken = np.flatnonzero(np.isfinite(self.x) & ~self.movable)
        for position in self.rng.permutation(broken)[:8]:
            direction = self.subject.moving([position])
            found = slopes(self.subject.line(direction), self.settings.first_step)
            finite = np.isfinite(self.subject.centre)
            if found.bounded[finite].all() and (finite.all() or found.within(0.1)[finite].any()):
                output = int(np.where(self.judged, abs(found.value).max(0), -1).argmax())
                numeric = Slopes(*[each[:, [output]] / direction[position] for each in found])
                return Mismatch(
                    output, np.array([position]), float(self.gradient[position]), numeric
                )
        return None

    # Choosing directions

    def _directions(self) -> Iterator[Array]:
        large = np.zeros(len(self.x), bool)
        budget = 0 if self.settings.fast else FEW_INPUTS // (8 if self.rows is None else 1)
        for part in sorted(self.subject.inputs.parts, key=lambda part: part.stop - part.start):
            inputs = part.start + np.flatnonzero(self.movable[part])
            if len(inputs) <= budget:
                budget -= len(inputs)
                yield from (self.subject.moving([i]) for i in inputs)
            elif len(inputs):
                large[inputs] = True
                yield from map(self._at_random, self._by_gradient_size(inputs))
        values, groups, counts = np.unique(self.x, return_inverse=True, return_counts=True)
        if large.any():  # in proportion to each element, which keeps its sign and its ties
            yield np.where(self.movable, self.x * random_signs(self.rng, len(values))[groups], 0)
        tied = np.flatnonzero((counts > 1) & ((values == 0) | ~large.any()))
        for group in self.rng.permutation(tied)[:32]:
            if len(inputs := np.flatnonzero((groups == group) & self.movable)) > 1:
                yield self.subject.moving(inputs)

    def _second_tries(self) -> Iterator[Array]:
        """One input at a kink or a jump spoils a sum of many, but only one half of them."""
        for _ in range(12 if len(self.x) < 1 << 16 else 4):
            if self.spoiled:
                direction = self.spoiled.popleft()
                for half in np.array_split(np.flatnonzero(direction), 2):
                    yield _restricted(direction, half)
        if not self.compared:  # at jumps, a single input may still have a slope on one side
            for position in self.rng.permutation(np.flatnonzero(self.movable))[:8]:
                yield self.subject.moving([position])

    def _by_gradient_size(self, inputs: Array) -> list[Array]:
        """Where many inputs meet in few outputs, large gradients would drown the small."""
        if self.rows is None:
            return [inputs]
        sizes = abs(self.gradient[inputs])
        classes = np.searchsorted(sizes.max() * np.array([0, 1e-9, 1e-6, 1e-3]), sizes)
        return [inputs[classes == each] for each in np.unique(classes)]

    def _at_random(self, inputs: Array) -> Array:
        direction = np.zeros(len(self.x))
        direction[inputs] = np.median(self.scale[inputs]) * random_signs(self.rng, len(inputs))
        return direction

    # Raising suspicions

    def _follow(self, direction: Array) -> Mismatch | None:
        line = self.subject.line(direction)
        if self.rows is not None and self._plainly_right(line, self.rows @ direction, direction):
            self.compared = True
            return None
        found = slopes(line, self.settings.first_step)
        usable = self.judged & found.bounded
        self.compared |= bool(usable.any())
        if (smooth := usable & ~found.kinked).any():
            self._note_precision(line, found.value[0, smooth], found.error.max(0)[smooth])
        troubled = self.judged & (found.kinked | ~found.bounded)
        clean = usable & ~found.kinked & found.value.any(0)
        if troubled.any() and not clean.any() and np.ptp(direction[direction != 0]):
            self.spoiled.append(direction)
        if self.rows is None:
            suspects = self._suspects_among_many(direction, found, usable)
        else:
            analytic = self.rows @ direction
            one_side = (abs(analytic - found.value) <= found.error) & np.isfinite(found.error)
            self.compared |= bool((one_side & self.judged).any())
            excess = np.where(usable, _gap(analytic, found) / (found.error.max(0) + 1e-300), 0)
            suspects = [i for i in np.argsort(-excess)[:SUSPECTS].tolist() if excess[i] > 0]
        for output in suspects:
            trial = Trial(self.subject, self.settings, output, self.movable)
            row = trial.row
            gap = _gap(row @ direction, Slopes(*[each[:, [output]] for each in found]))[0]
            for inputs in self._narrow(output, row, direction, gap) if gap > 0 else ():
                if mismatch := trial.judge(inputs):
                    return mismatch
        return None

    def _note_precision(self, line: Line, values: Array, errors: Array) -> None:
        steepest = abs(values).argmax()
        if values[steepest]:
            self.errors.append(errors[steepest] / line.length)
            self.steepest = max(self.steepest, abs(values[steepest]) / line.length)

    @property
    def resolution(self) -> float:
        """The error of most slopes, as a share of the largest."""
        return float(np.quantile(self.errors, 0.75) / self.steepest) if self.errors else 0.0

    def _plainly_right(self, line: Line, analytic: Array, direction: Array) -> bool:
        """One step to either side settles most elements of most functions."""
        if np.count_nonzero(direction) > FEW_INPUTS:
            return False
        step, enough = self.settings.first_step, min(self.settings.rtol, 1e-6)
        if line.is_single:
            step, enough = 2.0**-7, SINGLE_RTOL
        elif self.settings.brief:  # a larger share of a tiny input gets above the rounding
            step = max(step, min(step / line.length, 2.0**-11))
        rounding = line.epsilon * abs(line.centre) / step
        is_fine = self.settings.brief & (rounding < 1e-4 * max(line.length, abs(analytic).max()))
        settled = ~self.judged
        for numeric in self._quotients(line, step):
            size = np.where(analytic == 0, (numeric == 0) * self.row_sizes, abs(analytic))
            allowed = np.where(
                is_fine, enough * abs(analytic) + 4 * rounding, enough * size - rounding
            )
            settled |= abs(numeric - analytic) <= allowed
            if settled.all():
                self._note_precision(line, analytic, np.maximum(allowed, 0))
                return True
        return False

    def _quotients(self, line: Line, step: float) -> Iterator[Array]:
        """Among many draws, it is enough that one side agrees as far as this step can tell."""
        if self.settings.brief:
            yield from ((line.at(t) - line.centre) / t for t in (step, -step))
        yield (line.at(step) - line.at(-step)) / (2 * step)

    def _suspects_among_many(self, direction: Array, found: Slopes, usable: Array) -> list[int]:
        """One backward pass tests many outputs at once, each weighted by its own precision."""
        middle, margin = (found.low + found.high) / 2, (found.high - found.low) / 2
        margin += max(1e-7, 10 * self.subject.epsilon) * abs(middle) + 1e-200
        suspects = []
        flat = ~found.value.any(0)
        for kind in (flat, found.kinked & ~flat, ~found.kinked & ~flat):
            outputs = np.flatnonzero(usable & kind)
            weights = random_signs(self.rng, len(margin)) / margin

            def surprise(outputs: Array, weights: Array = weights) -> float:
                cotangent, unit = np.zeros(len(margin)), abs(weights[outputs]).max()
                cotangent[outputs] = weights[outputs] / unit
                analytic = unit * (self._pull_back(cotangent) @ direction)
                return float(analytic - weights[outputs] @ middle[outputs])

            if not len(outputs) or abs(total := surprise(outputs)) < 0.5:
                continue
            while len(outputs) > 1:
                first, second = np.array_split(outputs, 2)
                part = surprise(first)
                keep_first = not abs(part) < abs(total - part)
                outputs, total = (first, part) if keep_first else (second, total - part)
            suspects.append(int(outputs[0]))
        return suspects

    # Narrowing them down

    def _narrow(self, output: int, row: Array, direction: Array, gap: float) -> Iterator[Array]:
        """The likeliest inputs to be wrong, along a direction where the output is off by `gap`."""

        def gap_along(inputs: Array) -> float:
            part = _restricted(direction, inputs)
            line = self.subject.line(part).only([output])
            return float(_gap(row @ part, slopes(line, self.settings.first_step, gap / 20))[0])

        inputs = np.flatnonzero(direction)
        _, groups = np.unique(direction[inputs], return_inverse=True)  # ties move as one
        while groups.min() < groups.max():
            first = np.isin(groups, groups[row[inputs] != 0])  # an output often has few inputs
            if not 0 < first.sum() <= len(inputs) // 4:
                first = groups <= (groups.min() + groups.max()) // 2
            one = gap_along(inputs[first])
            other = 0.0 if one > 0.6 * gap else gap_along(inputs[~first])
            if (gap := max(one, other)) <= 0:
                return
            half = first if one >= other else ~first
            inputs, groups = inputs[half], groups[half]
        if len(inputs) > 1:  # one of them alone is easier to understand, if it is wrong
            yield from inputs[np.argsort(-abs(row[inputs]))[:SUSPECTS], None]
        yield inputs


def looks_right(subject: Subject) -> bool:
    """Whether one backward pass agrees with one step of all the inputs, which keeps their ties."""
    rng = np.random.default_rng(0)
    values, groups = np.unique(subject.point, return_inverse=True)
    direction = subject.point * random_signs(rng, len(values))[groups]
    for size in (FIRST_STEP, FIRST_STEP / 64):  # a sharp bend needs the smaller one
        right, left = [subject.evaluate(subject.point + t * direction) for t in (size, -size)]
        change, cotangent = (right - left) / (2 * size), subject.any_cotangent(0)
        terms = subject.pull_back(cotangent) * direction
        if abs(terms.sum() - cotangent @ change) < 1e-6 * abs(terms).max():
            return True
    return False


def _restricted(direction: Array, inputs: Array) -> Array:
    part = np.zeros(len(direction))
    part[inputs] = direction[inputs]
    return part


def _gap(analytic: Array | float, found: Slopes) -> Array:
    """How far each analytic slope is outside what finite differences allow, if that is above 0."""
    outside = np.maximum(found.low - analytic, analytic - found.high) - 1e-10 * np.abs(analytic)
    return np.where(found.bounded, np.nan_to_num(outside, nan=np.inf), 0)
