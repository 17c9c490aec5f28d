"""The part of a graph that some steps make up, such as those of one module."""

from __future__ import annotations

import collections
import dataclasses
import difflib
from collections.abc import Sequence

from .faults import Faults
from .graph import Datum, Graph, Role, Step


class Excerpts:
    """Cuts excerpts from one graph, each in the time that its own size takes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.readers: dict[Datum, list[int]] = collections.defaultdict(list)
        for position, step in enumerate(graph.steps):
            for datum in step.inputs.values():
                self.readers[datum].append(position)
        for datum in graph.results:
            self.readers[datum].append(-1)

    def cut(self, levels: dict[int, int]) -> Excerpt:
        """The steps at these positions, each without so many of its outermost frames."""
        excerpt = Excerpt(self.graph, levels)
        excerpt.graph.results = [
            excerpt.copies[datum]
            for position in levels
            for datum in self.graph.steps[position].outputs
            if any(reader not in levels for reader in self.readers[datum])
        ]
        return excerpt


class Excerpt:
    """A graph of its own, in which what comes from other steps is an input."""

    def __init__(self, whole: Graph, levels: dict[int, int]) -> None:
        self.whole = whole
        self.graph = Graph(has_gradients=whole.has_gradients, paths=whole.paths)
        self.places = {position: place for place, position in enumerate(levels)}
        self.copies: dict[Datum, Datum] = {}  # by the originals
        self.originals: dict[Datum, Datum] = {}
        self.graph.steps = [self._step(whole.steps[at], level) for at, level in levels.items()]

    def take_ends(self) -> None:
        """For an excerpt of all steps: the results and the unused parameters too."""
        self.graph.results = [*map(self._datum, self.whole.results)]
        self.graph.unused = self.whole.unused

    def original(self, copy: Datum) -> Datum:
        return self.originals.get(copy, copy)

    def _step(self, step: Step, level: int) -> Step:
        copy = self._datum
        return dataclasses.replace(
            step,
            inputs={place: copy(datum) for place, datum in step.inputs.items()},
            outputs=[*map(copy, step.outputs)],
            frames=step.frames[level:],
            detached=(*map(copy, step.detached),),
            attached=(*map(copy, step.attached),),
            reads={place: copy(datum) for place, datum in step.reads.items()},
        )

    def _datum(self, datum: Datum) -> Datum:
        if datum not in self.copies:
            copy = self.copies[datum] = dataclasses.replace(datum)
            self.originals[copy] = datum
            if datum.step is not None:
                copy.step = self.places.get(datum.step)
                if copy.step is None:
                    copy.role, copy.maker = Role.INPUT, f"from {self._maker(datum.step)}"
            if copy.step is None:
                self.graph.sources.append(copy)
        return self.copies[datum]

    def _maker(self, position: int) -> str:
        step = self.whole.steps[position]
        return (step.frames and self.whole.path(step.frames[-1])) or step.name

    def faults(self, faults: Faults) -> Faults:
        """Those that are in it. A remark says where the others are."""
        steps = {self.whole.steps[at]: self.graph.steps[place] for at, place in self.places.items()}
        inside: Faults = {}
        for culprit, words in faults.items():
            copy = steps.get(culprit) if isinstance(culprit, Step) else self.copies.get(culprit)
            if copy is not None:
                inside[copy] = words
            elif isinstance(culprit, Step):
                place = self._maker(self.whole.steps.index(culprit))
                self.graph.remarks.append(f"The {words} is outside this picture, in {place}.")
        return inside


def focus_on(graph: Graph, faults: Faults, name: str) -> tuple[Graph, Faults]:
    """All calls of the module of this name. A list of modules stands for those that it holds."""
    levels: dict[int, int] = {}
    known: dict[str, None] = {}
    for position, step in enumerate(graph.steps):
        for level, frame in enumerate(step.frames):
            path = graph.path(frame)
            known[path or frame.kind] = None
            if name in (path, path or frame.kind) or path.startswith(f"{name}."):
                levels[position] = level
                break
    if not levels:
        raise ValueError(f"draw: focus is {name!r}, {_nearest(name, list(known))}")
    excerpt = Excerpts(graph).cut(levels)
    unused = (datum for datum in graph.unused if datum.names[0].startswith(f"{name}."))
    excerpt.graph.unused = list(unused)
    return excerpt.graph, excerpt.faults(faults)


def _nearest(name: str, known: Sequence[str]) -> str:
    if not known:
        return "but no modules are known: run inside `with tl.debug():`, or give model="
    lists = (path.rpartition(".")[0] for path in known)
    known = [path for path in dict.fromkeys([*known, *lists]) if path]
    endings = [path for path in known if path.endswith(f".{name}") or name.endswith(f".{path}")]
    nearest = dict.fromkeys([*endings, *difflib.get_close_matches(name[:200], known, 3, 0)])
    listed = ", ".join(map(repr, list(nearest)[:4]))
    return f"and no module of that name ran in this graph; the nearest are {listed}"
