"""A scene for each call of a module: what it ran itself, with its submodules closed.

A box has an item for each turn of the repeats around it, and an item that can be opened has a
scene. So the scenes form a tree, in which each step of the graph has one place.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

from ..layout.boxes import Box, Placer
from ..layout.fitting import is_tractable
from ..layout.folding import GENTLE, LOOSE, TIGHT, fold
from ..layout.view import Detail, View, connect
from ..pictures.labels import title_of
from ..reading.faults import Faults
from ..reading.focus import Excerpt, Excerpts
from ..reading.graph import Graph, Role
from .geometry import Layouts, Size
from .items import Describer, Item

FEW, MOST = 12, 100  # boxes: no need to fold harder; too many for one scene
PIECES = 12  # into which a scene of too many is cut


class Scenes:
    def __init__(self, graph: Graph, faults: Faults, direction: str) -> None:
        self.graph, self.faults = graph, faults
        self.excerpts, self.layouts = Excerpts(graph), Layouts(direction)
        self.describer = Describer(graph, faults, self.excerpts)
        self.items: list[Item] = []
        self.scenes: list[dict[str, Any]] = []

    def data(self) -> dict[str, Any]:
        """Item 0 is the whole graph."""
        everything = range(len(self.graph.steps))
        whole = self.describer.stretch(everything, Role.GAP, None)
        self.items.append(whole | {"name": "whole graph", "role": "graph", "facts": ""})
        self.items[0]["scene"] = self._scene(everything, 0, is_whole=True)
        return self.describer.tables() | {
            "items": self.items,
            "scenes": self.scenes,
            "layouts": self.layouts.made,
            "direction": self.layouts.direction,
            "remarks": self.graph.remarks,
            "faults": sorted(self.faults.values(), key=lambda words: "NaN" not in words),
        }

    def _scene(self, positions: range, level: int, is_whole: bool = False) -> int:
        """Of the steps at these positions, which share so many frames."""
        excerpt = self.excerpts.cut(dict.fromkeys(positions, level))
        if is_whole:
            excerpt.take_ends()
        view = _view(excerpt.graph)
        turns = [self._items(box, excerpt, positions.start, level) for box in view.boxes]
        order = {box: n for n, box in enumerate(view.boxes)}
        loops: dict[object, int] = {}  # boxes in one repeat step through its turns together
        boxes = [
            {"items": items, "loop": loops.setdefault((box.clusters or [box])[0], len(loops))}
            for box, items in zip(view.boxes, turns, strict=True)
        ]
        arrows = [
            [
                order[tail],
                order[head],
                _style(carried, x.detached and not x.attached, x.carries_nan),
            ]
            for (tail, head, carried), x in view.arrows.items()
        ]
        layout = self.layouts.of(view, [_size([self.items[i] for i in each]) for each in turns])
        self.scenes.append({"boxes": boxes, "arrows": arrows, "layout": layout})
        return len(self.scenes) - 1

    def _items(self, box: Box, excerpt: Excerpt, start: int, level: int) -> list[int]:
        made = []
        for turn, steps in enumerate(box.turns):
            positions = range(start + steps.start, start + steps.stop)
            frame = box.frames[turn] if box.frames else None
            made.append(item := self.describer.stretch(positions, box.role, frame))
            if box.role is Role.GAP:
                item["scene"] = self._scene(positions, level)
            elif frame and (len(steps) > 1 or len(excerpt.graph.steps[steps[0]].frames) > 1):
                item["scene"] = self._scene(positions, level + 1)
        for datum in () if box.turns else box.data:
            name = title_of(datum) if datum.names or datum.step is None else "output"
            if level and datum.names:  # within its module, `weight` says enough
                around = self.graph.steps[start].frames[level - 1]
                name = name.removeprefix(f"{self.graph.path(around)}.")
            made.append(self.describer.tensor(excerpt.original(datum), box.role, name))
        self.items += made
        return list(range(len(self.items) - len(made), len(self.items)))


def _view(graph: Graph) -> View:
    """The least folded that is short, or else the shortest, or else pieces that can be opened."""
    views = []
    for effort in GENTLE, TIGHT, LOOSE:
        placed = Placer(graph.steps, depth=0).boxes(fold(graph.steps, effort))
        boxes = list(itertools.islice(placed, MOST + 1))
        if len(boxes) <= MOST and is_tractable(view := connect(graph, boxes, Detail.TENSORS)):
            if len(boxes) <= (MOST // 3 if effort is TIGHT else FEW):
                return view
            views.append(view)
    return min(views, key=lambda view: len(view.boxes)) if views else _pieces(graph)


def _pieces(graph: Graph) -> View:
    """No cut goes through a module."""
    steps = graph.steps
    starts = [
        position
        for position, step in enumerate(steps)
        if not (position and step.frames and steps[position - 1].frames[:1] == step.frames[:1])
    ]
    if len(starts) == 1:
        return connect(graph, list(Placer(steps, 0).boxes(fold(steps, TIGHT))), Detail.INPUTS)
    cuts = [*starts[:: math.ceil(len(starts) / PIECES)], len(steps)]
    boxes = [Box(Role.GAP, (), [range(*ends)]) for ends in itertools.pairwise(cuts)]
    return connect(graph, boxes, Detail.TENSORS)


def _style(carried: bool, detached: bool, has_nan: bool) -> str:
    return " ".join(["carried"] * carried + ["detached"] * detached + ["nan"] * has_nan)


def _size(items: list[Item]) -> Size:
    """Room for the lines that `canvas.js` writes, in any turn. Rounded, so that layouts recur."""
    if not items:  # a junction
        return 6, 6
    is_step = items[0]["role"] in ("operation", "module", "left out")
    width, lines = 104.0 if is_step else 60.0, 0
    for item in items:
        title = 7.6 * _length(item.get("name", "")) + 6.8 * _length(item.get("kind", ""))
        title += 12 + 20 * ("scene" in item) + 44 * (len(items) > 1)
        small = [item.get("facts", ""), ", ".join(item.get("warnings", ()))]
        gradient = 185 if "weights" in item.get("gradient", "") else 70 * ("gradient" in item)
        cost = 120 * ("arithmetic" in item or "memory" in item)
        width = max(width, title, gradient, cost, *(5.8 * _length(each) for each in small))
        lines = max(lines, sum(map(bool, small)) + bool(gradient or cost))
    return 20 * math.ceil(min(width + 16, 460) / 20), 26 + 13 * lines + 13 * (len(items) > 1)


def _length(words: str) -> float:
    """In Latin letters, than which most others are wider."""
    return sum(1 if ord(character) < 0x2E80 else 1.8 for character in words)
