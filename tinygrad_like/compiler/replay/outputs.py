"""How to make the tensors that outlive a step, with the aliasing and history that they had.

A call has a list of tensors. It starts with the external ones, and each recipe adds one:

    return y, y[0], w.detach()     ->     made[2] = a new tensor of results[0]
                                          made[3] = the view [0] of made[2]
                                          made[4] = an alias of made[1], which is w
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.grad_mode import GradMode
from ...core.node import Node, history
from ...core.storage import Cell, View, steps_between
from ...core.tape import Op
from ...core.tensor import Tensor, take_view, wrap
from ..capture.externals import External
from ..capture.tensors import Capture
from ..graph import in_memory_order

Recipe = Callable[[list[Any], list[Array], list[Node]], Tensor]  # made, results, live nodes


@dataclass
class Fresh:
    """The usual recipe: a new tensor of result i."""

    i: int
    history: Callable[[list[Node]], Node | None]

    def __call__(self, _: list[Any], results: list[Array], live: list[Node]) -> Tensor:
        return wrap(results[self.i], self.history(live))


class Outputs:
    """`exposed` has every tensor that can be reached after the step, once for each way."""

    def __init__(self, capture: Capture, externals: list[External], exposed: list[Tensor]) -> None:
        self.capture = capture
        self.results: list[Op] = []
        self.live: dict[Node, int] = {}  # numbers the histories that can still be differentiated
        self.recipes: list[Recipe] = []
        self.positions = {id(each.tensor): i for i, each in enumerate(externals)}
        self.count = len(externals)
        sharing = Counter(tensor._cell for tensor in exposed)
        self.unshared = {id(tensor) for tensor in exposed if sharing[tensor._cell] == 1}
        roots = [node for tensor in exposed if (node := tensor._history())]
        self.ancestors = {x for node in history(roots, since=capture.start) for x in node.parents}
        self.outside = {
            node: i for i, each in enumerate(externals) for node in (each.node, *each.nodes) if node
        }
        # For each cell, the tensors that others can be views of: (position, view, history).
        self.anchors: dict[Cell, list[tuple[int, View | None, Node | None]]] = {}
        for i, each in enumerate(externals):
            node = each.tensor._history() if each.tensor._cell is each.memory.cell else None
            self.anchors.setdefault(each.memory.cell, []).append((i, each.view, node))

    def is_alone(self, tensor: Tensor) -> bool:
        """Whether the step made this tensor, and it is all that will be seen of its memory."""
        return (
            id(tensor) not in self.positions
            and id(tensor) in self.unshared
            and tensor._cell not in self.anchors
            and (tensor._view is None or _is_plain(tensor))
        )

    def position(self, tensor: Tensor) -> int:
        if id(tensor) not in self.positions:
            self.positions[id(tensor)] = self.make(tensor)
        return self.positions[id(tensor)]

    def add(self, recipe: Recipe) -> int:
        self.recipes.append(recipe)
        return self.count + len(self.recipes) - 1

    def make(self, tensor: Tensor) -> int:
        cell, node = tensor._cell, tensor._history()
        self.refuse_extras(tensor, node)
        if self.is_alone(tensor):
            return self.fresh(tensor._read(), node, cell.turned)
        origin = tensor._origin
        if origin is not None and origin.base._cell is cell and self.capture.is_local(origin.base):
            self.position(origin.base)
        if cell not in self.anchors and tensor._view is None:
            position = self.fresh(cell.array, node, cell.turned)
        else:
            if cell not in self.anchors:
                self.anchors[cell] = [(self.fresh(cell.array, None, cell.turned), None, None)]
            position = self.alias(tensor, node)
        self.anchors.setdefault(cell, []).append((position, tensor._view, node))
        return position

    def refuse_extras(self, tensor: Tensor, node: Node | None) -> None:
        self.capture.outside(tensor)
        collects = node is not None and (node.owner is not None or node.op is None)
        if collects or tensor._grad is not None:
            self.capture.verdict.refuse("it returns a new tensor that collects a gradient", "")
        elif type(tensor) is not Tensor or vars(tensor):
            self.capture.verdict.refuse(
                "it returns a tensor with a class or attributes of its own", ""
            )
        elif tensor._cell.shared and tensor._cell not in self.capture.memories:
            self.capture.verdict.refuse("it returns a tensor on the memory of a NumPy array", "")

    def fresh(self, array: Array, node: Node | None, turned: bool) -> int:
        result, history_of = len(self.results), self.history(node)
        op, axes = in_memory_order(self.capture.op_of(array), array)
        self.results.append(op)

        def transposed(_: list[Any], results: list[Array], live: list[Node]) -> Tensor:
            tensor = wrap(results[result].transpose(axes), history_of(live))
            tensor._cell.turned = turned
            return tensor

        if axes is not None:
            return self.add(transposed)
        return self.add(Fresh(result, history_of))

    def alias(self, tensor: Tensor, node: Node | None) -> int:
        """Take the views again: with gradients on, if that is where the history came from."""
        options = [
            (_ancestor(node, len(steps)) is source is not None and bool(steps), position, steps)
            for position, view, source in self.anchors[tensor._cell]
            if (steps := _steps(view, tensor._view)) is not None
        ]
        if not options:
            self.capture.verdict.refuse("it returns a view that cannot be taken again", "")
            return 0
        recorded, anchor, steps = max(options, key=lambda option: option[0])
        origin = tensor._origin
        base = None if origin is None or origin.recorded else self.positions.get(id(origin.base))
        # One taken under `no_grad` has to know its base, so that a later write is refused.
        is_unrecorded = base == anchor and node is None and bool(steps)
        views = [(step.op, step.params) for step in steps]
        # A view that another output was computed from has to be the node that the other leads to.
        history_of = self.history(None if recorded and node not in self.ancestors else node)

        def recipe(made: list[Any], _: list[Array], live: list[Node]) -> Tensor:
            result: Tensor = made[anchor] if recorded or is_unrecorded else made[anchor].detach()
            with GradMode(not is_unrecorded):
                for op, params in views:
                    result = take_view(op, result, **params)
            if (own := history_of(live)) is not None:
                result._node, result._origin = own, result._origin if recorded else None
            return result

        return self.add(recipe)

    def history(self, node: Node | None) -> Callable[[list[Node]], Node | None]:
        """Which node a new tensor gets, given those that its call made."""
        if node is None:
            return lambda _: None
        if any(each.freed for each in history([node], since=self.capture.start)):
            # A backward pass could only raise, so all calls can share one node that says so.
            freed = Node(node.op, (), (), {}, np.broadcast_to(np.empty((), node.dtype), node.shape))
            freed.call, freed.out = node.call, None
            return lambda _: freed
        position = self.live.setdefault(node, len(self.live))
        return lambda live: live[position]


def _is_plain(view: Tensor) -> bool:
    """Whether a tensor of its own would do, as for a reshape.

    Gaps and order decide whether `contiguous` and `reshape` copy, and `as_strided` sees the rest.
    """
    array = view._read()
    return array.flags.c_contiguous and array.size == view._cell.array.size


def _steps(outer: View | None, inner: View | None) -> list[View] | None:
    """The views between the two, if the inner was taken from the outer."""
    return (
        steps_between(outer, inner)
        if outer is None or outer in steps_between(None, inner)
        else None
    )


def _ancestor(node: Node | None, generations: int) -> Node | None:
    for _ in range(generations):
        node = node.parents[0] if node is not None and len(node.parents) == 1 else None
    return node
