"""Which sizes of a chain are deferred, and when one more span of them is compiled.

The chain is beside the trie, and has shortcuts alone. Its first call shows the size n. If a span
covers that, the segment goes along the chain. If none does yet, that turn of the loop is eager. A
size that no span can cover, or that has most of the turns, goes through the trie like any other.

Each range of sizes may get a span. Until then it borrows a larger range's, if that beats NumPy.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from ...core.modes import state
from ...core.source import user_line
from ...core.tensor import Tensor
from ..cost import compile_cost, kinds_in, padding_cost
from ..interrupts import Undisturbed
from ..ledger import WARMING, ledger
from ..padding.axes import Unpaddable
from ..padding.layouts import rounded
from ..padding.program import Spare
from ..paths.economy import ENTRY, FLUSH, INTERPRETING, LOADING, SAVED, Warmth, likely_cost
from ..paths.families import Family
from ..paths.interpreter import run_eagerly
from ..paths.segment import Segment
from ..paths.shortcuts import shortcut_for
from ..paths.skips import Skip
from ..paths.trie import Place, Shortcut
from ..runtime.program import Program
from .chain import Chain
from .lines import Crooked
from .probes import probe
from .span import Span

if TYPE_CHECKING:
    from ..paths.paths import Paths
    from ..paths.plan import Plan

WIDER = 1.25  # how much more work a span's largest size may be than its smallest
FIRST_SPAN = 8  # times what a path is likely to cost, as it has to be padded thrice and all is new
TAKING_OVER = 64  # visits, after which a size that has had most of them gets a path of its own
SPECIAL = 8  # sizes below it may be: an axis of size 1, or a window that does not fit
MOST_FAILURES, MOST_STRAYS, TOLERANCE = 3, 16, 0.3


class Waiting(Warmth):
    """The turns in a range of sizes that has no span yet."""

    least, most = math.inf, 0


class Route(Chain):
    """It stands among the shortcuts of its `start`."""

    first: Any = None  # the shortcut for its first call, once it has a span
    reaches_down = True  # whether a span is likely to hold for the sizes below its range
    is_outdated = False  # whether other tensors survive or other numbers vary than its spans allow

    def __init__(
        self,
        ends: Sequence[Place],
        segment: Segment,
        alive: Collection[int],
        family: Family,
        paths: Paths,
    ) -> None:
        super().__init__(ends)
        self.family, self.paths, self.kinds = family, paths, segment.kinds
        self.numbers, self.calls, self.survivors = segment.numbers, dict(segment.calls), set(alive)
        self.lowest, self.highest = self.bounds()
        self.edges = [self.lowest]  # where each range of sizes begins
        self.spans: dict[int, tuple[range, Span | None]] = {}  # by that size
        self.waiting: defaultdict[int, Waiting] = defaultdict(lambda: Waiting(0))
        self.smallest: dict[tuple[Any, ...], Plan] = {}
        self.spare = Spare()
        self.recent, self.alone = Counter[int](), set[int]()
        self.visits = self.failures = self.last = 0
        self.strays = 0.0  # the turns that NumPy had to finish, less a share of the others
        self.comes_back = [end.seconds for end in ends] != self.seconds  # and does not just grow
        self.since = paths.economy.work
        self.cost = FIRST_SPAN * likely_cost(self.end.primitives)  # of a span, but for its probes
        self.row = ledger.row(user_line(), "the end of a loop's turn")
        for place in self.copies:
            place.route = self
        shortcuts = *self.start.shortcuts, Shortcut(self.function, self._take, (), self.end)
        self.start.shortcuts = tuple(sorted(shortcuts, key=lambda x: x.end.route is None))

    def retire(self) -> None:
        self.start.shortcuts = tuple([x for x in self.start.shortcuts if x.end is not self.end])
        self.family.route, self.family.has_had_route = None, True

    # Taking it

    def _take(
        self, _: Any, deferrer: Any, segment: Segment, args: Any, kwargs: Any, __: Any
    ) -> Any:
        size = self.size_of(args, kwargs)
        if size is None or deferrer.skip or not self._admits(size):
            return NotImplemented
        if self._range_of(size).start not in self.spans:
            deferrer.carefully(self._wait, deferrer, size)
        if deferrer.skip or self._span_for(size) is None:
            return NotImplemented
        return self.first.run(self.first.steps, deferrer, segment, args, kwargs, size)

    def _admits(self, size: int) -> bool:
        self.comes_back, self.last = self.comes_back or size < self.last, size
        self.visits += 1
        if self.visits % (4 * TAKING_OVER) == 0:
            self.recent.clear()
        self.recent[size] += 1
        if self.recent[size] > TAKING_OVER and 2 * self.recent[size] > self.recent.total():
            self.alone.add(size)
        return size not in self.alone and self.lowest <= size <= self.highest

    def opens_next(self, place: Place) -> bool:
        """Whether the next call after this place is a part of a composite."""
        return any(x.end.signature.within for x in place.shortcuts)

    def finish(self, segment: Segment, alive: dict[int, Tensor]) -> None:
        """Compute a segment that has taken this route."""
        end, size, economy = segment.end, segment.size or 0, self.paths.economy
        seconds, overhead = self._seconds(size), FLUSH + ENTRY * end.length
        span = self._span_for(size)
        if span is not None and end is self.end and span.plan.serves(alive, segment.numbers):
            if self.spare is not span.spare:  # only the latest span keeps any
                self.spare.clear()
                self.spare = span.spare
            plan, program = span.at(size)
            plan.run(segment, alive, program)
            self.strays = max(0, self.strays - TOLERANCE)
            self.row.native_operations += end.operations
            ledger.native += end.operations
            economy.add_work(seconds, end.operations, SAVED * seconds - overhead)
            return
        run_eagerly(segment, alive)
        ledger.add_eager(self.row, end.operations, WARMING)
        economy.add_work(end.seconds, end.operations, -overhead - INTERPRETING * end.length)
        self._note_stray(segment, alive)

    def _note_stray(self, segment: Segment, alive: dict[int, Tensor]) -> None:
        """If that is common, compile again for what survives or varies now, or else give up."""
        self.strays += 1
        if segment.end is self.end:
            self.is_outdated = True
            self.survivors |= alive.keys()
            self.family.see_numbers(segment.numbers)
        if self.strays > MOST_STRAYS:
            self.spans, self.strays = {}, 0
            self.waiting.clear()
            self.smallest.clear()
            self.failures += 1
            if not self.is_outdated or self.failures >= MOST_FAILURES:
                self.retire()
            self.is_outdated = False

    # Spans

    def _seconds(self, size: int) -> float:
        """That NumPy would take, by the curve through the three samples."""
        (a, b, c), (first, second, third) = self.sizes, self.seconds
        slope = (third - first) / (c - a)
        bend = max(0, (slope - (second - first) / (b - a)) / (c - b))
        return float(max(first + (size - a) * (slope + bend * (size - c)), first / 4))

    def _range_of(self, size: int) -> range:
        while (low := self.edges[-1]) <= size:
            high, most = rounded(low + 2), WIDER * self._seconds(low)
            while (wider := rounded(high + 1)) <= max(64, 4 * low) and self._seconds(wider) <= most:
                high = wider
            self.edges.append(high + 1)
        position = bisect.bisect(self.edges, size)
        return range(*self.edges[position - 1 : position + 1])

    def _span_for(self, size: int) -> Span | None:
        if (own := self.spans.get(self._range_of(size).start)) is not None:
            return own[1] if size in own[0] else None
        for _, (sizes, span) in sorted(self.spans.items()):
            if size in sizes and (1 - SAVED) * self._seconds(sizes[-1]) < self._seconds(size) / 2:
                return span
        return None

    def _wait(self, deferrer: Any, size: int) -> None:
        """Leave this turn to NumPy or a larger span, and compile its own if that now pays."""
        economy, sizes, seconds = self.paths.economy, self._range_of(size), self._seconds(size)
        if (borrowed := self._span_for(size)) is not None:  # then only the padding is lost
            seconds = (1 - SAVED) * (self._seconds(borrowed.sizes[-1]) - self._seconds(sizes[-1]))
        else:
            self._skip_turn(deferrer)
            economy.add_work(seconds, self.end.operations, -FLUSH)
            economy.interpreted += seconds
        waiting = self.waiting[sizes.start]
        waiting.least, waiting.most = min(waiting.least, size), max(waiting.most, size)
        waiting.visits += 1
        waiting.add(seconds, economy)
        if waiting.least < waiting.most and self._pays(waiting, sizes, size):
            self._skip_turn(deferrer)
            with Undisturbed():  # or a signal handler's error would pass for a probe's
                self._add_span(sizes, int(waiting.least), waiting.most)

    def _skip_turn(self, deferrer: Any) -> None:
        deferrer.segment.flush("a size that has no machine code yet")
        deferrer.skip = Skip(self.calls_after)

    def _pays(self, waiting: Waiting, sizes: range, size: int) -> bool:
        """A size that only ever grows will soon have left the range."""
        probes = 2 * self._seconds(self._floor(sizes)) + self._seconds(sizes[-1])
        economy, cost = self.paths.economy, self.cost + probes
        turns = (sizes[-1] - size) * waiting.visits / (waiting.most - waiting.least + 1)
        if not self.comes_back and SAVED * turns * self._seconds(size) < cost + LOADING:
            return False
        if is_due := economy.pays(
            waiting.heat, cost, self.since if self.comes_back else waiting.since
        ):
            economy.add_compilation(probes)
        return is_due

    def _floor(self, sizes: range) -> int:
        """From where the span of a range is to hold. Small sizes are quicker to probe, too."""
        return min(sizes.start, max(self.lowest, SPECIAL)) if self.reaches_down else sizes.start

    def _add_span(self, sizes: range, least: int, most: int) -> None:
        outer = state.grad_enabled, state.call
        self.spans[sizes.start] = sizes, None
        try:
            self.spans[sizes.start] = self._compiled(sizes, least, most)
            return
        except (Crooked, Unpaddable):  # the trie's own ways are still open
            self.failures += 1
        except Exception as error:
            self.paths.fail(self.family, error)
            self.failures = MOST_FAILURES
        finally:
            state.grad_enabled, state.call = outer
        if self.failures >= MOST_FAILURES or self.first is None:
            self.retire()

    def _compiled(self, sizes: range, least: int, most: int) -> tuple[range, Span]:
        """For as much of the range as the route holds in. `least` to `most` have come."""
        probed = functools.cache(self._probed)
        high = self._highest(probed, most, int(min(sizes[-1], self.highest)))
        strided = {x.slot.memory for x in self.entrances if x.changes and type(x.shape) is tuple}
        lows = self._floor(sizes), sizes.start, max(sizes.start, SPECIAL), least
        for low in sorted({min(x, least, high - 2) for x in lows}):
            try:
                span = Span((low, low + 1, high), [*map(probed, (low, low + 1, high))], strided)
                break
            except (Crooked, Unpaddable):  # the smallest sizes may be special
                self.reaches_down &= low >= sizes.start
                if low == min(least, high - 2):
                    raise
        if low < self.lowest:
            raise Crooked("it has too few sizes")
        graph, economy = span.padded.graph, self.paths.economy
        economy.add_compilation(compile_cost(graph, economy.kinds) + 3 * padding_cost(graph))
        economy.kinds |= kinds_in(graph)
        self.cost = compile_cost(graph, economy.kinds) + 3 * padding_cost(graph)
        span.padded.adopt(Program(graph, self.paths.arenas))
        self.paths.has_program = True
        if self.first is None:
            self._add_shortcuts()
        return range(low, high + 1), span

    def _probed(self, size: int) -> Plan:
        """The smallest sizes serve all spans."""
        key = size, frozenset(self.survivors), self.family.varying.tobytes()
        plan = self.smallest.get(key) or probe(self, size)
        if size <= max(self.lowest, SPECIAL) + 1:
            self.smallest[key] = plan
        return plan

    def _highest(self, probed: Any, good: int, high: int) -> int:
        """A table of positions, say, may end within the range."""

        def fails(size: int) -> bool:
            try:
                probed(size)
            except Crooked:
                return True
            return False

        if fails(high):
            high = self.highest = good + bisect.bisect(range(good + 1, high), False, key=fails)
        return high

    def _add_shortcuts(self) -> None:
        self.first = shortcut_for(self.start, self.calls_after[0])
        for start, end in itertools.pairwise(self.calls_after):
            start.shortcuts = (shortcut_for(start, end),)
