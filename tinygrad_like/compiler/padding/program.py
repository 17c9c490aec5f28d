"""A graph that is run by the program of its padded form."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array
from ...core.tape import Op
from ..graph import Graph
from ..runtime.background import Sequel, complete_results
from ..runtime.image import Placed
from ..runtime.program import Program
from .layouts import Additions, Layout, additions
from .rewrite import Rewriter


class Cropped(NamedTuple):
    """Where in a block of bytes a padded array is."""

    placed: Placed
    layout: Layout

    def view(self, block: Array) -> Array:
        return self.layout.crop(self.placed.view(block))


class Result(NamedTuple):
    real: Array
    layout: Layout
    padded: Array
    position: int


class Spare:
    """What the last run has left. While an array is held here, a write to it goes to a copy."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.inputs: dict[int, Array] = {}  # padded, by position
        self.results: dict[int, Result] = {}  # that may come back, by the id of the real array
        self.crops: dict[int, Sequel] = {}  # that are still to be made, by position

    def _coming_back(self, array: Array, layout: Layout) -> Result | None:
        """The result that this input is, as a cache of keys may be, if it is padded alike."""
        last = self.results.get(id(array))
        return last if last is not None and last.layout == layout else None

    def withhold_crops(
        self, layouts: list[tuple[int, Layout]], inputs: list[Array]
    ) -> list[Sequel]:
        """Those of the results that the next run will take uncropped.

        The caller makes them, before it lets go of the lock. By then most are no longer needed.
        """
        withheld = []
        for i, layout in layouts:
            last = self._coming_back(inputs[i], layout) if i < len(inputs) else None
            if last is not None and last.position in self.crops:
                withheld.append(self.crops.pop(last.position))
        return withheld

    def padded(self, position: int, array: Array, layout: Layout) -> Array:
        """A result that comes back needs no copy."""
        if (last := self._coming_back(array, layout)) is not None:
            return last.padded
        if position in self.inputs:
            return layout.pad_into(self.inputs[position], array)
        self.inputs[position] = made = layout.pad(array)
        return made


class Padded:
    """Runs as a `Program` of the real graph would, once it has adopted one of its `graph`."""

    kept: dict[Op, Placed | Cropped]
    spare: Spare | None = None  # if runs never overlap

    def __init__(self, real: Graph, others: Sequence[Graph], added: Additions = additions) -> None:
        rewritten = Rewriter(real, others, added)
        layouts, self.graph = rewritten.layouts, rewritten.graph
        self.extras = [each.array for each in rewritten.extras.values()]
        self.recipes = [(each.make, each.args) for each in rewritten.extras.values()]
        self.inputs = [(i, layouts[op]) for i, op in enumerate(real.inputs) if op in layouts]
        self.results = [(i, layouts[op]) for i, op in enumerate(real.results) if op in layouts]
        self.growing = rewritten.growing
        self.kept_layouts = [(op, layouts.get(op)) for op in real.kept]

    def adopt(self, program: Program) -> Padded:
        """Its graph has to equal this one's."""
        self.program, self.graph = program, program.graph
        places = [program.kept[op] for op in program.graph.kept]
        pairs = zip(self.kept_layouts, places, strict=True)
        self.kept = {op: Cropped(x, layout) if layout else x for (op, layout), x in pairs}
        return self

    def run(self, inputs: list[Array], in_background: bool = False) -> tuple[list[Array], Array]:
        inputs, spare = inputs + self.extras, self.spare or Spare()
        for i, layout in self.inputs:
            inputs[i] = spare.padded(i, inputs[i], layout)
        results, block = self.program.run(inputs, in_background)
        spare.results, spare.crops = {}, {}
        for i, layout in self.results:
            padded, results[i] = results[i], (real := np.empty(layout.real, results[i].dtype))
            spare.crops[i] = functools.partial(_crop, layout, weakref.ref(real), padded)
            if i in self.growing:
                spare.results[id(real)] = Result(real, layout, padded, i)
        complete_results(spare.crops, in_background)
        return results, block


def _crop(layout: Layout, real: Callable[[], Array | None], padded: Array) -> None:
    if (array := real()) is not None:
        layout.crop_into(array, padded)
