"""Text for Graphviz. Everything that a user wrote goes through `text` or `tooltip`."""

from __future__ import annotations

import collections
import html
import itertools
import math
import re
from collections.abc import Iterable

from ...core.dtypes import Shape
from .style import LINE, MUTED, REPEAT, SMALL

LONGEST = 300  # characters; old versions of Graphviz refuse a string of more than 16,384 bytes
# Viewers of SVG drop the spaces that a piece of text starts with, so a gap is a piece of its own.
SPACE = '<font point-size="11">&#160;</font>'
GAP = SPACE * 2
_NOT_XML = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(words: str) -> str:
    """Of a bounded length, and with control characters spelled out."""
    if len(words) > LONGEST:
        words = words[:LONGEST] + "…"
    return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], words)


def _escape(words: str, backslashes: int) -> str:
    return html.escape(printable(words), quote=False).replace("\\", "\\" * backslashes)


def text(words: str, *, color: str = "", size: float = 0, bold: bool = False) -> str:
    """Words as they are, for a label in Graphviz's HTML, which still expands `\\N`."""
    markup = _escape(words, 2).replace("\n", "<br/>") if words.strip() else "&#160;"
    if bold:
        markup = f"<b>{markup}</b>"
    font = f' color="{color}"' * bool(color) + f' point-size="{size}"' * bool(size)
    return f"<font{font}>{markup}</font>" if font else markup


def minor(words: str, color: str = MUTED) -> str:
    return text(words, color=color, size=SMALL)


def times(count: int) -> list[str]:
    """The mark of a repeat, if it is one."""
    return [text(f"× {count}", color=REPEAT, size=14, bold=True)] if count > 1 else []


def tooltip(lines: Iterable[str]) -> str:
    """Graphviz unescapes the tooltip of a node twice."""
    return "\\n".join(_escape(line, 4).replace("\n", "\\n") for line in lines)


def cell(markup: str, **attributes: object) -> str:
    listed = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f"<td{listed}>{markup}</td>"


def strip(cells: list[tuple[str, int, str]], height: int, line: str) -> str:
    """A framed row of cells, each a colour, a width and its markup. It never stretches."""
    size = {"height": height, "fixedsize": "true"}
    row = "".join(cell(markup, bgcolor=fill, width=width, **size) for fill, width, markup in cells)
    whole = sum(width for _, width, _ in cells)
    return (
        f'<table border="1" color="{line}" cellborder="0" cellspacing="0" cellpadding="0" '
        f'fixedsize="true" width="{whole + 2}" height="{height + 2}">'
        f"<tr>{row}</tr></table>"
    )


def swatch(fill: str, line: str = LINE) -> str:
    size = {"width": 14, "height": 10, "fixedsize": "true"}
    return cell("", bgcolor=fill, color=line, border=1, align="right", **size)


def table(rows: Iterable[Iterable[str]], spacing: int = 0, padding: int = 0) -> str:
    """A table of cells, without borders."""
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    return f'<table border="0" cellspacing="{spacing}" cellpadding="{padding}">{body}</table>'


def stack(lines: Iterable[str], padding: int = 0, **attributes: str) -> str:
    """A whole label: pieces of markup, one below the other."""
    return f"<{table(([cell(line, **attributes)] for line in lines), padding=padding)}>"


def span(words: Iterable[str], most: int = 3) -> str:
    """The different words: all of them if they are few, or else the first and the last."""
    distinct = list(dict.fromkeys(words))
    return ", ".join(distinct) if len(distinct) <= most else f"{distinct[0]} … {distinct[-1]}"


def shape_range(shapes: list[Shape]) -> str:
    """Two shapes as they are. Of more, the least and the greatest, or the range of each side."""
    if len(shapes) <= 2:
        return ", ".join(map(str, shapes)) if any(shapes) else ""
    ranks = sorted({len(shape) for shape in shapes})
    if len(ranks) > 1:
        groups = ([shape for shape in shapes if len(shape) == rank] for rank in ranks)
        return ", ".join(shape_range(group) or "()" for group in groups)
    low, high = (tuple(map(pick, *shapes)) for pick in (min, max))
    if low in shapes and high in shapes:
        return f"{low} … {high}"
    sides = (f"{a}…{b}" if a < b else str(a) for a, b in zip(low, high, strict=True))
    return f"({', '.join(sides)})"


def _progression(numbers: list[str]) -> str | None:
    """`0…3` or `0,2…6`. None if they are not evenly spaced."""
    if len(numbers) == 1:
        return numbers[0]
    numbers = sorted(numbers, key=int)
    gaps = {int(b) - int(a) for a, b in itertools.pairwise(numbers)}
    if len(gaps) > 1:
        return None
    return ",".join(numbers[: 1 if gaps == {1} else 2]) + f"…{numbers[-1]}"


def by_series(names: Iterable[str]) -> list[str]:
    """The different names, with `blocks.0…3.bias` for those that differ in one number."""
    families = collections.defaultdict(list)
    for name in dict.fromkeys(names):
        families[tuple(re.split(r"\d+", name))].append(name)
    lines = []
    for family in families.values():
        columns = zip(*(re.split(r"(\d+)", name) for name in family), strict=False)
        choices = [list(dict.fromkeys(column)) for column in columns]
        if len(family) > 2 and sum(len(each) > 1 for each in choices) == 1:
            pieces = list(map(_progression, choices))
            family = family if None in pieces else ["".join(filter(None, pieces))]
        lines += family
    return lines


def series(names: Iterable[str], most: int = 3) -> str:
    lines = by_series(names)
    return ", ".join(lines) if len(lines) <= most else f"{lines[0]} and {len(lines) - 1:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def number(value: float, digits: int = 4) -> str:
    if isinstance(value, int):
        return str(value)
    if not math.isfinite(value):
        return str(value)
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value + 0.0:.{digits}g}")  # + 0.0 turns -0 into 0


def abridged(count: int) -> str:
    """`1.23 M`."""
    return _scaled(count, 1000, ("", "k", "M", "G", "T", "P"))


def byte_size(count: int) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def _scaled(count: float, base: int, units: tuple[str, ...]) -> str:
    while count >= 999.5 and len(units) > 1:
        count, units = count / base, units[1:]
    return f"{count:.3g} {units[0]}".strip()


def share(part: float, whole: float) -> str:
    percent = 100 * part / whole
    return "100%" if part == whole else f"{percent:.1f}%" if percent >= 0.05 else "<0.1%"
