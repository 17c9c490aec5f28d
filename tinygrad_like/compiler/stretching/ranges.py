"""The ranges of a route's sizes that may each get a span, and what NumPy would take in them."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from ..padding.layouts import rounded
from .lines import Sizes, changed

Box = tuple[range, ...]  # one for each free size
WIDER = 1.25  # how much more work a range's largest size may be than its smallest


class Ranges:
    """By some samples, in rising order, and the seconds that each took."""

    def __init__(self, sizes: list[Sizes], seconds: list[float], lowest: Sequence[int]) -> None:
        self.first, self.last, self.least = sizes[0], sizes[-1], seconds[0] / 4
        self.edges = [[low] for low in lowest]  # for each free size, where its ranges begin
        self.bend = 0.0
        if len(lowest) == 1:  # the curve through the three samples
            ((a,), (b,), (c,)), (first, second, third) = sizes, seconds
            self.slopes = [(third - first) / (c - a)]
            self.bend = max(0, (self.slopes[0] - (second - first) / (b - a)) / (c - b))
        else:
            steps = np.subtract(sizes, self.first), np.subtract(seconds, seconds[0])
            self.slopes = np.linalg.lstsq(*steps)[0].clip(0).tolist()
        self.base = seconds[0] - sum(map(operator.mul, self.slopes, self.first))

    def seconds(self, sizes: Sizes) -> float:
        bent = self.bend * (sizes[0] - self.first[0]) * (sizes[0] - self.last[0])
        return float(max(sum(map(operator.mul, self.slopes, sizes), self.base + bent), self.least))

    def box_of(self, sizes: Sizes) -> Box:
        return tuple([self._range_of(i, size) for i, size in enumerate(sizes)])

    def _range_of(self, i: int, size: int) -> range:
        edges = self.edges[i]
        while (low := edges[-1]) <= size:
            high, longest, most = rounded(low + 2), max(64, 4 * low), WIDER * self._along(i, low)
            while (wider := rounded(high + 1)) <= longest and self._along(i, wider) <= most:
                high = wider
            edges.append(high + 1)
        position = bisect.bisect(edges, size)
        return range(edges[position - 1], edges[position])

    def _along(self, i: int, size: int) -> float:
        return self.seconds(changed(self.first, i, size))


def holds(box: Box, sizes: Sizes) -> bool:
    return all(map(operator.contains, box, sizes))


def top_of(box: Box) -> Sizes:
    return tuple([each[-1] for each in box])


def probe_sizes(low: Sizes, high: Sizes) -> list[Sizes]:
    """The lowest corner of a box, a step from there along each side, and the other corners."""
    _, *corners = itertools.product(*zip(low, high, strict=True))
    return [low, *[changed(low, i, size + 1) for i, size in enumerate(low)], *corners]
