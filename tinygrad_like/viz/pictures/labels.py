"""What the boxes and clusters of a diagram say."""

from __future__ import annotations

import collections
import linecache
import math
import os.path
from collections.abc import Iterable, Iterator, Sequence

from ...core.source import Line
from ..layout.boxes import Box, Cluster
from ..reading.faults import Faults
from ..reading.frames import Frame, short_name, window
from ..reading.graph import Datum, Graph, Role, Step, as_one, weights_of
from .style import ALARM, INK, MUTED, REPEAT, SMALL
from .text import GAP, SPACE, by_series, counted, minor, number, series, span, text, times
from .values import gradient_lines, gradient_norms, grid

SIGNS = {"sub": "−", "div": "/", "pow": "^"}
NAMED = 8  # the most names in one box
LISTED = 12  # the most lines of one kind in a tooltip


class Labeller:
    def __init__(self, graph: Graph, faults: Faults, focus: str = "") -> None:
        self.graph = graph
        self.faults = faults
        self.focus = focus  # the module that is called by its whole name
        self.results = set(graph.results)

    def box(self, box: Box) -> list[str]:
        """The lines of a box, as markup."""
        lines = list(self._heading(box) if box.turns else _tensor_heading(box))
        if self._shows_values(box):
            lines += grid(box.data[0].value)
        if weights := self._weights(box):
            lines += _side_by_side(
                gradient_lines(box.data, "|grad| output"), gradient_lines(weights, "|grad| weights")
            )
        elif box.role is not Role.RESULT:
            lines += gradient_lines(
                box.data, "|grad| output" if box.role is Role.MODULE else "|grad|"
            )
        return lines + [text(w, color=ALARM, size=SMALL + 1, bold=True) for w in self.warnings(box)]

    def norms(self, box: Box) -> list[float]:
        """Of the gradients that colour a box."""
        return [] if box.role is Role.RESULT else gradient_norms([*box.data, *self._weights(box)])

    def _weights(self, box: Box) -> list[Datum]:
        """For each turn of a closed module, one datum with the gradient of all its parameters."""
        if box.role is not Role.MODULE or not self.graph.has_gradients:
            return []
        turns = (self.graph.steps[turn.start : turn.stop] for turn in box.turns)
        together = (as_one(weights_of(*pair)) for pair in zip(box.frames, turns, strict=True))
        return [datum for datum in together if datum.gradient is not None]

    def cluster(self, cluster: Cluster) -> list[str]:
        title = GAP.join([*self._module(cluster.frames), *times(cluster.times)])
        return [title, *_parameter_count(cluster.frames)]

    def tooltip(self, box: Box) -> list[str]:
        """The source lines, with the operations that each ran; or a tensor's name and type."""
        if not box.turns:
            return [_describe(datum) for datum in box.data[:LISTED]]
        by_line = collections.defaultdict(list)
        for step in self._steps(box):
            by_line[step.line].append(step.name)
        lines = [span(names, 8) + _at(line) for line, names in list(by_line.items())[:LISTED]]
        if frames := box.frames or self.graph.steps[box.turns[0][0]].frames[-1:]:
            lines.append(
                f"in {series(map(self.graph.path, frames))} {frames[0].kind}".replace("  ", " ")
            )
        return lines + [_describe(datum) for datum in box.inside if datum.names][:LISTED]

    def warnings(self, box: Box) -> Iterator[str]:
        """Faults and missing gradients, with their place if the box stands for more than that."""
        sources = [] if box.turns or box.role is Role.RESULT else box.data
        for turn, positions in enumerate(box.turns if self.faults else ()):
            for step in (self.graph.steps[position] for position in positions):
                if step in self.faults:
                    yield self.faults[step] + self._whereabouts(box, step, turn)
        for datum in [*sources, *box.inside]:
            if datum in self.faults:
                yield self.faults[datum] + (f" in {title_of(datum)}" if sources != [datum] else "")
        if starved := [datum for datum in [*sources, *box.inside] if self._is_starved(datum)]:
            which = "" if starved == sources else ": " + span(map(title_of, starved))
            yield f"no gradient{which}"

    def _is_starved(self, datum: Datum) -> bool:
        return datum.role is Role.PARAMETER and datum.is_starved and self.graph.has_gradients

    def _whereabouts(self, box: Box, step: Step, turn: int) -> str:
        is_single = box.role is Role.OPERATION and len(box.turns[turn]) == 1
        places = [] if is_single else [step.name]
        paths = [self.graph.path(frame) for frame in step.frames[-1:]]
        if (places or len(box.turns) > 1) and any(paths):
            places += paths
        if len(box.turns) > 1 and box.role is not Role.GAP:
            places.append(f"turn {turn + 1:,} of {len(box.turns):,}")
        return "\n" + ", ".join(places) if places else ""

    def _heading(self, box: Box) -> Iterator[str]:
        steps = self._steps(box)
        named = [d for step in steps for d in step.outputs if d.names and d not in self.results]
        names = span((name for datum in named for name in datum.names), 8)
        if box.role is Role.OPERATION:
            yield from self._operation(box, names)
            return
        if box.role is Role.GAP:
            yield text(f"{counted(len(steps), 'operation')} left out", bold=True)
            common = collections.Counter(step.name for step in steps).most_common(4)
            yield minor(", ".join(f"{count:,} {name}" for name, count in common))
        else:
            yield GAP.join([*self._module(box.frames), *times(box.times)])
            if facts := [*_windows(box.frames, steps), *_parameter_count(box.frames)]:
                yield GAP.join(facts)
        if names:
            yield minor("makes ") + text(names, bold=True)

    def _operation(self, box: Box, names: str) -> Iterator[str]:
        steps = [self.graph.steps[position] for position in box.turns[0]]
        title = text(names, bold=True) + SPACE + "= " if names else ""
        title += text(span((step.name for step in steps), 4))
        extras = [_titles(datum for datum in box.inside if datum.is_number)]
        first = next(iter(steps[0].inputs.values()), None)
        if first and first.is_number and first in box.inside and steps[0].name in SIGNS:
            extras = [f"{extras[0]} {SIGNS[steps[0].name]} …"]  # or 1 - z would read as z - 1
        if box.frames:  # a module without parameters, such as a ReLU
            name, kind = self.graph.path(box.frames[0]).rpartition(".")[2], box.frames[0].kind
            is_news = kind.lower() != steps[0].name.replace("_", "")
            extras.append(kind if is_news else "" if name.isdigit() else name)
        extras = [minor(each) for each in extras if each and each != steps[0].name]
        yield GAP.join([title, *times(box.times), *extras])
        yield from _windows(box.frames, self._steps(box))
        if len({step.name for step in steps}) < len(steps):
            yield minor(counted(len(steps), "operation"))
        if (undoes := steps[0].undoes) is not None:
            yield minor(f"backward of {undoes}" if undoes else "sums gradients", REPEAT)
        if held := [datum for datum in box.inside if datum.role is Role.PARAMETER]:
            count = counted(sum(math.prod(datum.shape) for datum in held), "parameter")
            yield minor(span(name for datum in held for name in datum.names) or count)

    def _module(self, frames: Sequence[Frame]) -> list[str]:
        """The name and the class of a module."""
        if not frames:
            return []
        if name := series(self._name(frame) for frame in frames):
            return [text(name, bold=True), text(frames[0].kind)]
        return [text(frames[0].kind, bold=True)]

    def _name(self, frame: Frame) -> str:
        path = self.graph.path(frame)
        return path if path == self.focus else short_name(path)

    def _steps(self, box: Box) -> list[Step]:
        return [self.graph.steps[position] for position in box.positions()]

    def _shows_values(self, box: Box) -> bool:
        """Not if the box stands for several tensors, or its title or a result has them."""
        if len(box.data) != 1:
            return False
        if box.turns:
            is_bundle = box.role is Role.OPERATION and len(box.turns[0]) > 1
            return not is_bundle and box.data[0] not in self.results
        return box.role is Role.RESULT or _constant(box.data[0]) is None


def _at(line: Line | None) -> str:
    """The file's folder is left out: diagrams get published."""
    if line is None:
        return ""
    place, code = f"{os.path.basename(line[0])}:{line[1]}", linecache.getline(*line).strip()
    return f" at {place}: {code}" if code else f" at {place}"


def _side_by_side(output: list[str], weights: list[str]) -> list[str]:
    """Two gradients share a line, unless either has a strip or a grid."""
    if len(output) == len(weights) == 1 and all("|grad|" in x for x in (*output, *weights)):
        return [GAP.join([*output, weights[0].replace("|grad| ", "")])]
    return output + weights


def _windows(frames: Sequence[Frame], steps: list[Step]) -> list[str]:
    """The kernel and stride of a convolution or a pooling, or of a block's convolutions."""
    found = [frame.window for frame in frames if frame.window]
    if not found:
        is_block = len(steps) > len(frames) > 0
        shown = (step for step in steps if step.multiply_adds or not is_block)
        found = [each for step in shown if (each := window(step.name, step.settings))]
    first, *others = dict.fromkeys(found or [""])
    return [minor(" / ".join([first, *(others if len(others) < 2 else "…")]), INK)] if first else []


def _parameter_count(frames: Sequence[Frame]) -> list[str]:
    counts = [sum(frame.sizes.values()) for frame in frames]
    if not any(counts):
        return []
    if len(set(counts)) > 1:
        return [minor(f"{min(counts):,} to {counted(max(counts), 'parameter')}")]
    shared = all(frame.sizes == frames[0].sizes for frame in frames)
    how = "" if len(frames) == 1 else ", shared" if shared else " each"
    return [minor(counted(counts[0], "parameter") + how)]


def _constant(datum: Datum) -> str | None:
    """What to call an unnamed constant whose elements are all the same."""
    if datum.role is not Role.CONSTANT or datum.names or datum.value is None:
        return None
    fill = datum.value.fill
    if fill is None:
        return None
    exact = repr(fill).removesuffix(".0")  # so that 1.0001 does not pass for 1
    words = exact if datum.is_number and len(exact) <= 10 and "e" not in exact else number(fill)
    return {0.0: "zeros", 1.0: "ones"}.get(fill, f"all {words}") if datum.shape else words


def title_of(datum: Datum) -> str:
    """Its name, or failing that the most that can be said in a word."""
    return ", ".join(datum.names) or _constant(datum) or datum.maker or _noun(datum)


def _noun(datum: Datum) -> str:
    """Of a mask the graph has only the values, though as a rule it was computed."""
    is_mask = datum.value is not None and datum.value.dtype.kind == "b" and bool(datum.shape)
    return "mask" if is_mask else datum.role.value


def _titles(data: Iterable[Datum]) -> str:
    """Of tensors without names."""
    distinct = list({(d.value and d.value.fill, d.maker): d for d in data}.values())
    if len(distinct) > 2 and all(map(_constant, distinct)):  # so that the two ends are the range
        distinct.sort(key=lambda datum: datum.value and datum.value.fill or 0)
    return span(map(title_of, distinct), 2)


def _describe(datum: Datum) -> str:
    dtype = f"{datum.value.type_name} " if datum.value else ""
    return title_of(datum) if datum.is_number else f"{title_of(datum)}: {dtype}{datum.shape}"


def _tensor_heading(box: Box) -> Iterator[str]:
    if box.role is Role.CONSTANT and not (box.data[0].shape or box.data[0].names):
        yield text(_titles(box.data))
        return
    names = list(dict.fromkeys(", ".join(datum.names) for datum in box.data if datum.names))
    count = [] if len(names) == len(box.data) else times(len(box.data))
    if not names:
        title = box.role.value if box.role is Role.RESULT else _titles(box.data)
        yield GAP.join([text(title, color=MUTED), *count])
    else:
        lines = by_series(names)
        yield from (text(line, bold=True) for line in lines[:-1][: NAMED - 1])
        yield from [minor(f"{len(lines) - NAMED:,} more")] * (len(lines) > NAMED)
        yield GAP.join([text(lines[-1], bold=True), *count])
    if box.role is Role.PARAMETER and all(datum.is_frozen for datum in box.data):
        yield minor("frozen")
