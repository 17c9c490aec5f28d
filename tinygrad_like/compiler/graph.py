"""A captured step, which the front end hands to the back end."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass

from ..core.tape import Op, ordered


@dataclass
class Graph:
    """What to compute from `inputs`, and where to leave it."""

    inputs: list[Op]
    results: list[Op]  # each goes into a new array
    kept: list[Op]  # these go into one block, in any layout, in case somebody asks for them
    writes: dict[Op, Op]  # inputs that are overwritten, with their new values
    checks: list[Op]  # these may raise, so they run even if unused, and before any write

    @property
    def roots(self) -> list[Op]:
        return [*self.results, *self.kept, *self.writes.values(), *self.checks]

    def replaced(self, new: dict[Op, Op]) -> Graph:
        """The same graph with `new[op]` for each root."""
        return Graph(
            self.inputs,
            [new[op] for op in self.results],
            [new[op] for op in self.kept],
            {target: new[op] for target, op in self.writes.items()},
            [new[op] for op in self.checks],
        )

    def uses(self) -> Counter[Op]:
        """How many operations read each one, with one more for being a root."""
        readers = (set(op.sources) for op in ordered(self.roots))
        return Counter(itertools.chain(self.roots, *readers))
