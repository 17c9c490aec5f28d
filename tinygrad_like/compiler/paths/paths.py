"""The segments that have been seen, how hot each is, and the choice of NumPy or machine code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.dtypes import Array
from ...core.source import user_line
from ..runtime.blocks import Blocks
from .economy import ENTRY, FLUSH, SAVED, Economy, likely_cost
from .kinds import Kind
from .ledger import NEW_PATHS, WARMING, LineReport, ledger
from .segment import Segment

if TYPE_CHECKING:
    from .plan import Plan

MOST_ENTRIES = 200_000  # in the logs of the paths that have no machine code
MOST_COMPILED = 256  # paths
FEWEST_VISITS = 3  # before a path is compiled
RECENT = 32  # flushes; a path that comes back within so many is part of a loop
LEARN = "a backward pass that is being learnt"  # which needs the graph as eager code builds it


class Path:
    """One log. Its segments differ in their values, their numbers and which tensors survive."""

    plan: Plan | None = None
    failure = ""  # why it cannot be compiled
    visits = 0
    heat = 0.0  # the seconds that NumPy has spent on it since it was last compiled
    since = 0.0  # the work that had been done in all when that began

    def __init__(self, segment: Segment, numbers: Array) -> None:
        calls = [entry[0] for entry in segment.log if type(entry[0]) is not Kind]
        self.operations = sum(call.operations for call in calls)
        self.cost = likely_cost(sum(call.primitives for call in calls))
        self.overhead = FLUSH + ENTRY * len(segment.log)
        self.numbers, self.varying = numbers, np.zeros(len(numbers), bool)
        self.survivors: set[int] = set()
        self.last_visit = -RECENT
        self.row: LineReport


class Paths:
    def __init__(self, economy: Economy) -> None:
        self.economy = economy
        self.known: dict[tuple[Any, ...], Path] = {}
        self.entries = self.flushes = 0
        self.arenas = Blocks()

    def finish(self, segment: Segment, why: str) -> None:
        """Compute a segment."""
        numbers, alive = np.array(segment.numbers, float), segment.alive()
        path = self._path_of(segment, numbers, why)
        is_recent, path.last_visit = self.flushes - path.last_visit < RECENT, self.flushes
        self.flushes += 1
        plan = path.plan
        if why is LEARN:
            plan = None
        elif plan is None or not plan.serves(alive, numbers):
            plan = self._warm(path, segment, alive, numbers)
        if plan is None:
            segment.run_eagerly(alive)
            gain = 0 if is_recent and SAVED * segment.seconds > path.overhead else -path.overhead
            path.row.eager_operations += path.operations
            reason = (path.failure, "none") if path.failure else WARMING if is_recent else NEW_PATHS
            path.row.reason, path.row.cure = reason
            ledger.count_eager()
        else:
            plan.run(segment, alive, numbers)
            gain = SAVED * segment.seconds - path.overhead
            path.row.native_operations += path.operations
            ledger.native += path.operations
            if segment.update not in (None, segment.first):
                segment.update.new_paths = 0
        self.economy.add_work(segment.seconds, path.operations, gain)

    def _path_of(self, segment: Segment, numbers: Array, why: str) -> Path:
        key = tuple(segment.log)
        path = self.known.get(key)
        if path is None:
            if self.entries > MOST_ENTRIES:
                self._forget()
            path = self.known[key] = Path(segment, numbers)
            self.entries += len(key) + 10
            if segment.update is not None:
                segment.update.new_paths += 1
        path.visits += 1
        if path.visits & (path.visits - 1) == 0:  # finding the line is too slow for every visit
            path.row = ledger.row(user_line(), why)
        return path

    def _forget(self) -> None:
        compiled = [(key, path) for key, path in self.known.items() if path.plan is not None]
        compiled.sort(key=lambda pair: pair[1].last_visit)
        self.known, self.entries = dict(compiled[-MOST_COMPILED:]), 0

    def _warm(
        self, path: Path, segment: Segment, alive: dict[int, Any], numbers: Array
    ) -> Plan | None:
        """Note a visit that has no machine code, and make some if that now pays."""
        path.since = path.since if path.heat else self.economy.work
        path.heat += segment.seconds
        if len(numbers):
            path.varying |= numbers.view(np.int64) != path.numbers.view(np.int64)
        if path.failure or path.visits < FEWEST_VISITS or not self._pays(path):
            return None
        from .plan import Plan

        try:
            plan = Plan(segment, path.survivors | alive.keys(), path.varying, self)
            path.cost = plan.cost
            if not self._pays(path):
                return None
            self.economy.add_compilation(path.cost)
            plan.compile(path.heat)
        except Exception as error:  # NumPy can still do the work, as nothing has changed yet
            self.fail(path, error)
            return None
        path.survivors |= alive.keys()
        path.plan, path.heat = plan, 0
        return plan

    def _pays(self, path: Path) -> bool:
        return self.economy.pays(path.heat, path.cost, path.since)

    def fail(self, path: Any, error: Exception) -> None:
        path.failure = f"the compiler failed on it, with {error!r}"
        ledger.notes[f"NumPy runs a loop, as {path.failure}."] = None
