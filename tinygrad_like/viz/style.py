"""The shapes, colours and fonts that all diagrams share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .graph import Role

FONT = "Helvetica"
SIZE, SMALL = 12, 9.5
INK, MUTED, LINE = "#1f2933", "#56626e", "#8793a0"
ALARM, ALARM_FILL = "#c8102e", "#fde3e6"
REPEAT = "#1d5fa8"
CLUSTER_FILLS = ("#f8f9fb", "#eff2f6")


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
    Role.MODULE: Look("box3d", "filled", "#3b4754", "#e6edf5"),
    Role.RESULT: Look("octagon", "filled,bold", "#a8740a", "#fdeec2"),
    Role.GAP: Look("box", "filled,dashed", "#56626e", "#ffffff"),
}

# The scale is fixed, so that a healthy network is pale all over and two diagrams can be compared.
_DECADES = (-9, -5, -1.5, 0.5, 3, 6)
_HEAT = ("#4f93d6", "#9cc7ec", "#f3f6f4", "#fff8e3", "#fcbf74", "#f07f45")


def blend(position: float, stops: Sequence[float], colors: Sequence[str]) -> str:
    """The colour at a position on a scale that has these colours at these stops."""
    channels = zip(*(bytes.fromhex(color[1:]) for color in colors), strict=True)
    return "#" + bytes(round(np.interp(position, stops, each)) for each in channels).hex()


def gradient_color(norm: float) -> str:
    """Blue for a gradient that vanishes, and orange for one that explodes."""
    if not math.isfinite(norm):
        return "#f5a9b4"
    return blend(math.log10(norm) if norm else -math.inf, _DECADES, _HEAT)


def extremity(norm: float) -> float:
    """How far a gradient is from healthy, in decades."""
    if not math.isfinite(norm):
        return math.inf
    return abs(math.log10(norm) + 0.5) if norm else 1000.0
