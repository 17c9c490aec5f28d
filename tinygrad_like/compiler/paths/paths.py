"""The segments that have been seen, how hot each is, and the choice of NumPy or machine code."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from ...core.source import user_line
from ...core.tensor import Tensor
from ...nn.parameter import Parameter
from ..ledger import NEW_PATHS, TOO_SMALL, UNPADDED, WARMING, LineReport, ledger
from ..runtime.blocks import Blocks
from .economy import (
    ENTRY,
    FLUSH,
    GROWING,
    INTERPRETING,
    LOOKUP,
    MAIN,
    SAVED,
    SHORTCUT,
    UNSEEN,
    Economy,
    Warmth,
    likely_cost,
)
from .episodes import Episodes
from .families import FEWEST_MEMBERS, MOST_FREE, Family, leaves_graph
from .glimpses import Glimpses
from .interpreter import run_eagerly
from .lone import Lone
from .segment import Segment
from .turns import Turns

if TYPE_CHECKING:
    from ..stretching.route import Route
    from .plan import Plan

FEWEST_VISITS = 2  # before a path is compiled
FIRST_CHANGES = 8  # of a family's latest members, after each of which a route is looked for
MEETINGS = 8  # with a new call at a family's end, beyond which that is where it usually ends
RECENT = 32  # flushes; a path that comes back within so many is part of a loop
# Why a segment is flushed before its time. The same is not likely to happen again.
LEARN = "a backward pass that is being learnt"  # which needs the graph as eager code builds it
MEET = "an operation that is being learnt"
Families = WeakValueDictionary[tuple[int, bool], Family]


class Path(Warmth):
    """The segments that end at one place. They differ in values, numbers and what survives."""

    plan: Plan | None = None
    waiting: Plan | None = None  # one that has no program yet
    continued = 0  # how often a step has gone on after it: see `glimpses.py`
    row: LineReport

    def __init__(self, segment: Segment, families: Families) -> None:
        end = segment.end
        super().__init__(likely_cost(end.primitives))
        self.operations = end.operations
        self.overhead = FLUSH + ENTRY * end.length
        self.gain = SAVED * end.seconds - self.overhead  # of a visit, with machine code
        # Sizes beyond a route may need one of their own, as a text does that has outgrown a window.
        name = end.structure, segment.is_turned_away
        self.family = families[name] = families.get(name) or Family(self.cost, segment.numbers)
        self.survivors: set[int] = set()
        self.last_visit = -RECENT


class Paths:
    def __init__(self, economy: Economy) -> None:
        self.economy, self.arenas, self.flushes = economy, Blocks(), 0
        self.families, self.lone = Families(), Lone(self)
        self.was_cut = True  # whether the next segment is the rest of one that ended too soon
        self.episodes, self.turns, self.glimpses = Episodes(), Turns(), Glimpses(self)
        # Whether `p.data` counts as a weight: until that gives segments which are too small to pay,
        # as `ema.data = 0.9 * ema.data + 0.1 * p.data` does.
        self.takes_aliases = True
        self.has_program, self.backward_passes = False, 0
        self.passes_to_cut = 0  # after which a segment ends, as a recent one has added to `.grad`
        self.curiosity = 0  # how many more calls on data to learn: see `deferrer.py`

    def finish(self, segment: Segment, alive: dict[int, Tensor], why: str) -> None:
        """Compute a segment."""
        end = segment.end
        segment.is_whole, self.was_cut = not self.was_cut, False
        self.turns.note_flush(end, why)
        if end.route is not None:
            end.route.finish(segment, alive, why)
            return
        path = end.path = end.path or Path(segment, self.families)
        path.visits += 1
        if path.visits & (path.visits - 1) == 0:  # finding the line is too slow for every visit
            path.row = ledger.row(user_line(), why)
        is_recent, path.last_visit = self.flushes - path.last_visit < RECENT, self.flushes
        self.flushes += 1
        family = path.family
        family.returned += path.visits == 2
        family.is_mixed, family.last_visitor = family.last_visitor != id(path), id(path)
        if path.visits == 1:
            self.turns.note_log(segment, self.flushes)
        if segment.is_whole:
            self.turns.note_visit(family, end, self.backward_passes)
        self.glimpses.note_flush(segment, path, why is LEARN or why is MEET)
        if path.plan is not None and not path.plan.draft.still_serves(end.seconds):
            path.plan = None
        plan, gain = None if why is LEARN else path.plan, path.gain
        if plan is None or not plan.serves(alive, segment.numbers):
            family.meetings += why is MEET
            is_chance = why is LEARN or (why is MEET and family.meetings <= MEETINGS)
            plan = None if is_chance else self._warm(path, segment, alive)
        if plan is None:
            if gain <= 0 and is_recent and segment.is_whole and why not in (MEET, LEARN):
                self.takes_aliases &= not any(map(_is_alias, segment.externals))
            run_eagerly(segment, alive)
            is_hopeless = gain <= 0 or path.failure or family.is_full or family.is_in_vain
            seeks_route = segment.rehearses and family.changes <= FIRST_CHANGES
            is_known = is_recent or (end.backward_passes and family.members == 1)
            is_promising = (is_known or family.wants_padding or seeks_route) and not is_hopeless
            waste = self._waste(path, segment)
            family.wasted += waste
            gain = 0 if is_promising and self.economy.invests(waste) else -waste
            self._note_eager(path, is_recent)
        else:
            plan.run(segment, alive, plan.draft.program)
            gain -= plan.upkeep
            family.wasted -= gain
            path.row.native_operations += path.operations
            ledger.native += path.operations
            self.curiosity *= why is MEET
        is_piece = not segment.is_whole or why is MEET or self.turns.is_inside
        self.episodes.note(end, is_recent, plan is not None, is_piece)
        if end.first is end.update:  # which is deferred during a nap too, so it earns nothing
            gain = min(gain, 0) * (plan is None)
        self.economy.add_work(end.seconds, path.operations, gain)

    def note_backward(self, segment: Segment, is_lazy: bool) -> None:
        """One is about to run, from tensors that are all in this segment if `is_lazy`."""
        self.curiosity = 0  # or each turn would be cut, to learn its `labels[i : i + n]`
        self.episodes.crumbs = []  # which count only if many share one pass
        reaches_older_graph = not is_lazy or any(node.op for node in [*segment.nodes])
        self.turns.note_backward(reaches_older_graph, segment.trie)
        self.glimpses.note_backward(reaches_older_graph)

    def _waste(self, path: Path, segment: Segment) -> float:
        """Of deferring a segment that NumPy runs in the end."""
        length = segment.end.length
        writing = GROWING * length if path.visits == 1 else LOOKUP * segment.lookups
        return path.overhead + INTERPRETING * length + writing

    def _note_eager(self, path: Path, is_recent: bool) -> None:
        reason = NEW_PATHS if not is_recent else WARMING if path.gain > 0 else TOO_SMALL
        reason = (path.failure, "none") if path.failure else reason
        ledger.add_eager(path.row, path.operations, reason)

    def _warm(self, path: Path, segment: Segment, alive: dict[int, Tensor]) -> Plan | None:
        """Note a visit that has no machine code, and make some if that now pays."""
        end, family = segment.end, path.family
        seconds = end.seconds + INTERPRETING * end.length
        heat = seconds + self._unseen(path, segment, seconds)
        self.economy.interpreted += heat * (path.visits > 1)
        path.add(heat, self.economy)
        family.see_numbers(segment.numbers)
        self._warm_family(family, path.visits == 1, seconds)
        if segment.is_whole and path.visits == 1 and family.route is not None:
            family.route.forks.note_member()
        if segment.is_whole and path.gain > 0 and not (family.route or family.has_had_route):
            self._look_for_route(family, segment, alive)
        try:
            if self.glimpses.takes_over(segment, path, seconds):
                return None
            if not self.is_worth_tracing(path, family, path.waiting is not None):
                return None
            if path.waiting is None or not path.waiting.serves(alive, segment.numbers):
                path.waiting = self._plan(path, segment, alive)
            plan, heat = path.waiting, path.heat
            plan.draft.warm(seconds)
        except Exception as error:  # NumPy can still do the work, as nothing has changed yet
            self.fail(path, error)
            return None
        if plan.draft.program is None:
            return None
        path.plan, path.waiting, path.survivors = plan, None, set(plan.slots)
        plan.passes.heat = heat
        segment.trie.add_compiled(segment.end)
        return plan

    def _unseen(self, path: Path, segment: Segment, seconds: float) -> float:
        """The first loop to come round has been running in pieces, which is heat too."""
        is_first = path.visits == 2 and path.family.members == 1 and not self.economy.is_loaded
        is_main = self.economy.share(path.heat, path.since) > MAIN
        return min(path.since, UNSEEN * seconds) * (is_first and is_main and segment.is_whole)

    def _plan(self, path: Path, segment: Segment, alive: dict[int, Tensor]) -> Plan:
        from .drafts import Draft
        from .passes import Passes
        from .plan import Plan, Script

        script = Script(segment.log(), segment.externals, segment.numbers, segment.calls)
        passes = Passes(self, path.family, segment.end.seconds)
        plan = Plan(script, {*path.survivors, *alive}, path.family.varying, passes)
        plan.draft = Draft(plan.graph, path, path.family, self, for_background=True)
        self.economy.compiling += SHORTCUT * segment.end.length
        return plan

    def _look_for_route(self, family: Family, segment: Segment, alive: dict[int, Tensor]) -> None:
        """Through the latest members. Only a recurrence's turns may leave graphs to be used."""
        if (end := segment.end.last_call()) in family.ends:
            return
        family.ends = [*family.ends[-MOST_FREE - 1 :], end]
        family.changes += 1
        family.passes_then.append(self.backward_passes)
        is_time = FEWEST_MEMBERS <= family.changes <= FIRST_CHANGES or family.changes % 64 == 0
        is_training = family.passes_then[0] < self.backward_passes
        is_turn = self.turns.are_cut and not segment.is_turned_away
        if is_time and (is_turn or not (is_training and leaves_graph(end, alive))):
            from ..stretching.route import route_through

            self.try_route(family, lambda: route_through(segment, alive, family, self))
            segment.trie.routes += family.route is not None

    def try_route(self, family: Family, find: Callable[[], Route]) -> None:
        """Give a family that has none the route that `find` opens, if its logs fit one."""
        from ..stretching.lines import Crooked

        try:
            family.route = find()
        except Crooked:
            pass
        except Exception as error:  # the segment has still to be computed
            self.fail(family, error)

    def _warm_family(self, family: Family, is_new_member: bool, seconds: float) -> None:
        family.members += is_new_member
        family.visits += 1
        family.add(seconds, self.economy)
        family.is_hot = family.is_hot or (family.members >= FEWEST_MEMBERS and self.pays(family))

    def is_worth_tracing(self, warmth: Warmth, family: Family, has_draft: bool) -> bool:
        if family.is_full and not has_draft:
            ledger.notes[UNPADDED.format("their masks and tables take too much memory")] = None
            share = self.economy.share(warmth.heat, warmth.since)
            return warmth.visits > RECENT and share > MAIN and self.pays(warmth)
        can_borrow = family.wants_padding and not warmth.failure and self.economy.invests(0)
        return can_borrow or self.pays(warmth)

    def pays(self, path: Warmth) -> bool:
        if path.failure or path.visits < FEWEST_VISITS:
            return False
        return self.economy.pays(path.heat, path.cost, path.since)

    def fail(self, path: Warmth, error: Exception) -> None:
        path.failure = f"the compiler failed on it, with {error!r}"
        ledger.notes[f"NumPy runs a loop, as {path.failure}."] = None


def _is_alias(x: Tensor) -> bool:
    return x._cell.is_weight and type(x) is not Parameter
