"""A graph that is run by the program of its padded form."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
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


class Crop:
    """A call fills in a real result from its padded one, if anybody still holds that."""

    __slots__ = ("real", "layout", "padded", "position")

    def __init__(self, real: Array, layout: Layout, padded: Array, position: int) -> None:
        self.real, self.layout, self.padded = weakref.ref(real), layout, padded
        self.position = position

    def __call__(self) -> None:
        if (array := self.real()) is not None:
            self.layout.crop_into(array, self.padded)


class Spare:
    """What the last run has left. While an array is held here, a write to it goes to a copy."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.inputs: dict[int, Array] = {}  # padded, by position
        # Results that may come back, as a cache of keys does, by the id of the real array.
        self.results: dict[int, tuple[Array, Crop]] = {}
        self.crops: dict[int, Sequel] = {}  # that are still to be made, by position

    def _coming_back(self, array: Array, layout: Layout) -> Crop | None:
        """Of the result that this input is, if it is padded alike."""
        _, crop = self.results.get(id(array), (None, None))
        return crop if crop is not None and crop.layout == layout else None

    def withhold_crops(
        self, layouts: list[tuple[int, Layout]], inputs: list[Array]
    ) -> list[Sequel]:
        """Those of the results that the next run will take uncropped.

        The caller makes them, before it lets go of the lock. By then most are no longer needed.
        """
        withheld = []
        for i, layout in layouts:
            crop = self._coming_back(inputs[i], layout) if i < len(inputs) else None
            if crop is not None and crop.position in self.crops:
                withheld.append(self.crops.pop(crop.position))
        return withheld

    def pad(self, layouts: list[tuple[int, Layout]], inputs: list[Array]) -> None:
        """In the list. A result that comes back needs no copy."""
        for i, layout in layouts:
            if (crop := self._coming_back(inputs[i], layout)) is not None:
                inputs[i] = crop.padded
            elif i in self.inputs:
                inputs[i] = layout.pad_into(self.inputs[i], inputs[i])
            else:
                inputs[i] = self.inputs[i] = layout.pad(inputs[i])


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
        # For each result that grows, the input whose padded memory it takes over.
        pairs = rewritten.growing.items()
        self.growing = {real.results.index(op): real.inputs.index(older) for op, older in pairs}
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
        spare.pad(self.inputs, inputs)
        results, block = self.program.run(inputs, in_background)
        spare.results, spare.crops = {}, {}
        for i, layout in self.results:
            padded, results[i] = results[i], (real := np.empty(layout.real, results[i].dtype))
            spare.crops[i] = crop = Crop(real, layout, padded, i)
            if (older := self.growing.get(i)) is not None:
                crop.padded, spare.results[id(real)] = inputs[older], (real, crop)
                spare.inputs.pop(older, None)
        complete_results(spare.crops, self.growing, in_background)
        return results, block
