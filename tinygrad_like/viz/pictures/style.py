"""The shapes, colours and fonts that all diagrams share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..reading.graph import Role

FONT = "Helvetica,Arial,sans-serif"
SIZE, SMALL = 12, 9.5
INK, MUTED, LINE = "#1f2933", "#56626e", "#8793a0"
ALARM, ALARM_FILL = "#c8102e", "#fbc9cf"
REPEAT = "#1d5fa8"
CLUSTER_LINE, CLUSTER_FILLS = "#c3cbd4", ("#f8f9fb", "#eff2f6")


class Look(NamedTuple):
    shape: str
    style: str
    line: str
    fill: str


LOOKS = {
    Role.INPUT: Look("ellipse", "filled", "#2e8555", "#dff3e6"),
    Role.PARAMETER: Look("note", "filled", "#7953b3", "#ece4f8"),
    Role.CONSTANT: Look("hexagon", "filled", "#9aa5b1", "#eceff2"),
    Role.OPERATION: Look("box", "filled,rounded", "#56626e", "#ffffff"),
    Role.MODULE: Look("box3d", "filled", "#55457a", "#f4f0fb"),
    Role.RESULT: Look("octagon", "filled,bold", "#a8740a", "#fdeec2"),
    Role.JUNCTION: Look("point", "filled", REPEAT, REPEAT),
    Role.GAP: Look("box", "filled,dashed", "#56626e", "#ffffff"),
}

# The scale is fixed, so that a healthy network keeps its colours and diagrams can be compared.
HEALTHY = (-2.5, 1)  # powers of ten
_DECADES = (-11, -6, *HEALTHY, 3.5, 7)
_VANISHING, _EXPLODING = ("#6fade7", "#b7d7f3"), ("#fdd29b", "#f59a5b")


def blend(position: float, stops: Sequence[float], colors: Sequence[str]) -> str:
    """The colour at a position on a scale that has these colours at these stops."""
    channels = zip(*(bytes.fromhex(color[1:]) for color in colors), strict=True)
    return "#" + bytes(round(np.interp(position, stops, each)) for each in channels).hex()


def gradient_color(norm: float, healthy: str = "#ffffff") -> str:
    """Blue for a gradient that vanishes, and orange for one that explodes."""
    if not math.isfinite(norm):
        return "#fdecee"
    colors = (*_VANISHING, healthy, healthy, *_EXPLODING)
    return blend(math.log10(norm) if norm else -math.inf, _DECADES, colors)


def extremity(norm: float) -> float:
    """How far a gradient that is not zero is from healthy, in decades."""
    if not math.isfinite(norm):
        return math.inf
    return abs(math.log10(norm) - sum(HEALTHY) / 2)
