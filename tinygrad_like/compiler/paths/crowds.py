"""The shortcut's work for a call of very many tensors, such as a large model's update.

Python takes 0.3 ms and 70 kB to compile the lines of one tensor. So here they are rows of a table.
"""

from __future__ import annotations

from typing import Any

from ...core.tensor import Tensor
from .kinds import LEAF, NO_HISTORY
from .segment import Segment
from .trie import Exit, Place

MANY = 128  # operands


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
        self.rows = [(firsts[x.slot], x.slot, x.slot.kind) for x in entrances]

    def write_down(
        self, segment: Segment, operands: list[Tensor], numbers: Any, size: int | None
    ) -> Any:
        """What the call gives, if its operands lead the way that they did before."""
        if [x._slot for x in operands] != self.slots:
            return NotImplemented
        if any(operands[i] is not operands[first] for i, first in self.repeats):
            return NotImplemented
        if not self.is_plain:
            return segment.retrace(self.start, self.end, operands, numbers, size)
        found = self._externals(segment, operands)
        if found is None or segment.place is not self.start:
            return NotImplemented
        self._enter(segment, *found)
        return segment.retrace(self.inside, self.end, operands, numbers, size)

    def _externals(self, segment: Segment, operands: list[Tensor]) -> tuple[Any, ...] | None:
        """The tensors that come in, their cells and their nodes, if each is of its kind."""
        tensors, cells, nodes = [], {}, {}
        for position, slot, kind in self.rows:
            tensor = operands[position]
            cell, node = tensor._cell, tensor._node
            if tensor._view is not None or cell.pending is not None or cell.shared or cell in cells:
                return None
            array = cell.array
            if (array.shape, array.strides, array.dtype) != (kind.shape, kind.strides, kind.dtype):
                return None
            if (node is None) != (kind.history == NO_HISTORY):
                return None
            if node is not None:
                if (node.op is None, bool(node.hooks)) != (kind.history == LEAF, kind.has_hooks):
                    return None
                if node in nodes or node in segment.nodes:
                    return None
                nodes[node] = slot.memory
            cells[cell] = slot.memory
            tensors.append(tensor)
        return tensors, cells, nodes

    def _enter(self, segment: Segment, tensors: list[Tensor], cells: Any, nodes: Any) -> None:
        """What `Segment.enter` does for each."""
        segment.is_adding = True
        try:
            segment.externals += tensors
            segment.arrays += [cell.array for cell in cells]
            segment.cells |= cells
            segment.nodes |= nodes
            for tensor, cell, (_, slot, kind) in zip(tensors, cells, self.rows, strict=True):
                tensor._slot, cell.pending = slot, segment
                if kind.history == LEAF:
                    segment.leaves.append((tensor, tensor._node.owner))  # type: ignore[union-attr]
            segment.place, segment.is_adding = self.inside, False
        finally:
            if segment.is_closed:  # meanwhile, and then it has let go of only some
                segment.externals, segment.cells = tensors, cells
                segment.let_go()
