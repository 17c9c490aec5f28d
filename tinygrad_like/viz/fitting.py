"""Chooses how much to fold and how deep to go, so that a diagram can be read and laid out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator

from .folding import GENTLE, LOOSE, TIGHT, Effort, fold
from .graph import Graph, Role
from .view import Box, View, connect, place

SCREEN = 40  # boxes that can be read without scrolling far
MOST_BOXES = 400
MOST_BENDS = 6000  # Graphviz takes time for each row of boxes that an arrow passes
ENDS = 8  # the boxes that a summary keeps at its start and at its end


def fit(graph: Graph, depth: int | None, marked: Collection[int]) -> View:
    """The view at `depth`, or by default the deepest that fits. No summary hides a marked step."""
    fitter = _Fitter(graph)
    view = fitter.default() if depth is None else fitter.at(depth)
    return view or _summary(graph, place(graph, fitter.parts(LOOSE), depth or 1), marked)


class _Fitter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.parts = functools.cache(functools.partial(fold, graph.steps))
        self.deepest = max((len(step.frames) for step in graph.steps), default=0)

    def view(self, depth: int, effort: Effort, most: int, unrolled: int = 0) -> View | None:
        """None if it has more than `most` boxes, or would take Graphviz too long."""
        boxes = place(self.graph, self.parts(effort), depth, unrolled)
        if len(boxes) > most:
            return None
        view = connect(self.graph, boxes, shows_numbers=effort is GENTLE)
        return view if len(view.boxes) <= most and _bends(view) <= MOST_BENDS else None

    def on_screen(self, depth: int, *efforts: Effort) -> View | None:
        return next(filter(None, (self.view(depth, each, SCREEN) for each in efforts)), None)

    def large(self, depth: int) -> View | None:
        return self.view(depth, TIGHT, MOST_BOXES) or self.view(depth, LOOSE, MOST_BOXES)

    def default(self) -> View | None:
        # One box that says "Model" would fit any screen, and show nothing.
        outermost = [part for part in self.parts(TIGHT) if part.level == 0]
        first = int(any(2 * (part.stop - part.start) > len(self.graph.steps) for part in outermost))
        for efforts in (GENTLE, TIGHT), (LOOSE,):
            views = (self.on_screen(depth, *efforts) for depth in range(first, self.deepest + 1))
            if fitting := list(itertools.takewhile(bool, views)):
                return fitting[-1]
        return self.large(first)

    def at(self, depth: int) -> View | None:
        """Past the deepest module, what is left to open is the repeats."""
        if depth > self.deepest and (view := next(self._unrolled(depth), None)):
            return view
        return self.on_screen(depth, GENTLE, TIGHT, LOOSE) or self.large(depth)

    def _unrolled(self, depth: int) -> Iterator[View]:
        for turns in MOST_BOXES, 32, 8, 2, 1:
            for effort in GENTLE, TIGHT:
                if view := self.view(depth, effort, MOST_BOXES, turns):
                    yield view


def rows(view: View) -> dict[Box, int]:
    """About the row in which Graphviz will put each box: the longest path that leads to it."""
    row = dict.fromkeys(view.boxes, 0)
    for tail, head, carried in view.arrows:  # they were made in the order of their heads
        if not carried:
            row[head] = max(row[head], row[tail] + 1)
    return row


def _bends(view: View) -> int:
    row, near = rows(view), dict[Box, int]()
    for tail, head, _ in view.arrows:
        if not tail.turns:  # a source sinks to its first user
            near[tail] = min(near.get(tail, row[head]), row[head])
    row.update(near)
    return sum(1 + abs(row[head] - row[tail]) for tail, head, _ in view.arrows)


def _summary(graph: Graph, boxes: list[Box], marked: Collection[int]) -> View:
    """Keep both ends and the marked steps with their neighbours; the rest become gaps."""
    kept = {*range(ENDS), *range(len(boxes) - ENDS, len(boxes))}
    for number, box in enumerate(boxes):
        if any(position in marked for position in box.positions()):
            kept.update((number - 1, number, number + 1))
    shown, left_out = [], 0
    for keep, stretch in itertools.groupby(enumerate(boxes), lambda pair: pair[0] in kept):
        members = [box for _, box in stretch]
        if keep:
            shown += members
            continue
        turns = [turn for box in members for turn in box.turns]
        around = [c for c in members[0].clusters if c in members[-1].clusters]
        shown.append(Box(Role.GAP, tuple(around), turns))
        left_out += sum(map(len, turns))
    if left_out:
        graph.remarks.append(
            f"Too large to lay out: {left_out:,} of {len(graph.steps):,} operations are left out."
        )
    return connect(graph, shown, shows_numbers=False)
