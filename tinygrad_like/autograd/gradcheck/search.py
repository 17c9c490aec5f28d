"""Looks for an entry of the Jacobian on which backpropagation and finite differences disagree.

Small inputs are moved one element at a time, and large ones along a few random directions. That
only raises suspicions. Halving narrows one to a single output and a single input, or a group of
tied inputs, and that entry is then measured again, with care, before it is called wrong.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array
from .differences import EPSILON, FIRST_STEP, Line, Slopes, careful_slopes, fine_slopes, slopes
from .subject import Subject

FEW_INPUTS = 64  # a tensor of up to this many elements is moved one element at a time
FEW_OUTPUTS = 256  # up to this many, each gets a backward pass of its own
SUSPECTS = 3  # followed up for each direction


class Settings(NamedTuple):
    """How `gradcheck` was asked to compare."""

    first_step: float = FIRST_STEP
    atol: float = 0.0
    rtol: float = 1e-5
    nondet_tol: float = 0.0
    fast: bool = False
    zeros_for_unused: bool = False


class Mismatch(NamedTuple):
    """The derivative of one output as some inputs, usually one, all grow at the same rate."""

    output: int
    inputs: Array
    analytic: float
    numeric: Slopes


class Search:
    """One comparison at the subject's point. Only the outputs that are `relevant` are judged."""

    def __init__(self, subject: Subject, settings: Settings, relevant: Array | bool = True) -> None:
        self.subject, self.settings = subject, settings
        self.rng = np.random.default_rng(0)
        self.x = subject.point
        self.scale = scales(subject)
        self.judged = np.isfinite(subject.centre) & relevant
        self.cotangent = random_signs(self.rng, len(self.judged)) * self.judged
        self.gradient = subject.pull_back(self.cotangent)
        self.movable = np.isfinite(self.x) & np.isfinite(self.gradient)
        self.rows: Array | None = None  # the whole Jacobian, if it is small
        self.compared = False

    def run(self) -> Mismatch | None:
        if not self.judged.any():
            return None
        if mismatch := self._non_finite_gradient():
            return mismatch
        outputs = len(self.judged)
        if outputs <= FEW_OUTPUTS and outputs * len(self.x) <= 1 << 23:
            units = np.diag(self.judged.astype(float))
            self.rows = np.array([self._pull_back(u) if u.any() else 0 * self.scale for u in units])
        for direction in self._directions():
            if direction.any() and (mismatch := self._follow(direction)):
                return mismatch
        return None

    def _pull_back(self, cotangent: Array) -> Array:
        return np.where(self.movable, self.subject.pull_back(cotangent), 0)

    def _moving(self, inputs: Array | list[int]) -> Array:
        """The direction in which these inputs, which are equal, grow together."""
        direction = np.zeros(len(self.x))
        direction[inputs] = self.scale[inputs].max()
        return direction

    def _non_finite_gradient(self) -> Mismatch | None:
        """A NaN or an infinity is wrong if every output has a slope, or two, along that input."""
        broken = np.flatnonzero(np.isfinite(self.x) & ~self.movable)
        for position in self.rng.permutation(broken)[:8]:
            direction = self._moving([position])
            found = slopes(self.subject.line(direction), self.settings.first_step)
            if (found.bounded | np.isinf(self.subject.centre)).all():
                output = int(np.where(self.judged, abs(found.value).max(0), -1).argmax())
                numeric = Slopes(*[each[:, [output]] / direction[position] for each in found])
                return Mismatch(output, np.array([position]), self.gradient[position], numeric)
        return None

    # Choosing directions

    def _directions(self) -> Iterator[Array]:
        large = np.zeros(len(self.x), bool)
        for part in self.subject.inputs.parts:
            inputs = part.start + np.flatnonzero(self.movable[part])
            few = len(inputs) <= FEW_INPUTS and len(inputs) * len(self.judged) <= 1 << 17
            if few and not self.settings.fast:
                yield from (self._moving([i]) for i in inputs)
            elif len(inputs):
                large[inputs] = True
                yield from map(self._at_random, self._by_gradient_size(inputs))
        values, groups, counts = np.unique(self.x, return_inverse=True, return_counts=True)
        if large.any():  # in proportion to each element, which keeps its sign and its ties
            yield np.where(self.movable, self.x * random_signs(self.rng, len(values))[groups], 0)
        tied = np.flatnonzero((counts > 1) & ((values == 0) | ~large.any()))
        for group in self.rng.permutation(tied)[:FEW_INPUTS]:
            if len(inputs := np.flatnonzero((groups == group) & self.movable)) > 1:
                yield self._moving(inputs)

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
        if self.rows is None:
            suspects = self._suspects_among_many(direction, found, usable)
        else:
            analytic = self.rows @ direction
            one_side = (abs(analytic - found.value) <= found.error) & np.isfinite(found.error)
            self.compared |= bool((one_side & self.judged).any())
            excess = np.where(usable, _excess(analytic, found), 0)
            suspects = [i for i in np.argsort(-excess)[:SUSPECTS].tolist() if excess[i] > 1]
        for output in suspects:
            row, noise = self.subject.row(output)
            row = np.where(self.movable, row, 0)
            for inputs in self._narrow(output, row, direction):
                if mismatch := self._try(output, inputs, row, noise):
                    return mismatch
        return None

    def _plainly_right(self, line: Line, analytic: Array, direction: Array) -> bool:
        """One central difference settles most elements of most functions."""
        assert self.rows is not None
        if np.count_nonzero(direction) > FEW_INPUTS:
            return False
        step = self.settings.first_step
        numeric = (line.at(step) - line.at(-step)) / (2 * step)
        size = np.where(analytic == 0, abs(self.rows) @ self.scale, abs(analytic))
        error = abs(numeric - analytic) + EPSILON * abs(line.centre) / step
        return bool((error <= min(self.settings.rtol, 1e-6) * size)[self.judged].all())

    def _suspects_among_many(self, direction: Array, found: Slopes, usable: Array) -> list[int]:
        """One backward pass tests many outputs at once, each weighted by its own precision."""
        middle, margin = (found.low + found.high) / 2, (found.high - found.low) / 2
        margin += 1e-7 * abs(middle) + 1e-200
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

    def _narrow(self, output: int, row: Array, direction: Array) -> Iterator[Array]:
        """The likeliest inputs to be wrong, among those that move along this direction."""
        inputs = np.flatnonzero(direction)
        # Inputs that are equal and move alike stay together.
        _, groups = np.unique(direction[inputs], return_inverse=True)
        while groups.min() < groups.max():
            active = np.isin(groups, groups[row[inputs] != 0])
            first = groups <= (groups.min() + groups.max()) // 2
            if 0 < active.sum() <= len(inputs) // 4:  # an output often has very few inputs
                first = active
            excesses = [self._excess_along(output, row, direction, inputs[first])]
            if excesses[0] < 1e3:
                excesses.append(self._excess_along(output, row, direction, inputs[~first]))
            if max(excesses) <= 1:
                return
            half = first if excesses[0] == max(excesses) else ~first
            inputs, groups = inputs[half], np.unique(groups[half], return_inverse=True)[1]
        if len(inputs) > 1:  # one of them alone is easier to understand, if it is wrong
            yield from inputs[np.argsort(-abs(row[inputs]))[:SUSPECTS], None]
        yield inputs

    def _excess_along(self, output: int, row: Array, direction: Array, inputs: Array) -> float:
        part = np.zeros(len(direction))
        part[inputs] = direction[inputs]
        found = slopes(self.subject.line(part).only(np.array([output])), self.settings.first_step)
        return float(_excess(row @ part, found)[0])

    # The trial

    def retry(self, mismatch: Mismatch) -> Mismatch | None:
        """Judge here an entry that was found wrong at another point."""
        row, noise = self.subject.row(mismatch.output)
        return self._try(
            mismatch.output, mismatch.inputs[:1], np.where(self.movable, row, 0), noise
        )

    def _try(self, output: int, inputs: Array, row: Array, noise: float) -> Mismatch | None:
        """A mismatch, unless some honest reading of the function agrees with the gradient."""
        direction = self._moving(inputs)
        line = (
            self.subject.line(direction).only(np.array([output]))._replace(noise=np.array([noise]))
        )
        analytic, unit = float(row @ direction), line.length
        slack = self.settings.atol * unit + self.settings.rtol * float(abs(row) @ direction)
        # A backward pass such as 1 - sigmoid(x) is rounded beside the largest slope that it has.
        far = 4 * max(1, 1 / unit)
        steepest = np.nan_to_num(
            [abs(line.at(t) - line.centre)[0] / far for t in (-far, far)]
        ).max()
        slack += 4 * EPSILON * min(unit, steepest)
        readings = [careful_slopes(line, ratio) for ratio in (4.0, 2.3)]
        if any(each.low - slack <= analytic <= each.high + slack for each in readings):
            return None
        fine = fine_slopes(line)
        if (
            analytic
            and fine.high - fine.low < 1e-3 * abs(analytic)
            and _excess(analytic, fine) <= 1
        ):
            return None
        numeric = min(readings, key=lambda each: each.error.sum())
        if len(inputs) == 1 and not numeric.kinked and self._on_a_ridge(output, inputs[0]):
            return None
        return Mismatch(output, inputs, analytic / unit, Slopes(*[each / unit for each in numeric]))

    def _on_a_ridge(self, output: int, position: int) -> bool:
        """Whether ties leave the output with no gradient, though it is flat along each input.

        The median of three equal numbers is such a case. It is not linear in the direction.
        """
        tied = np.flatnonzero((self.x == self.x[position]) & self.movable)
        if len(tied) < 3:
            return False
        for _ in range(3):
            a, b = self._at_random(tied), self._at_random(tied)
            lines = [self.subject.line(v).only(np.array([output])) for v in (a, b, a + b)]
            first, second, both = map(slopes, lines)
            gap = abs(first.value + second.value - both.value)
            if (gap > first.error + second.error + both.error).any():
                return True
        return False


def random_signs(rng: np.random.Generator, count: int) -> Array:
    """Random numbers of either sign, from 0.5 to 1 in size."""
    draws = rng.uniform(-0.5, 0.5, count)
    return draws + np.copysign(0.5, draws)


def scales(subject: Subject) -> Array:
    """How far it is natural to move each input: by its size, or for a 0 by that of its tensor."""
    sizes = abs(subject.point)
    for part in subject.inputs.parts:
        ordinary = (sizes[part] > 1e-290) & np.isfinite(sizes[part])
        if not ordinary.all():
            sizes[part][~ordinary] = np.median(sizes[part][ordinary]) if ordinary.any() else 1
    return sizes


def _excess(analytic: Array | float, found: Slopes) -> Array:
    """How far each analytic slope is outside the two numeric ones, in units of their error."""
    outside = np.maximum(found.value.min(0) - analytic, analytic - found.value.max(0))
    ratio = outside / (found.error.max(0) + 1e-10 * abs(np.asarray(analytic)) + 1e-300)
    return np.where(found.bounded, np.nan_to_num(ratio, nan=np.inf), 0)
