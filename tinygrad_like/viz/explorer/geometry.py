"""Lays out a scene. Graphviz gets only the sizes of the boxes, and the page draws them."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from ..layout.boxes import Box, Cluster
from ..layout.view import Arrow, View
from ..pictures.render import new_diagram
from ..pictures.text import shape_range
from ..pictures.titles import numbers
from ..reading.graph import Role

if TYPE_CHECKING:
    from graphviz import Digraph

Size = tuple[int, int]  # in points


class Layouts:
    """`made` has the different ones, in points from the top left."""

    def __init__(self, direction: str) -> None:
        self.direction = direction
        self.made: list[dict[str, Any]] = []
        self.known: dict[str, int] = {}  # by their DOT source

    def of(self, view: View, sizes: list[Size]) -> int:
        diagram = self._diagram(view, sizes)
        if (source := diagram.source) not in self.known:
            self.known[source] = len(self.made)
            self.made.append(_geometry(json.loads(diagram.pipe("json0"))))
        return self.known[source]

    def _diagram(self, view: View, sizes: list[Size]) -> Digraph:
        diagram = new_diagram(nodesep=0.25, ranksep=0.2, rankdir=self.direction)
        diagram.node_attr.update(shape="box", fixedsize="true", label="")
        order, spine = {box: n for n, box in enumerate(view.boxes)}, view.spine()
        for box, (width, height) in zip(view.boxes, sizes, strict=True):
            group = {"group": "spine"} if box in spine else {}
            diagram.node(str(order[box]), width=f"{width / 72}", height=f"{height / 72}", **group)
        _add_clusters(diagram, view.boxes, order, 0)
        for n, ((tail, head, carried), arrow) in enumerate(view.arrows.items()):
            look = {"id": str(n), "weight": "20" if spine.get(head) is tail else "1"}
            if words := _words(arrow, tail, head):
                look["label"] = f" {words} " + "\\n " * (self.direction == "LR")
            if carried and order[head] < order[tail]:
                tail, head, look["dir"] = head, tail, "back"
            diagram.edge(str(order[tail]), str(order[head]), **look)
        return diagram


def _words(arrow: Arrow, tail: Box, head: Box) -> str:
    words = "" if tail is head or head.role is Role.JUNCTION else shape_range(arrow.shapes)
    if arrow.detached:
        words += " partly detached" if arrow.attached else " detached"
    return words.strip()


def _add_clusters(diagram: Digraph, boxes: list[Box], order: dict[Box, int], level: int) -> None:
    members: dict[Cluster, list[Box]] = {}
    for box in boxes:
        if len(box.clusters) > level:
            members.setdefault(box.clusters[level], []).append(box)
    for inside in members.values():
        with diagram.subgraph(name=f"cluster_{level}_{order[inside[0]]}") as subgraph:
            for box in inside:
                subgraph.node(str(order[box]))
            _add_clusters(subgraph, inside, order, level + 1)


def _geometry(layout: dict[str, Any]) -> dict[str, Any]:
    _, _, width, height = numbers(layout["bb"])

    def point(words: str) -> list[float]:
        x, y = numbers(words)
        return [round(x, 1), round(height - y, 1)]

    nodes = sorted((x for x in layout["objects"] if "pos" in x), key=lambda x: int(x["name"]))
    frames = (numbers(each["bb"]) for each in layout["objects"] if "pos" not in each)
    arrows = []
    for edge in sorted(layout.get("edges", ()), key=lambda edge: int(edge["id"])):
        tip, *knots = edge["pos"].split()  # as in "e,27,36 27,71 ...", with "s" if it points back
        curve = [point(knot) for knot in (knots[::-1] if tip[0] == "s" else knots)]
        label = (
            [edge["label"].removesuffix("\\n ").strip(), *point(edge["lp"])]
            if "lp" in edge
            else None
        )
        arrows.append({"curve": curve, "tip": point(tip[2:]), "label": label})
    return {
        "size": [width, height],
        "boxes": [
            [*point(x["pos"]), *(round(72 * float(x[side])) for side in ("width", "height"))]
            for x in nodes
        ],
        "frames": [[a, height - d, c - a, d - b] for a, b, c, d in frames],
        "arrows": arrows,
    }
