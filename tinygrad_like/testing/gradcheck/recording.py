"""Notes one run of a function, to find afterwards who is to blame for a wrong gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...autograd.function import Application, application_of, by_output
from ...core.backward import backpropagate
from ...core.dtypes import Array
from ...core.modes import Watcher, state
from ...core.node import Node
from ...core.primitive import Primitive
from ...core.source import Line, innermost, user_line
from ...core.storage import Cell
from ...core.tensor import Tensor
from .report import BY_DESIGN
from .subject import Subject


class Cut(NamedTuple):
    """A place where values went on without their history."""

    how: str
    line: Line


class Recording(Watcher):
    """The forward pass of a subject, and the backward pass of one cotangent."""

    keeps_graph = True

    def __init__(self, subject: Subject, cotangent: Array) -> None:
        self.subject, self.cotangent = subject, cotangent
        self.lines: dict[Node, Line] = {}  # of each node, oldest first
        self.cuts: dict[Cut, set[Node]] = {}  # with the histories that were dropped there
        self.equalities: list[Line] = []  # where `==` picked out an element that has a gradient
        self.hooks: list[Line] = []
        self.received: dict[Node, dict[int, Array]] = {}  # by each output of a node
        self.gave: dict[Node, list[Array | None]] = {}  # to each parent
        self.running: Node | None = None  # the last node that the backward pass came to
        self.forward = True
        self._detached: dict[Cell, tuple[Cut, Node]] = {}
        self._last_read: Tensor | None = None

    def run(self) -> Recording:
        subject = self.subject
        with subject.run(subject.point, self) as values:
            self.forward, self.leaves = False, subject.sandbox.leaves
            self.gradient = subject.backward(subject.roots(values, self.cotangent), self.leaves)
        self.live = set(self.leaves)  # the nodes that depend on the inputs
        for node in self.lines:
            if not self.live.isdisjoint(node.parents):
                self.live.add(node)
        return self

    def send_back(self, roots: list[tuple[Node, Any]]) -> Array:
        """What reaches the inputs from gradients given to recorded nodes."""
        with self.subject.sandbox.open(self.subject.inputs.split(self.subject.point)):
            return self.subject.backward(roots, self.leaves)

    def _cut(self, how: str, node: Node) -> Cut:
        if innermost(Application.run, backpropagate) is Application.run and state.call:
            how = f"the forward pass of {state.call.name}, which did not get it as an argument"
        cut = Cut(how, user_line())
        self.cuts.setdefault(cut, set()).add(node)
        return cut

    # The forward pass

    def on_node(self, node: Node) -> None:
        if not self.forward:
            return
        self.lines[node] = user_line()
        if application_of(node) is not None:  # its own arguments are for its backward to handle
            for cut, nodes in self.cuts.items():
                if cut.how.startswith("the forward pass"):
                    nodes.difference_update(node.parents)

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        if not (self.forward and any(parents)):
            return
        if not state.grad_enabled and out.dtype.kind == "f":
            how = "grad() without create_graph=True" if innermost(backpropagate) else "no_grad"
            for parent in filter(None, parents):
                self._cut(how, parent)
        written_by_the_user = state.call is not None and state.call.name == op.name
        if op.name in ("eq", "ne") and written_by_the_user and np.equal(*args).any():
            self.equalities.append(user_line())

    def on_detach(self, tensor: Tensor) -> None:
        node = tensor._history()
        if self.forward and node is not None:
            inside = state.call.name if state.call else ""
            how = inside if inside in BY_DESIGN else "detach() or .data"
            self._detached[tensor._cell] = self._cut(how, node), node

    def on_read(self, tensor: Tensor) -> None:
        self._last_read = tensor

    def on_new(self, tensor: Tensor) -> None:
        source = self._last_read
        if self.forward and type(tensor) is not Tensor and source is not None and source._node:
            self._cut(f"making a new {type(tensor).__name__}", source._node)

    def on_escape(self, tensor: Tensor, how: str) -> None:
        if not self.forward or how.startswith("printing"):
            return
        if (node := tensor._history()) is not None:
            self._cut(how, node)
        elif tensor._cell in self._detached:
            cut, node = self._detached[tensor._cell]
            self.cuts[cut].discard(node)
            self._cut(f"detach() and {how}", node)

    def on_change(self, tensor: Tensor, what: str) -> None:
        if what == "hooks":
            self.hooks.append(user_line())
        elif what in ("data", "requires_grad") and (node := tensor._history()) is not None:
            self._cut(f"a change of .{what}", node)

    # The backward pass

    def on_backward(self, node: Node, gradient: Any) -> None:
        if not self.forward and node in self.lines:
            self.running, self.received[node] = node, by_output(node, gradient)

    def on_backward_done(self, node: Node, gradients: Sequence[Any]) -> None:
        if node in self.received:
            self.gave[node] = [each and each.array for each in gradients]
