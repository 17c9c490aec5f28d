"""The lines under a diagram. They explain what it uses, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..layout.view import View
from ..reading.graph import Graph, Role
from .style import ALARM, CLUSTER_LINE, HEALTHY, INK, LOOKS, REPEAT, gradient_color
from .text import SPACE, cell, minor, strip, swatch, table, text
from .values import gradient_norms


def legend(view: View, graph: Graph) -> Iterator[str]:
    yield text(" ", size=4)
    norms = [norm for box in view.boxes for norm in gradient_norms(box.data)]
    yield table([[*_roles(view), *_marks(view, norms)]])
    yield from _scale([norm for norm in norms if 0 < norm < math.inf])
    yield from map(minor, graph.remarks)


def _roles(view: View) -> Iterator[str]:
    roles = {box.role for box in view.boxes} - {Role.GAP, Role.JUNCTION}
    for role, look in LOOKS.items():
        if role in roles:
            yield swatch(look.fill, look.line)
            yield cell(SPACE + minor(f"{role.value}    "), align="left")


def _marks(view: View, norms: list[float]) -> Iterator[str]:
    if any(carried for _, _, carried in view.arrows):
        yield cell(text("- - ", color=REPEAT, bold=True) + minor("to a later turn    "))
    if any(arrow.carries_nan for arrow in view.arrows.values()):
        yield cell(text("— ", color=ALARM, bold=True) + minor("carries NaN    "))
    if not all(map(math.isfinite, norms)):
        yield swatch(gradient_color(math.nan))
        yield cell(SPACE + minor("gradient not finite    "), align="left")


def _scale(norms: list[float]) -> Iterator[str]:
    """The colours of gradients over the decades that occur, if any is out of the ordinary."""
    if all(HEALTHY[0] - 1 < math.log10(norm) < HEALTHY[1] + 1 for norm in norms):
        return
    low, high = round(math.log10(min(norms))), round(math.log10(max(norms)))
    decades = range(low, high + 1, math.ceil((high - low + 1) / 7))
    sizes = [f"{10.0**each:g}" if -3 < each < 4 else f"1e{each}" for each in decades]
    shades = [(gradient_color(float(each)), 38, minor(each, INK)) for each in sizes]
    yield strip([("white", 38, minor("|grad|")), *shades], 15, CLUSTER_LINE)
