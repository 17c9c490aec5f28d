"""The inputs that a padded graph has beyond the real one's: what tells its sizes apart.

Each is a function of sizes and layouts, so it can be made for other sizes without a new graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.tape import Op
from .layouts import Layout

Run = tuple[int, int, int]  # the first of some positions, the step between them, and their number


class Extra(NamedTuple):
    op: Op
    array: Array  # which is make(*args)
    make: Callable[..., Array]
    args: tuple[Any, ...]


def run_of(positions: range) -> Run:
    return positions.start, positions.step, len(positions)


def is_real(axis: Layout) -> Array:
    return axis.pad(np.ones(axis.real, bool), 0)


def places(axis: Layout, run: Run) -> Array:
    """Some real positions along an axis, as padded ones."""
    first, step, count = run
    real = first + step * np.arange(count)
    return real if len(axis.box) == 1 else axis.places()[real]


def is_in(axis: Layout, run: Run) -> Array:
    return np.isin(np.arange(axis.padded[0]), places(axis, run))


def is_reached(
    axis: Layout, count: int, size: int, stride: int, dilation: int, padding: int
) -> Array:
    """By any of `count` windows, along an axis whose real places come first."""
    taps = np.arange(count)[:, None] * stride + np.arange(size) * dilation - padding
    return np.isin(np.arange(axis.padded[0]), taps)


def sliced(whole: Layout, part: Layout, run: Run) -> Array:
    """For each place of a part, where in the whole it is. The added ones are where the first is."""
    found = places(whole, run)
    return found if part.real == part.padded else part.pad(found, found[0])


def repeating(axis: Layout) -> Array:
    """For each place, itself if it is real, or else the first."""
    return axis.pad(axis.places(), 0)


def echoing(axis: Layout) -> Array:
    """For each place, itself if it is real, or else the last real one before it."""
    return np.maximum.accumulate(repeating(axis))


def unsliced(whole: Layout, part: Layout, run: Run) -> Array:
    """For each place of the whole, where in the part it is, or else 0."""
    sources = np.zeros(whole.padded, np.int64)
    sources[places(whole, run)] = part.places()
    return sources


def joined(whole: Layout, *pieces: Layout) -> Array:
    """For each place of the whole, where it is among the padded pieces, laid end to end."""
    found, end = [], 0
    for piece in pieces:
        found.append(end + piece.places())
        end += piece.padded[0]
    return whole.pad(np.concatenate(found), 0)


def offsets(axis: Layout, later: Shape) -> Array:
    """What each place along an axis adds to a position in the flattened real array."""
    return axis.pad(np.arange(axis.real[0]) * math.prod(later), 0).reshape(-1, *[1] * len(later))


def product(sizes: Shape) -> Array:
    return np.array(math.prod(sizes), np.int64)
