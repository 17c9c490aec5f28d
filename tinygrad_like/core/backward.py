"""Reverse-mode differentiation: one loop over the graph, newest node first."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from .modes import finish_running, graph_is_kept, repeat, state
from .node import Node, history
from .primitive import Primitive, Value
from .primitives.shape import put_slice, slice_, unbroadcast
from .storage import is_only_holder


def backpropagate(
    roots: Sequence[tuple[Node, Value]],
    targets: Collection[Node] | None = None,
    *,
    create_graph: bool = False,
    retain_graph: bool = False,
) -> dict[Node, Value]:
    """Send a gradient back from each root, and return those that reach the targets.

    The default targets are the nodes that a tensor owns: leaves, and what `retain_grad` marked.
    With `create_graph` the pass is itself recorded, so its results can be differentiated.
    """
    finish_running()
    outer = state.grad_enabled, state.call
    state.grad_enabled, state.call = create_graph, None
    try:
        with np.errstate(all="ignore"):
            sweep = Sweep(lifted=create_graph or bool(state.watchers))
            for node, gradient in roots:
                sweep.send(node, gradient if sweep.lifted else gradient.array)
            found = sweep.run(targets, keep=retain_graph or graph_is_kept())
    finally:
        state.grad_enabled, state.call = outer
    return {node: g if type(g) is Value else Value(np.asarray(g)) for node, g in found.items()}


class Sweep:
    """The gradients on their way back. They are Values if `lifted`, and plain arrays otherwise."""

    def __init__(self, lifted: bool) -> None:
        self.lifted = lifted
        self.pending: dict[Node, Any] = {}
        self.heap: list[tuple[float, Node]] = []
        # The nodes that `_leading_to` has found with a hub, and their sources then. A hook or
        # another thread may unfold one at any time.
        self.folded: dict[Node, Sequence[Node | None]] = {}

    def send(self, node: Node, gradient: Any) -> None:
        """Add to the gradient of a node."""
        if gradient.shape != node.shape:
            gradient = unbroadcast(gradient, node.shape)
        held = self.pending.get(node)
        if held is None:
            self.pending[node] = gradient
            heappush(self.heap, (-node.seq, node))
        else:
            self.pending[node] = held + gradient

    def run(self, targets: Collection[Node] | None, keep: bool) -> dict[Node, Any]:
        """A node is newer than its parents, so when it is the newest left its sum is complete."""
        goals = set(targets or ())
        useful = None if targets is None else self._leading_to(goals, list(self.pending))
        watchers, found = state.watchers, {}
        quick = None if self.lifted or keep or useful is not None else state.quick
        while self.heap:
            node = heappop(self.heap)[1]
            gradient = self.pending.pop(node)
            if quick and type(op := node.op) is Primitive and node.hub is None:
                done = quick.pass_on[op, len(node.parents)](self, node, gradient)
                if done is not NotImplemented:
                    continue
            for hook in node.hooks or ():
                gradient = hook(gradient)
            if node.owner is not None if useful is None else node in goals:
                found[node] = gradient
            for watcher in watchers:
                watcher.on_backward(node, gradient)
            if node.op is None:
                continue
            if (hub := node.hub) is not None and not self.lifted:
                if useful is None or not useful.isdisjoint(self.folded.get(node, ())):
                    self.send(hub, node.for_hub(gradient))
                continue
            if useful is not None and node in self.folded:  # and it has been unfolded since
                useful |= self._leading_to(goals, [node])
            wanted = node.parents
            if useful is not None:
                wanted = [parent if parent in useful else None for parent in wanted]
                if not any(wanted) and (node.parents or node in goals):
                    continue
            if node.op is put_slice and type(gradient) is np.ndarray and is_only_holder(gradient):
                self._pass_back_write(node, gradient, wanted)
            else:
                self._pass_on(node, gradient, wanted)
            if not keep:
                node.op.release(node)
        return found

    def _pass_on(self, node: Node, gradient: Any, wanted: Sequence[Node | None]) -> None:
        assert node.op is not None
        if not wanted:
            raise RuntimeError(
                f"backward: the graph behind {node.name} was freed by an earlier backward pass; "
                "give that one retain_graph=True, or compute the result again"
            )
        state.ran += 1
        if node.op is slice_ and self.add_to_slice(node, gradient):
            return
        if self.lifted and type(node.op) is Primitive and node.op.twin and not state.grad_enabled:
            gradients = _by_long_rules(node.op, node, gradient, wanted)
        else:
            gradients = node.op.backward(node, gradient, wanted, self.lifted)
        if self.lifted:
            for watcher in state.watchers:
                watcher.on_backward_done(node, gradients)
        for parent, each in zip(wanted, gradients):  # noqa: B905 (trailing Nones may be left out)
            if parent is not None and each is not None:
                self.send(parent, each)

    def _pass_back_write(self, node: Node, gradient: Any, wanted: Sequence[Node | None]) -> None:
        """The rules of `put_slice`, in place: n writes to one tensor cost n, not n²."""
        (whole, part), key = wanted, node.params["key"]
        if part is not None:
            self.send(part, gradient[key].copy())
        if whole is not None:
            gradient[key] = 0
            self.send(whole, gradient)

    def add_to_slice(self, node: Node, gradient: Any) -> bool:
        """Add in place if nobody else holds the sum: n slices of one tensor cost n, not n²."""
        parent, key = node.parents[0], node.params["key"]
        assert parent is not None
        if parent not in self.pending or (self.lifted and state.grad_enabled):
            return False
        total = self.pending.pop(parent)
        if self.lifted:
            total, gradient = total.array, gradient.array
        possible = type(total) is np.ndarray and is_only_holder(total)
        if possible and self.lifted:
            watchers = state.watchers
            possible = len(watchers) == 1 and watchers[0].takes_in_place(total, key, gradient)
        if possible:
            total[key] += gradient
        self.pending[parent] = Value(total) if self.lifted else total
        return possible

    def _leading_to(self, targets: set[Node], roots: list[Node]) -> set[Node]:
        """The nodes through which a gradient can reach a target.

        Nobody knows where a freed node led, so it counts, and the pass stops there with an error.
        """
        for target in targets:
            target.single_out()
        useful, since = set(targets), min((target.seq for target in targets), default=0)
        for node in history(roots, since, self._sources):
            sources = self.folded.get(node)
            sources = node.parents if sources is None else sources  # to ask would unfold it
            if (node.hub is None and node.freed) or not useful.isdisjoint(sources):
                useful.add(node)
        return useful

    def _sources(self, node: Node) -> Sequence[Node | None]:
        if node.hub is None or self.lifted:
            self.folded.pop(node, None)
            return node.parents
        return self.folded.setdefault(node, node.sources())


def _by_long_rules(op: Primitive, node: Node, gradient: Value, wanted: Sequence[Any]) -> Any:
    """The rules of a primitive with a twin take many others, which a watcher may know by now."""
    tracked, args = tuple(map(bool, wanted)), [gradient, node.params]
    read = op.read_for(tracked)
    for position, x in enumerate([node.out, *node.args], -1):
        is_outline = position not in read and isinstance(x, (np.ndarray, Node))
        args.append((x.shape, x.dtype) if is_outline else x)
    return repeat((op, tracked), lambda: op.backward(node, gradient, wanted, True), args)
