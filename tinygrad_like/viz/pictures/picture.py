"""Turns a view into Graphviz's nodes, clusters and edges."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING

from ...core.dtypes import Shape
from ..layout.boxes import Box, Cluster
from ..layout.view import View
from ..reading.graph import Role
from .labels import Labeller
from .legend import legend
from .render import new_diagram
from .style import (
    ALARM,
    ALARM_FILL,
    CLUSTER_FILLS,
    CLUSTER_LINE,
    INK,
    LOOKS,
    REPEAT,
    gradient_color,
)
from .text import GAP, cell, minor, shape_range, stack, table, text, tooltip
from .titles import Room, with_clear_titles
from .values import most_telling

if TYPE_CHECKING:
    from graphviz import Digraph

ACROSS = 9  # a diagram of up to this many rows, and no clusters, runs from left to right
TALL, WIDE = (
    15,
    4,
)  # past so many rows a box has its lines side by side, unless a row has more steps
TIDIED = 150  # the most boxes of a picture that is laid out several times, for its titles' sake


def picture(view: View, labeller: Labeller, direction: str | None) -> Digraph:
    painter = _Painter(view, labeller, direction)
    has_titles = any(box.clusters for box in view.boxes)
    if has_titles and len(view.boxes) <= TIDIED:
        return with_clear_titles(painter.paint)
    return painter.paint({})


class _Painter:
    def __init__(self, view: View, labeller: Labeller, direction: str | None) -> None:
        self.view = view
        self.labeller = labeller
        self.ids = {box: f"n{number}" for number, box in enumerate(view.boxes)}
        self.tails, rows = view.tails(), view.rows()
        is_short = max(rows.values()) < ACROSS and not any(box.clusters for box in view.boxes)
        self.across = direction == "LR" if direction else is_short
        widths = collections.Counter(row for box, row in rows.items() if box.turns)
        is_narrow = max(widths.values(), default=0) <= WIDE
        self.is_flat = not self.across and max(rows.values()) >= TALL and is_narrow
        self.shapes: dict[Box, list[Shape]] = collections.defaultdict(list)  # that each box gives
        for (tail, _, _), arrow in view.arrows.items():
            self.shapes[tail] += arrow.shapes
        self.rooms: dict[str, Room] = {}
        self.spine = view.spine()

    def paint(self, rooms: dict[str, Room]) -> Digraph:
        self.rooms, view = rooms, self.view
        diagram = new_diagram(
            nodesep=0.22, ranksep=0.25 if self.across else 0.15 if self.is_flat else 0.16
        )
        diagram.attr(rankdir="LR" if self.across else "TB")
        diagram.attr(label=stack(legend(view, self.labeller), padding=3))
        self.add_boxes(diagram, view.boxes, level=0)
        for tail, head, carried in view.arrows:
            self.add_arrow(diagram, tail, head, carried)
        return diagram

    def add_boxes(self, diagram: Digraph, boxes: list[Box], level: int) -> None:
        """Add boxes that share their first `level` clusters.

        Clusters come first: then parameters tend to land on the left, under their module's title,
        and the arrow that enters the module does not cross it.
        """
        members: dict[Cluster, list[Box]] = {}
        for box in boxes:
            if len(box.clusters) > level:
                members.setdefault(box.clusters[level], []).append(box)
        for cluster, inside in members.items():
            name = f"cluster_{level}_{self.ids[inside[0]]}"
            with diagram.subgraph(name=name) as subgraph:
                subgraph.attr(**self._cluster(cluster, level, self.rooms.get(name)))
                self.add_boxes(subgraph, inside, level + 1)
        for box in boxes:
            if len(box.clusters) == level:
                diagram.node(self.ids[box], **self._node(box))

    def add_arrow(self, diagram: Digraph, tail: Box, head: Box, carried: bool) -> None:
        if tail is head and self.is_flat:  # the loop would run all along the box, so words tell
            return
        arrow, look = self.view.arrows[tail, head, carried], {}
        words = shape_range(arrow.shapes).replace("), (", ") \\n (")
        if tail is head or head.role is Role.JUNCTION or self.is_flat:
            words = ""
        if arrow.detached and arrow.attached:
            words = f"{words} partly detached".strip()
        elif arrow.detached:
            words, look["style"] = f"{words} detached".strip(), "dotted"
        if carried:
            look |= {"style": "dashed", "color": REPEAT}
        else:
            look |= self._placement(tail, head)
        if arrow.carries_nan:
            look |= {"color": ALARM, "penwidth": "1.4"}
        if words and self.is_flat:  # a plain label would take a row of its own
            look["xlabel"] = words
        elif words:
            look["label"] = f" {words} " + "\\n " * self.across  # or the line would cross it out
        if carried and self.view.boxes.index(head) < self.view.boxes.index(tail):
            # Graphviz routes an arrow against the flow best as one with it, pointing backwards.
            tail, head, look["dir"] = head, tail, "back"
        diagram.edge(self.ids[tail], self.ids[head], **look)

    def _placement(self, tail: Box, head: Box) -> dict[str, str]:
        look = {"arrowhead": "none"} if head.role is Role.JUNCTION else {}
        if self.spine.get(head) is tail:
            look["weight"] = "20"
        # A source sits a row above its user. If the tail is in other clusters, they need that row.
        if tail.turns or tail.role is Role.INPUT:
            sources = [each for each in self.tails[head] if not each.turns and each is not tail]
            if any(
                each.clusters != tail.clusters for each in sources if tail.turns or each.clusters
            ):
                look["minlen"] = "2"
        return look

    def _cluster(self, cluster: Cluster, level: int, room: Room | None) -> dict[str, str]:
        title = stack(self.labeller.cluster(cluster), align="left")
        if room is not None:
            before, after = (cell("", width=each) for each in room[:2])
            title = f"<{table([[before, cell(title[1:-1]), after]])}>"
        return {
            "label": title,
            "labelloc": "b" if room and room.is_below else "t",
            "labeljust": "l",
            "style": "filled,rounded",
            "color": REPEAT if cluster.times > 1 else CLUSTER_LINE,
            "penwidth": "1.4" if cluster.times > 1 else "0.8",
            "fillcolor": CLUSTER_FILLS[level % 2],
        }

    def _node(self, box: Box) -> dict[str, str]:
        shape, style, line, fill = LOOKS[box.role]
        if norms := self.labeller.norms(box):
            fill = gradient_color(most_telling(norms), fill)
        look = {"shape": shape, "style": style, "color": line, "fillcolor": fill}
        if box in self.spine:
            look["group"] = "spine"
        if box.role is Role.JUNCTION:
            return look | {"label": "", "width": "0.08", "tooltip": "the state between turns"}
        if any(self.labeller.warnings(box)):
            look |= {"color": ALARM, "fillcolor": ALARM_FILL, "penwidth": "2.4"}
        if shape in ("ellipse", "hexagon", "octagon"):  # these leave room of their own
            look["margin"] = "0.02,0.01"
        if shape == "box3d":  # its top takes some of the room
            look["margin"] = "0.14,0.08"
        lines, tip = self.labeller.box(box), tooltip(self.labeller.tooltip(box))
        if self.is_flat:
            look["margin"] = "0.12,0.05" if shape == "box3d" else look.get("margin", "0.1,0.02")
            lines = [self._in_one_line(box, lines)]
        return {"label": stack(lines), "tooltip": tip, **look}

    def _in_one_line(self, box: Box, lines: list[str]) -> str:
        """With the shapes too, for which there is no room between the rows."""
        if shapes := shape_range(list(dict.fromkeys(self.shapes[box]))):
            lines = [*lines, minor(f"→ {shapes}" if box.turns else shapes, INK)]
        if (box, box, True) in self.view.arrows:
            lines = [*lines, text("- - ", color=REPEAT, bold=True) + minor("to its next turn")]
        return table([[cell(each) for line in lines for each in (GAP, line)][1:]])
