"""A graph that could be compiled, and the choice of when, and of whether to pad it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..cost import compile_cost, kinds_in, padding_cost
from ..graph import Graph
from ..ledger import UNPADDED, ledger
from ..padding.axes import Unpaddable, structure
from ..padding.program import Padded
from ..runtime.jobs import started
from ..runtime.program import Program
from ..runtime.saved import fingerprint
from ..runtime.stepper import stepper
from .economy import PADDING, Warmth
from .families import FEWEST_MEMBERS, MOST_REFUSALS, SAMPLES, VISITS_ALONE, Bucket, Family

if TYPE_CHECKING:
    from .paths import Paths


class Draft:
    """Its `program` is its own, or a padded one that it borrows from its family.

    `warmth` is that of the path or the backward pass which the graph computes.
    """

    program: Program | Padded | None = None
    padded: Padded | None = None
    samples: list[Graph] | None = None  # the family's, until they have been used

    def __init__(
        self,
        graph: Graph,
        warmth: Warmth,
        family: Family,
        paths: Paths,
        for_background: bool = False,
    ) -> None:
        self.for_background = for_background
        self.graph, self.warmth, self.family, self.paths = graph, warmth, family, paths
        self.is_offered, warmth.cost = False, compile_cost(graph, paths.economy.kinds)
        family.constant_bytes += graph.constant_bytes

    def warm(self, seconds: float) -> None:
        """NumPy is about to spend so long on it, unless there is a `program` afterwards."""
        if self.family.wants_padding and self.warmth.may_borrow:
            self._borrow(seconds)
        waits = self.family.members >= FEWEST_MEMBERS and self.warmth.visits < VISITS_ALONE
        if self.program is None and not waits and self.paths.pays(self.warmth):
            self.program = self._compiled(self.graph, self.warmth.cost)
        if self.program is not None:
            self.warmth.heat = 0

    def still_serves(self, seconds: float) -> bool:
        """Padding wastes some time, so a graph that keeps coming is drafted again, to go without.

        A draft never changes its program, as backward passes rely on how that lays out its arrays.
        """
        if self.padded is not None and self.program is self.padded:
            self.warmth.add(PADDING * seconds, self.paths.economy)
            self.warmth.may_borrow = not self.paths.pays(self.warmth)
            return self.warmth.may_borrow
        return self.program is not None

    def _borrow(self, seconds: float) -> None:
        if not self.is_offered:
            self.is_offered, self.samples = True, self.family.samples[structure(self.graph)]
            self.samples += [self.graph] * (len(self.samples) < SAMPLES)
            self.paths.economy.add_compilation(seconds + padding_cost(self.graph))
        if self.samples is not None and len(self.samples) == SAMPLES:
            self._pad(self.samples)
            seconds = self.warmth.heat  # all so far, or this size alone would seem the hotter
        if self.padded is not None:
            bucket = self.bucket
            bucket.visits += 1
            bucket.add(seconds, self.paths.economy)
            bucket.since = min(bucket.since, self.warmth.since)
            if bucket.program is None and self.paths.pays(bucket):
                bucket.program = self._compiled(self.padded.graph, bucket.cost)
            if bucket.program is not None:
                self.program = self.padded.adopt(bucket.program)

    def _compiled(self, graph: Graph, cost: float) -> Program:
        return program_for(graph, cost, self.paths, self.for_background)

    def _pad(self, samples: list[Graph]) -> None:
        family, self.samples = self.family, None
        try:
            padded = Padded(self.graph, samples)
        except Unpaddable as obstacle:
            family.refusals += 1
            if family.refusals >= MOST_REFUSALS:
                self.paths.economy.can_pad = False
                ledger.notes[UNPADDED.format(obstacle)] = None
            return
        if name := fingerprint(padded.graph, None):
            family.refusals -= 1
            family.constant_bytes += sum(array.nbytes for array in padded.extras)
            self.padded = padded
            self.bucket = family.buckets.setdefault(name, Bucket(self.warmth.cost))


def program_for(graph: Graph, cost: float, paths: Paths, for_background: bool) -> Program:
    """Beside a thread's first program, another thread compiles the code that shortcuts need."""
    paths.economy.add_compilation(cost)
    paths.economy.kinds |= kinds_in(graph)
    wait = stepper if paths.has_program else started(stepper)
    try:
        program, paths.has_program = Program(graph, paths.arenas, for_background), True
    finally:
        wait()  # or a fork might find LLVM's lock held
    return program
