"""The numbers in a box: values, gradients, and the colours that go with their size."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ..reading.graph import Datum
from ..reading.statistics import Summary
from .style import INK, MUTED, extremity, gradient_color
from .text import cell, minor, number, strip, table

ACROSS = 5  # the most numbers in a line
STRIP, STRIP_WIDTH = 16, 96  # the most cells in the strip of a repeat's gradients, and its points
SPREAD = 30  # gradients that differ by a larger factor get that strip


def grid(summary: Summary | None, caption: str = "") -> list[str]:
    """The numbers of a small array, with its last axis across."""
    if summary is None or summary.values is None or not summary.values.size:
        return []
    numbers = [number(each) for each in summary.values.ravel().tolist()]
    across = summary.shape[-1] if summary.shape else 1
    across = math.ceil(across / 2) if across > ACROSS else across
    rows = [numbers[start : start + across] for start in range(0, len(numbers), across)]
    if len(rows) == 1:
        return [minor("  ".join([caption, *rows[0]]).strip(), INK)]
    cells = [[cell(minor(f" {each}", INK), align="right") for each in row] for row in rows]
    if caption:
        cells[0].insert(0, cell(minor(caption, INK), rowspan=len(rows)))
    return [table(cells)]


def gradient_norms(data: Iterable[Datum]) -> list[float]:
    return [datum.gradient.norm for datum in data if datum.gradient is not None]


def most_telling(norms: list[float]) -> float:
    """The furthest from healthy. A zero among others is no sign: a first state is often zero."""
    return max((norm for norm in norms if norm), key=extremity, default=0.0)


def gradient_lines(data: list[Datum], caption: str = "|grad|") -> list[str]:
    """The gradient's values or norm. For a repeat, their range, or a strip if they differ much."""
    norms = gradient_norms(data)
    if not norms:
        return []
    if len(data) == 1 and (values := grid(data[0].gradient, caption.replace("|", ""))):
        return values
    sizes = [norm for norm in norms if norm] or norms
    ends = dict.fromkeys(number(each, 2) for each in (min(norms), max(norms)))
    is_even = all(map(math.isfinite, sizes)) and max(sizes) <= SPREAD * min(sizes)
    if is_even or len(set(map(str, norms))) == 1:
        return [minor(f"{caption} {' to '.join(ends)}", INK)]
    least, *_, most = sorted(norms, key=lambda norm: (math.isnan(norm), norm))
    words = f"{number(least, 2)} to {number(most, 2)}"
    if {norms[0], norms[-1]} == {least, most}:  # in the order of the strip
        words = f"{number(norms[0], 2)} … {number(norms[-1], 2)}"
    return [minor(f"{caption} {words}", INK), _strip(norms)]


def _strip(norms: list[float]) -> str:
    """A cell for each turn, or for each few."""
    size = math.ceil(len(norms) / STRIP)
    shown = [most_telling(norms[start : start + size]) for start in range(0, len(norms), size)]
    cells = [(gradient_color(norm), STRIP_WIDTH // len(shown), "") for norm in shown]
    return strip(cells, 10, MUTED)
