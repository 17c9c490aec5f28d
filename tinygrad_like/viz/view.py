"""What a diagram shows of a folded graph: boxes, the clusters around them, and arrows."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from ..core.dtypes import Shape
from .folding import Part
from .graph import Datum, Graph, Role
from .recording import Frame

FAN = 6  # a step with more sources than this shows one box for each role among them


@dataclass(eq=False, slots=True)
class Cluster:
    """An open module, a repeat, or both."""

    frames: list[Frame]  # one for each call that it stands for
    times: int


@dataclass(eq=False, slots=True)
class Box:
    """One node of the diagram. In a repeat it stands for something in every turn."""

    role: Role
    clusters: tuple[Cluster, ...]  # outermost first
    turns: Sequence[range] = ()  # the steps that it stands for
    data: list[Datum] = field(default_factory=list)  # the tensor that it gives, in each turn
    frames: Sequence[Frame] = ()
    times: int = 1  # of a repeat that has nothing else in it
    loops: tuple[list[int], ...] = ()  # for each repeat around it, where the turns start
    inside: dict[Datum, None] = field(default_factory=dict)  # sources that it hides

    def positions(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self.turns)


@dataclass(slots=True)
class Arrow:
    data: dict[Datum, None] = field(default_factory=dict)
    detached: bool = False

    @property
    def shapes(self) -> list[Shape]:
        return list(dict.fromkeys(datum.shape for datum in self.data))


@dataclass
class View:
    """Arrows are filed by their tail, their head, and whether they lead to a later turn."""

    boxes: list[Box]
    arrows: dict[tuple[Box, Box, bool], Arrow]
    shows_numbers: bool  # as boxes; otherwise they are `inside` the operations


def place(graph: Graph, parts: Sequence[Part], depth: int, unrolled: int = 0) -> list[Box]:
    """The boxes for the steps, with `depth` levels of modules open and some turns unrolled."""
    steps, boxes = graph.steps, []

    def add(
        part: Part,
        shifts: list[int],  # how far from `part` are the stretches that it stands for
        clusters: tuple[Cluster, ...],
        loops: tuple[list[int], ...],
        times: int = 1,
    ) -> None:
        if part.times > 1:
            length = (part.stop - part.start) // part.times
            apart = part.times if unrolled >= part.times - 1 else unrolled
            for turn, child in itertools.product(range(apart), part.children):
                add(child, [shift + turn * length for shift in shifts], clusters, loops)
            if apart == part.times:
                return
            shifts = [each + turn * length for each in shifts for turn in range(apart, part.times)]
            loops += ([part.start + shift for shift in shifts],)
            times *= part.times - apart
            if len(part.children) == 1:
                add(part.children[0], shifts, clusters, loops, times)
                return
        level = part.level
        frames = [] if level is None else [steps[part.start + s].frames[level] for s in shifts]
        # A box around `relu` that says "ReLU" would add nothing.
        plain = part.stop - part.start == 1 and not (frames and frames[0].sizes)
        if part.times > 1 or (level is not None and level < depth and not plain):
            clusters += (Cluster(frames, times),)
            for child in part.children:
                add(child, shifts, clusters, loops)
            return
        turns = [range(part.start + shift, part.stop + shift) for shift in shifts]
        data = [datum for turn in turns for datum in steps[turn[-1]].outputs[-1:]]
        role = Role.OPERATION if plain else Role.MODULE
        boxes.append(Box(role, clusters, turns, data, frames, times, loops))

    for each in parts:
        add(each, [0], (), ())
    return boxes


def connect(graph: Graph, boxes: list[Box], *, shows_numbers: bool) -> View:
    """Add boxes for sources and results to those of the steps, and the arrows between them all."""
    view = View([], {}, shows_numbers)
    box_of = {position: box for box in boxes for position in box.positions()}
    for box in boxes:
        box.inside = {}
    homes: dict[Datum, Box] = {}
    merged: dict[Hashable, Box] = {}

    def source_box(datum: Datum, key: Hashable, clusters: tuple[Cluster, ...]) -> Box:
        if datum not in homes:
            homes[datum] = merged.setdefault((key, datum.role), Box(datum.role, clusters))
            homes[datum].data.append(datum)
        homes[datum].clusters = _common(homes[datum].clusters, clusters)
        return homes[datum]

    def join(datum: Datum, tail: Box, head: Box, carried: bool = False) -> Arrow:
        arrow = view.arrows.setdefault((tail, head, carried), Arrow())
        arrow.data[datum] = None
        return arrow

    for head in boxes:
        for number, turn in enumerate(head.turns):
            for position in turn:
                step = graph.steps[position]
                wide = sum(datum.step is None for datum in step.inputs.values()) > FAN
                for slot, datum in step.inputs.items():
                    if datum.step is not None:
                        tail = box_of[datum.step]
                        carried = _is_carried(tail, datum.step, head, position)
                        if tail is head and not carried:
                            continue
                    elif _hides(head, number, datum, shows_numbers):
                        head.inside[datum] = None
                        continue
                    else:
                        alike = wide or head.role is not Role.OPERATION
                        key = head, datum.shape if alike and head.frames else alike or slot
                        tail, carried = source_box(datum, key, head.clusters), False
                    join(datum, tail, head, carried).detached |= datum in step.detached
    ends: dict[Hashable, Box] = {}
    many = len(graph.results) > FAN
    for datum in dict.fromkeys(graph.results):
        tail = source_box(datum, many or datum, ()) if datum.step is None else box_of[datum.step]
        end = ends.setdefault(tail if many else datum, Box(Role.RESULT, ()))
        end.data.append(datum)
        join(datum, tail, end)
    for box in merged.values():
        box.clusters = _around_source(box)
    view.boxes = [*merged.values(), *boxes, *ends.values()]
    if graph.unused and graph.has_gradients:
        view.boxes.append(Box(Role.PARAMETER, (), data=graph.unused))
    return view


def _hides(box: Box, turn: int, source: Datum, shows_numbers: bool) -> bool:
    if source.is_number:
        return not shows_numbers or box.role is not Role.OPERATION
    if box.role is Role.GAP:
        return not (source.role is Role.INPUT and source.names)
    if box.role is Role.MODULE:
        return source.role is Role.CONSTANT or id(source.tensor) in box.frames[turn].sizes
    return False


def _is_carried(tail: Box, made: int, head: Box, used: int) -> bool:
    """Whether the steps `made` and `used` are in different turns of a repeat around both."""
    return any(
        ours is theirs and bisect.bisect(ours, made) != bisect.bisect(ours, used)
        for ours, theirs in zip(tail.loops, head.loops, strict=False)
    )


def _common(ours: tuple[Cluster, ...], theirs: tuple[Cluster, ...]) -> tuple[Cluster, ...]:
    return tuple(a for a, b in zip(ours, theirs, strict=False) if a is b)


def _around_source(box: Box) -> tuple[Cluster, ...]:
    """A source goes beside its users, but one input or first state is not part of every turn."""
    first = box.data[0]
    if (
        box.role is Role.PARAMETER
        or first.is_number
        or len(box.data) > 1
        or (box.role is Role.CONSTANT and first.names)
    ):
        return box.clusters
    if box.role is Role.INPUT:
        return ()
    return tuple(itertools.takewhile(lambda cluster: cluster.times == 1, box.clusters))
