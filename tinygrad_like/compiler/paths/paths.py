"""The segments that have been seen, how hot each is, and the choice of NumPy or machine code."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...core.source import user_line
from ...core.tensor import Tensor
from ..ledger import NEW_PATHS, WARMING, LineReport, ledger
from ..runtime.blocks import Blocks
from .economy import ENTRY, FLUSH, GROWING, INTERPRETING, SAVED, Economy, likely_cost
from .interpreter import run_eagerly
from .kinds import Kind
from .segment import Segment
from .trie import Place

if TYPE_CHECKING:
    from .plan import Plan

FEWEST_VISITS = 2  # before a path is compiled
RECENT = 32  # flushes; a path that comes back within so many is part of a loop
LEARN = "a backward pass that is being learnt"  # which needs the graph as eager code builds it


class Warmth:
    """How much NumPy has been doing of something that could be compiled, at this cost."""

    failure = ""  # why it cannot be compiled
    visits = 0
    heat = 0.0  # the seconds that NumPy has spent on it since it was last compiled
    since = 0.0  # the work that had been done in all when that began

    def __init__(self, cost: float) -> None:
        self.cost = cost


class Path(Warmth):
    """The segments that end at one place. They differ in values, numbers and what survives."""

    plan: Plan | None = None
    draft: Plan | None = None  # one that has turned out to cost more than pays so far
    row: LineReport

    def __init__(self, end: Place, numbers: list[float]) -> None:
        calls = [entry[0] for entry in end.log() if type(entry[0]) is not Kind]
        self.operations = sum(call.operations for call in calls)
        super().__init__(likely_cost(sum(call.primitives for call in calls)))
        self.overhead = FLUSH + ENTRY * end.length
        self.gain = SAVED * end.seconds - self.overhead  # of a visit, with machine code
        self.numbers, self.varying = np.array(numbers, float), np.zeros(len(numbers), bool)
        self.survivors: set[int] = set()
        self.last_visit = -RECENT


class Paths:
    def __init__(self, economy: Economy) -> None:
        self.economy, self.arenas, self.flushes = economy, Blocks(), 0

    def finish(self, segment: Segment, alive: dict[int, Tensor], why: str) -> None:
        """Compute a segment."""
        end = segment.end
        path = end.path = end.path or Path(end, segment.numbers)
        path.visits += 1
        if path.visits & (path.visits - 1) == 0:  # finding the line is too slow for every visit
            path.row = ledger.row(user_line(), why)
        is_recent, path.last_visit = self.flushes - path.last_visit < RECENT, self.flushes
        self.flushes += 1
        plan, gain = None if why is LEARN else path.plan, path.gain
        if why is not LEARN and (plan is None or not plan.serves(alive, segment.numbers)):
            plan = self._warm(path, segment, alive)
        if plan is None:
            run_eagerly(segment, alive)
            gain = 0 if is_recent and gain > 0 else -self._waste(path, end)
            self._note_eager(path, is_recent)
        else:
            plan.run(segment, alive)
            path.row.native_operations += path.operations
            ledger.native += path.operations
        self.economy.add_work(end.seconds, path.operations, gain)

    def _waste(self, path: Path, end: Place) -> float:
        """Of deferring a segment that NumPy runs in the end."""
        return path.overhead + end.length * (INTERPRETING + GROWING * (path.visits == 1))

    def _note_eager(self, path: Path, is_recent: bool) -> None:
        reason = (path.failure, "none") if path.failure else WARMING if is_recent else NEW_PATHS
        ledger.add_eager(path.row, path.operations, reason)

    def _warm(self, path: Path, segment: Segment, alive: dict[int, Tensor]) -> Plan | None:
        """Note a visit that has no machine code, and make some if that now pays."""
        path.since = path.since if path.heat else self.economy.work
        path.heat += segment.end.seconds
        if segment.numbers:
            numbers = np.array(segment.numbers, float)
            path.varying |= numbers.view(np.int64) != path.numbers.view(np.int64)
        if not self.pays(path):
            return None
        from .plan import Plan

        try:
            if path.draft is None or not path.draft.serves(alive, segment.numbers):
                path.draft = Plan(segment, path.survivors | alive.keys(), path.varying, self)
            plan, path.cost = path.draft, path.draft.cost
            if not self.pays(path):
                return None
            self.economy.add_compilation(path.cost)
            plan.compile(path.heat)
        except Exception as error:  # NumPy can still do the work, as nothing has changed yet
            self.fail(path, error)
            return None
        path.plan, path.draft, path.survivors, path.heat = plan, None, set(plan.slots), 0
        segment.trie.add_compiled(segment.end)
        return plan

    def pays(self, path: Warmth) -> bool:
        if path.failure or path.visits < FEWEST_VISITS:
            return False
        return self.economy.pays(path.heat, path.cost, path.since)

    def fail(self, path: Warmth, error: Exception) -> None:
        path.failure = f"the compiler failed on it, with {error!r}"
        ledger.notes[f"NumPy runs a loop, as {path.failure}."] = None
