"""The boxes for the steps of a folded graph, and the clusters around them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..reading.frames import Frame
from ..reading.graph import Datum, Role, Step
from .folding import Part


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


class _Context(NamedTuple):
    """What lies around a part."""

    shifts: list[int]  # how far from the part are the stretches that it stands for
    clusters: tuple[Cluster, ...] = ()
    loops: tuple[list[int], ...] = ()


@dataclass
class Placer:
    """Opens `depth` levels of modules, and shows so many turns of each repeat `unrolled`.

    A layer is a module of one step, such as a Linear. To open one shows only its parameters.
    """

    steps: list[Step]
    depth: int
    opens_layers: bool = True
    unrolled: int = 0

    def boxes(self, parts: Sequence[Part]) -> Iterator[Box]:
        """One by one, so that the caller can stop when there are too many."""
        for part in parts:
            yield from self._part(part, _Context([0]))

    def _part(self, part: Part, around: _Context, times: int = 1) -> Iterator[Box]:
        if part.times > 1:
            yield from self._repeat(part, around, times)
            return
        level, single = part.level, part.stop - part.start == 1
        turns = [range(part.start + shift, part.stop + shift) for shift in around.shifts]
        frames = [] if level is None else [self.steps[turn[0]].frames[level] for turn in turns]
        # A box around `relu` that says "ReLU" would add nothing.
        plain = level is None or (single and not frames[0].sizes)
        if (
            level is not None
            and not plain
            and level < self.depth
            and (self.opens_layers or not single)
        ):
            yield from self._cluster(part, around, Cluster(frames, times))
            return
        # All that leaves a bundle of moves went through its first step.
        end = 0 if level is None and not self.steps[part.start].undoes else -1
        data = [self.steps[turn[end]].result() for turn in turns]
        role = Role.OPERATION if plain else Role.MODULE
        yield Box(role, around.clusters, turns, data, frames, times, around.loops)

    def _repeat(self, part: Part, around: _Context, times: int) -> Iterator[Box]:
        length = (part.stop - part.start) // part.times
        apart = part.times if self.unrolled >= part.times - 1 else self.unrolled
        for turn, child in itertools.product(range(apart), part.children):
            shifts = [shift + turn * length for shift in around.shifts]
            yield from self._part(child, around._replace(shifts=shifts))
        if not (rest := range(apart, part.times)):
            return
        shifts = [shift + turn * length for shift in around.shifts for turn in rest]
        starts = [part.start + shift for shift in shifts]
        around, times = (
            _Context(shifts, around.clusters, (*around.loops, starts)),
            times * len(rest),
        )
        if len(part.children) == 1:
            yield from self._part(part.children[0], around, times)
        else:
            yield from self._cluster(part, around, Cluster([], times))

    def _cluster(self, part: Part, around: _Context, cluster: Cluster) -> Iterator[Box]:
        around = around._replace(clusters=(*around.clusters, cluster))
        for child in part.children:
            yield from self._part(child, around)
