"""Turns a view into Graphviz's nodes, clusters and edges, with a legend."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .fitting import rows
from .graph import Role
from .labels import Labeller, gradient_norms
from .render import new_diagram
from .style import (
    ALARM,
    ALARM_FILL,
    CLUSTER_FILLS,
    LOOKS,
    REPEAT,
    extremity,
    gradient_color,
)
from .summary import has_nan
from .text import cell, minor, span, stack, swatch, table, text, tooltip
from .view import Arrow, Box, Cluster, View

if TYPE_CHECKING:
    from graphviz import Digraph

ACROSS = 8  # a diagram of up to this many rows runs from left to right


def picture(view: View, labeller: Labeller) -> Digraph:
    across = max(rows(view).values()) < ACROSS
    diagram = new_diagram(rankdir="LR" if across else "TB", ranksep=0.22, nodesep=0.25)
    diagram.attr(label=stack(_legend(view, labeller), padding=3))
    painter = _Painter(view, labeller)
    painter.add_boxes(diagram, view.boxes, level=0)
    for (tail, head, carried), arrow in view.arrows.items():
        diagram.edge(painter.ids[tail], painter.ids[head], **_edge(arrow, carried))
    return diagram


class _Painter:
    def __init__(self, view: View, labeller: Labeller) -> None:
        self.labeller = labeller
        self.ids = {box: f"n{number}" for number, box in enumerate(view.boxes)}

    def add_boxes(self, diagram: Digraph, boxes: list[Box], level: int) -> None:
        """Add boxes that share their first `level` clusters."""
        members: dict[Cluster, list[Box]] = {}
        for box in boxes:
            if len(box.clusters) > level:
                members.setdefault(box.clusters[level], []).append(box)
            else:
                diagram.node(self.ids[box], **self._node(box))
        for cluster, inside in members.items():
            with diagram.subgraph(name=f"cluster_{level}_{self.ids[inside[0]]}") as subgraph:
                subgraph.attr(**self._cluster(cluster, level))
                self.add_boxes(subgraph, inside, level + 1)

    def _cluster(self, cluster: Cluster, level: int) -> dict[str, str]:
        return {
            "label": stack([self.labeller.cluster(cluster)]),
            "labelloc": "t",
            "labeljust": "l",
            "style": "filled,rounded",
            "color": REPEAT if cluster.times > 1 else "#c3cbd4",
            "penwidth": "1.4" if cluster.times > 1 else "0.8",
            "fillcolor": CLUSTER_FILLS[level % 2],
        }

    def _node(self, box: Box) -> dict[str, str]:
        shape, style, line, fill = LOOKS[box.role]
        if box.role is not Role.RESULT and (norms := gradient_norms(box.data)):
            fill = gradient_color(max(norms, key=extremity))
        attributes = {"shape": shape, "style": style, "color": line, "fillcolor": fill}
        if any(self.labeller.warnings(box)):
            attributes |= {"color": ALARM, "fillcolor": ALARM_FILL, "penwidth": "2.4"}
        if shape in ("ellipse", "hexagon", "octagon"):  # these leave room of their own
            attributes["margin"] = "0.02,0.01"
        label, tip = stack(self.labeller.box(box)), tooltip(self.labeller.tooltip(box))
        return {"label": label, "tooltip": tip, **attributes}


def _carries_nan(arrow: Arrow) -> bool:
    return any(has_nan(datum.value) for datum in arrow.data)


def _edge(arrow: Arrow, carried: bool) -> dict[str, str]:
    words = span((str(shape) for shape in arrow.shapes if shape), 1)
    attributes = {}
    if arrow.detached:
        words, attributes["style"] = f"{words} detached".strip(), "dotted"
    if carried:
        attributes |= {"style": "dashed", "color": REPEAT, "constraint": "false"}
    if _carries_nan(arrow):
        attributes |= {"color": ALARM, "penwidth": "1.4"}
    return attributes | ({"label": f" {words} "} if words else {})


def _legend(view: View, labeller: Labeller) -> Iterator[str]:
    """Lines that explain what this diagram uses, and nothing else."""
    roles = {box.role for box in view.boxes} - {Role.GAP}
    keys = [
        [swatch(look.fill, look.line), cell(minor(f" {role.value}   "))]
        for role, look in LOOKS.items()
        if role in roles
    ]
    yield text(" ", size=4)
    yield table([[each for key in keys for each in key]])
    marks = []
    if any(carried for _, _, carried in view.arrows):
        marks.append(text("- - ", color=REPEAT, bold=True) + minor("to a later turn   "))
    if any(map(_carries_nan, view.arrows.values())):
        marks.append(text("— ", color=ALARM, bold=True) + minor("carries NaN   "))
    norms = [norm for box in view.boxes for norm in gradient_norms(box.data)]
    if extras := [*map(cell, marks), *_scale([norm for norm in norms if 0 < norm < math.inf])]:
        yield table([extras], padding=2)
    yield from (minor(remark) for remark in labeller.graph.remarks)


def _scale(norms: list[float]) -> list[str]:
    """The colours of gradients, over the decades that occur."""
    if not norms:
        return []
    low, high = round(math.log10(min(norms))), round(math.log10(max(norms)))
    decades = range(low, high + 1, math.ceil((high - low + 1) / 7))
    sizes = [f"{10.0**each:g}" if -3 < each < 4 else f"1e{each}" for each in decades]
    shades = [
        cell(minor(f" {each} ", "black"), bgcolor=gradient_color(float(each))) for each in sizes
    ]
    return [cell(minor("|grad| ")), *shades]
