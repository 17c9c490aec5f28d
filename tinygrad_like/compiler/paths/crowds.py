"""The shortcut's work for a call of very many tensors, such as a large model's update.

Python takes 0.3 ms and 70 kB to compile the lines of one tensor. So here they are rows of a table.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from ...core.node import Node
from ...core.storage import Cell
from ...core.tensor import Tensor
from .kinds import LEAF
from .segment import Segment
from .trie import Exit, Place

MANY = 128  # operands
# With `map`, these go through a column in a third of the time that a loop takes.
_slot, _cell, _view, _node = map(attrgetter, ["_slot", "_cell", "_view", "_node"])
_pending, _shared, _array = map(attrgetter, ["pending", "shared", "array"])
_layout = attrgetter("shape", "strides", "dtype")


class Crowd:
    """For the call that leads from `start` to `end`."""

    def __init__(self, start: Place, end: Exit) -> None:
        self.start, self.end = start, end
        entrances = end.entrances(start)
        self.inside = entrances[-1] if entrances else start
        new = {x.slot for x in entrances}
        self.slots = [None if slot in new else slot for slot in end.operands]
        firsts = {slot: i for i, slot in reversed([*enumerate(end.operands)])}
        operands = enumerate(end.operands)
        self.repeats = [(i, firsts[x]) for i, x in operands if x in new and i != firsts[x]]
        self.is_plain = all(x.is_plain and not x.changes for x in entrances)
        self.positions = [firsts[x.slot] for x in entrances]  # of the tensors that come in
        self.new_slots, kinds = [x.slot for x in entrances], [x.slot.kind for x in entrances]
        self.memories = [x.slot.memory for x in entrances]
        self.layouts = [*map(_layout, kinds)]
        self.histories = [(x.history == LEAF, x.has_hooks) if x.history else None for x in kinds]

    def write_down(
        self, segment: Segment, operands: list[Tensor], numbers: Any, size: int | None
    ) -> Any:
        """What the call gives, if its operands lead the way that they did before."""
        if [*map(_slot, operands)] != self.slots:
            return NotImplemented
        if any(operands[i] is not operands[first] for i, first in self.repeats):
            return NotImplemented
        if not self.is_plain:
            return segment.retrace(self.start, self.end, operands, numbers, size)
        tensors = [*map(operands.__getitem__, self.positions)]
        cells, nodes = self._cells(tensors), self._nodes(tensors, segment)
        if cells is None or nodes is None or segment.place is not self.start:
            return NotImplemented
        self._enter(segment, tensors, cells, nodes)
        return segment.retrace(self.inside, self.end, operands, numbers, size)

    def _cells(self, tensors: list[Tensor]) -> dict[Cell, Any] | None:
        """With their externals, if each is one tensor's alone, and laid out as before."""
        cells = dict(zip(map(_cell, tensors), self.memories, strict=True))
        if any(map(_view, tensors)) or any(map(_pending, cells)) or any(map(_shared, cells)):
            return None
        return cells if [*map(_layout, map(_array, cells))] == self.layouts else None

    def _nodes(self, tensors: list[Tensor], segment: Segment) -> dict[Node, Any] | None:
        """The same for their histories."""
        found = [*map(_node, tensors)]
        if [x and (x.op is None, bool(x.hooks)) for x in found] != self.histories:
            return None
        nodes = {x: i for x, i in zip(found, self.memories, strict=True) if x is not None}
        are_distinct = len(nodes) == len(found) - found.count(None)
        return nodes if are_distinct and nodes.keys().isdisjoint(segment.nodes) else None

    def _enter(self, segment: Segment, tensors: list[Tensor], cells: Any, nodes: Any) -> None:
        """What `Segment.enter` does for each."""
        segment.is_adding = True
        try:
            segment.externals += tensors
            segment.arrays += map(_array, cells)
            segment.cells |= cells
            segment.nodes |= nodes
            for tensor, cell, slot in zip(tensors, cells, self.new_slots, strict=True):
                tensor._slot, cell.pending = slot, segment
                if slot.kind.history == LEAF:
                    segment.leaves.append((tensor, tensor._node.owner))  # type: ignore[union-attr]
            segment.place, segment.is_adding = self.inside, False
        finally:
            if segment.is_closed:  # meanwhile, and then it has let go of only some
                segment.externals, segment.cells = tensors, cells
                segment.let_go()
