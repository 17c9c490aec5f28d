"""Slopes by finite differences, each with a bound on its own error.

A function is sampled along a line, on a ladder of steps to either side of a point. Each side is
judged alone, so a kink shows as two slopes, and a jump or the edge of the domain as a side with
none. Richardson extrapolation over three neighbouring steps gives an estimate for each rung, and
how far neighbouring estimates differ is their error, whether truncation or rounding caused it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array

EPSILON, SINGLE_EPSILON = 2.0**-52, 2.0**-23  # the rounding of float64 and of float32
FIRST_STEP = 4.1e-6  # no power of two, at which roundings would repeat and hide their size
SAFETY = 8  # errors are estimated from a few samples, which may be small by chance
_CHUNK = 1 << 13  # outputs handled at a time, so that the work stays in the cache


class Line(NamedTuple):
    """The outputs of a function at x + t·v, where v is about as large as x."""

    at: Callable[[float], Array]  # NaN outside the domain
    centre: Array  # at(0)
    noise: Array  # the rounding error of each output, as far as it is known
    length: float  # of v: a step of t moves an input by about t·length
    reach: float  # the largest |x / v|: rounding x + t·v changes t by up to reach·epsilon
    epsilon: float = EPSILON  # of the function's arithmetic

    @property
    def is_single(self) -> bool:
        return self.epsilon > EPSILON

    def only(self, outputs: Array | list[int]) -> Line:
        """The same line, for the outputs with these indices."""
        return self._replace(
            at=lambda t: self.at(t)[outputs], centre=self.centre[outputs], noise=self.noise[outputs]
        )


class Slopes(NamedTuple):
    """For each output, the slope to the left and to the right. Each array is (2, outputs)."""

    value: Array
    error: Array  # infinite where there is no slope

    @property
    def low(self) -> Array:
        return np.asarray((self.value - self.error).min(0))

    @property
    def high(self) -> Array:
        return np.asarray((self.value + self.error).max(0))

    @property
    def bounded(self) -> Array:
        """Whether there is a slope on both sides."""
        return np.asarray(np.isfinite(self.error).all(0))

    @property
    def kinked(self) -> Array:
        return np.asarray(abs(self.value[0] - self.value[1]) > self.error.sum(0))

    def within(self, share: float) -> Array:
        """Whether both errors are below this share of the slope."""
        return np.asarray(self.error.max(0) < share * abs(self.value).max(0))


def slopes(line: Line, first_step: float = FIRST_STEP, enough: float = 0.0) -> Slopes:
    """A short ladder for all the outputs, and longer ones for those that it leaves rough.

    An error below `enough` is not rough.
    """
    if line.is_single:  # only a long ladder gets above the noise
        return careful_slopes(line)
    found = _estimate(line, first_step * 4.0 ** np.arange(6))
    error, size = found.error.max(0), abs(found.value).max(0)
    # An output that stays where it is has no slope of its own to measure its error against.
    size = np.where(size > 0, size, np.where(line.centre == 0, 1e300, size.max(initial=0)))
    rough = np.flatnonzero((error > np.maximum(1e-7 * size, enough)) & np.isfinite(line.centre))
    if rough.size:
        found.value[:, rough], found.error[:, rough] = careful_slopes(line.only(rough))
    return found


def careful_slopes(line: Line, ratio: float = 4.0) -> Slopes:
    """From steps that are small both for the input and for a function of unit scale, upwards.

    Only outputs that are still rough make it go so far that an input changes its sign.
    """
    line = line._replace(at=functools.cache(line.at))
    smallest, fair = (1e-5, 2e-3) if line.is_single else (1.1e-8, 1e-7)
    smallest *= min(1, 1 / line.length)
    if line.is_single:  # few sizes of step lie between the noise and the bends, so rungs are closer
        ratio = ratio**0.6
    found = _estimate(line, _ladder(line, smallest, 0.4, ratio))
    if (rough := found.bounded & ~found.within(fair)).any():
        if line.length < 1e-12:  # the two scales are too far apart for one ladder
            smallest, rough = smallest / line.length, rough & ~found.within(1e-3)
        far = _estimate(line, _ladder(line, smallest, 16 * max(1, 1 / line.length), ratio))
        found = Slopes(*np.where(rough & far.bounded, far, found))
    if line.is_single:
        return found
    # A pole or a jump may be very near, and not at the point itself.
    if not found.bounded.all() and not (found.bounded | _breaks_at_the_centre(line)).all():
        fine = _fine_slopes(line)
        found = Slopes(*np.where(~found.bounded & fine.within(1e-3), fine, found))
    return found


def _fine_slopes(line: Line) -> Slopes:
    """From the smallest steps there are. They may see the treads of a function's own rounding."""
    return _estimate(line._replace(reach=0), _fine_steps(line))


def _fine_steps(line: Line) -> Array:
    """Powers of two, which are added without rounding."""
    smallest = math.floor(math.log2(max(1e-30, EPSILON * line.reach)))
    return 2.0 ** np.arange(smallest, max(-22, smallest + 11), 2)


def _breaks_at_the_centre(line: Line) -> Array:
    """Whether even the smallest step to one side leaves the domain, or makes a whole jump."""
    steps = _fine_steps(line)
    near, far = [abs([line.at(-t), line.at(t)] - line.centre) for t in (steps[0], steps[-1])]
    return np.asarray((~np.isfinite(near) | ((near > far / 2) & (near < far * 2))).any(0))


def _ladder(line: Line, smallest: float, largest: float, ratio: float) -> Array:
    """At least six steps, each `ratio` times the one before, and none too small to move x.

    All ladders of one ratio have their rungs in common, so that a long one reuses a short one's.
    """
    lowest = max(
        round(math.log(smallest / FIRST_STEP, ratio)),
        math.ceil(math.log(max(2 * line.epsilon * line.reach, 1e-300) / FIRST_STEP, ratio)),
    )
    highest = max(lowest + 5, math.floor(math.log(largest / FIRST_STEP, ratio) + 0.5))
    return FIRST_STEP * ratio ** np.arange(lowest, highest + 1)


def _estimate(line: Line, steps: Array) -> Slopes:
    changes = np.empty((len(steps), 2, len(line.centre)))
    for rung, step in enumerate(steps):
        changes[rung] = line.at(-step), line.at(step)
    found = Slopes(np.empty(changes.shape[1:]), np.empty(changes.shape[1:]))
    for start in range(0, len(line.centre), _CHUNK):
        part = slice(start, start + _CHUNK)
        centre = line.centre[part]
        found.value[:, part], found.error[:, part] = _judge(
            changes[..., part] - centre, centre, line.noise[part], steps[:, None, None], line
        )
    return found


def _judge(changes: Array, centre: Array, noise: Array, steps: Array, line: Line) -> Slopes:
    """`changes` is (steps, 2, outputs), from the smallest step to the largest."""
    quotients = changes / (steps * [[-1], [1]])
    # At a jump or an infinite slope the quotients keep growing as the step shrinks.
    diverges = abs(quotients[0]) > 1.2 * abs(quotients[3])
    diverges &= abs(changes[0]) > 1000 * (noise + line.epsilon * np.maximum(abs(centre), 1))
    noise = noise + line.epsilon * (abs(centre) + line.reach * abs(quotients[0]))
    flat = changes[0] == 0
    # An output that does not move may have lost the change beside a 1, as log(1 + exp(x)) does.
    value, error = _extrapolate(quotients, steps, noise + line.epsilon * flat)
    if len(steps) > 6 and flat.any():
        # Either the function is flat, or it is rounded coarsely: allow for both.
        other, margin = _extrapolate(quotients, steps, noise + _grain(changes, centre, line))
        low, high = (
            np.minimum(value - error, other - margin),
            np.maximum(value + error, other + margin),
        )
        differs = flat & ((low < value - error) | (high > value + error))
        value, error = (
            np.where(differs, (low + high) / 2, value),
            np.where(differs, (high - low) / 2, error),
        )
    lost = (diverges & ~(error < 1e-3 * abs(value))) | ~np.isfinite(value + error)
    return Slopes(np.where(lost, 0, value), np.where(lost, np.inf, error))


def _extrapolate(quotients: Array, steps: Array, noise: Array) -> Slopes:
    """The most precise estimate that those from smaller steps do not contradict."""
    ratio = steps[1] / steps[0]
    for factor in (ratio, ratio**2):  # cancels the error terms in h and h²
        quotients = (factor * quotients[:-1] - quotients[1:]) / (factor - 1)
    values, steps = quotients[:-1], steps[: len(quotients) - 1]
    # What disturbs the function's values at a small step does so at every larger one. The two
    # smallest steps serve only as samples of that.
    misfit = np.maximum.accumulate(abs(values - quotients[1:]) * steps)
    values, errors = values[2:], SAFETY * (misfit[2:] + noise) / steps[2:]
    if len(values) == 1:
        return Slopes(values[0], errors[0])
    agreed = np.maximum.accumulate(values - errors) <= np.minimum.accumulate(values + errors)
    best = np.where(agreed, errors, np.inf).argmin(0)[None]
    return Slopes(np.take_along_axis(values, best, 0)[0], np.take_along_axis(errors, best, 0)[0])


def _grain(changes: Array, centre: Array, line: Line) -> Array:
    """The smallest change that each output makes, if that looks like rounding and not a jump."""
    sizes = np.where(np.isfinite(changes), abs(changes), 0)
    smallest = np.where(sizes > 0, sizes, np.inf).min(0)
    moves_both_ways = np.isfinite(smallest).all(0)
    grain = smallest.min(0)
    limit = (1e-2 if line.is_single else 1e-5) * (abs(centre) + sizes.max((0, 1)))
    grain = np.where(moves_both_ways & (grain <= limit), grain, 0)
    samples = centre + changes
    single = ((samples.astype(np.float32) == samples) | np.isnan(samples)).all((0, 1))
    return np.asarray(np.maximum(grain, single * SINGLE_EPSILON * abs(centre)))
