"""Paths that make the same calls at other sizes, and the padded programs that they share."""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.tensor import Tensor
from .economy import HOPE, HOPE_FOR_WORK, LOADING, Warmth
from .segment import Late, Segment

if TYPE_CHECKING:
    from ..graph import Graph
    from ..runtime.program import Program
    from ..stretching.route import Route
    from .trie import Place

FEWEST_MEMBERS = 4  # fewer are better served by a program each
VISITS_ALONE = 6  # before one of so many gets its own program: two in a row may be chance
SAMPLES = 3  # graphs that show which sizes change
MOST_FREE = 3  # sizes of a route that each go their own way, and need one more sample
MOST_BYTES = 1 << 24  # of constants, beyond which only a main loop among them is traced
UNPROVEN, PER_RETURN = 6, 8  # members that are traced: in any case, and for each that came again
MOST_REFUSALS = 3  # graphs that could not be padded, beyond as many as could


def leaves_graph(end: Place, alive: dict[int, Tensor]) -> bool:
    """Whether a backward pass may still come to the results of a log."""
    return not end.backward_passes and any(x._slot.kind.history for x in alive.values())


class Bucket(Warmth):
    """The graphs that are equal once they are padded."""

    program: Program | None = None


class Family(Warmth):
    """Its `members` are the paths that have come, and its heat is theirs."""

    members = refusals = changes = meetings = continued = 0
    returned = 0  # the members that have come more than once
    wasted = 0.0  # the seconds that deferring them has lost, less those that it has gained
    constant_bytes = 0  # in their graphs, such as a mask for each length
    last_visitor = 0  # the id of a path
    step = turns = 0  # the backward passes before its latest visit, and its visits since those
    is_mixed = False  # whether its members take turns, as opposed to one coming after another
    is_hot = has_had_route = False
    route: Route | None = None  # which serves sizes that have no path
    late: tuple[Any, dict[int, Any]] = (lambda: None), {}  # of the last run, weakly

    def __init__(self, cost: float, numbers: list[float]) -> None:
        super().__init__(cost)
        self.numbers, self.varying = np.array(numbers, float), np.zeros(len(numbers), bool)
        self.samples: defaultdict[object, list[Graph]] = defaultdict(list)  # by structure
        self.ends: list[Place] = []  # of the latest members; it has had so many `changes`
        self.passes_then: deque[int] = deque(maxlen=FEWEST_MEMBERS)  # the backward ones before each
        self.elders: list[Place] = []  # of earlier routes: see `stretching/forks.py`
        self.buckets: dict[str, Bucket] = {}  # by the fingerprint of the padded graph

    @property
    def wants_padding(self) -> bool:
        """Each member has to be traced, which is in vain if they hardly ever come again."""
        is_ready = self.is_hot and self.is_mixed and self.route is None
        do_return = self.members <= UNPROVEN + PER_RETURN * self.returned
        return is_ready and do_return and self.refusals < MOST_REFUSALS

    @property
    def is_in_vain(self) -> bool:
        """Many small members may each come back for a while, and none often enough."""
        return self.wasted > HOPE * self.cost + LOADING + HOPE_FOR_WORK * self.heat

    @property
    def is_full(self) -> bool:
        return self.members >= FEWEST_MEMBERS and self.constant_bytes > MOST_BYTES

    def hand_over_late(self, segment: Segment) -> None:
        """Compute the last run's gradients if they are still held, as each holds a whole block."""
        (make, lazies), self.late = self.late, (weakref.ref(segment.late), segment.lazies)
        for reference in lazies.values() if make() is not None else ():
            if (tensor := reference()) is not None and type(tensor._slot) is Late:
                tensor._slot.realize(tensor)

    def see_numbers(self, numbers: list[float]) -> None:
        """A number that one member has seen change is an input for all."""
        if numbers:
            self.varying |= np.array(numbers, float).view(np.int64) != self.numbers.view(np.int64)
