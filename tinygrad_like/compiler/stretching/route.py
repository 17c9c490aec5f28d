"""Which turns of a loop go along its chain.

The chain is beside the trie, and has shortcuts alone. At each gate, a turn shows more of its sizes.
If a span covers those, the segment goes on along the chain. If none does yet, that turn is eager. A
size that no span can cover, or that has most of the turns, goes through the trie like any other.
"""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...core.modes import finish_running
from ...core.source import user_line
from ...core.tensor import Tensor
from ..history.template import Pass
from ..interrupts import Undisturbed
from ..ledger import WARMING, ledger
from ..padding.axes import Unpaddable
from ..padding.program import Padded, Spare
from ..paths.economy import ENTRY, FLUSH, INTERPRETING, PRIMITIVE, SAVED, likely_cost
from ..paths.families import SAMPLES, Family, leaves_graph
from ..paths.glimpses import Question
from ..paths.interpreter import run_eagerly, switches_kept
from ..paths.passes import BACKWARD
from ..paths.segment import Segment
from ..paths.shortcuts import shortcut_for
from ..paths.skips import Skip
from ..paths.trie import Place, Shortcut
from .chain import Chain
from .forks import Forks, choices_of_samples
from .gates import Gate
from .lines import Crooked, Sizes
from .ranges import Box
from .retraced import Retraced, Usage
from .span import Span
from .spans import Spans, Waiting

if TYPE_CHECKING:
    from ..paths.paths import Paths
    from ..paths.preview import Preview

TAKING_OVER = 64  # visits, after which a size that has had most of them gets a path of its own
OWN_PATH = 16  # times what compiling a turn costs: for its passes too, and the wait for them
MOST_FAILURES, MOST_STRAYS, TOLERANCE = 3, 16, 0.3
NO_SPAN = "a size that has no machine code yet"


def route_through(
    segment: Segment, alive: dict[int, Tensor], family: Family, paths: Paths
) -> Route:
    """Of the family's elders and latest members, with several free sizes; or else with one."""
    for ends in choices_of_samples(family):
        with contextlib.suppress(Crooked):
            return Route(ends, segment, alive, family, paths).open()
    return Route(family.ends[-SAMPLES:], segment, alive, family, paths).open()


class Route(Chain):
    """It stands among the shortcuts of its `start`."""

    is_outdated = False  # whether other tensors survive or other numbers vary than its spans allow

    def __init__(
        self,
        ends: Sequence[Place],
        segment: Segment,
        alive: dict[int, Tensor],
        family: Family,
        paths: Paths,
    ) -> None:
        super().__init__(ends, trusts_two=bool(family.elders))
        self.ends, self.family, self.paths, self.kinds = ends, family, paths, segment.kinds
        self.numbers, self.calls, self.survivors = segment.numbers, dict(segment.calls), set(alive)
        shared = len(self.places) - len(self.copies)  # places, which have previews of their own
        self.questions = {(x.length, y): z for x, y, z in segment.glimpsed if x.length > shared}
        self.spans, self.spare = Spans(self), Spare()
        self.beyond: dict[int, Shortcut] = {}  # for each gate's call, once there is a span
        self.recent, self.alone = Counter[Sizes](), set[Sizes]()
        self.visits = self.failures = 0
        self.leaves_graph = leaves_graph(self.end, alive)
        self.is_trained = self.leaves_graph and paths.turns.are_cut  # and so gets backward passes
        self.forks, self.usage = Forks(self), Usage(paths.backward_passes)
        self.repeated = defaultdict[Sizes, float](float)  # seconds that passes have computed again
        self.last: Sizes = ()
        self.strays = 0.0  # the turns that NumPy had to finish, less a share of the others
        self.comes_back = [end.seconds for end in ends] != self.seconds  # and does not just grow
        self.row = ledger.row(user_line(), "the end of a loop's turn")

    def open(self) -> Route:
        for place in self.copies:
            place.route = self
        first = Shortcut(
            self.calls_after[0].signature.function, self._take, self.gates[0], self.end
        )
        shortcuts = *self.start.shortcuts, first
        self.start.shortcuts = tuple(sorted(shortcuts, key=lambda x: x.end.route is None))
        return self

    def retire(self) -> None:
        self.start.shortcuts = tuple([x for x in self.start.shortcuts if x.end is not self.end])
        self.family.route, self.family.has_had_route = None, True

    def give_way(self) -> None:
        """To a route through the members that are yet to come."""
        self.retire()
        self.family.ends, self.family.changes, self.family.has_had_route = [], 0, False

    # Taking it

    def _take(
        self, gate: Gate, deferrer: Any, segment: Segment, args: Any, kwargs: Any, _: Any
    ) -> Any:
        sizes = gate.sizes_of(args, kwargs, segment.sizes if gate.call else ())
        if sizes is None or deferrer.skip:
            return NotImplemented
        if not self._admits(gate, sizes):
            segment.is_turned_away = True
            return NotImplemented
        span, is_settled = self.spans.find(sizes)
        if not is_settled:
            deferrer.carefully(self._wait, deferrer, gate, sizes, span)
        if deferrer.skip or span is None:
            return NotImplemented
        shortcut = self.beyond[gate.call]
        return shortcut.run(shortcut.steps, deferrer, segment, args, kwargs, sizes)

    def _admits(self, gate: Gate, sizes: Sizes) -> bool:
        if gate.call == 0:
            if self.leaves_graph and not self._suits_its_graphs():
                return False
            self.comes_back, self.last = self.comes_back or sizes < self.last, sizes
            self.forks.is_reached = True
        if len(self.gates) == 1 and not self.is_trained:  # or one step would have most visits
            self._count(sizes)
        return sizes not in self.alone and self.spans.admit(sizes)

    def _suits_its_graphs(self) -> bool:
        """It retires if not. A recurrence that has been found since is cut in other places."""
        turns, passes = self.paths.turns, self.paths.backward_passes
        turns.note_visit(self.family, self.end, passes)
        if turns.are_cut and not self.is_trained:
            self.give_way()
        elif self.usage.is_likely(passes, self.is_trained):
            self.retire()
        return self.family.route is self

    def _count(self, sizes: Sizes) -> None:
        self.visits += 1
        if self.visits % (4 * TAKING_OVER) == 0:
            self.recent.clear()
        self.recent[sizes] += 1
        if self.recent[sizes] > TAKING_OVER and 2 * self.recent[sizes] > self.recent.total():
            self.alone.add(sizes)

    def opens_next(self, place: Place) -> bool:
        """Whether the next call after this place is a part of a composite."""
        return any(x.end.route and x.end.signature.within for x in place.shortcuts)

    def preview(self, segment: Segment, question: Question) -> tuple[Preview, Padded] | None:
        """For a glimpse at the segment's place."""
        span, key = self.spans.find(segment.sizes)[0], (segment.place.length, question)
        if span is None or key not in span.previews:
            return None
        preview, program = span.previews[key]
        return preview, program.at(segment.sizes)

    def finish(self, segment: Segment, alive: dict[int, Tensor], why: str) -> None:
        """Compute a segment that has taken this route."""
        end, sizes, economy = segment.end, segment.sizes, self.paths.economy
        overhead = FLUSH + ENTRY * end.length
        span = self.spans.find(sizes)[0] if end is self.end else None
        if span is not None and span.plan.serves(alive, segment.numbers):
            self._run(span, segment, alive)
            self.strays, self.paths.curiosity = max(0, self.strays - TOLERANCE), 0
            self.forks.places.clear()
            if self.is_trained:
                self.paths.episodes.note(end, is_recent=True, is_native=True, is_piece=True)
            self.row.native_operations += end.operations
            ledger.native += end.operations
            seconds = self.spans.ranges.seconds(sizes)
            economy.add_work(seconds, end.operations, SAVED * seconds - overhead)
            return
        if self.is_trained and why is not NO_SPAN and self.forks.is_branch(end, sizes):
            self._shorten(segment, alive)
        finish_running()
        run_eagerly(segment, alive)
        ledger.add_eager(self.row, end.operations, WARMING)
        economy.add_work(end.seconds, end.operations, -overhead - INTERPRETING * end.length)
        if why is not NO_SPAN:
            self._note_stray(segment, alive)

    def _run(self, span: Span, segment: Segment, alive: dict[int, Tensor]) -> None:
        if self.spare is not span.program.spare:  # only the latest span keeps any
            self.spare.clear()
            self.spare = span.program.spare
        plan, program = span.at(segment.sizes)
        if self.spare.crops and not plan.writes.written:
            segment.sequels = self.spare.withhold_crops(program.inputs, segment.arrays)
        finish_running()
        past = Retraced(self, span, segment) if span.is_live else None
        plan.run(segment, alive, program, past)

    def note_pass(self, sizes: Sizes, each: Pass) -> None:
        """It has run as machine code. A size gets a path of its own once that saves its cost."""
        seconds, operations = self.spans.ranges.seconds(sizes), len(each.part.steps)
        self.usage.native_passes += 1
        ledger.native += operations
        self.paths.economy.add_work(BACKWARD * seconds, operations, SAVED * seconds - FLUSH)
        if len(self.gates) == 1:
            self.repeated[sizes] += (1 - SAVED) * max(0, seconds - PRIMITIVE * self.end.primitives)
            if self.repeated[sizes] > OWN_PATH * likely_cost(self.end.primitives):
                self.alone.add(sizes)

    def _shorten(self, segment: Segment, alive: dict[int, Tensor]) -> None:
        """Give way to a route that ends where this turn has left it, and so serves both ways."""
        ends = [end.stem()[segment.end.length - 1] for end in self.ends]
        family = Family(likely_cost(segment.end.primitives), segment.numbers)
        self.retire()
        self.paths.try_route(family, lambda: Route(ends, segment, alive, family, self.paths).open())

    def _note_stray(self, segment: Segment, alive: dict[int, Tensor]) -> None:
        """If that is common, compile again for what survives or varies now, or else give up."""
        self.strays += 1
        if (asked := segment.asked) and (key := (asked[0].length, asked[1])) in self.questions:
            self.is_outdated, self.questions[key] = True, self.questions[key] | asked[2]
            self.family.see_numbers(segment.numbers + self.numbers[len(segment.numbers) :])
        if segment.end is self.end:
            self.is_outdated = True
            self.survivors |= alive.keys()
            self.family.see_numbers(segment.numbers)
        if self.strays > MOST_STRAYS:
            self.spans.clear()
            self.failures, self.strays = self.failures + 1, 0
            if not self.is_outdated or self.failures >= MOST_FAILURES:
                self.retire()
            self.is_outdated = False

    # Turns that have no span of their own

    def _wait(self, deferrer: Any, gate: Gate, sizes: Sizes, borrowed: Span | None) -> None:
        """Leave this turn to NumPy or a larger span, and compile its own if that now pays."""
        if borrowed is None:
            self._skip_turn(deferrer, gate)
            seconds = self.spans.ranges.seconds(self.spans.whole(sizes, self.sizes[1]))
            self.paths.economy.add_work(seconds, self.end.operations, -FLUSH)
            self.paths.economy.interpreted += seconds
        if due := self.spans.warm(sizes, borrowed):
            self._skip_turn(deferrer, gate)
            # Or a signal handler's error would pass for a probe's.
            with Undisturbed(), switches_kept():
                self._add_span(*due)

    def _skip_turn(self, deferrer: Any, gate: Gate) -> None:
        deferrer.segment.flush(NO_SPAN)
        deferrer.skip = Skip(self.calls_after[gate.call :])

    def _add_span(self, box: Box, waiting: Waiting) -> None:
        try:
            self.spans.add(box, waiting)
            self.beyond = self.beyond or self._add_shortcuts()
            return
        except (Crooked, Unpaddable):  # the trie's own ways are still open
            self.failures += 1
        except Exception as error:
            self.paths.fail(self.family, error)
            self.failures = MOST_FAILURES
        if self.failures >= MOST_FAILURES or not self.beyond:
            self.retire()

    def _add_shortcuts(self) -> dict[int, Shortcut]:
        """Returns those of the gates' calls, which only `_take` may use."""
        gates, beyond = {gate.call: gate for gate in self.gates}, {}
        starts = self.start, *self.calls_after
        for i, (start, end) in enumerate(zip(starts, self.calls_after, strict=False)):
            shortcut = shortcut_for(start, end, is_gate=i in gates)
            if i in gates:
                beyond[i] = shortcut
                shortcut = Shortcut(shortcut.function, self._take, gates[i], end)
            if i:
                start.shortcuts = (shortcut,)
        return beyond
