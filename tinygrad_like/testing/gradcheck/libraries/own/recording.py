"""Notes one run of a function of this library's tensors, node by node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .....autograd.function import Application, application_of, by_output
from .....core.backward import backpropagate
from .....core.dtypes import FLOATS, Array
from .....core.modes import Watcher, state
from .....core.node import Node
from .....core.primitive import Primitive, Value
from .....core.primitives.shape import unbroadcast
from .....core.source import Line, innermost, user_line
from .....core.storage import Cell
from .....core.tensor import Tensor, apply, wrap
from ...naming import Input, parameter_names
from ...operations import Operation
from ...recording import Cut, Recording
from ...report import BY_DESIGN
from ...subject import Subject, joined
from .nudge import Nudge

if TYPE_CHECKING:
    from .subject import OwnSubject


class OwnRecording(Recording, Watcher):
    keeps_graph = True
    trusts_built_ins = False
    subject: OwnSubject

    def __init__(self, subject: OwnSubject, cotangent: Array) -> None:
        super().__init__(subject, cotangent)
        self.lines: dict[Node, Line] = {}  # of each node, oldest first
        self.received: dict[Node, dict[int, Array]] = {}  # by each output of a node
        self.gave: dict[Node, list[Array | None]] = {}  # to each parent
        self.forward = True
        self._running: Node | None = None
        self._detached: dict[Cell, tuple[Cut, Node]] = {}
        self._last_read: Tensor | None = None

    def run(self) -> Recording:
        def turn() -> None:
            self.forward, self.leaves = False, self.subject.sandbox.leaves

        try:
            self.gradient = self.subject.watched_pull_back(self.cotangent, self, turn)
        finally:
            self.running = _NodeOperation(self._running, self) if self._running else None
        self.live = set(self.leaves)  # the nodes that depend on the inputs
        for node in self.lines:
            if not self.live.isdisjoint(node.parents):
                self.live.add(node)
        self.operations = [_NodeOperation(node, self) for node in self._nodes()]
        self.is_hooked = any(node.hooks for node in (*self.leaves, *self.lines))
        parents = [[x for x in node.parents if x is not None] for node in self.lines]
        self.is_one_operation = parents == [self.leaves]
        return self

    def _nodes(self) -> list[Node]:
        """The Functions and primitives that passed on a gradient towards the inputs."""
        return [
            node
            for node in self.lines
            if node in self.gave and (application_of(node) or isinstance(node.op, Primitive))
        ]

    def send_back(self, roots: list[tuple[Node, Any]]) -> Array:
        """What reaches the inputs from gradients given to recorded nodes."""
        subject = self.subject
        with subject.held(subject.point) as arrays, subject.sandbox.open(arrays):
            return subject.pulled(lambda: subject.backward(roots, self.leaves))

    def reaches(self, cut: Cut, inputs: Array) -> bool:
        rng = np.random.default_rng(0)
        ordered = sorted(self.cuts[cut] & self.live, key=lambda node: node.seq)
        roots = [(node, Value(np.asarray(rng.random(node.shape)))) for node in ordered]
        return bool(self.send_back(roots)[inputs].any())

    def nudge(self, cut: Cut, share: float) -> Watcher:
        return Nudge(cut.line, share)

    def source_of_nan(self, position: int) -> Operation | None:
        """Follow non-finite gradients from the input towards the outputs, as far as they go."""
        source, target = None, self.leaves[self.subject.inputs.owner(position)]
        for node in filter(self.gave.__contains__, self.lines):
            given = zip(node.parents, self.gave[node], strict=False)
            if any(parent is target and _is_broken(each) for parent, each in given):
                source = target = node
            elif target in node.parents and "output" in node.params:
                target = node  # one of several outputs of a Function
        return _NodeOperation(source, self) if source else None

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
        if not state.grad_enabled and out.dtype.kind in FLOATS:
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
            self._running, self.received[node] = node, by_output(node, gradient)

    def on_backward_done(self, node: Node, gradients: Sequence[Any]) -> None:
        if node in self.received:
            self.gave[node] = [each and each.array for each in gradients]


def _is_broken(gradient: Array | None) -> bool:
    return gradient is not None and not np.isfinite(gradient).all()


class _NodeOperation(Operation):
    recording: OwnRecording

    def __init__(self, node: Node, recording: OwnRecording) -> None:
        self.node, self.application = node, application_of(node)
        name = self.application.name if self.application else node.op.name if node.op else node.name
        rule = getattr(self.application.function, "backward", None) if self.application else None
        super().__init__(recording, name, recording.lines[node], bool(self.application), rule)
        self.inside = None if name == node.name else node.name

    @property
    def _slots(self) -> list[int]:
        return [i for i, parent in enumerate(self.node.parents) if parent in self.recording.live]

    def _alone(self) -> Subject:
        node = self.node
        tensors: list[Any] = [wrap(arg) if type(arg) is np.ndarray else arg for arg in node.args]
        for tensor, parent in zip(tensors, node.parents, strict=True):
            if parent is not None:
                tensor.requires_grad = True
        names, positions = self._names()
        inputs = [
            Input(names[positions[i]], tensors[i], f"argument {positions[i]}") for i in self._slots
        ]
        return self.recording.subject.alike(lambda: self._call(tensors), inputs)

    def _names(self) -> tuple[list[str], list[int]]:
        """The names of all the arguments, and the positions of the node's among them."""
        if self.application is None:
            assert isinstance(self.node.op, Primitive)
            count = len(self.node.args)
            return parameter_names(self.node.op.forward, count), list(range(count))
        function, count = self.application.function, len(self.application.others)
        return parameter_names(function.apply, count), self.application.positions

    def _call(self, tensors: list[Any]) -> Any:
        if self.application is None:
            assert isinstance(self.node.op, Primitive)
            return apply(self.node.op, *tensors, **self.node.params)
        args = self.application.arguments([x.clone() for x in tensors])  # for `mark_dirty`
        result = self.application.function.apply(*args)
        if isinstance(result, tuple):
            result = {position: result[position] for position in self.application.outputs}
        return result

    def _received(self) -> list[Array | None]:
        outputs = self.application.outputs if self.application else [0]
        return [self.recording.received[self.node].get(i) for i in outputs]

    def gave(self) -> Array:
        gave = [self.recording.gave[self.node][slot] for slot in self._slots]
        pairs = zip(gave, self.subject.inputs.shapes, strict=True)
        return joined([np.zeros(to) if g is None else unbroadcast(g, to) for g, to in pairs])

    def send_back(self, gradients: list[Array]) -> Array:
        parents = [self.node.parents[slot] for slot in self._slots]
        pairs = zip(parents, gradients, strict=True)
        return self.recording.send_back([(node, Value(each)) for node, each in pairs if node])
