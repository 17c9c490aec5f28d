"""Turns a view into Graphviz's nodes, clusters and edges."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..layout.boxes import Box, Cluster
from ..layout.view import View
from ..reading.graph import Role
from .labels import Labeller
from .legend import legend
from .render import new_diagram
from .style import ALARM, ALARM_FILL, CLUSTER_FILLS, CLUSTER_LINE, LOOKS, REPEAT, gradient_color
from .text import shape_range, stack, tooltip
from .values import gradient_norms, most_telling

if TYPE_CHECKING:
    from graphviz import Digraph

ACROSS = 9  # a diagram of up to this many rows, and no clusters, runs from left to right


def picture(view: View, labeller: Labeller) -> Digraph:
    painter = _Painter(view, labeller)
    diagram = new_diagram(nodesep=0.22, ranksep=0.25 if painter.across else 0.16)
    diagram.attr(rankdir="LR" if painter.across else "TB")
    diagram.attr(label=stack(legend(view, labeller.graph), padding=3))
    painter.add_boxes(diagram, view.boxes, level=0)
    for tail, head, carried in view.arrows:
        painter.add_arrow(diagram, tail, head, carried)
    return diagram


class _Painter:
    def __init__(self, view: View, labeller: Labeller) -> None:
        self.view = view
        self.labeller = labeller
        self.ids = {box: f"n{number}" for number, box in enumerate(view.boxes)}
        self.tails, rows = view.tails(), view.rows()
        self.across = max(rows.values()) < ACROSS and not any(box.clusters for box in view.boxes)
        # The longest path is kept straight, for the eye to follow.
        self.spine: dict[Box, Box | None] = {}
        box: Box | None = max(rows, key=rows.__getitem__)
        while box is not None:
            tails = self.tails[box]
            self.spine[box] = max(
                tails, key=lambda b: (rows[b], b.role is Role.INPUT), default=None
            )
            box = self.spine[box]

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
            with diagram.subgraph(name=f"cluster_{level}_{self.ids[inside[0]]}") as subgraph:
                subgraph.attr(**self._cluster(cluster, level))
                self.add_boxes(subgraph, inside, level + 1)
        for box in boxes:
            if len(box.clusters) == level:
                diagram.node(self.ids[box], **self._node(box))

    def add_arrow(self, diagram: Digraph, tail: Box, head: Box, carried: bool) -> None:
        arrow, look = self.view.arrows[tail, head, carried], {}
        words = shape_range(arrow.shapes).replace("), (", ") \\n (")
        if tail is head or head.role is Role.JUNCTION:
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
        if words:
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

    def _cluster(self, cluster: Cluster, level: int) -> dict[str, str]:
        return {
            "label": stack(self.labeller.cluster(cluster), align="left"),
            "labelloc": "t",
            "labeljust": "l",
            "style": "filled,rounded",
            "color": REPEAT if cluster.times > 1 else CLUSTER_LINE,
            "penwidth": "1.4" if cluster.times > 1 else "0.8",
            "fillcolor": CLUSTER_FILLS[level % 2],
        }

    def _node(self, box: Box) -> dict[str, str]:
        shape, style, line, fill = LOOKS[box.role]
        if box.role is not Role.RESULT and (norms := gradient_norms(box.data)):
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
        label, tip = stack(self.labeller.box(box)), tooltip(self.labeller.tooltip(box))
        return {"label": label, "tooltip": tip, **look}
