"""The spans of a route, and when one more is compiled.

Each box of ranges may get a span. Until then it borrows a larger one's, if that beats NumPy. With
several free sizes there are many boxes, so usual turns that no span serves wait together, for one.
"""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable
from operator import le
from typing import TYPE_CHECKING, Any

from ..cost import compile_cost, padding_cost
from ..padding.axes import Unpaddable
from ..paths.drafts import program_for
from ..paths.economy import SAVED, Warmth, likely_cost
from .gates import MOST_ANSWERS
from .lines import Crooked, Sizes, changed
from .probes import Probe, probe
from .ranges import Box, Ranges, holds, probe_sizes, top_of
from .span import Span

if TYPE_CHECKING:
    from .route import Route

FIRST_SPAN = 5  # times what a path is likely to cost, as all is new; and once more for each probe
SPECIAL = 8  # sizes below it may be: an axis of size 1, or a window that does not fit
BORROWING = 0.8  # of NumPy's time, which a larger span has to beat
# A size that only grows takes a range ahead of its own, up to so many times its work and its size.
AHEAD, FURTHEST = 2, 4
UNUSUAL = 3  # times the work of the largest sample, as a test set in one batch may be


class Waiting(Warmth):
    """Turns that have no span of their own yet, with the extremes of their sizes."""

    least: Sizes = ()
    most: Sizes = ()

    def see(self, least: Sizes, most: Sizes) -> None:
        self.visits += 1
        self.least = tuple(map(min, least, self.least or least))
        self.most = tuple(map(max, most, self.most or most))


class Spans:
    reaches_down = True  # whether a span is likely to hold for the sizes below its box

    def __init__(self, route: Route) -> None:
        self.route, self.economy, self.since = route, route.paths.economy, route.paths.economy.work
        self.lowest, self.highest = route.bounds()
        self.count = len(self.lowest)  # of the free sizes
        self.ranges = Ranges(route.sizes, route.seconds, self.lowest)
        self.samples = Waiting(0)
        for sizes in route.sizes:
            self.samples.see(sizes, sizes)
        probes = 2**self.count + self.count
        self.cost = (FIRST_SPAN + probes) * likely_cost(route.end.primitives)  # but for probing
        self.clear()

    def clear(self) -> None:
        self.made: dict[Box, tuple[Box, Span | None]] = {}  # with the sizes that each holds for
        self.waiting: defaultdict[Box, Waiting] = defaultdict(lambda: Waiting(0))
        self.found: dict[Sizes, tuple[Span | None, bool]] = {}  # since `made` last changed
        self.smallest: dict[tuple[Any, ...], Probe] = {}

    def admit(self, sizes: Sizes) -> bool:
        return all(map(le, self.lowest, sizes)) and all(map(le, sizes, self.highest))

    def find(self, sizes: Sizes) -> tuple[Span | None, bool]:
        """The span for these sizes, or for these first few, and whether no other is wanted."""
        if (found := self.found.get(sizes)) is None:
            self.found = self.found if len(self.found) < MOST_ANSWERS else {}
            found = self.found[sizes] = self._search(sizes)
        return found

    def _search(self, sizes: Sizes) -> tuple[Span | None, bool]:
        if (own := self.made.get(self.ranges.box_of(sizes))) is not None:
            return own[1] if holds(own[0], sizes) else None, True
        spans = [span for box, span in self.made.values() if span and holds(box, sizes)]
        if not spans or len(sizes) < self.count:
            return spans[0] if spans else None, bool(spans)
        best = min(spans, key=self._seconds)
        beats_numpy = (1 - SAVED) * self._seconds(best) < BORROWING * self.ranges.seconds(sizes)
        return best if beats_numpy else None, False

    def _seconds(self, span: Span) -> float:
        return self.ranges.seconds(span.sizes[-1])

    # Waiting for one

    def warm(self, sizes: Sizes, borrowed: Span | None) -> tuple[Box, Waiting] | None:
        """Note a turn that has no span of its own. Gives what to compile, if that now pays."""
        least, most = self.whole(sizes, self.samples.least), self.whole(sizes, self.samples.most)
        box, seconds = self.ranges.box_of(most), self.ranges.seconds(most)
        if borrowed is not None:  # then only the padding is lost
            seconds = (1 - SAVED) * (self._seconds(borrowed) - self.ranges.seconds(top_of(box)))
        is_usual = seconds < UNUSUAL * max(self.route.seconds)
        key = () if self.count > 1 and borrowed is None and is_usual else box
        waiting = self.waiting[key]
        waiting.see(least, most)
        waiting.add(seconds, self.economy)
        box = key or self._box_for_all(waiting)
        if not self.route.comes_back and borrowed is None and self.count == 1:
            box = self._box_ahead(box, most)
        if box in self.made or waiting.least == waiting.most or not self._pays(waiting, box, most):
            return None
        return box, self.waiting.pop(key)

    def whole(self, sizes: Sizes, others: Sizes) -> Sizes:
        return sizes + others[len(sizes) :]

    def _box_for_all(self, waiting: Waiting) -> Box:
        """With room to spare, as only some of the sizes have been seen."""
        spread = zip(waiting.most, self.samples.least, self.samples.most, strict=True)
        return self.ranges.box_of(tuple([x + (high - low) // 4 for x, low, high in spread]))

    def _box_ahead(self, box: Box, sizes: Sizes) -> Box:
        """A size that only grows would leave its own before that had paid."""
        ranges = self.ranges
        longest, most = FURTHEST * sizes[0], AHEAD * ranges.seconds(sizes)
        while (top := top_of(after := ranges.box_of((box[0].stop,))))[0] <= longest:
            if ranges.seconds(top) > most:
                break
            box = after
        return box

    def _pays(self, waiting: Waiting, box: Box, sizes: Sizes) -> bool:
        """A size that only ever grows will soon have left the range."""
        probes = sum(map(self.ranges.seconds, probe_sizes(self._floor(box), top_of(box))))
        cost, comes_back = self.cost + probes, self.route.comes_back
        turns = (box[0][-1] - sizes[0]) * waiting.visits / (waiting.most[0] - waiting.least[0] + 1)
        if not (comes_back or self.economy.repays(turns * self.ranges.seconds(sizes), cost)):
            return False
        since = self.since if comes_back else waiting.since
        if is_due := self.economy.pays(waiting.heat, cost, since):
            self.economy.add_compilation(probes)
        return is_due

    def _floor(self, box: Box) -> Sizes:
        """From where the span of a box is to hold. Small sizes are quicker to probe, too."""
        pairs = zip([each.start for each in box], self.lowest, strict=True)
        return tuple([min(x, max(low, SPECIAL)) if self.reaches_down else x for x, low in pairs])

    # Compiling one

    def add(self, box: Box, waiting: Waiting) -> None:
        """For as much of the box as the route holds in. It is not tried again if that raises."""
        self.made[box], self.found = (box, None), {}
        span = self._span(box, waiting)
        economy, self.cost = self.economy, 0
        for padded in span.to_compile():
            graph, padding = padded.graph, len(span.sizes) * padding_cost(padded.graph)
            cost = compile_cost(graph, economy.kinds) + padding
            is_step = padded is span.program.padded  # and not a glimpse
            padded.adopt(program_for(graph, cost, self.route.paths, is_step))
            self.cost += compile_cost(graph, economy.kinds) + padding  # as its kinds now have code
        corners = zip(span.sizes[0], span.sizes[-1], strict=True)
        self.made[box] = tuple([range(low, high + 1) for low, high in corners]), span
        self.found = {}

    def _span(self, box: Box, waiting: Waiting) -> Span:
        """It reaches down as far as it can, but the smallest sizes may be special."""
        probed, starts = functools.cache(self._probed), tuple([each.start for each in box])
        high = self._top(probed, waiting.most, tuple(map(int, map(min, top_of(box), self.highest))))
        last = tuple([min(least, top - 2) for least, top in zip(waiting.least, high, strict=True)])
        if not self.admit(last):
            raise Crooked("it has too few sizes")
        wanted = self._floor(box), starts, [max(start, SPECIAL) for start in starts]
        for low in sorted({tuple(map(min, each, last)) for each in wanted} - {last}):
            try:
                return self._probed_span(probed, low, high)
            except (Crooked, Unpaddable):
                self.reaches_down &= low >= starts
        return self._probed_span(probed, last, high)

    def _probed_span(self, probed: Callable[[Sizes], Probe], low: Sizes, high: Sizes) -> Span:
        sizes = probe_sizes(low, high)
        return Span(sizes, [*map(probed, sizes)], self.route.entrances)

    def _probed(self, sizes: Sizes) -> Probe:
        """The smallest sizes serve all spans."""
        route = self.route
        held = map(frozenset, (route.survivors, *route.questions.values()))
        key = sizes, route.family.varying.tobytes(), *held
        found = self.smallest.get(key) or probe(route, sizes)
        if all(x <= max(low, SPECIAL) + 1 for x, low in zip(sizes, self.lowest, strict=True)):
            self.smallest[key] = found
        return found

    def _top(self, probed: Callable[[Sizes], Probe], good: Sizes, high: Sizes) -> Sizes:
        """A table of positions, say, may end between sizes that are `good` and the box's end."""

        def fails(sizes: Sizes) -> bool:
            try:
                probed(sizes)
            except Crooked:
                return True
            return False

        if not fails(high):
            return high
        good = self.samples.least if fails(good) else good  # a window may have stopped growing
        for i in range(self.count):
            if fails(changed(good, i, high[i])):
                tried = [changed(good, i, size) for size in range(good[i] + 1, high[i])]
                self.highest[i] = top = good[i] + bisect.bisect(tried, False, key=fails)
                high = changed(high, i, top)
        return high
