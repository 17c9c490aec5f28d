"""Keeps the titles of clusters clear of arrows, which Graphviz routes as if they were not there.

A picture is laid out, and a title that an arrow or its label crosses moves along the top of its
frame to a free stretch. That changes nothing else. If there is none, the frame is widened, and the
picture is laid out again. The last resort is the bottom of the frame.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .style import SMALL

if TYPE_CHECKING:
    from graphviz import Digraph

ROUNDS, WIDENINGS = 10, 2
CLEARANCE, BORDER = 4, 8  # points between a title and an arrow, and between it and its frame
_ALONG = np.linspace(0, 1, 33)[:, None]
_BEZIER = np.hstack([c * _ALONG**i * (1 - _ALONG) ** (3 - i) for i, c in enumerate((1, 3, 3, 1))])

Rectangle = tuple[float, float, float, float]  # left, bottom, right, top


class Room(NamedTuple):
    """The blank points on either side of a title."""

    before: int = 0
    after: int = 0
    widenings: int = 0
    is_below: bool = False


def with_clear_titles(paint: Callable[[dict[str, Room]], Digraph]) -> Digraph:
    """`paint` makes the picture with this room for the clusters of these names."""
    rooms: dict[str, Room] = {}
    tried: list[tuple[int, Digraph]] = []  # each with the number of titles that are crossed
    for _ in range(ROUNDS):
        diagram = paint(rooms)
        try:
            layout = json.loads(diagram.pipe("json0"))
        except RuntimeError:  # there is no Graphviz, and a .dot file needs none
            return diagram
        obstacles = np.array([*_obstacles(layout)]).reshape(-1, 4)
        clusters = [each for each in layout["objects"] if "lp" in each]
        moves = {c["name"]: _move(c, rooms.get(c["name"], Room()), obstacles) for c in clusters}
        if not any(moves.values()):
            return diagram
        tried.append((sum(map(bool, moves.values())), diagram))
        rooms |= {name: room for name, room in moves.items() if room}
    return min(tried, key=lambda pair: pair[0])[1]


def numbers(words: str) -> list[float]:
    return [float(each) for each in words.split(",")]


def _obstacles(layout: dict[str, Any]) -> Iterator[Rectangle]:
    for edge in layout.get("edges", ()):
        points = edge.get("pos", "").split()
        knots = np.array([numbers(each) for each in points if each[0] not in "se"])
        for start in range(0, len(knots) - 3, 3):
            for (x, y), (u, v) in itertools.pairwise((_BEZIER @ knots[start : start + 4]).tolist()):
                yield min(x, u), min(y, v), max(x, u), max(y, v)
        if place := edge.get("lp") or edge.get("xlp"):
            (x, y), lines = numbers(place), (edge.get("label") or edge["xlabel"]).split("\\n")
            across, up = max(map(len, lines)) * SMALL * 0.24, len(lines) * SMALL * 0.5
            yield x - across, y - up, x + across, y + up


def _move(cluster: dict[str, Any], room: Room, obstacles: Any) -> Room | None:
    """Other room for a title, or None if it is clear."""
    left, _, right, _ = numbers(cluster["bb"])
    (x, y), whole = numbers(cluster["lp"]), 72 * float(cluster["lwidth"])
    width, half = whole - room.before - room.after, 36 * float(cluster["lheight"])
    start, stop = x - whole / 2, right - BORDER
    _, bottoms, _, tops = obstacles.T
    near = obstacles[(bottoms < y + half) & (tops > y - half)].tolist()
    taken = sorted((a - CLEARANCE, b + CLEARANCE) for a, _, b, _ in near if left < b and a < right)
    now = start + room.before
    if not any(a + 2 < now + width and now < b - 2 for a, b in taken):
        return None
    place, widest = start, 0.0
    for a, b in [*taken, (stop, stop)]:
        if min(a, stop) - place >= width:
            before = int(place - start)
            return room._replace(before=before, after=max(0, room.before + room.after - before))
        place, widest = max(place, b), max(widest, min(a, stop) - place)
    if room.widenings == WIDENINGS and not room.is_below:
        return Room(is_below=True)
    return Room(0, int(stop - start - widest) + CLEARANCE, room.widenings + 1, room.is_below)
