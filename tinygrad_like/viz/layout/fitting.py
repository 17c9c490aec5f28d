"""Chooses how much to fold and how deep to go, so that a diagram can be read and laid out."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Collection, Iterator
from typing import Any

from ..reading.graph import Graph, Role
from .boxes import Box, Placer
from .folding import GENTLE, LOOSE, TIGHT, Effort, fold
from .view import Detail, View, connect

SCREEN = 40  # boxes that can be read without scrolling far
TALL, VERY_TALL = 20, 30  # in rows of boxes
MOST_BOXES = 400
MOST_BENDS = 2000  # Graphviz takes time for each row of boxes that an arrow passes
ENDS = 8  # the boxes that a summary keeps at its start and at its end


def fit(graph: Graph, depth: int | None, marked: Collection[int]) -> View:
    """The view at `depth`, or by default the deepest that fits. No summary hides a marked step."""
    fitter = _Fitter(graph)
    view = fitter.default() if depth is None else fitter.at(depth)
    if view is not None:
        return view
    placer = Placer(graph.steps, depth or 1, opens_layers=False)
    return _summary(graph, list(placer.boxes(fitter.parts(LOOSE))), marked)


class _Fitter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.parts = functools.cache(functools.partial(fold, graph.steps))
        self.deepest = max((len(step.frames) for step in graph.steps), default=0)

    def view(
        self, depth: int, effort: Effort, detail: Detail, most: int, **how: Any
    ) -> View | None:
        """None if it has more than `most` boxes, or would take Graphviz too long."""
        placer = Placer(self.graph.steps, depth, **how)
        boxes = list(itertools.islice(placer.boxes(self.parts(effort)), most + 1))
        if len(boxes) > most:
            return None
        view = connect(self.graph, boxes, detail)
        return view if len(view.boxes) <= most and is_tractable(view) else None

    def on_screen(self, depth: int, *, opens_layers: bool = True) -> View | None:
        """The least folded view that fits."""
        for effort, detail, tallest in (
            (GENTLE, Detail.ALL, TALL),
            (TIGHT, Detail.TENSORS, VERY_TALL),
        ):
            view = self.view(depth, effort, detail, SCREEN, opens_layers=opens_layers)
            if view and max(view.rows().values()) < tallest:
                return view
        return None

    def crowded(self, depth: int, details: list[Detail], limit: int, **how: Any) -> View | None:
        """Fold as hard as it takes to fit a screen, or else to be laid out at all."""
        tries = [*((SCREEN, detail) for detail in details), (limit, details[-1])]
        views = (
            self.view(depth, effort, detail, most, **how)
            for most, detail in tries
            for effort in (TIGHT, LOOSE)
        )
        return next(filter(None, views), None)

    def default(self) -> View | None:
        # One box that says "Model" would fit any screen, and show nothing.
        calls = collections.Counter(step.frames[0] for step in self.graph.steps if step.frames)
        first = int(2 * max(calls.values(), default=0) > len(self.graph.steps))
        whole = self.on_screen(self.deepest)
        if whole and max(whole.rows().values()) < TALL:
            return whole
        views = (self.on_screen(d, opens_layers=False) for d in range(first, self.deepest + 1))
        if fitting := list(itertools.takewhile(bool, views)):
            return fitting[-1]
        return whole or self.crowded(
            first, [Detail.TENSORS, Detail.INPUTS], MOST_BOXES // 2, opens_layers=False
        )

    def at(self, depth: int) -> View | None:
        """Past the deepest module, what is left to open is the repeats."""
        if depth > self.deepest and (view := next(self._unrolled(depth), None)):
            return view
        return self.on_screen(depth) or self.crowded(depth, [Detail.TENSORS], MOST_BOXES)

    def _unrolled(self, depth: int) -> Iterator[View]:
        for turns in MOST_BOXES, 32, 8, 2, 1:
            for effort, detail in (GENTLE, Detail.ALL), (TIGHT, Detail.TENSORS):
                if view := self.view(depth, effort, detail, MOST_BOXES, unrolled=turns):
                    yield view


def is_tractable(view: View) -> bool:
    """Whether Graphviz will lay it out soon."""
    row, near = view.rows(), dict[Box, int]()
    for tail, head, _ in view.arrows:
        if not tail.turns:  # a source sinks to its first user
            near[tail] = min(near.get(tail, row[head]), row[head])
    row.update(near)
    return sum(1 + abs(row[head] - row[tail]) for tail, head, _ in view.arrows) <= MOST_BENDS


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
    return connect(graph, shown, Detail.TENSORS)
