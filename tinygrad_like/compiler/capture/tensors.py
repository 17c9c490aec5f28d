"""A tape that also follows tensors: which come from outside the step, and what is done to them.

    def step(x):                    inputs: x, w, rate
        loss = (x @ w).sum()
        loss.backward()             w.grad is replaced
        optimizer.step()            rate comes from a host function; the cell of w is written
        return loss

Anything else that a replay could not repeat is refused, as soon as it happens.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.grad_mode import GradMode
from ...core.modes import Undo, Watcher, state
from ...core.node import Node
from ...core.primitive import Primitive
from ...core.storage import Cell
from ...core.tape import Op
from ...core.tensor import Tensor
from ..guards.script import Check
from ..guards.tracer import Tracer
from ..guards.uses import Guards
from ..history.described import Recorder
from ..passages import Results
from ..plan.lower import is_lowered
from ..verdict import Verdict
from .externals import External, Memory
from .hosts import Host, HostWatcher, taken_back

LONGEST = 100_000  # primitives in a step; planning takes about 0.2 ms for each
TOO_LONG = f"it has more than {LONGEST:,} operations"


class Capture(Recorder):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__()
        self.verdict = verdict
        self.grad_enabled = state.grad_enabled
        self.guards = Guards(verdict, self.adopt)
        self.tracer = Tracer(self.guards, verdict, self)
        self.externals: dict[int, External] = {}  # by the id of the tensor
        self.memories: dict[Cell, Memory] = {}
        # Weak, as a gradient that is made when it is read may get the id of a local that has gone.
        self._locals: dict[int, weakref.ref[Tensor]] = {}
        self.hosts: list[Host] = []
        self.used_old_graph, self._ran = False, state.ran
        self._consulted_at = self._checked_at = -1  # how many of the user's lines had run by then
        self._undo: Undo | None = None  # of the host that is running

    def operations(self) -> int:
        """How many the step has run so far, as `tl.report()` counts them."""
        return state.ran - self._ran

    def is_local(self, tensor: Tensor) -> bool:
        """Whether the step made this tensor."""
        reference = self._locals.get(id(tensor))
        return reference is not None and reference() is tensor

    def adopt(self, tensor: Tensor, name: str) -> None:
        """The guards have found a tensor. That is always before the step can use it."""
        if self.is_local(tensor):
            return
        if tensor.is_meta:
            self.verdict.refuse("it uses a meta tensor")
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

    def outside(self, tensor: Tensor) -> External | None:
        is_known = self.is_local(tensor) or id(tensor) in self.externals
        if not (is_known or self.verdict.is_setting_up):
            self.verdict.refuse(f"it uses a tensor {tensor._shape} by a way that cannot be guarded")
        return self.externals.get(id(tensor))

    def is_lasting(self) -> bool:
        """After the step: whether later calls will be like this one, replayable or not."""
        verdict = self.verdict
        if verdict.is_put_off:
            return False
        if verdict.is_open and not verdict.is_setting_up:
            find_change = self.guards.change_finder()
            change = find_change()
            if change is None:  # what was read after a host had changed it shows only without that
                with taken_back(self.hosts):
                    change = find_change()
            self.refuse_change(change)
            verdict.is_setting_up = change is not None or not self.can_write_in_place()
        return not (verdict.is_open and verdict.is_setting_up)

    def refuse_change(self, change: Check | None) -> None:
        if change is not None and not change.is_ours:
            self.verdict.refuse(f"it changes {change.subject}", change.place)

    def can_write_in_place(self) -> bool:
        """Not to an array with gaps or repeats. Unless it is shared, the step has replaced it."""
        shared = [cell for cell in self.memories if cell.shared]
        for cell, (array, _, subject) in itertools.product(shared, self.guards.arrays):
            if np.may_share_memory(cell.array, array):
                self.verdict.refuse(f"it uses both {subject} and a tensor on its memory", "")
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

    def is_check(self, op: Op) -> bool:
        """So is what NumPy computes in the middle of a program, which may run out of memory."""
        return super().is_check(op) or not is_lowered(op)

    def users_lines(self) -> int:
        return self.tracer.lines_run

    def repeat(self, key: object, call: Callable[[], Results], args: Sequence[Any]) -> Results:
        if self.length > LONGEST:
            self.verdict.refuse(TOO_LONG)
        return super().repeat(key, call, args) if self.verdict.is_open else call()

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        if self.length > LONGEST:
            self.verdict.refuse(TOO_LONG)
        if self.verdict.cause is None:
            super().on_primitive(op, args, parents, params, out)

    def on_node(self, node: Node) -> None:
        if self.verdict.is_open:
            super().on_node(node)
        if any(x is not None and x.op is not None and x.seq < self.start for x in node.parents):
            self.used_old_graph = True

    def on_backward(self, node: Node, gradient: Any) -> None:
        super().on_backward(node, gradient)
        if self.used_old_graph or (node.op is not None and node.seq < self.start):
            self.verdict.refuse("its backward pass can reach a graph from before the step")

    def on_new(self, tensor: Tensor) -> None:
        self._locals[id(tensor)] = weakref.ref(tensor)

    def on_read(self, tensor: Tensor) -> None:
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

    def on_grad(self, tensor: Tensor, *, write: bool) -> None:
        self._label = ""
        if external := self.outside(tensor):
            if not (write or external.grad_is_known):
                self.guards.gradient(tensor)
            external.grad_is_known = True
            external.grad_is_replaced |= write

    def on_change(self, tensor: Tensor, what: str) -> None:
        if self.outside(tensor) and what not in ("requires_grad", "data"):
            self.verdict.refuse(f"it changes the {what} of a tensor from outside the step")

    def on_escape(self, tensor: Tensor, how: str) -> None:
        if self.verdict.is_open and self.find(tensor._read()):  # a constant is the same every time
            self.verdict.refuse(f"{how} reads a tensor's values into Python")

    def on_module(self, module: Any, *, entering: bool) -> None:
        if id(module) not in self.guards.reached and id(module) not in self.tracer.made:
            self.verdict.refuse(
                f"it finds a {type(module).__name__} by a way that cannot be guarded"
            )

    def on_consult(self, container: Any, ignore: tuple[str, ...]) -> None:
        self._consulted_at = self.tracer.lines_run
        if self.verdict.is_open:
            self.guards.consult(container, ignore)

    def before_host(self, checkpoint: Callable[[], Undo] | None) -> Watcher:
        """A replay calls the hosts first of all, so they must not see what the step has changed."""
        self.tracer.paused = True
        uses_state = self._consulted_at == self.tracer.lines_run  # which a random draw does not
        if uses_state and self._checked_at != self._consulted_at and self.verdict.is_open:
            self._checked_at = self._consulted_at
            with GradMode(self.grad_enabled):
                self.refuse_change(self.guards.change_finder(ours_too=False)())
        self._undo = checkpoint() if checkpoint and uses_state else None
        return HostWatcher(self.verdict, self.memories)

    def on_host(
        self, function: Callable[[], Any], checkpoint: Callable[[], Undo] | None, result: Any
    ) -> None:
        self.tracer.paused = False
        op = self.new_input(result) if type(result) is np.ndarray else None
        self.hosts.append(Host(function, checkpoint, self._undo, result, op))
