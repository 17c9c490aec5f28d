"""The table that `summary` returns."""

from __future__ import annotations

import html
from collections.abc import Iterator

from ..pictures.text import abridged, byte_size, printable, series, share
from .rows import Row

PAGE = 60  # rows
_HEADINGS = (
    "module",
    "kind",
    "output",
    "parameters",
    "",
    "multiply-adds",
    "",
    "kept for backward",
    "",
)
_WORDS = 3  # columns; the others have numbers


class Table:
    """A model's costs. `rows` has those shown, each with `name`, `kind`, `shapes` and its totals.

    parameters      how many there are, with shared ones counted once
    trainable       how many of them need a gradient
    multiply_adds   those of the matrix products and convolutions of one forward pass
    kept_bytes      the memory that it keeps for the backward pass, besides parameters and buffers
    """

    def __init__(self, whole: Row, depth: int | None) -> None:
        self.parameters, self.trainable = whole.parameters, whole.trainable
        self.multiply_adds, self.kept_bytes = whole.multiply_adds, whole.kept_bytes
        self._lines = list(_walk(whole, None, 0))
        if depth is None:
            levels = sorted(level for level, _, _ in self._lines)
            depth = max(1, levels[PAGE] - 1) if len(levels) > PAGE else levels[-1]
        self._is_cut = any(level > depth for level, _, _ in self._lines)
        self._lines = [line for line in self._lines if line[0] <= depth]
        self._depth, self.rows = depth, [row for _, _, row in self._lines]

    def __repr__(self) -> str:
        """Its own marks are ASCII, so that it prints whatever the encoding of the output is."""
        rows = (self._cells("  " * level + name, row) for level, name, row in self._lines)
        body = [[cell.replace("×", "x").replace("…", "..") for cell in cells] for cells in rows]
        widths = [max(map(len, column)) for column in zip(_HEADINGS, *body, strict=True)]
        lines = [
            "  ".join(
                words.ljust(width) if column < _WORDS else words.rjust(width)
                for column, (words, width) in enumerate(zip(cells, widths, strict=True))
            ).rstrip()
            for cells in (_HEADINGS, *body)
        ]
        rule = "-" * max(map(len, lines))
        return "\n".join([lines[0], rule, *lines[1:], rule, *self._totals()])

    def _repr_html_(self) -> str:
        sides = ["left" if column < _WORDS else "right" for column in range(len(_HEADINGS))]
        head = [
            f'<th style="text-align:{s}">{x}</th>' for s, x in zip(sides, _HEADINGS, strict=True)
        ]
        lines = [head]
        for level, name, row in self._lines:
            styles = [f"text-align:{side};white-space:nowrap" for side in sides]
            styles[0] += f";padding-left:{0.5 + 1.2 * level:g}em"
            for column, (part, whole) in zip((4, 6, 8), self._parts(row), strict=True):
                bar = f"#4c8fd666 {100 * part / (whole or 1):.1f}%"
                styles[column] += f";min-width:5em;background:linear-gradient(90deg,{bar},#0000 0)"
            cells = zip(styles, self._cells(name, row), strict=True)
            lines.append([f'<td style="{style}">{html.escape(x)}</td>' for style, x in cells])
        rows = "".join(f"<tr>{''.join(cells)}</tr>" for cells in lines)
        return f"<table>{rows}</table><p>{'<br>'.join(self._totals())}</p>"

    def _parts(self, row: Row) -> list[tuple[int, int]]:
        return [
            (row.parameters, self.parameters),
            (row.multiply_adds, self.multiply_adds),
            (row.kept_bytes, self.kept_bytes),
        ]

    def _cells(self, name: str, row: Row) -> list[str]:
        shapes = ", ".join(map(str, row.shapes[:2])) + ", ..." * (len(row.shapes) > 2)
        notes = [f"{row.calls:,} calls"] * (row.calls > 1) + ["not called"] * (not row.calls)
        notes += ["shared"] * row.is_shared + ["frozen"] * (
            row.parameters > 0 == row.trainable and any(row.paths)
        )
        kind = row.kind + (f" ({', '.join(notes)})" if notes else "")
        cells = [printable(name), printable(kind), shapes]
        for (part, whole), spell in zip(self._parts(row), (_exact, _exact, byte_size), strict=True):
            cells += (spell(part), share(part, whole)) if part else ("", "")
        return cells

    def _totals(self) -> Iterator[str]:
        trained = "" if self.trainable == self.parameters else f" ({self.trainable:,} trainable)"
        yield (
            f"{self.parameters:,} parameters{trained}, {abridged(self.multiply_adds)} "
            f"multiply-adds, {byte_size(self.kept_bytes)} kept for backward"
        )
        if any(row.times > 1 for row in self.rows):
            yield "A repeat, and each row inside it, has the total of all its turns."
        if self._is_cut:
            yield f"depth={self._depth + 1} lists more."


def _exact(count: int) -> str:
    return f"{count:,}"


def _walk(row: Row, parent: Row | None, level: int) -> Iterator[tuple[int, str, Row]]:
    yield level, _name(row, parent), row
    for child in row.children:
        yield from _walk(child, row, level + 1)


def _name(row: Row, parent: Row | None) -> str:
    """Without its parent's name, and as in the first turn of the repeats around it."""
    if parent is None:
        return "(model)"
    if not any(row.paths):
        return "(its own)"
    prefix = f"{parent.paths[0]}."
    names = [path.removeprefix(prefix) for path in row.paths[: row.times]]
    return series(names) + f" × {row.times}" * (row.times > 1)
