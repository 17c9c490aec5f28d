"""What the boxes and clusters of a diagram say."""

from __future__ import annotations

import collections
import linecache
import math
import os.path
from collections.abc import Iterable, Iterator, Sequence

from ..core.dtypes import Array
from .faults import Faults
from .graph import Datum, Graph, Role, Step
from .recording import Frame
from .style import ALARM, INK, MUTED, REPEAT, SMALL, extremity, gradient_color
from .text import GAP, cell, counted, minor, number, span, table, text, times, value_rows
from .view import Box, Cluster

STRIP = 16  # the most cells in the strip that shows a repeat's gradients


class Labeller:
    def __init__(self, graph: Graph, faults: Faults, paths: dict[int, str]) -> None:
        self.graph = graph
        self.faults = faults
        self.paths = paths  # by the id of each module of `model`
        self.results = set(graph.results)

    def box(self, box: Box) -> list[str]:
        """The lines of a box, as markup."""
        lines = list(self._heading(box))
        shown = box.data if box.role is Role.RESULT or not self._is_result(box) else []
        alone = len(shown) == 1 and not self._has_many_outputs(box)
        if alone and shown[0].value and shown[0].value.values is not None:
            if not shown[0].is_number:
                lines.append(_grid(shown[0].value.values, INK))
        if box.role is not Role.RESULT:
            lines += _gradient_lines(box.data)
        return lines + [text(w, color=ALARM, size=SMALL + 1, bold=True) for w in self.warnings(box)]

    def cluster(self, cluster: Cluster) -> str:
        pieces = [*self._module(cluster.frames, whole_path=True), *times(cluster.times)]
        return GAP.join(pieces + _parameter_count(cluster.frames, cluster.times))

    def tooltip(self, box: Box) -> list[str]:
        """The source lines, with the operations that each ran; or a tensor's name and type."""
        if not box.turns:
            return [_describe(datum) for datum in box.data[:12]]
        by_line = collections.defaultdict(list)
        for step in self._steps(box):
            by_line[step.line].append(step.name)
        lines = [span(names, 8) + _source(line) for line, names in list(by_line.items())[:12]]
        frames = self.graph.steps[box.turns[0][0]].frames if not box.frames else box.frames
        paths = span(self._path(frame) for frame in (frames if box.frames else frames[-1:]))
        hidden = [_describe(datum) for datum in box.inside if datum.names]
        return [*lines, *([f"in {paths}"] if paths else []), *hidden[:12]]

    def warnings(self, box: Box) -> Iterator[str]:
        """Faults and missing gradients, with their place if the box stands for more than that."""
        sources = [] if box.turns or box.role is Role.RESULT else box.data
        for turn, positions in enumerate(box.turns if self.faults else ()):
            for step in (self.graph.steps[position] for position in positions):
                if step in self.faults:
                    yield self.faults[step] + self._whereabouts(box, step, turn)
        for datum in [*sources, *box.inside]:
            if datum in self.faults:
                yield self.faults[datum] + (f" in {_title(datum)}" if sources != [datum] else "")
        if starved := [datum for datum in [*sources, *box.inside] if self._is_starved(datum)]:
            which = "" if starved == sources else ": " + span(map(_title, starved))
            yield f"no gradient{which}"

    def _is_starved(self, datum: Datum) -> bool:
        needs = datum.tensor is not None and datum.tensor.requires_grad
        lacks = self.graph.has_gradients and datum.gradient is None
        return datum.role is Role.PARAMETER and needs and lacks

    def _whereabouts(self, box: Box, step: Step, turn: int) -> str:
        places = [step.name] if box.role is not Role.OPERATION else []
        paths = [self._path(frame) for frame in step.frames[-1:]]
        if (places or len(box.turns) > 1) and any(paths):
            places += paths
        if len(box.turns) > 1:
            places.append(f"turn {turn + 1:,} of {len(box.turns):,}")
        return "\n" + ", ".join(places) if places else ""

    def _heading(self, box: Box) -> Iterator[str]:
        if not box.turns:
            yield from _tensor_heading(box)
            return
        steps = self._steps(box)
        named = [d for step in steps for d in step.outputs if d.names and d not in self.results]
        names = span((name for datum in named for name in datum.names), 8)
        if box.role is Role.GAP:
            yield text(f"{counted(len(steps), 'operation')} left out", bold=True)
            common = collections.Counter(step.name for step in steps).most_common(4)
            yield minor(", ".join(f"{count:,} {name}" for name, count in common))
        elif box.role is Role.MODULE:
            pieces = self._module(box.frames, whole_path=not box.clusters)
            yield GAP.join([*pieces, *times(box.times), *_parameter_count(box.frames, box.times)])
        else:
            numbers = [_title(datum) for datum in box.inside if datum.is_number]
            title = (text(names, bold=True) + " = ") * bool(names) + text(steps[0].name)
            kinds = span(
                f"{self._path(f).rpartition('.')[2]} {f.kind}".strip() for f in box.frames[:1]
            )
            extras = [minor(words) for words in (span(numbers, 2), kinds) if words]
            yield GAP.join([title, *times(box.times), *extras])
            if steps[0].undoes:
                yield minor(f"backward of {steps[0].undoes}", REPEAT)
        if names and box.role is not Role.OPERATION:
            yield minor("makes ") + text(names, bold=True)

    def _module(self, frames: Sequence[Frame], *, whole_path: bool) -> list[str]:
        """The name and the class of a module."""
        if not frames:
            return []
        paths = [self._path(frame) for frame in frames]
        name = span((path if whole_path else _last_name(path) for path in paths), 2)
        if not any(paths):
            return [text(frames[0].kind, bold=True)]
        return [text(name, bold=True), text(frames[0].kind)]

    def _path(self, frame: Frame) -> str:
        return self.paths.get(id(frame.module()), frame.path)

    def _steps(self, box: Box) -> list[Step]:
        return [self.graph.steps[position] for position in box.positions()]

    def _is_result(self, box: Box) -> bool:
        return all(datum in self.results for datum in box.data)

    def _has_many_outputs(self, box: Box) -> bool:
        return bool(box.turns) and len(self.graph.steps[box.turns[0][-1]].outputs) > 1


def _source(line: tuple[str, int] | None) -> str:
    """The file's folder is left out: diagrams get published."""
    if line is None:
        return ""
    return f" at {os.path.basename(line[0])}:{line[1]}  {linecache.getline(*line).strip()}".rstrip()


def _last_name(path: str) -> str:
    """`qkv` for `blocks.0.qkv`, but `blocks.0` for itself: a number alone says little."""
    parts = path.split(".")
    return ".".join(parts[-2:] if parts[-1].isdigit() else parts[-1:])


def _parameter_count(frames: Sequence[Frame], calls: int) -> list[str]:
    counts = [sum(frame.sizes.values()) for frame in frames]
    if not any(counts):
        return []
    shared = all(frame.sizes == frames[0].sizes for frame in frames)
    if len(set(counts)) > 1:
        return [minor(f"{min(counts):,} to {counted(max(counts), 'parameter')}")]
    how = "" if calls == 1 else ", shared" if shared else " each"
    return [minor(counted(counts[0], "parameter") + how)]


def _title(datum: Datum) -> str:
    if datum.is_number and datum.value and datum.value.values is not None:
        return number(datum.value.values.item())
    return ", ".join(datum.names) or datum.role.value


def _describe(datum: Datum) -> str:
    dtype = f"{datum.value.dtype} " if datum.value else ""
    return _title(datum) if datum.is_number else f"{_title(datum)}: {dtype}{datum.shape}"


def _tensor_heading(box: Box) -> Iterator[str]:
    if box.data[0].is_number:
        yield text(span(map(_title, box.data), 2))
        return
    names = list(dict.fromkeys(", ".join(datum.names) for datum in box.data if datum.names))
    unused = box.data[0].value is None and box.data[0].node is None and box.role is Role.PARAMETER
    if len(names) > (8 if unused else 3):
        names = [names[0], f"… {names[-1]}"]
    lines = [text(name, bold=True) for name in names] or [text(box.role.value, color=MUTED)]
    yield from lines[:-1]
    yield GAP.join([lines[-1], *([] if len(names) == len(box.data) else times(len(box.data)))])
    if box.role is Role.PARAMETER and not any(d.node or d.value is None for d in box.data):
        yield minor("frozen")


def _grid(values: Array, color: str, caption: str = "") -> str:
    rows = value_rows(values) or [["empty"]]
    if len(rows) == 1:
        return minor("  ".join([caption, *rows[0]]).strip(), color)
    cells = [[cell(minor(f" {each}", color), align="right") for each in row] for row in rows]
    if caption:
        cells[0].insert(0, cell(minor(caption, color), rowspan=len(rows)))
    return table(cells)


def gradient_norms(data: Iterable[Datum]) -> list[float]:
    return [datum.gradient.norm for datum in data if datum.gradient is not None]


def _gradient_lines(data: list[Datum]) -> list[str]:
    """The gradient's values or norm; for a repeat, the first and last norm and a strip of all."""
    norms = gradient_norms(data)
    if not norms:
        return []
    if len(data) == 1 and data[0].gradient and data[0].gradient.values is not None:
        return [_grid(data[0].gradient.values, INK, "grad")]
    if len(norms) == 1:
        return [minor(f"|grad| {number(norms[0], 2)}", INK)]
    size = math.ceil(len(norms) / STRIP)
    worst = [max(norms[i : i + size], key=extremity) for i in range(0, len(norms), size)]
    width = max(4, 32 // len(worst))
    strip = [
        cell("", bgcolor=gradient_color(norm), width=width, height=9, fixedsize="true")
        for norm in worst
    ]
    framed = table([strip]).replace('border="0"', f'border="1" cellborder="0" color="{MUTED}"')
    first, last = (
        minor(f"|grad| {number(norms[0], 2)} ", INK),
        minor(f" {number(norms[-1], 2)}", INK),
    )
    return [table([[cell(first), cell(framed), cell(last)]])]
