"""Describes the histories that a traced step leaves behind, so that each run can have the same."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.node import Node, history, next_sequence_number
from ...core.primitive import SMALL, Primitive, outline_of
from ...core.tape import Op
from ...core.tensor import Tensor
from ..interrupts import lock
from ..passages import Repeating
from .past import Past
from .template import PARENT, Part, Reader, Runner, Step, Template, spent

MANY_STEPS = 200  # in a longer history, small values are not kept just for diagrams to show
LARGE = 1 << 12  # bytes


class Recorder(Repeating):
    """Notes which operations each node's arrays are, before `backward` lets go of them."""

    def __init__(self) -> None:
        super().__init__()
        self.start = next_sequence_number()
        self.notes: dict[float, tuple[list[Any], Op | None]] = {}  # by the node's `seq`
        self._out: Op | None = None

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        super().on_primitive(op, args, parents, params, out)
        self._out = self.find(out) if any(parents) else None  # for the node, if there is one

    def on_node(self, node: Node) -> None:
        args = [type(x) is np.ndarray and self.find(x) for x in node.args]
        self.notes[node.seq] = args, self._out


class Histories:
    """Those that hold no values are `spent`, and built at once. The `live` ones become a `Past`.

    `outside` has the position of an external for each history from before the step. Results of up
    to `shown` elements are kept for diagrams.
    """

    def __init__(
        self,
        tape: Recorder,
        roots: Collection[Node],
        outside: dict[Node, int],
        runner: Runner,
        shown: int = SMALL,
    ) -> None:
        inner = history([x for x in roots if x not in outside], since=tape.start)
        reached = {*roots, *[parent for x in inner if x not in outside for parent in x.parents]}
        nodes = [*[x for x in outside if x in reached], *[x for x in inner if x not in outside]]
        self.positions = positions = {node: i for i, node in enumerate(nodes)}
        self.outside = [(positions[x], i) for x, i in outside.items() if x in positions]
        self.leaves = [positions[x] for x in nodes if x.op is None and x not in outside]
        shown = shown if len(nodes) <= MANY_STEPS else -1
        steps = [
            _end(x) if x.op is None or x in outside else _step(tape, x, positions, shown)
            for x in nodes
        ]
        outputs = sorted({i for x in roots if steps[i := positions[x]].op is not None})
        is_spent = spent(steps)
        self.spent, self.steps = Part(steps, [i for i in outputs if is_spent[i]]), list(steps)
        for i, step in self.spent.steps:
            self.steps[i] = _end(step)
        self.live = Template(self.steps, [i for i in outputs if not is_spent[i]], runner)
        self.pasts: deque[weakref.ref[Past]] = deque()

    def build(
        self, externals: list[Tensor], read_spent: Reader, read: Reader, past: Past | None = None
    ) -> dict[int, Any]:
        """The nodes of one run's results, by their `positions`. A given `past` needs no `read`."""
        nodes: dict[int, Any] = {step: externals[i]._history() for step, i in self.outside}
        for step in self.leaves:
            leaf = nodes[step] = Node(None, (), (), {}, self.steps[step])
            leaf.out = None
        if self.spent.steps:
            self.spent.build(nodes, read_spent)
        if past is not None:
            past.add_outputs(nodes, self.live, self.steps)
        elif self.live.outputs:
            (past := Past(self.live, read)).add_outputs(nodes, self.live, self.steps)
            if self.live.whole.bytes > LARGE and len(self.live.outputs) > 1:
                self._look_back(past)
        return nodes

    def _look_back(self, latest: Past) -> None:
        """One small output, kept from each run, must not keep all that the others needed."""
        with lock:
            for _ in range(min(2, len(self.pasts))):
                reference = self.pasts.popleft()
                if (past := reference()) is not None and not past.trim(self.live.whole.bytes):
                    self.pasts.append(reference)
            self.pasts.append(weakref.ref(latest))


def _end(like: Node | Step) -> Step:
    return Step(None, (), (), {}, None, like.shape, like.dtype, None)


def _step(tape: Recorder, node: Node, positions: dict[Node, int], shown: int) -> Step:
    op: Any = node.op
    found, out = tape.notes[node.seq]
    args: list[Any] = []
    for arg, known in zip(node.args, found, strict=False):
        if type(arg) is not np.ndarray:
            args.append(PARENT if isinstance(arg, Node) else arg)
        elif op.reads_values or arg.size <= SMALL or _is_input(tape.find(arg)):
            args.append(known or tape.op_of(arg))
        else:
            args.append(outline_of(arg))
    if node.out is None or not (op.reads_output or node.out.size <= shown):
        out = None
    else:
        out = out or tape.op_of(node.out)
    parents = [None if parent is None else positions.get(parent) for parent in node.parents]
    return Step(op, args, parents, node.params, out, node.shape, node.dtype, node.call)


def _is_input(op: Op | None) -> bool:
    """Keeping one costs nothing, and tells a diagram that two nodes have read the same tensor."""
    return op is not None and op.name == "input"
