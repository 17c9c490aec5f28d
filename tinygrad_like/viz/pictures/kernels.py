"""The diagram of a compiled step: its kernels, what each fuses, and where the time goes.

It is one column, in the order of running, so that the bars can be compared. A short step shows
each kernel. In a longer one, kernels that do the same to the same shape share a box, and then the
cheapest neighbours do, until the picture fits.
"""

from __future__ import annotations

import collections
import itertools
import math
import textwrap
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from ...core.dtypes import Shape
from .render import new_diagram
from .style import ALARM, LINE, MUTED, REPEAT
from .text import GAP, cell, counted, minor, stack, strip, table, text, times, tooltip

if TYPE_CHECKING:
    from graphviz import Digraph

KERNELS = 24  # boxes that fit a screen
WIDTH, HEIGHT, ROW = 490, 34, 47  # in points: a box, and the distance from one to the next
WORDS, BAR = 316, 110  # the widths of a box's text, and of the longest bar
LINE_LENGTH = 42  # in characters
KINDS = {"product": "matrix product", "loop": "fused loop", "numpy": "left to NumPy"}
COLORS = {"product": REPEAT, "loop": MUTED, "numpy": ALARM}


class Kernel(Protocol):
    kind: str
    operations: list[str]
    shape: Shape
    threads: int
    share: float  # of the step's time
    after: list[int]  # the positions of the kernels that it waits for


class Report(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def summary(self) -> str: ...
    @property
    def kernels(self) -> Sequence[Kernel]: ...
    @property
    def notes(self) -> Sequence[str]: ...


@runtime_checkable
class Compiled(Protocol):
    """What `tl.compile` returns. Diagrams do not import the compiler."""

    def report(self) -> Report: ...


@dataclass(eq=False)
class _Group:
    positions: list[int]
    share: float
    alike: bool = True


def kernel_picture(report: Report, most: int) -> Digraph:
    """A diagram of at most `most` boxes."""
    kernels = report.kernels
    groups = _grouped(kernels, most)
    # With "nop2" Graphviz keeps the given places of nodes and the given curves of edges.
    diagram = new_diagram(layout="nop2", labelloc="t")
    diagram.attr(label=stack(_heading(report), padding=2))
    largest = max((group.share for group in groups), default=0) or 1
    for number, group in enumerate(groups):
        diagram.node(f"k{number}", pos=f"0,{-ROW * number}", **_node(kernels, group, largest))
    for tail, head in _direct_arrows(kernels, groups):
        diagram.edge(f"k{tail}", f"k{head}", pos=_curve(tail, head))
    return diagram


def _grouped(kernels: Sequence[Kernel], most: int) -> list[_Group]:
    alike: dict[Hashable, list[int]] = collections.defaultdict(list)
    for position, kernel in enumerate(kernels):
        looks = kernel.kind, tuple(kernel.operations), tuple(kernel.shape)
        alike[position if len(kernels) <= most else looks].append(position)
    groups = [_Group(each, sum(kernels[i].share for i in each)) for each in alike.values()]

    def worth(group: _Group) -> float:
        """What NumPy runs is worth seeing, however quick it is."""
        return group.share + (kernels[group.positions[0]].kind == "numpy")

    while len(groups) > most:
        i = min(range(len(groups) - 1), key=lambda i: worth(groups[i]) + worth(groups[i + 1]))
        first, second = groups[i : i + 2]
        positions = first.positions + second.positions
        groups[i : i + 2] = [_Group(positions, first.share + second.share, alike=False)]
    return groups


def _direct_arrows(kernels: Sequence[Kernel], groups: list[_Group]) -> Iterator[tuple[int, int]]:
    """From earlier boxes to later ones, without those that a longer path implies."""
    home = {position: number for number, group in enumerate(groups) for position in group.positions}
    behind: list[set[int]] = []
    for head, group in enumerate(groups):
        behind.append(set())
        tails = {home[each] for position in group.positions for each in kernels[position].after}
        for tail in sorted(tails, reverse=True):
            if tail < head and tail not in behind[head]:
                behind[head] |= {tail, *behind[tail]}
                yield tail, head


def _curve(tail: int, head: int) -> str:
    """The tip of an arrow, then its Bézier points: straight down, or in an arc on the left."""
    start, end = -ROW * tail, -ROW * head
    if head == tail + 1:
        start, end = start - HEIGHT // 2, end + HEIGHT // 2
        return f"e,0,{end} 0,{start} 0,{start} 0,{end + 6} 0,{end + 6}"
    side, start, end = -WIDTH // 2, start - 6, end + 6
    bulge = side - round(22 * math.sqrt(head - tail))
    return f"e,{side},{end} {side},{start} {bulge},{start} {bulge},{end} {side - 6},{end}"


def _node(kernels: Sequence[Kernel], group: _Group, largest: float) -> dict[str, str]:
    members = [kernels[position] for position in group.positions]
    first = members[0]
    operations = list(dict.fromkeys(name for kernel in members for name in kernel.operations))
    if group.alike:
        style, color = "rounded", COLORS[first.kind]
        title = GAP.join([text(_listed(operations), bold=True), *times(len(members))])
        facts = [KINDS[first.kind], "×".join(map(str, first.shape))]
        facts.append(counted(max(kernel.threads for kernel in members), "thread"))
        details = minor(", ".join(filter(None, facts)), color)
    else:
        in_numpy = sum(kernel.kind == "numpy" for kernel in members)
        style, color = "rounded,dashed", ALARM if in_numpy else LINE
        title = text(f"{len(members)} other kernels" + f", {in_numpy} in NumPy" * bool(in_numpy))
        details = minor(_listed(operations))
    share = text(f"{group.share:.1%}", bold=group.share > largest / 4)
    timing = cell(_bar(group.share / largest), rowspan=2) + cell(
        share, rowspan=2, width=44, align="right"
    )
    rows = [[cell(title, width=WORDS, align="left"), timing], [cell(details, align="left")]]
    look = {"shape": "box", "style": style, "color": color, "fixedsize": "shape"}
    look |= {"width": f"{WIDTH / 72:.3f}", "height": f"{HEIGHT / 72:.3f}"}
    return {"label": f"<{table(rows)}>", "tooltip": tooltip([", ".join(operations)]), **look}


def _listed(operations: list[str]) -> str:
    """As many as fit a line."""
    ends = itertools.accumulate(len(name) + 2 for name in operations)
    shown = max(1, sum(end <= LINE_LENGTH for end in ends))
    return ", ".join(operations[:shown]) + f" +{len(operations) - shown}" * (
        shown < len(operations)
    )


def _bar(fraction: float) -> str:
    filled = max(1, round(BAR * fraction))
    parts = [("#d1602f", filled, ""), ("#eff2f6", BAR - filled, "")]
    return strip([part for part in parts if part[1]], 9, "white")


def _heading(report: Report) -> Iterator[str]:
    yield text(report.name, bold=True, size=14)
    for words in report.summary, *report.notes:
        yield from map(minor, textwrap.wrap(words, 100))
    if report.kernels:
        yield minor("Bars show shares of the time, and arrows what each box waits for.")
        yield text(" ", size=4)
