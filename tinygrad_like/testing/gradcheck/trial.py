"""Measures one entry of the Jacobian with care, and calls it wrong only if nothing excuses it."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array
from .differences import EPSILON, FIRST_STEP, Line, Slopes, careful_slopes
from .subject import Subject, random_signs

SINGLE_RTOL = 1e-4  # the least that float32 is held to


class Settings(NamedTuple):
    """How `gradcheck` was asked to compare."""

    first_step: float = FIRST_STEP
    atol: float = 0.0
    rtol: float = 1e-5
    nondet_tol: float = 0.0
    fast: bool = False
    brief: bool = False  # in a search, which words only its last failure in full


class Mismatch(NamedTuple):
    """The derivative of one output as some inputs, usually one, all grow at the same rate."""

    output: int
    inputs: Array
    analytic: float
    numeric: Slopes
    treads: bool = False  # whether it is the slope of the treads of a very fine staircase

    @property
    def gap(self) -> float:
        return float(abs(self.analytic - self.numeric.value.mean()))


class Trial:
    """Of the derivatives of one output. Inputs that are not `movable` take no part."""

    def __init__(self, subject: Subject, settings: Settings, output: int, movable: Array) -> None:
        self.subject, self.settings, self.output, self.movable = subject, settings, output, movable
        row, self.noise = subject.row(output)
        self.row = np.where(movable, row, 0)

    def _negligible(self, position: int) -> float:
        """The error that one draw of a search may have, as from 1e-10 added to a denominator.

        That is in proportion to the output. Any other error shows at a draw where this is small.
        """
        if not self.settings.brief:
            return 0.0
        layout, others = self.subject.inputs, np.where(self.movable, self.subject.point, 0)
        others[layout.parts[layout.owner(position)]] = 1  # they may multiply this argument
        size = abs(self.subject.centre[self.output]) * abs(others).max()
        return float(min(1e-9 * size, 1e-7 * abs(self.row).max(), 1e-6))

    def _line(self, direction: Array) -> Line:
        return (
            self.subject.line(direction).only([self.output])._replace(noise=np.array([self.noise]))
        )

    def judge(self, inputs: Array) -> Mismatch | None:
        """The mismatch, if there is one, as these equal inputs move together."""
        direction = self.subject.moving(inputs)
        line, analytic = self._line(direction), float(self.row @ direction)
        slack = self.settings.atol * line.length
        slack += self.settings.rtol * float(abs(self.row) @ direction)
        if line.is_single:  # the backward pass rounds too, in proportion to its largest terms
            slack += SINGLE_RTOL * float(abs(self.row) @ direction)
            slack += 16 * line.epsilon * float(abs(self.row).max()) * line.length
        if analytic:  # a term that is dropped has no such excuse
            slack = max(slack, self._negligible(inputs[0]) * line.length)
        for ratio in (4.0, 2.3):  # a close call gets a second opinion
            numeric = careful_slopes(line, ratio)
            gap = float(np.maximum(numeric.low - analytic, analytic - numeric.high)[0])
            if gap <= slack or not numeric.bounded:
                return None
            if gap > 1000 * numeric.error.max():
                break
        if gap < 4 * line.epsilon * line.length and gap < 4 * line.epsilon * _steepness(line):
            return None  # a slope such as 1 - sigmoid(x) is rounded beside the largest there is
        if line.is_single and self._is_right_close_by(direction, analytic, numeric):
            return None
        # If the smallest steps agree only here, the function has a detail finer than the others.
        treads = not line.is_single and _smallest_steps_agree(line, 0, analytic, gap)
        if analytic and treads and not _smallest_steps_agree(line, 2.0**-16, analytic, gap):
            return None
        if len(inputs) == 1 and not numeric.kinked and self._is_on_a_ridge(direction, gap):
            return None
        per_unit = Slopes(*[each / line.length for each in numeric])
        return Mismatch(self.output, inputs, analytic / line.length, per_unit, treads)

    def _is_right_close_by(self, direction: Array, analytic: float, numeric: Slopes) -> bool:
        """Whether the backward pass runs through the measured slope within a tiny step.

        float32 cannot resolve a bend so sharp, and measures the slope beside it.
        """
        subject, given = self.subject, [analytic]
        for step in (-(2.0**-12), 2.0**-12):
            moved = subject.at(subject.point + step * direction)
            if np.isfinite(moved.centre[self.output]):
                row = moved.pull_back(subject.only(self.output))
                given.append(float(np.where(self.movable, row, 0) @ direction))
        return bool(min(given) <= numeric.high[0] and numeric.low[0] <= max(given))

    def _is_on_a_ridge(self, direction: Array, gap: float) -> bool:
        """Whether the slope in this direction, though it has no kink, jumps as other inputs move.

        The median of three equal numbers is flat along each, and yet it has no gradient.
        """
        subject, rng = self.subject, np.random.default_rng(0)
        size, least = (1e-2, gap / 10) if subject.epsilon > EPSILON else (1e-6, gap / 1000)

        @functools.cache
        def along(step: float) -> float:
            return float(subject.evaluate(subject.point + step * 2 * direction)[self.output])

        def interaction(others: Array, step: float) -> float:
            """Zero in the limit for a smooth function. On a ridge it is the same at any step."""
            moves = 2 * direction + others, others
            both, other = [subject.evaluate(subject.point + step * v)[self.output] for v in moves]
            return float(both - along(step) - other + subject.centre[self.output]) / step

        for _ in range(4 if (self.movable & (direction == 0)).any() else 0):
            signs = random_signs(rng, len(direction))
            others = subject.scale * signs * self.movable * (direction == 0)
            for step in (size, -size):
                first = interaction(others, step)
                if abs(first) > least and abs(interaction(others, step / 8) / first - 1) < 0.01:
                    return True
        return False


def _steepness(line: Line) -> float:
    """The larger of the mean slopes over a long way to either side."""
    far = 4 * max(1, 1 / line.length)
    return float(np.nan_to_num([abs(line.at(t) - line.centre)[0] for t in (-far, far)]).max() / far)


def _smallest_steps_agree(line: Line, start: float, analytic: float, gap: float) -> bool:
    """Whether they give the analytic slope to one side of `start`, before rounding drowns them."""
    rounding, centre = EPSILON * abs(line.centre[0]), line.at(start)[0]
    steps = [t for t in 2.0 ** np.arange(-28, -54, -4) if rounding / t < gap / 100]
    quotients = [[(line.at(start + t)[0] - centre) / t for t in (-step, step)] for step in steps]
    close = abs(np.array(quotients) - analytic) < gap / 10
    return bool((close[1:] & close[:-1]).any())
