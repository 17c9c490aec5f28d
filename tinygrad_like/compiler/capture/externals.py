"""Tensors from outside a step, and their memory, as they were before it."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...core.dtypes import Array
from ...core.node import Node
from ...core.storage import Cell, View
from ...core.tape import Op
from ...core.tensor import Tensor


@dataclass(eq=False)
class Memory:
    """A cell from outside the step."""

    cell: Cell
    op: Op  # its contents before the step
    before: Array | None = None  # those contents, once they have been overwritten

    @property
    def written(self) -> bool:
        return self.before is not None

    def rewind(self) -> None:
        """Exchange the contents with `before`."""
        if self.before is not None:
            after = self.cell.array.copy() if self.cell.shared else self.cell.array
            self.cell.replace(self.before)
            self.before = after


@dataclass(eq=False)
class External:
    """A tensor from outside the step, as it was before."""

    tensor: Tensor
    name: str  # of its variable in the guards
    memory: Memory
    view: View | None
    node: Node | None
    op: Op  # its values
    strides: tuple[int, ...]
    grad_is_known: bool = False  # by a guard, or because the step has replaced it
    grad_is_replaced: bool = False
    nodes: set[Node] = field(default_factory=set)  # its histories in the course of the step
    moved_to: tuple[Cell, View | None] | None = None  # while it is rewound

    @property
    def has_moved(self) -> bool:
        """Whether its `.data` was assigned."""
        return self.tensor._cell is not self.memory.cell or self.tensor._view is not self.view

    @property
    def has_switched(self) -> bool:
        return self.tensor.requires_grad != (self.node is not None)

    def array(self) -> Array:
        """The program's input: the whole memory if that is written, else the tensor's values."""
        return self.memory.cell.array if self.memory.written else self.tensor._read()

    def rewind(self) -> None:
        tensor, place = self.tensor, self.moved_to or (self.memory.cell, self.view)
        self.moved_to = tensor._cell, tensor._view
        tensor._move_to(*place)
