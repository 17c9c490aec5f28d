"""Runs a function again and again, in float64, as if each time were the first and only one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from .....core.dtypes import Array, working_type
from .....core.modes import Undo, Watcher, settle, state
from .....core.node import Node
from .....core.primitive import Primitive
from .....core.primitives.elementwise import cast
from .....core.primitives.memory import reinterpret
from .....core.storage import Cell, steps_between
from .....core.tensor import Tensor
from ...subject import DOUBLE, SINGLE


class Sandbox(Watcher):
    """Inside `with sandbox.open(arrays)` the inputs hold these arrays, and nothing lasts.

    The inputs themselves are changed, not copies, so that a function may reach them through a
    closure. Afterwards the tensors that it used, their gradients, the attributes of the modules
    that it called, and the random generator are all as they were.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self.inputs = inputs
        self.widening = False
        self.leaves: list[Node] = []  # of the inputs, in the latest run
        self._hooks = [node.hooks if (node := x._history()) else None for x in inputs]
        self._outer: dict[int, Tensor] = {}  # narrow tensors from outside, found by earlier runs
        self._widened: dict[Cell, Array] = {}
        self._seen: set[Any] = set()  # the cells and ids of tensors that this run has dealt with
        self._kept: list[Tensor] = []  # so that no id is used twice
        self._undo: list[Undo] = []
        self._narrowed: tuple[Array, Array] | None = None  # the last narrowing cast, and its input

    @contextmanager
    def open(self, arrays: Sequence[Array], *watchers: Watcher) -> Iterator[None]:
        """Only the sandbox and these watchers see the block, in which gradients are enabled."""
        settle("a gradient check")
        outer = state.watchers, state.grad_enabled, state.call
        state.watchers, state.grad_enabled, state.call = (), True, None
        try:
            self.leaves = list(map(self._become, self.inputs, arrays, self._hooks))
            for tensor in list(self._outer.values()):
                self.on_read(tensor)
            state.watchers = (self, *watchers)
            yield
        finally:
            state.watchers, state.grad_enabled, state.call = outer
            while self._undo:
                self._undo.pop()()
            self._seen, self._kept = set(), []

    def _remember(self, thing: object, *names: str) -> None:
        self._undo.append(functools.partial(_restore, thing, names, attrgetter(*names)(thing)))

    def _protect(self, tensor: Tensor) -> None:
        if id(tensor) not in self._seen:
            self._seen.add(id(tensor))
            self._kept.append(tensor)
            self._remember(tensor, "_shape", "_dtype", "_cell", "_view")
            self._remember(tensor, "_node", "_origin", "_grad")
            if _is_narrow(tensor._dtype):
                self._outer[id(tensor)] = tensor
            if tensor._node is not None:
                self._remember(tensor._node, "owner", "hooks", "dtype")
                tensor._node.hooks = tensor._node.hooks and list(tensor._node.hooks)

    def _become(self, tensor: Tensor, array: Array, hooks: list[Any] | None) -> Node:
        self._protect(tensor)
        tensor._move_to(Cell(array), None)
        tensor._origin = tensor._grad = None
        tensor._node = leaf = tensor._new_leaf()
        leaf.hooks = hooks and list(hooks)
        self._seen.add(tensor._cell)
        return leaf

    def on_read(self, tensor: Tensor) -> None:
        self._protect(tensor)
        cell = tensor._cell
        if cell not in self._seen:
            self._take_over(tensor, cell)
        if not any(step.op is reinterpret for step in steps_between(None, tensor._view)):
            tensor._dtype = cell.array.dtype

    def _take_over(self, tensor: Tensor, cell: Cell) -> None:
        self._seen.add(cell)
        self._undo.append(cell.release_views)
        self._remember(cell, "array", "shared")
        if self.widening and _is_narrow(cell.array.dtype):
            if cell not in self._widened:
                self._widened[cell] = cell.array.astype(DOUBLE)
            cell.release_views()
            cell.array = self._widened[cell]
            if tensor._node is not None:
                tensor._node.dtype = DOUBLE
        cell.shared = False  # so that a write replaces the array, and leaves the user's alone

    def on_grad(self, tensor: Tensor, *, write: bool) -> None:
        self._protect(tensor)

    def on_change(self, tensor: Tensor, what: str) -> None:
        self._protect(tensor)

    def on_write(self, cell: Cell, array: Array) -> None:
        if cell.shared:  # `from_numpy` was called inside
            cell.shared = False

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        if op is cast and _is_narrow(out.dtype):
            rounded, exact = self._narrowed or (None, None)  # a half comes by way of float32
            self._narrowed = out, exact if exact is not None and rounded is args[0] else args[0]

    def on_new(self, tensor: Tensor) -> None:
        """A new tensor of narrower floats becomes float64, and `float()` rounds nothing."""
        cell = tensor._cell
        self._seen.add(id(tensor))
        self._kept.append(tensor)
        if cell in self._seen:
            return
        self._seen.add(cell)
        if self.widening and _is_narrow(cell.array.dtype):
            rounded, exact = self._narrowed or (None, cell.array)
            cell.array = (exact if rounded is cell.array else cell.array).astype(DOUBLE)
            cell.shared, tensor._dtype = False, DOUBLE
            if tensor._node is not None:
                tensor._node.dtype = DOUBLE

    def before_host(self, checkpoint: Callable[[], Undo] | None) -> None:
        if checkpoint is not None:
            self._undo.append(checkpoint())

    def on_module(self, module: Any, *, entering: bool) -> None:
        if entering and id(module) not in self._seen:
            self._seen.add(id(module))
            self._kept.append(module)
            attributes, before = vars(module), dict(vars(module))
            self._undo += [lambda: attributes.update(before), attributes.clear]


def _is_narrow(dtype: Any) -> bool:
    return bool(working_type(dtype) == SINGLE)


def _restore(thing: object, names: Sequence[str], values: Sequence[Any]) -> None:
    for name, value in zip(names, values, strict=True):
        setattr(thing, name, value)
