"""The history of an output that eager code may go on to differentiate, as with `compile(model)`.

The capture leaves an ordinary graph behind its outputs. That becomes a template, with operations
in place of arrays, and the program keeps those arrays. A replay then makes one node:

    x -> linear -> relu -> linear -> y       ->       x -> compiled model -> y

Its backward pass builds the ordinary graph again, from the template, and goes through it. The
first time that is done on a tape, so the backward pass becomes a program too.

An output that another was computed from stays that one's parent, so hooks and `retain_grad` on it
see the whole of its gradient:

    x -> body -> features -> head -> score       ->       x -> compiled -> compiled -> score
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from ...autograd.function import Gradients as Gradients
from ...autograd.function import Pick as Pick
from ...core.backward import backpropagate
from ...core.dtypes import Array
from ...core.modes import state, watched_by
from ...core.node import Node, history
from ...core.primitive import Primitive, Value
from ...core.primitives.elementwise import copy
from ...core.tape import Op, Tape, evaluate
from ..capture.tensors import Capture
from ..graph import Graph
from ..runtime.blocks import Blocks
from ..runtime.kept import Kept
from ..runtime.program import Program

MOST_PROGRAMS = 8  # backward passes, which differ in the gradients that they are given and give
_NOTHING = np.empty(0)


class _Step(NamedTuple):
    """A node. Its parents are positions: first come the outside tensors, then the steps."""

    op: Any
    args: list[Any]  # an Op for an array, and _PARENT where the node keeps only the parent
    parents: list[int | None]
    params: dict[str, Any]
    out: Op | None
    outline: Op  # for its shape and dtype
    call: Any


_PARENT = object()


def histories_of(
    capture: Capture, live: dict[Node, int], outside: dict[Node, int], arenas: Blocks
) -> list[History]:
    """One for each set of outputs that share operations, and after those that they come from."""
    depths: dict[Node | None, int] = {}  # the most outputs on a way to a node, itself included
    for node in history(live, since=capture.start):
        before = max((depths.get(parent, 0) for parent in node.parents), default=0)
        depths[node] = before + (node in live)
    groups: list[tuple[list[Node], set[Node]]] = []
    for root in sorted(live, key=depths.__getitem__):
        roots, nodes = [root], _own_nodes(root, live.keys() | outside.keys(), capture.start)
        for other in [x for x in groups if depths[x[0][0]] == depths[root] and x[1] & nodes]:
            groups.remove(other)
            roots, nodes = other[0] + roots, other[1] | nodes
        groups.append((roots, nodes))
    return [History(capture, roots, nodes, live, outside, arenas) for roots, nodes in groups]


def _own_nodes(root: Node, ends: Set[Node], since: int) -> set[Node]:
    """The root and all that it came from, back to other outputs and to the outside."""
    nodes, stack = {root}, [root]
    while stack:
        for parent in stack.pop().parents:
            if parent and parent.seq >= since and parent not in nodes and parent not in ends:
                nodes.add(parent)
                stack.append(parent)
    return nodes


class History:
    """The operation of one node, whose parents are outside tensors and then earlier outputs."""

    def __init__(
        self,
        capture: Capture,
        roots: list[Node],
        nodes: set[Node],
        live: dict[Node, int],
        outside: dict[Node, int],
        arenas: Blocks,
    ) -> None:
        self.name, self.arenas = f"compiled {capture.verdict.name}", arenas
        inner = sorted(nodes - outside.keys(), key=lambda node: node.seq)
        reached = [*roots, *[parent for node in inner for parent in node.parents]]
        earlier: list[Any] = sorted(
            (live.keys() & reached) - nodes - outside.keys(), key=live.__getitem__
        )
        self.sources = sorted({outside[node] for node in reached if node in outside})
        self.earlier, self.outputs = [live[x] for x in earlier], [live[x] for x in roots]
        places = {x: self.sources.index(i) for x, i in outside.items() if i in self.sources}
        places |= {x: i for i, x in enumerate([*earlier, *inner], len(self.sources))}
        self.steps = [_step(capture, node, places) for node in inner]
        self.roots = [places[root] for root in roots]
        self.outlines = [_outline(root) for root in roots]
        self.reads_values = any(getattr(x.op, "reads_values", False) for x in self.steps)
        arrays = (x for step in self.steps for x in (*step.args, step.out) if type(x) is Op)
        self.arrays = list(dict.fromkeys(arrays))
        self.needs = list(dict.fromkeys(x.base for x in self.arrays if x.base.name != "constant"))
        self.programs: dict[Any, tuple[Program, list[bool]]] = {}

    def add_nodes(self, tensors: list[Any], live: dict[int, Node], kept: Kept) -> None:
        """Put into `live` the node of each output of one call, which has kept what it `needs`."""
        parents = [tensors[i]._history() for i in self.sources] + [live[i] for i in self.earlier]
        single = len(self.roots) == 1
        outline = self.outlines[0] if single else _NOTHING
        node = _node(self, (), parents or [None], {"kept": kept}, outline)
        for i, (number, outline) in enumerate(zip(self.outputs, self.outlines, strict=True)):
            pick = Pick(self.name), [node], [node], {"output": i}, outline
            live[number] = node if single else _node(*pick)

    def release(self, node: Node) -> None:
        """As with the nodes that it stands for, it stays usable if their rules read no values."""
        if self.reads_values:
            node.free()

    def backward(
        self, node: Node, gradient: Any, wanted: Sequence[Node | None], lifted: bool
    ) -> Sequence[Any]:
        saved = [node.params["kept"].read(op) for op in self.needs]
        seeds = gradient.parts if isinstance(gradient, Gradients) else {0: gradient}
        if lifted:
            return self.through_template(saved, node.parents, seeds, wanted)
        arrays = {
            i: np.asarray(getattr(x, "array", x), order="C") for i, x in sorted(seeds.items())
        }
        key = tuple(arrays), tuple(map(bool, wanted))
        inputs = [*saved, *arrays.values()]
        found = self.programs.get(key)
        if found is None:
            found = self.capture(inputs, node.parents, arrays, wanted)
            self.programs = dict([*self.programs.items(), (key, found)][-MOST_PROGRAMS:])
        program, given = found
        results = iter(program.run(inputs)[0])
        return [next(results) if each else None for each in given]

    def capture(
        self,
        inputs: list[Array],
        parents: Sequence[Node | None],
        outputs: Iterable[int],
        wanted: Sequence[Node | None],
    ) -> tuple[Program, list[bool]]:
        """A program on the saved arrays and the outputs' gradients; which parents it serves."""
        tape, count = Tape(), len(self.needs)
        arrays = [array.view() for array in inputs]  # so that each has an identity of its own
        ops = [tape.new_input(array) for array in arrays]
        seeds = {i: Value(x) for i, x in zip(outputs, arrays[count:], strict=True)}
        with watched_by((tape,)):
            found = self.through_template(arrays[:count], parents, seeds, wanted)
        results = [tape.op_of(value.array) for value in found if value is not None]
        program = Program(Graph(ops, results, [], {}, []), self.arenas)
        return program, [value is not None for value in found]

    def through_template(
        self,
        saved: list[Array],
        parents: Sequence[Node | None],
        seeds: dict[int, Value],
        wanted: Sequence[Node | None],
    ) -> list[Value | None]:
        known = dict(zip(self.needs, saved, strict=True))
        arrays = dict(zip(self.arrays, evaluate(self.arrays, known), strict=True))
        # The pass stops at nodes of its own, so it neither goes past a parent nor calls its hooks.
        count = len(self.sources) + len(self.earlier)
        ends = [x and _node(copy, [x], [x], {}, x) for x in parents[:count]]
        nodes = list(ends)
        for step in self.steps:
            before = [None if i is None else nodes[i] for i in step.parents]
            pairs = zip(step.args, before, strict=True)
            args = [p if x is _PARENT else arrays[x] if type(x) is Op else x for x, p in pairs]
            node = _node(step.op, args, before, step.params, step.outline)
            node.out, node.call = None if step.out is None else arrays[step.out], step.call
            nodes.append(node)
        roots = [(root, seed) for i, seed in seeds.items() if (root := nodes[self.roots[i]])]
        targets = [end for end, parent in zip(ends, wanted, strict=False) if end and parent]
        found = backpropagate(roots, targets, create_graph=state.grad_enabled, retain_graph=True)
        return [found.get(end) if end else None for end in ends]


def _outline(node: Node) -> Op:
    return Op("outline", (), {}, node.shape, node.dtype)


def _node(op: Any, args: Any, parents: Any, params: dict[str, Any], outline: Any) -> Node:
    node = Node(op, args, parents, params, outline)
    node.out = None
    return node


def _step(capture: Capture, node: Node, places: dict[Node, int]) -> _Step:
    if node.hooks or not (node.op is None or isinstance(node.op, Primitive)):
        what = "a hook" if node.hooks else f"the Function {node.name}"
        capture.verdict.refuse(f"{what} would have to run after the step has returned", "")
    args = [
        _PARENT if isinstance(arg, Node) else capture.op_of(arg) if type(arg) is np.ndarray else arg
        for arg in node.args
    ]
    out = None if node.out is None else capture.op_of(node.out)
    parents = [None if parent is None else places.get(parent) for parent in node.parents]
    return _Step(node.op, args, parents, node.params, out, _outline(node), node.call)
