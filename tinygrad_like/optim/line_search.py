"""A step length that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5).

Along a line with loss f(t), a length t is accepted if the loss has fallen enough and has
levelled off: f(t) ≤ f(0) + DECREASE·t·f'(0) and |f'(t)| ≤ CURVATURE·|f'(0)|.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

DECREASE, CURVATURE = 1e-4, 0.9


class Point(NamedTuple):
    """What one evaluation on the line gave."""

    length: float
    loss: float
    slope: float
    gradient: Any


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, length: float, budget: int, resolution: float
) -> Point:
    """Try `length`, then at most `budget` others, and return the best point found.

    Lengths grow until two of them enclose an acceptable one. Then that interval is narrowed,
    but not below `resolution`.
    """
    before, point = start, evaluate(length)
    for spent in range(budget):
        rose = spent > 1 and point.loss >= before.loss
        if rose or not _fell(start, point):
            return _narrow(evaluate, start, before, point, budget - spent, resolution)
        if _level(start, point):
            return point
        if point.slope >= 0:
            return _narrow(evaluate, start, before, point, budget - spent, resolution)
        least = point.length + 0.01 * (point.length - before.length)
        before, point = point, evaluate(_cubic_minimum(before, point, least, 10 * point.length))
    return point if point.loss < start.loss else start


def _fell(start: Point, point: Point) -> bool:
    """False for a NaN too, so that the search backs away from one."""
    return point.loss <= start.loss + DECREASE * point.length * start.slope


def _level(start: Point, point: Point) -> bool:
    return abs(point.slope) <= -CURVATURE * start.slope


def _narrow(
    evaluate: Callable[[float], Point],
    start: Point,
    best: Point,
    other: Point,
    budget: int,
    resolution: float,
) -> Point:
    """Shrink the interval between two points, keeping the lower one as an end."""
    crowded = False  # whether the last trial was let through close to an end
    if other.loss < best.loss:
        best, other = other, best
    for _ in range(budget):
        left, right = sorted((best.length, other.length))
        if right - left < resolution:
            break
        length = _cubic_minimum(best, other, left, right)
        margin = (right - left) / 10
        inner = min(max(length, left + margin), right - margin)
        crowded = length != inner and not crowded and left < length < right
        point = evaluate(length if crowded else inner)
        if not _fell(start, point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif _level(start, point):
            return point
        else:
            best, other = point, best if point.slope * (other.length - best.length) >= 0 else other
    return best


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Where in [low, high] the cubic through two points is lowest; the middle if it has no dip."""
    width = b.length - a.length
    if width:
        mixed = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        square = mixed * mixed - a.slope * b.slope
        if 0 <= square < math.inf:
            root = math.copysign(math.sqrt(square), width)
            if divisor := b.slope - a.slope + 2 * root:
                return min(max(b.length - width * (b.slope + root - mixed) / divisor, low), high)
    return (low + high) / 2
