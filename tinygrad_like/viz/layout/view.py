"""What a diagram shows: the boxes of the steps, those of sources and results, and the arrows."""

from __future__ import annotations

import bisect
import collections
import enum
import functools
import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field

from ...core.dtypes import Shape
from ..reading.graph import Datum, Graph, Role
from ..reading.statistics import has_nan
from .boxes import Box, Cluster

FAN = 6  # a step with more sources than this shows one box for each role among them
WEIGHTS = 3  # and so does one with more parameters than this, such as an LSTM


class Detail(enum.Enum):
    """Which sources have a box. The others are `inside` the operations that read them."""

    ALL = enum.auto()  # but for the numbers in a repeat
    TENSORS = enum.auto()  # all but numbers
    INPUTS = enum.auto()


@dataclass(slots=True)
class Arrow:
    data: dict[Datum, None] = field(default_factory=dict)
    turns: set[int] = field(default_factory=set)  # those of its head in which it is used
    detached: bool = False  # whether any use is without the history that the tensor has
    attached: bool = False  # whether any is not

    @property
    def shapes(self) -> list[Shape]:
        return list(dict.fromkeys(datum.shape for datum in self.data))

    @property
    def carries_nan(self) -> bool:
        return any(has_nan(datum.value) for datum in self.data)


@dataclass
class View:
    """Arrows are filed by their tail, their head, and whether they are carried to a later turn.

    All other arrows lead to a later one of `boxes`.
    """

    boxes: list[Box]
    arrows: dict[tuple[Box, Box, bool], Arrow]

    def tails(self) -> dict[Box, list[Box]]:
        """What each box reads in its own turn."""
        tails: dict[Box, list[Box]] = {box: [] for box in self.boxes}
        for tail, head, carried in self.arrows:
            if not carried:
                tails[head].append(tail)
        return tails

    def rows(self) -> dict[Box, int]:
        """About the row in which Graphviz will put each box: the longest path to it."""
        row: dict[Box, int] = {}
        for box, tails in self.tails().items():
            row[box] = max((row.get(tail, 0) + 1 for tail in tails), default=0)
        return row

    def spine(self) -> dict[Box, Box | None]:
        """The longest path, as each box's tail. It is kept straight, for the eye to follow."""
        tails, rows = self.tails(), self.rows()
        spine: dict[Box, Box | None] = {}
        box: Box | None = max(rows, key=rows.__getitem__)
        while box is not None:
            spine[box] = max(
                tails[box], key=lambda b: (rows[b], b.role is Role.INPUT), default=None
            )
            box = spine[box]
        return spine


def connect(graph: Graph, boxes: list[Box], detail: Detail) -> View:
    """Add boxes for sources and results to those of the steps, and the arrows between them all."""
    wiring = _Wiring(graph, boxes, detail)
    for head in boxes:
        head.inside = {}
        for turn, positions in enumerate(head.turns):
            for position in positions:
                wiring.join_inputs(head, turn, position)
    ends = wiring.join_results()
    for box in wiring.sources.values():
        box.clusters = _around_source(box)
    view = View([*wiring.sources.values(), *boxes, *ends], dict(wiring.arrows))
    _add_junctions(view)
    if graph.unused and graph.has_gradients:
        view.boxes.append(Box(Role.PARAMETER, (), data=graph.unused))
    return view


class _Wiring:
    def __init__(self, graph: Graph, boxes: list[Box], detail: Detail) -> None:
        self.graph = graph
        self.detail = detail
        self.box_of = {position: box for box in boxes for position in box.positions()}
        self.order = {box: number for number, box in enumerate(boxes)}
        self.homes: dict[Datum, Box] = {}  # of each source
        self.sources: dict[Hashable, Box] = {}  # those with one key, as in each turn, share a box
        self.arrows: dict[tuple[Box, Box, bool], Arrow] = collections.defaultdict(Arrow)

    def join_inputs(self, head: Box, turn: int, position: int) -> None:
        step = self.graph.steps[position]
        sources = [datum for datum in step.inputs.values() if datum.step is None]
        weights = sum(datum.role is Role.PARAMETER and bool(datum.shape) for datum in sources)
        detached, attached = set(step.detached), set(step.attached)
        wide = len(sources) > FAN or weights > WEIGHTS
        for slot, datum in step.inputs.items():
            if datum.step is not None:
                tail = self.box_of[datum.step]
                carried = _is_carried(tail, datum.step, head, position)
                carried |= self.order[tail] > self.order[head]  # as when a gap cuts a repeat
                if tail is head and not carried:
                    continue
            elif self._hides(head, turn, datum):
                head.inside[datum] = None
                continue
            else:
                is_single = len(head.turns[turn]) == 1 and not wide
                key = head, slot if is_single else head.role is Role.MODULE and datum.shape
                tail, carried = self._source(datum, key, head.clusters), False
            arrow = self.arrows[tail, head, carried]
            arrow.data[datum] = None
            arrow.turns.add(turn)
            arrow.detached |= datum in detached
            arrow.attached |= datum in attached or datum not in detached

    def join_results(self) -> list[Box]:
        ends: dict[Hashable, Box] = {}
        many = len(self.graph.results) > FAN
        for datum in dict.fromkeys(self.graph.results):
            step = datum.step
            tail = self._source(datum, many or datum, ()) if step is None else self.box_of[step]
            end = ends.setdefault(tail if many else datum, Box(Role.RESULT, ()))
            end.data.append(datum)
            self.arrows[tail, end, False].data[datum] = None
        return list(ends.values())

    def _source(self, datum: Datum, key: Hashable, clusters: tuple[Cluster, ...]) -> Box:
        if datum not in self.homes:
            self.homes[datum] = self.sources.setdefault(
                (key, datum.role), Box(datum.role, clusters)
            )
            self.homes[datum].data.append(datum)
        box = self.homes[datum]
        box.clusters = common(box.clusters, clusters)
        return box

    def _hides(self, box: Box, turn: int, source: Datum) -> bool:
        if box.role is Role.GAP:
            return not (source.role is Role.INPUT and source.names)
        is_own = box.role is Role.MODULE and source.identity in box.frames[turn].sizes
        if is_own or (box.role is Role.MODULE and source.role is Role.CONSTANT):
            return True
        if self.detail is Detail.INPUTS:
            return source.role is not Role.INPUT
        return source.is_number and (self.detail is not Detail.ALL or bool(box.loops))


def _is_carried(tail: Box, made: int, head: Box, used: int) -> bool:
    """Whether the steps `made` and `used` are in different turns of a repeat around both."""
    return any(
        ours is theirs and bisect.bisect(ours, made) != bisect.bisect(ours, used)
        for ours, theirs in zip(tail.loops, head.loops, strict=False)
    )


def common(ours: tuple[Cluster, ...], theirs: tuple[Cluster, ...]) -> tuple[Cluster, ...]:
    return tuple(a for a, b in zip(ours, theirs, strict=False) if a is b)


def _around_source(box: Box) -> tuple[Cluster, ...]:
    """A source goes beside its users, but one input or first state is not part of every turn."""
    first = box.data[0]
    if box.role is Role.PARAMETER or first.is_buffer or first.is_number or len(box.data) > 1:
        return box.clusters
    if box.role is Role.INPUT:
        return ()
    return tuple(itertools.takewhile(lambda cluster: cluster.times == 1, box.clusters))


def _add_junctions(view: View) -> None:
    """Where several steps read a loop's state, it enters at one dot, and one arrow leads back."""
    readers = collections.defaultdict(list)
    for (tail, head, carried), arrow in view.arrows.items():
        if carried:
            readers[tail, tuple(arrow.data)].append(head)
    for (last, _), heads in readers.items():
        if len(heads) < 2:
            continue
        firsts = [tail for tail in view.tails()[heads[0]] if _starts(view, tail, last, heads)]
        entries = [(first, False) for first in firsts] + [(last, True)]
        # Arrows that share a dot share their look, which would hide a `detach` on one of them.
        if not firsts or any(view.arrows[t, h, c].detached for t, c in entries for h in heads):
            continue
        around = functools.reduce(common, (box.clusters for box in heads), last.clusters)
        junction = Box(Role.JUNCTION, around)
        view.boxes.insert(min(map(view.boxes.index, heads)), junction)
        for head in heads:
            onward = view.arrows[junction, head, False] = Arrow()
            for tail, carried in entries:
                arrow = view.arrows[tail, junction, carried] = view.arrows.pop(
                    (tail, head, carried)
                )
                onward.data |= arrow.data


def _starts(view: View, first: Box, last: Box, heads: list[Box]) -> bool:
    """Whether `first` stands in for `last` in just those turns that have no turn before them."""
    for head in heads:
        entry, carried = view.arrows.get((first, head, False)), view.arrows[last, head, True]
        if entry is None or entry.turns != set(range(len(head.turns))) - carried.turns:
            return False
        if not set(entry.shapes) <= set(carried.shapes):
            return False
    return True
