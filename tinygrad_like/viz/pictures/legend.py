"""The lines under a diagram. They explain what it uses, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..layout.view import View
from ..reading.graph import Role
from .labels import Labeller
from .style import ALARM, CLUSTER_LINE, INK, LOOKS, REPEAT, gradient_color
from .text import SPACE, cell, minor, strip, swatch, table, text


def legend(view: View, labeller: Labeller) -> Iterator[str]:
    yield text(" ", size=4)
    norms = [norm for box in view.boxes for norm in labeller.norms(box)]
    yield table([[*_roles(view), *_marks(view, norms)]])
    yield from _scale([norm for norm in norms if math.isfinite(norm)])
    yield from map(minor, labeller.graph.remarks)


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
    """The colours of gradients, from the healthy to the furthest that occur, if any has one."""
    if all(gradient_color(norm) == gradient_color(1) for norm in norms):
        return
    decades = [math.log10(norm) for norm in norms if norm]
    low, high = math.floor(min([*decades, -1])), math.ceil(max([*decades, 0]))
    stride = math.ceil((high - low + 1) / 7)
    marks = range(low, high + stride, stride)
    sizes = ["0"] * (0 in norms) + [f"{10.0**x:g}" if -3 < x < 4 else f"1e{x}" for x in marks]
    shades = [(gradient_color(float(each)), 38, minor(each, INK)) for each in sizes]
    yield strip([("white", 38, minor("|grad|")), *shades], 15, CLUSTER_LINE)
