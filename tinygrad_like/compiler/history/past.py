"""The history of tensors that machine code has computed.

    x -> linear -> relu -> linear -> y       is kept as       x -> hub -> y

The graph that eager code would have built is a `Template`, and a program keeps the arrays that its
nodes would hold. A backward pass that is not recorded goes through the one `hub`, as a program of
its own. Anybody else who looks behind y finds the eager graph, which is built on the spot.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...autograd.function import Gradients
from ...core.dtypes import Array
from ...core.modes import watched_by
from ...core.node import Node
from ...core.primitive import SMALL
from ...core.tape import Op
from ..interrupts import lock
from .template import FREED, Pass, Reader, Step, Template

_NOTHING = np.empty(0)


class Folded(Node):
    """The node of an output. What lies behind it is filled in when somebody asks."""

    __slots__ = ("hub", "position", "former_hub")
    position: int
    former_hub: weakref.ref[Node]  # once it is unfolded, as other outputs may not be yet

    def __getattr__(self, name: str) -> Any:
        if name in ("args", "parents", "params", "out"):
            self.unfold()
        return object.__getattribute__(self, name)

    def unfold(self) -> None:
        with lock:
            if (hub := self.hub) is not None:
                past: Any = hub.op
                past.unfold(hub, past.outputs)

    def sources(self) -> Sequence[Node | None]:
        if (hub := self.hub) is not None:
            past: Any = hub.op
            ends = past.like.sources[self.position]
            if FREED not in ends:
                return [node for i, node in zip(past.ends, hub.parents, strict=False) if i in ends]
        return self.parents

    def single_out(self) -> None:
        """The hub would not show the gradient that other outputs send to this one."""
        with lock:
            if (hub := self.hub or self.former_hub()) is not None:
                past: Any = hub.op
                if self.position in past.like.inner:
                    past.unfold(hub, past.outputs)

    def for_hub(self, gradient: Any) -> Any:
        return Gradients({self.position: gradient})


class Past:
    """The operation of a hub. The hub's parents are the ends of the template."""

    name = "machine code"

    def __init__(self, template: Template, read: Reader) -> None:
        self.template, self.read = template, read
        self.last: Pass

    def add_outputs(self, nodes: dict[int, Node], like: Template, steps: Sequence[Step]) -> None:
        """Add them to `nodes`, which has the ends. `like` may have other sizes than the `steps`."""
        self.like, self.ends, self.length = like, like.whole.ends, len(steps)
        self.outputs: dict[int, weakref.ref[Folded]] = {}
        # Outputs may be unfolded at different times, and a step must never have two nodes.
        self.built: dict[int, weakref.ref[Node]] = {}
        hub = Node(self, (), [nodes[i] for i in self.ends] or [None], {}, _NOTHING)
        for i in like.outputs:
            step, node = steps[i], object.__new__(Folded)
            node.op, node.shape, node.dtype, node.call = step.op, step.shape, step.dtype, step.call
            node.owner = node.hooks = node.note = None
            node.hub, node.position, node.seq = hub, i, self._sequence_number(hub, i)
            nodes[i], self.outputs[i] = node, weakref.ref(node)

    def _sequence_number(self, hub: Node, position: float) -> float:
        """After the hub, and before any node that is made later."""
        return hub.seq + (position + 1) / (self.length + 1)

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
            elif i in self.built and (node := self.built[i]()) is not None:
                nodes[i] = node
        with watched_by(()):
            part.build(nodes, self._own_copy)
        for i, _ in part.steps:
            nodes[i].seq, self.built[i] = self._sequence_number(hub, i), weakref.ref(nodes[i])
        for output in outputs.values():
            output.former_hub, output.hub = weakref.ref(hub), None

    def trim(self, whole: int) -> bool:
        """Let go of a block of `whole` bytes if its outputs need little of it. False if not."""
        with lock:
            alive = {i: hub for i, x in self.outputs.items() if (hub := getattr(x(), "hub", None))}
            if alive and 4 * self.template.part(tuple(alive)).bytes > whole:
                return False
            if alive:
                read = self.read
                self.read = lambda op: np.array(read(op))
                self.unfold(next(iter(alive.values())), alive)
            return True

    def _own_copy(self, op: Op) -> Array:
        """A small array must not keep the program's whole block alive."""
        return self.read(op).copy() if op.size <= SMALL else self.read(op)

    def backward(
        self, node: Node, gradient: Any, wanted: Sequence[Node | None], lifted: bool
    ) -> Sequence[Any]:
        roots = tuple(sorted(gradient.parts))
        targets = tuple([i for i, parent in zip(self.ends, wanted, strict=False) if parent])
        seeds = [np.require(gradient.parts[i], requirements="C") for i in roots]
        chosen, results = self.run_pass(roots, targets, seeds)
        self.last, found = chosen, dict(zip(chosen.reached, results, strict=True))
        return [found.get(i) for i in self.ends]

    def run_pass(
        self, roots: tuple[int, ...], targets: tuple[int, ...], seeds: list[Array]
    ) -> tuple[Pass, list[Array]]:
        chosen = self.template.pass_between(roots, targets)
        return chosen, chosen.runner(chosen, [*map(self.read, chosen.part.needs), *seeds])

    def release(self, node: Node) -> None:
        """An output that is spent lets go of the hub, and so of the arrays, as it may be kept."""
        template = self.template = self.like = self.last.after or self.template
        self.unfold(node, [i for i in template.outputs if template.is_spent[i]])
        if any(getattr(x(), "hub", None) for x in self.outputs.values()):
            # The others must not keep the weights that only freed nodes have read.
            self.read = {op: self.read(op) for op in template.whole.needs}.__getitem__
