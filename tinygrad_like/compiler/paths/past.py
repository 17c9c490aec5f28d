"""The history of tensors that machine code has computed.

    x -> linear -> relu -> linear -> y       is kept as       x -> hub -> y

The graph that eager code would have built is a `Template`, and a program keeps the arrays that its
nodes would hold. A plain backward pass goes through the one `hub`, as machine code once that is
hot. Anybody else who looks behind y finds the eager graph, which is built on the spot.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...autograd.function import Gradients
from ...core.backward import backpropagate
from ...core.dtypes import Array, Shape
from ...core.modes import Call, state, watched_by
from ...core.node import Node
from ...core.primitive import SMALL, Value
from ...core.tape import Op, Tape, evaluate
from ..cost import compile_cost
from ..graph import Graph
from ..runtime.program import Program
from .economy import SAVED, likely_cost
from .interrupts import lock
from .ledger import ledger
from .paths import FEWEST_VISITS, Paths

PARENT = object()  # in `args`, where a node keeps only its parent
Reader = Callable[[Op], Array]
_NOTHING = np.empty(0)


class Step(NamedTuple):
    """A node, with operations in place of its arrays and positions in place of its parents."""

    op: Any  # None for a node that is not the template's own, and is given to it
    args: Sequence[Any]
    parents: Sequence[int | None]
    params: dict[str, Any]
    out: Op | None
    shape: Shape
    dtype: np.dtype[Any]
    call: Call | None


class Part:
    """Some steps, with all that they come from."""

    def __init__(self, steps: list[Step], roots: Iterable[int]) -> None:
        seen = set(roots)
        stack = list(seen)
        while stack:
            for parent in steps[stack.pop()].parents:
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    stack.append(parent)
        self.steps = [(i, steps[i]) for i in sorted(seen) if steps[i].op is not None]
        self.ends = [i for i in sorted(seen) if steps[i].op is None]
        arrays = (x for _, step in self.steps for x in (*step.args, step.out) if type(x) is Op)
        self.arrays = list(dict.fromkeys(arrays))
        self.needs = list(dict.fromkeys(x.base for x in self.arrays if x.base.name != "constant"))

    def build(self, nodes: dict[int, Node], read: Reader) -> None:
        """Fill in `nodes`, which has the ends and perhaps some nodes to use again."""
        arrays = {op: read(op) for op in self.needs}
        if self.arrays != self.needs:
            arrays = dict(zip(self.arrays, evaluate(self.arrays, arrays), strict=True))
        calls: dict[Call | None, Call | None] = {None: None}
        for i, step in self.steps:
            parents = [None if each is None else nodes[each] for each in step.parents]
            args = [
                parent if arg is PARENT else arrays[arg] if type(arg) is Op else arg
                for arg, parent in zip(step.args, parents, strict=True)
            ]
            if step.call not in calls:  # each call has its own, or a diagram would merge them
                call = calls[step.call] = Call()
                call.name = step.call.name  # type: ignore[union-attr]
            node = nodes.get(i) or nodes.setdefault(i, Node(step.op, (), (), {}, step))
            node.args, node.params, node.call = args, step.params, calls[step.call]
            node.out, node.parents = step.out and arrays[step.out], parents


def spent(steps: list[Step]) -> list[bool]:
    """For each step, whether no node up to it holds values for a backward pass."""
    found: list[bool] = []
    for step in steps:
        holds = bool(step.parents) and step.op.reads_values
        found.append(not holds and all(found[i] for i in step.parents if i is not None))
    return found


class Template:
    """`outputs` are the steps that tensors have as their histories."""

    def __init__(
        self, steps: list[Step], outputs: list[int], seconds: float, heat: float, paths: Paths
    ) -> None:
        self.steps, self.outputs, self.paths = steps, outputs, paths
        self.seconds, self.heat = seconds, heat  # of the forward pass
        self.whole = Part(steps, outputs)
        self.inner = {i for _, step in self.whole.steps for i in step.parents}
        self.is_spent = spent(steps)
        self._parts: dict[tuple[int, ...], Part] = {}
        self._passes: dict[tuple[int, ...], Pass] = {}

    def part(self, roots: tuple[int, ...]) -> Part:
        if roots not in self._parts:
            self._parts = {**dict([*self._parts.items()][-15:]), roots: Part(self.steps, roots)}
        return self._parts[roots]

    def pass_from(self, roots: tuple[int, ...]) -> Pass:
        if roots not in self._passes:
            self._passes = {**dict([*self._passes.items()][-15:]), roots: Pass(self, roots)}
        return self._passes[roots]


class Pass:
    """The backward pass from some outputs of a template."""

    program: Program | None = None
    after: Template  # what is left when the pass has freed its nodes
    failure = ""

    def __init__(self, template: Template, roots: tuple[int, ...]) -> None:
        self.steps, self.outputs, self.roots = template.steps, template.outputs, roots
        self.paths, self.part = template.paths, template.part(roots)
        self.seconds = 2 * template.seconds * len(self.part.steps) / len(template.whole.steps)
        self.forward = template.seconds, template.heat
        self.heat = self.seconds / (template.seconds or 1) * template.heat  # it has been running
        self.cost = likely_cost(3 * len(self.part.steps))
        self.visits, self.since = 0, self.paths.economy.work
        self.ends: list[int] = []  # those that get a gradient

    def run(self, read: Reader, seeds: list[Array]) -> dict[int, Array]:
        inputs = [*map(read, self.part.needs), *seeds]
        economy, operations = self.paths.economy, len(self.part.steps)
        self.visits += 1
        if self.program is None and self.visits >= FEWEST_VISITS and not self.failure:
            self._warm(inputs)
        if self.program is None:
            self.heat += self.seconds
            economy.add_work(self.seconds, operations)
            found = [value.array for value in self._with_numpy(inputs)]
        else:
            found, _ = self.program.run(inputs)
            economy.add_work(self.seconds, operations, SAVED * self.seconds)
            ledger.native += operations
        return dict(zip(self.ends, found, strict=True))

    def _with_numpy(self, inputs: list[Array]) -> list[Value]:
        """Build the graph on leaves of its own, and go through it."""
        part, count = self.part, len(self.part.needs)
        nodes = {i: Node(None, (), (), {}, self.steps[i]) for i in part.ends}
        for leaf in nodes.values():
            leaf.owner = weakref.ref(leaf)  # type: ignore[arg-type]  # so that it is a target
        part.build(nodes, dict(zip(part.needs, inputs, strict=False)).__getitem__)
        seeds = zip(self.roots, inputs[count:], strict=True)
        found = backpropagate([(nodes[i], Value(seed)) for i, seed in seeds])
        if not hasattr(self, "after"):
            self.ends = [i for i in part.ends if nodes[i] in found]
            steps = list(self.steps)
            for i, step in part.steps:
                if nodes[i].freed:
                    steps[i] = step._replace(args=(), parents=(), params={}, out=None)
            self.after = Template(steps, self.outputs, *self.forward, self.paths)
        return [found[nodes[i]] for i in self.ends]

    def _warm(self, inputs: list[Array]) -> None:
        economy = self.paths.economy
        if not (hasattr(self, "after") and economy.pays(self.heat, self.cost, self.since)):
            return
        tape, arrays = Tape(), [array.view() for array in inputs]  # each with its own identity
        ops = [tape.new_input(array) for array in arrays]
        ran = state.ran
        try:
            with watched_by((tape,)):
                results = [tape.op_of(value.array) for value in self._with_numpy(arrays)]
            graph = Graph(ops, results, [], {}, [])
            self.cost = compile_cost(graph)
            if economy.pays(self.heat, self.cost, self.since):
                economy.add_compilation(self.cost)
                self.program = Program(graph, self.paths.arenas)
        except Exception as error:
            self.paths.fail(self, error)
        state.ran = ran


class Folded(Node):
    """The node of an output. What lies behind it is filled in when somebody asks."""

    __slots__ = ("hub", "position")
    position: int

    def __getattr__(self, name: str) -> Any:
        if name in ("args", "parents", "params", "out"):
            self.unfold()
        return object.__getattribute__(self, name)

    def unfold(self) -> None:
        with lock:
            if (hub := self.hub) is not None:
                past: Any = hub.op
                past.unfold(hub, past.template.outputs)

    def single_out(self) -> None:
        """The hub would not show the gradient that other outputs send to this one."""
        if self.hub is not None and self.position in self.hub.op.template.inner:  # type: ignore[union-attr]
            self.unfold()

    def for_hub(self, gradient: Any) -> Any:
        return Gradients({self.position: gradient})


class Past:
    """The operation of a hub. The hub's parents are the ends of the template."""

    name = "machine code"

    def __init__(self, template: Template, read: Reader) -> None:
        self.template, self.read, self.ends = template, read, template.whole.ends
        self.outputs: dict[int, weakref.ref[Folded]] = {}
        self.last: Pass

    def add_outputs(self, nodes: dict[int, Node]) -> None:
        """Add the outputs to `nodes`, which has the ends."""
        hub = Node(self, (), [nodes[i] for i in self.ends] or [None], {}, _NOTHING)
        steps = self.template.steps
        for i in self.template.outputs:
            step, node = steps[i], object.__new__(Folded)
            node.op, node.shape, node.dtype, node.call = step.op, step.shape, step.dtype, step.call
            node.owner = node.hooks = node.note = None
            node.hub, node.position, node.seq = hub, i, self._sequence_number(hub, i)
            nodes[i], self.outputs[i] = node, weakref.ref(node)

    def _sequence_number(self, hub: Node, position: int) -> float:
        """After the hub, and before any node that is made later."""
        return hub.seq + (position + 1) / (len(self.template.steps) + 1)

    def unfold(self, hub: Node, positions: Iterable[int]) -> None:
        """Build the graph behind those of these outputs that are alive and still folded."""
        outputs = {i: x for i in positions if (x := self.outputs[i]()) and x.hub is not None}
        if not outputs:
            return
        part = self.template.part(tuple(outputs))
        nodes: dict[int, Any] = dict(zip(self.ends, hub.parents, strict=False))
        for i, _ in part.steps:
            if i in self.outputs and (output := self.outputs[i]()) and output.hub is not None:
                nodes[i] = outputs[i] = output
        with watched_by(()):
            part.build(nodes, self._own_copy)
        for i, _ in part.steps:
            nodes[i].seq = self._sequence_number(hub, i)
        for output in outputs.values():
            output.hub = None

    def _own_copy(self, op: Op) -> Array:
        """A small array must not keep the program's whole block alive."""
        return self.read(op).copy() if op.size <= SMALL else self.read(op)

    def backward(
        self, node: Node, gradient: Any, wanted: Sequence[Node | None], lifted: bool
    ) -> Sequence[Any]:
        roots = tuple(sorted(gradient.parts))
        self.last = self.template.pass_from(roots)
        seeds = [np.require(gradient.parts[i], requirements="C") for i in roots]
        found = self.last.run(self.read, seeds)
        return [found.get(i) for i in self.ends]

    def release(self, node: Node) -> None:
        """An output that is spent lets go of the hub, and so of the arrays, as it may be kept."""
        template = self.template = self.last.after
        self.unfold(node, [i for i in template.outputs if template.is_spent[i]])
