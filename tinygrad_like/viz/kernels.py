"""The diagram of a compiled step: its kernels, what each fuses, and where the time goes.

A step of a few kernels shows each. In a longer one, kernels that do the same to the same shape
share a box, and then the cheapest neighbours do, until the picture fits.
"""

from __future__ import annotations

import collections
import textwrap
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from ..core.dtypes import Shape
from .render import new_diagram
from .style import ALARM, INK, LINE, MUTED, REPEAT, SMALL, blend
from .text import GAP, cell, counted, minor, span, stack, table, text, times, tooltip

if TYPE_CHECKING:
    from graphviz import Digraph

KERNELS = 24  # boxes that fit a screen
BAR = 90  # the width in points of the bar for the most expensive box
LOOKS = {
    "product": ("box", "filled,bold", REPEAT),
    "loop": ("box", "filled,rounded", MUTED),
    "numpy": ("octagon", "filled,bold", ALARM),
}
TITLES = {"product": "matrix product", "loop": "fused loop", "numpy": "left to NumPy"}


class Kernel(Protocol):
    kind: str
    operations: list[str]
    shape: Shape
    threads: int
    share: float  # of the step's time
    after: list[int]  # the positions of the kernels whose results it reads


class Report(Protocol):
    name: str
    kernels: Sequence[Kernel]
    notes: Sequence[str]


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
    diagram = new_diagram(ranksep=0.2, nodesep=0.2, labelloc="t")
    diagram.attr(label=stack(_heading(report), padding=2))
    largest = max((group.share for group in groups), default=0) or 1
    for number, group in enumerate(groups):
        diagram.node(f"k{number}", **_node(kernels, group, largest))
    for tail, head in _direct_arrows(kernels, groups):
        diagram.edge(f"k{tail}", f"k{head}")
    return diagram


def _grouped(kernels: Sequence[Kernel], most: int) -> list[_Group]:
    alike: dict[Hashable, list[int]] = collections.defaultdict(list)
    for position, kernel in enumerate(kernels):
        looks = kernel.kind, tuple(kernel.operations), tuple(kernel.shape)
        alike[position if len(kernels) <= most else looks].append(position)
    groups = [_Group(each, sum(kernels[i].share for i in each)) for each in alike.values()]
    while len(groups) > most:
        i = min(range(len(groups) - 1), key=lambda i: groups[i].share + groups[i + 1].share)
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


def _node(kernels: Sequence[Kernel], group: _Group, largest: float) -> dict[str, str]:
    members = [kernels[position] for position in group.positions]
    first = members[0]
    operations = [
        name for kernel in ([first] if group.alike else members) for name in kernel.operations
    ]
    if group.alike:
        shape, style, line = LOOKS[first.kind]
        threads = max(kernel.threads for kernel in members)
        title = [text(TITLES[first.kind], bold=True), *times(len(members))]
        details = f"{tuple(first.shape)}" + f", {threads} threads" * (threads > 1)
        lines = [GAP.join([*title, minor(details)])]
    else:
        in_numpy = sum(kernel.kind == "numpy" for kernel in members)
        shape, style, line = "box", "filled,dashed", ALARM if in_numpy else LINE
        title = [text(counted(len(members), "small kernel"))]
        lines = [GAP.join(title + [minor(f"{in_numpy} left to NumPy", ALARM)] * bool(in_numpy))]
    lines += [minor(_listed(operations, 6 if group.alike else 4), INK), _bar(group.share, largest)]
    return {
        "label": stack(lines, padding=1),
        "tooltip": tooltip(
            [f"kernels {span(map(str, group.positions), 8)}", _listed(operations, 99)]
        ),
        "fillcolor": blend(group.share / largest, (0, 1), ("#ffffff", "#fcd9a8")),
        "shape": shape,
        "style": style,
        "color": line,
    }


def _listed(operations: list[str], most: int) -> str:
    counts = collections.Counter(operations)
    words = [f"{count} {name}" if count > 1 else name for name, count in counts.items()]
    return ", ".join(words[:most]) + f" and {len(words) - most} more" * (len(words) > most)


def _bar(share: float, largest: float) -> str:
    filled = max(1, round(BAR * share / largest))
    lengths = [(filled, "#d1602f"), (BAR - filled, "#e3e7ec")]
    bar = [cell("", bgcolor=c, width=n, height=6, fixedsize="true") for n, c in lengths if n]
    return table([[*bar, cell(text(f" {share:.1%}", size=SMALL + 1, bold=True))]])


def _heading(report: Report) -> Iterator[str]:
    count = counted(len(report.kernels), "kernel")
    yield text(report.name, bold=True, size=14) + GAP + text(count)
    yield minor(
        "Bars give each box's share of the time." if report.kernels else "Nothing is compiled."
    )
    for note in report.notes:
        yield from map(minor, textwrap.wrap(note, 100))
