"""The graph that eager code would have built, for any run of one program."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.backward import backpropagate
from ...core.dtypes import Array, Shape
from ...core.modes import Call, state, watched_by
from ...core.node import Node
from ...core.primitive import PRIMITIVES, Value
from ...core.tape import Op, Tape, evaluate, ordered
from ..graph import Graph
from ..runtime.program import Program
from ..runtime.redo import CheckFailed

PARENT = object()  # in `args`, where a node keeps only its parent
FREED = -1  # among the `sources` of a step, if a backward pass would come to a freed node
MOST_KEPT = 16  # parts and passes of a template
Reader = Callable[[Op], Array]
# Gives the results of a pass from its inputs. It chooses between NumPy and machine code.
Runner = Callable[["Pass", list[Array]], list[Array]]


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

    def freed(self) -> Step:
        return self._replace(args=(), parents=(), params={}, out=None)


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
        used = list(dict.fromkeys(arrays))
        self.needs = list(dict.fromkeys(x.base for x in used if x.base.name != "constant"))
        self.derived = ordered(used, self.needs)  # constants and views
        self.bytes = sum(op.nbytes for op in self.needs if op.name != "input")

    def build(self, nodes: dict[int, Node], read: Reader) -> None:
        """Fill in `nodes`, which has the ends and perhaps some nodes to use again."""
        arrays = {op: read(op) for op in self.needs}
        for op in self.derived:
            arrays[op] = op.params["array"] if op.name == "constant" else _view(op, arrays)
        calls: dict[Call | None, Call | None] = {None: None}
        for i, step in self.steps:
            args = parents = ()  # type: Sequence[Any]
            if step.parents:  # which a freed node, such as that of a loss, has not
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


def _view(op: Op, arrays: dict[Op, Array]) -> Array:
    """A tape has to see it taken. Otherwise NumPy alone is quicker."""
    source = arrays[op.args[0]]
    if state.watchers:
        return evaluate([op], {op.args[0]: source})[0]
    view: Array = PRIMITIVES[op.name].forward(source, **op.params)
    return view


def spent(steps: list[Step]) -> list[bool]:
    """For each step, whether no node up to it holds values for a backward pass."""
    found: list[bool] = []
    for step in steps:
        holds = bool(step.parents) and step.op.reads_values
        found.append(not holds and all(found[i] for i in step.parents if i is not None))
    return found


class Template:
    """`outputs` are the steps that tensors have as their histories."""

    def __init__(self, steps: list[Step], outputs: list[int], runner: Runner) -> None:
        self.steps, self.outputs, self.runner = steps, outputs, runner
        self.whole = Part(steps, outputs)
        self.inner = {i for _, step in self.whole.steps for i in step.parents}
        self.is_spent = spent(steps)
        self.parts: dict[tuple[int, ...], Part] = {}
        self.passes: dict[tuple[Any, ...], Pass] = {}

    @functools.cached_property
    def sources(self) -> dict[int | None, frozenset[int]]:
        """For each step, the ends that it comes from."""
        found: dict[int | None, frozenset[int]] = {i: frozenset([i]) for i in self.whole.ends}
        found[None] = frozenset()
        for i, step in self.whole.steps:
            first, *others = [found[each] for each in step.parents] or [frozenset([FREED])]
            found[i] = first.union(*others) if any(x - first for x in others) else first
        return found

    def part(self, roots: tuple[int, ...]) -> Part:
        if roots not in self.parts:
            self.parts = _with(self.parts, roots, Part(self.steps, roots))
        return self.parts[roots]

    def pass_between(self, roots: tuple[int, ...], targets: tuple[int, ...]) -> Pass:
        if (roots, targets) not in self.passes:
            self.passes = _with(self.passes, (roots, targets), Pass(self, roots, targets))
        return self.passes[roots, targets]


def _with(table: dict[Any, Any], key: Any, value: Any) -> dict[Any, Any]:
    return dict([*table.items(), (key, value)][-MOST_KEPT:])


class Pass:
    """A backward pass from some outputs of a template to some of its ends.

    Its inputs are what its part `needs`, and then the gradients of the outputs.
    """

    program: Program | None = None
    note: Any = None  # for the runner
    # From its first run on:
    reached: list[int]  # the targets that get a gradient, which are its results
    after: Template | None = None  # what is left when it has freed its nodes

    def __init__(
        self, template: Template, roots: tuple[int, ...], targets: tuple[int, ...]
    ) -> None:
        self.steps, self.outputs, self.runner = template.steps, template.outputs, template.runner
        self.roots, self.targets, self.part = roots, targets, template.part(roots)
        self.share = len(self.part.steps) / len(template.whole.steps)

    @functools.cached_property
    def rebuilt(self) -> int:
        """After its first run: the nodes that take the hub's place, for outputs that are spent."""
        after: Any = self.after
        return len(after.part(tuple([i for i in after.outputs if after.is_spent[i]])).steps)

    def with_numpy(self, inputs: list[Array]) -> list[Array]:
        """Build the graph on leaves of its own, and go through it."""
        part, count = self.part, len(self.part.needs)
        nodes = {i: Node(None, (), (), {}, self.steps[i]) for i in part.ends}
        part.build(nodes, dict(zip(part.needs, inputs, strict=False)).__getitem__)
        seeds = [(nodes[i], Value(x)) for i, x in zip(self.roots, inputs[count:], strict=True)]
        found = backpropagate(seeds, [nodes[i] for i in self.targets if i in nodes])
        if self.after is None:
            self.reached = [i for i in part.ends if nodes[i] in found]
            steps = list(self.steps)
            for i, step in part.steps:
                if nodes[i].freed:
                    steps[i] = step.freed()
            self.after = Template(steps, self.outputs, self.runner)
        return [found[nodes[i]].array for i in self.reached]

    def with_program(self, program: Any, inputs: list[Array]) -> list[Array]:
        with contextlib.suppress(CheckFailed):  # then NumPy raises the error that eager code would
            results: list[Array] = program.run(inputs)[0]
            return results
        return self.with_numpy(inputs)

    def graph(self, inputs: list[Array]) -> Graph:
        tape, arrays = Tape(), [array.view() for array in inputs]  # each with its own identity
        ops, ran = [tape.new_input(array) for array in arrays], state.ran
        with watched_by((tape,)):
            results = [*map(tape.op_of, self.with_numpy(arrays))]
        state.ran = ran
        return Graph(ops, results, [], {}, [])
