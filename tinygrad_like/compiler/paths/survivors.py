"""The tensors that outlive a segment, as eager code would have left them.

When a path is compiled, its traced survivors are described by positions: which share memory, which
are views, and what histories they have. After each run the same is built round the new arrays.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.modes import running
from ...core.node import Node
from ...core.storage import Cell, View
from ...core.tape import Op, Tape
from ...core.tensor import Origin, Tensor
from ..graph import in_memory_order
from ..history.described import Histories
from .cells import Computed


class Survivor(NamedTuple):
    """The numbers are positions among the cells, views, nodes and tensors that a run makes."""

    slot: int | None  # None for the base of a view, if nobody else holds it
    shape: Shape
    dtype: np.dtype[Any]
    cell: int
    view: int | None
    node: int | None
    is_leaf: bool
    base: int | None  # negative for an external, counted from their end
    recorded: bool


class Survivors:
    """`arrays` are the results that a program has to give for them."""

    def __init__(
        self, tape: Tape, externals: list[Tensor], values: dict[int, Tensor], histories: Histories
    ) -> None:
        tensors = _with_bases(values.values(), externals)
        self.arrays: list[Op] = []
        self.transposed: list[tuple[int, Shape]] = []
        self.turned: list[int] = []  # among the cells
        self.cells: list[tuple[bool, int]] = []  # whether it is an external's, or else a result
        self.views: list[tuple[Any, ...]] = []
        cells, views = (
            self._number_cells(tape, externals, tensors),
            self._number_views(externals, tensors),
        )
        slots = {id(x): slot for slot, x in values.items()}
        places = {id(x): i for i, x in enumerate([*externals, *tensors], -len(externals))}
        self.tensors = [
            Survivor(
                *(slots.get(id(x)), x._shape, x._dtype, cells[x._cell], views[x._view]),
                node := None if x._node is None else histories.positions[x._node],
                node in histories.leaves,
                None if x._origin is None else places[id(x._origin.base)],
                x._origin is not None and x._origin.recorded,
            )
            for x in tensors
        ]
        histories.positions = {}  # which would keep the traced graph alive

    def _number_cells(
        self, tape: Tape, externals: list[Tensor], tensors: list[Tensor]
    ) -> dict[Cell, int]:
        outer = {x._cell: i for i, x in enumerate(externals)}
        cells = list(dict.fromkeys(x._cell for x in tensors))
        for cell in cells:
            self.cells.append((cell in outer, outer.get(cell, len(self.arrays))))
            if cell not in outer:
                op, axes = in_memory_order(tape.op_of(cell.array), cell.array)
                self.transposed += [(len(self.arrays), axes)] if axes else []
                self.turned += [len(self.cells) - 1] if cell.turned else []
                self.arrays.append(op)
        return {cell: i for i, cell in enumerate(cells)}

    def _number_views(self, externals: list[Tensor], tensors: list[Tensor]) -> dict[Any, Any]:
        """Each comes after its parent. It is an external's, or else made from its parent."""
        outer = {x._view: i for i, x in enumerate(externals)}
        numbers: dict[View | None, int | None] = {None: None}
        for tensor in tensors:
            chain, view = [], tensor._view
            while view is not None and view not in numbers:
                chain.append(view)
                view = None if view in outer else view.parent
            for view in reversed(chain):
                numbers[view] = len(self.views)
                parent = None if view in outer else numbers[view.parent]
                step = view.op, view.params, view.shape, view.dtype
                self.views.append((outer.get(view), parent, step))
        return numbers

    def fill_in(
        self,
        externals: list[Tensor],
        alive: dict[int, Tensor],
        results: list[Array],
        nodes: dict[int, Node],
    ) -> None:
        for i, axes in self.transposed:
            results[i] = results[i].transpose(axes)
        cells = [externals[i]._cell if outer else Cell(results[i]) for outer, i in self.cells]
        for i in self.turned:
            cells[i].turned = not cells[i].array.flags.c_contiguous
        for run in [*running]:
            for each, (outer, i) in zip(cells, self.cells, strict=True):
                if not outer:
                    each.__class__, run.positions[id(each)] = Computed, i
        views = self._build_views(externals) if self.views else []
        made: list[Tensor] = []
        for slot, shape, dtype, cell, view, node, is_leaf, base, recorded in self.tensors:
            if (tensor := alive.get(slot)) is None:  # type: ignore[arg-type]
                tensor = object.__new__(Tensor)
                tensor._shape, tensor._dtype, tensor._grad = shape, dtype, None
            made.append(tensor)
            tensor._node = history = None if node is None else nodes[node]
            if is_leaf and history is not None:
                history.owner = weakref.ref(tensor)
            if base is None:
                tensor._origin = None
            else:
                tensor._origin = _origin((externals if base < 0 else made)[base], recorded)
            tensor._view = None if view is None else views[view]
            tensor._cell, tensor._slot = cells[cell], None

    def _build_views(self, externals: list[Tensor]) -> list[Any]:
        views: list[Any] = []
        for external, parent, step in self.views:
            view = object.__new__(View)
            view.parent = None if parent is None else views[parent]
            (view.op, view.params, view.shape, view.dtype), view.array = step, None
            views.append(view if external is None else externals[external]._view)
        return views


def roots_of(tensors: Collection[Tensor], externals: list[Tensor]) -> list[Node]:
    return [x._node for x in _with_bases(tensors, externals) if x._node is not None]


def _with_bases(tensors: Collection[Tensor], externals: list[Tensor]) -> list[Tensor]:
    """With the tensors that views among them follow, which come first."""
    outside = set(map(id, externals))
    bases = [x._origin.base for x in tensors if x._origin and id(x._origin.base) not in outside]
    return list({id(x): x for x in (*bases, *tensors)}.values())


def _origin(base: Tensor, recorded: bool) -> Origin:
    """Of a view of `base`, which may be a view itself if it is from outside."""
    origin = base._origin
    if origin is None:
        return Origin(base, recorded)
    return origin if recorded or not origin.recorded else Origin(origin.base, recorded=False)
