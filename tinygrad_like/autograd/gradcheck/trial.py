"""Measures one entry of the Jacobian with care, and calls it wrong only if nothing excuses it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array
from .differences import EPSILON, FIRST_STEP, Line, Slopes, careful_slopes
from .subject import Subject, random_signs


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


class Trial:
    """Of the derivatives of one output. Inputs that are not `movable` take no part."""

    def __init__(self, subject: Subject, settings: Settings, output: int, movable: Array) -> None:
        self.subject, self.settings, self.output, self.movable = subject, settings, output, movable
        row, self.noise = subject.row(output)
        self.row = np.where(movable, row, 0)

    def _line(self, direction: Array) -> Line:
        return (
            self.subject.line(direction).only([self.output])._replace(noise=np.array([self.noise]))
        )

    def judge(self, inputs: Array) -> Mismatch | None:
        """The mismatch, if there is one, as these equal inputs move together."""
        direction = self.subject.moving(inputs)
        line, analytic = self._line(direction), float(self.row @ direction)
        slack = self.settings.atol * line.length + _rounding_in_backward(line)
        slack += self.settings.rtol * float(abs(self.row) @ direction)
        for ratio in (4.0, 2.3):  # a close call gets a second opinion
            numeric = careful_slopes(line, ratio)
            gap = float(np.maximum(numeric.low - analytic, analytic - numeric.high)[0])
            if gap <= slack or not numeric.bounded:
                return None
            if gap > 1000 * numeric.error.max():
                break
        if _is_finer_than_the_steps(line, analytic, gap):
            return None
        if len(inputs) == 1 and not numeric.kinked and self._is_on_a_ridge(direction, gap):
            return None
        per_unit = Slopes(*[each / line.length for each in numeric])
        return Mismatch(self.output, inputs, analytic / line.length, per_unit)

    def _is_on_a_ridge(self, direction: Array, gap: float) -> bool:
        """Whether the slope in this direction, though it has no kink, jumps as other inputs move.

        The median of three equal numbers is flat along each, and yet it has no gradient.
        """
        subject, rng = self.subject, np.random.default_rng(0)

        def interaction(others: Array, step: float) -> float:
            """Zero in the limit for a smooth function. On a ridge it is the same at any step."""
            moves = 2 * direction + others, 2 * direction, others
            both, one, other = [
                subject.evaluate(subject.point + step * v)[self.output] for v in moves
            ]
            return float(both - one - other + subject.centre[self.output]) / step

        for _ in range(4):
            signs = random_signs(rng, len(direction))
            others = subject.scale * signs * self.movable * (direction == 0)
            for step in (1e-6, -1e-6):
                first = interaction(others, step)
                if (
                    abs(first) > gap / 1000
                    and abs(interaction(others, step / 8) / first - 1) < 0.01
                ):
                    return True
        return False


def _rounding_in_backward(line: Line) -> float:
    """A slope such as 1 - sigmoid(x) is rounded beside the largest that the function has."""
    far = 4 * max(1, 1 / line.length)
    changes = np.nan_to_num([abs(line.at(t) - line.centre)[0] for t in (-far, far)])
    return 4 * EPSILON * min(line.length, float(changes.max()) / far)


def _is_finer_than_the_steps(line: Line, analytic: float, gap: float) -> bool:
    """Whether the very smallest steps agree with the gradient, here but not further on.

    If they do there too, they see the treads of a staircase that rounding has made.
    """

    def agree(start: float) -> bool:
        steps = 2.0 ** np.arange(-28, -54, -4)
        quotients = [(line.at(start + t) - line.at(start - t))[0] / (2 * t) for t in steps]
        close = abs(np.array(quotients) - analytic) < gap / 10
        return bool((close[1:] & close[:-1]).any())

    return bool(analytic) and agree(0) and not agree(2.0**-16)
