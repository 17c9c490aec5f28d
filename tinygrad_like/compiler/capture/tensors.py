"""A tape that also follows tensors: which come from outside the step, and what is done to them.

    def step(x):                    inputs: x, w, rate
        loss = (x @ w).sum()
        loss.backward()             w.grad is replaced
        optimizer.step()            rate comes from a host function; the cell of w is written
        return loss

Anything else that a replay could not repeat is refused, as soon as it happens.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array
from ...core.handle import Handle
from ...core.modes import Undo
from ...core.node import Node, next_sequence_number
from ...core.primitive import Primitive
from ...core.storage import Cell
from ..graph import Op
from ..guards.tracer import Tracer
from ..guards.uses import Guards
from ..verdict import Verdict
from .externals import External, Memory
from .tape import Tape

LONGEST = 100_000  # primitives in a step; planning takes about 0.2 ms for each


class Host(NamedTuple):
    function: Callable[[], Any]
    checkpoint: Callable[[], Undo] | None
    result: Any
    op: Op | None  # the input that its result is


class Capture(Tape):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__()
        self.verdict = verdict
        self.start = next_sequence_number()
        self.guards = Guards(verdict, self.adopt)
        self.tracer = Tracer(self.guards, verdict, self)
        self.externals: dict[int, External] = {}  # by the id of the tensor
        self.memories: dict[Cell, Memory] = {}
        self.locals: set[int] = set()  # an id that is used again is that of another local tensor
        self.hosts: list[Host] = []
        self.used_old_graph = False

    def adopt(self, tensor: Handle, name: str) -> None:
        """The guards have found a tensor. That is always before the step can use it."""
        if id(tensor) in self.locals:
            return
        cell, view = tensor._cell, tensor._view
        if cell not in self.memories:
            cell.release_views()  # they are taken again, on the tape
            if self.find(cell.array):  # two cells, such as two gradients, may hold one array
                cell.array = cell.array.view()
            if any(stride % cell.array.itemsize for stride in cell.array.strides):
                self.verdict.refuse("it reads a NumPy array whose elements are not aligned")
            self.memories[cell] = Memory(cell, self.new_input(cell.array))
        array = cell.array if view is None else view.read(cell)
        node, op = tensor._history(), self.find(array) or self.new_input(array)
        external = External(tensor, name, self.memories[cell], view, node, op, array.strides)
        self.externals[id(tensor)] = external

    def outside(self, tensor: Handle) -> External | None:
        if id(tensor) not in self.locals and id(tensor) not in self.externals:
            self.verdict.refuse(f"it uses a tensor {tensor._shape} by a way that cannot be guarded")
        return self.externals.get(id(tensor))

    def is_lasting(self, args: Any, kwargs: Any) -> bool:
        """After the step: whether later calls will be like this one, replayable or not."""
        verdict = self.verdict
        if verdict.is_open and not verdict.is_setting_up:
            change = self.guards.first_change(args, kwargs)
            if change is not None and not change.is_ours:
                verdict.refuse(f"it changes {change.subject}", change.place)
            verdict.is_setting_up = change is not None or not self.can_write_in_place()
        return not (verdict.is_open and verdict.is_setting_up)

    def can_write_in_place(self) -> bool:
        """Not to an array with gaps or repeats. Unless it is shared, the step has replaced it."""
        shared = [cell for cell in self.memories if cell.shared]
        for cell in (cell for cell in shared if self.memories[cell].written):
            overlaps = (np.may_share_memory(cell.array, x.array) for x in shared if x is not cell)
            if any(overlaps) or not self.memories[cell].op.is_dense:
                self.verdict.refuse("it writes to a part of a NumPy array", "")
        return all(memory.op.is_dense for memory in self.memories.values() if memory.written)

    def rewind(self) -> None:
        """Give the externals the values that they had before the step. A second call undoes it."""
        for memory in self.memories.values():
            memory.rewind()
        for external in self.externals.values():
            external.rewind()

    def close(self) -> None:
        """These refer back to the capture, and the cycle would keep the step's tensors alive."""
        del self.guards, self.tracer

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        if self.length > LONGEST:
            self.verdict.refuse(f"it has more than {LONGEST:,} operations")
        if self.verdict.is_open:
            super().on_primitive(op, args, parents, params, out)

    def on_node(self, node: Node) -> None:
        if any(x is not None and x.op is not None and x.seq < self.start for x in node.parents):
            self.used_old_graph = True

    def on_backward(self, node: Node, gradient: Any) -> None:
        super().on_backward(node, gradient)
        if self.used_old_graph or (node.op is not None and node.seq < self.start):
            self.verdict.refuse("its backward pass can reach a graph from before the step")

    def on_new(self, tensor: Handle) -> None:
        self.locals.add(id(tensor))

    def on_read(self, tensor: Handle) -> None:
        super().on_read(tensor)
        if (external := self.outside(tensor)) and tensor._node is not None:
            external.nodes.add(tensor._node)

    def on_write(self, cell: Cell, array: Array) -> None:
        memory = self.memories.get(cell)
        if memory is not None and not memory.written:
            memory.before = cell.array.copy() if cell.shared else cell.array
        elif memory is None and cell.shared:
            self.verdict.refuse("it writes to a NumPy array")
        if cell.shared:  # its array stays the same object
            self.bind(cell.array, self.op_of(array))

    def on_grad(self, tensor: Handle, *, write: bool) -> None:
        self._label = ""
        if external := self.outside(tensor):
            if not (write or external.grad_is_known):
                self.guards.gradient(tensor)
            external.grad_is_known = True
            external.grad_is_replaced |= write

    def on_change(self, tensor: Handle, what: str) -> None:
        if self.outside(tensor) and what not in ("requires_grad", "data"):
            self.verdict.refuse(f"it changes the {what} of a tensor from outside the step")

    def on_escape(self, tensor: Handle, how: str) -> None:
        if self.verdict.is_open and self.find(tensor._read()):  # a constant is the same every time
            self.verdict.refuse(f"{how} reads a tensor's values into Python")

    def on_module(self, module: Any, *, entering: bool) -> None:
        if id(module) not in self.guards.reached and id(module) not in self.tracer.made:
            self.verdict.refuse(
                f"it finds a {type(module).__name__} by a way that cannot be guarded"
            )

    def on_consult(self, container: Any, ignore: tuple[str, ...]) -> None:
        if self.verdict.is_open:
            self.guards.consult(container, ignore)

    def before_host(self, checkpoint: Callable[[], Undo] | None) -> None:
        self.tracer.paused = True

    def on_host(
        self, function: Callable[[], Any], checkpoint: Callable[[], Undo] | None, result: Any
    ) -> None:
        self.tracer.paused = False
        op = self.new_input(result) if type(result) is np.ndarray else None
        self.hosts.append(Host(function, checkpoint, result, op))
