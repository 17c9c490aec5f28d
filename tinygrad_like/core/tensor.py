"""The Tensor: a cell with its values, and a node with its history.

The arrays that nodes hold never change. A tensor is a handle that can be pointed at a new array
and a new node, which is what an in-place operation does. Its methods, such as `exp` and `+`, are
the functions of `ops`, which `ops/methods.py` attaches.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from .dtypes import Array, DType, Shape, dtype_of
from .modes import state
from .node import Node
from .primitive import Primitive, Value
from .primitives.elementwise import copy
from .primitives.memory import strided
from .primitives.shape import permute, reshape, windows
from .size import Size
from .storage import Cell, View, steps_between

if TYPE_CHECKING:
    from ..ops.methods import Methods
else:
    Methods = object


class Origin:
    """The tensor that a view was taken from, whose history the view's own must follow."""

    __slots__ = ("base", "base_view", "base_node", "recorded", "detours")

    def __init__(self, base: Tensor, recorded: bool) -> None:
        self.base = base
        self.base_view = base._view
        self.base_node = base._node  # as it was when the view's history was last derived from it
        self.recorded = recorded  # False for a view taken under `no_grad`
        self.detours: tuple[tuple[View, Node], ...] = ()  # see `with_detour`


class Tensor(Methods):
    """An n-dimensional array that records what is done to it.

    `Tensor(2, 3)` has that shape and `Tensor([2, 3])` those values; `tl.tensor` is the usual way.
    """

    __slots__ = (
        *("_shape", "_dtype", "_cell", "_view", "_node", "_origin", "_grad", "_slot"),
        *("_frozen", "__dict__", "__weakref__"),
    )
    _shape: Shape
    _dtype: np.dtype[Any]
    _cell: Cell
    _view: View | None
    _node: Node | None
    _origin: Origin | None
    _grad: Any  # a tensor, None, or (function, argument) for a tensor that is made when read
    _slot: Any  # None, or its place in deferred work: see `deferral.py`
    _frozen: Node  # the leaf that it was, if `requires_grad` has ever been switched off

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name):
            """A deferred result gets its memory and its history when they are first asked for."""
            if name in ("_cell", "_view", "_node", "_origin") and (slot := self._slot):
                slot.realize(self)  # unless another thread has just done so
            return object.__getattribute__(self, name)

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return Size(self._shape)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return dtype_of(self._dtype)

    def _move_to(self, cell: Cell, view: View | None) -> None:
        """Look at other memory from now on."""
        seen = cell.array if view is None else view
        self._cell, self._view, self._shape, self._dtype = cell, view, seen.shape, seen.dtype

    def _read(self) -> Array:
        """The values, for a primitive. Code that decides anything by them uses `_escape`."""
        for watcher in state.watchers:
            watcher.on_read(self)
        return self._cell.array if self._view is None else self._view.read(self._cell)

    def _escape(self, how: str) -> Array:
        """The values, for use outside the graph. `how` names the user's call, such as "item()"."""
        for watcher in state.watchers:
            watcher.on_escape(self, how)
        return self._read()

    def _history(self) -> Node | None:
        """The node, brought up to date if this is a view whose base has been written to."""
        origin = self._origin
        if origin is not None:
            base = origin.base
            if base._node is not origin.base_node or base._view is not origin.base_view:
                self._follow(origin)
        return self._node

    def _follow(self, origin: Origin) -> None:
        base = origin.base
        if base._view is not origin.base_view and base._origin is not None:
            base = origin.base = base._origin.base  # `base.t_()` made it a view of its former self
        if base._cell is not self._cell or base._view is not origin.base_view:
            self._origin = None  # `base.data = ...` left this view behind
        elif origin.recorded and _is_rewritten(origin.base_node, base._node):
            outer, state.grad_enabled = state.grad_enabled, True
            try:
                value = base._value()
                for step in steps_between(base._view, self._view):
                    value = step.op(value, **step.params)
            finally:
                state.grad_enabled = outer
            self._continue_as(value.node, Origin(base, recorded=True))

    def _continue_as(self, node: Node | None, origin: Origin | None) -> None:
        """Take on the history that a write has made. `retain_grad` follows the tensor."""
        old = self._node
        if old is not None and old.owner is not None and node is not None and old.owner() is self:
            node.owner, old.owner = old.owner, None
        self._node, self._origin = node, origin

    def _value(self) -> Value:
        """The values and history as they are now, which later writes do not affect."""
        value = Value(self._read(), self._history())
        return _copied(value) if self._cell.shared else value

    def _announce_change(self, what: str) -> None:
        if (pending := self._cell.pending) is not None:
            pending.flush(f"a change of {what}")
        for watcher in state.watchers:
            watcher.on_change(self, what)

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow back to this tensor."""
        if (slot := self._slot) is not None and slot.is_lazy:
            return bool(slot.kind.history)
        return self._history() is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) != self.requires_grad:
            (self._track if wanted else self._freeze)()

    def _track(self) -> None:
        """Become a leaf: the same as before, as graphs and hooks from then still count."""
        if not self.dtype.is_floating_point:
            raise RuntimeError(f"requires_grad: got {self.dtype}, needs a floating-point tensor")
        leaf = frozen = getattr(self, "_frozen", None)
        if leaf is None and self._slot and state.deferrer and state.deferrer.track(self):
            return
        self._announce_change("requires_grad")
        if leaf is None or (leaf.shape, leaf.dtype) != (self._shape, self._dtype):
            leaf = self._new_leaf()
            if frozen is not None:
                leaf.hooks = frozen.hooks
        self._node, self._origin, leaf.owner = leaf, None, weakref.ref(self)

    def _freeze(self) -> None:
        node = self._history()
        assert node is not None
        if node.op is not None:
            raise RuntimeError(
                f"requires_grad: this tensor is a result of {node.name}, and only a leaf can be "
                "switched off; use detach()"
            )
        self._announce_change("requires_grad")
        self._frozen, self._node, self._origin, node.owner = node, None, None, None

    @property
    def grad_fn(self) -> Node | None:
        """The recorded operation that made this tensor, if there is one."""
        node = self._history()
        return None if node is None or node.op is None else node

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded operation made this tensor."""
        return self.grad_fn is None

    def _new_leaf(self) -> Node:
        leaf = Node(None, (), (), {}, self._read())
        leaf.out, leaf.call, leaf.owner = None, None, weakref.ref(self)
        return leaf

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has brought here since it was last cleared."""
        if type(self._grad) is tuple:
            function, argument = self._grad
            self._grad = function(argument)
        for watcher in state.watchers:
            watcher.on_grad(self, write=False)
        gradient: Tensor | None = self._grad
        return gradient

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            if not isinstance(gradient, Tensor):
                raise TypeError(f"grad: got {type(gradient).__name__}, needs a tensor or None")
            if gradient._shape != self._shape or gradient.dtype is not self.dtype:
                raise RuntimeError(
                    f"grad: got {gradient.dtype.name} {gradient._shape}, "
                    f"needs {self.dtype.name} {self._shape} like the tensor"
                )
        for watcher in state.watchers:
            watcher.on_grad(self, write=True)
        self._grad = gradient

    def detach(self) -> Tensor:
        """The same memory without the history."""
        if self._slot is not None and self._slot.is_lazy and state.deferrer is not None:
            deferred: Tensor = state.deferrer.call(Tensor.detach, (self,))
            if deferred is not NotImplemented:
                return deferred
        for watcher in state.watchers:
            watcher.on_detach(self)
        return alias(self, self._view, None, None)

    @property
    def data(self) -> Tensor:
        """The same as `detach()`. Assigning to it moves this tensor to the other's memory."""
        return self.detach()

    @data.setter
    def data(self, other: Tensor) -> None:
        if not isinstance(other, Tensor):
            raise TypeError(f"data: got {type(other).__name__}, needs a tensor")
        if other._cell is self._cell and other._view is self._view:
            return  # the assignment that ends `p.data -= step`
        node = self._history()
        if node is not None and not other.dtype.is_floating_point:
            raise RuntimeError(f"data: got {other.dtype}, and this tensor requires a gradient")
        alike = other._shape == self._shape and other.dtype is self.dtype
        alike = alike and other.is_meta == self.is_meta
        if not alike and node is not None and node.op is not None:
            raise RuntimeError(f"data: the result of {node.name} must keep its shape and dtype")
        other._read()
        self._announce_change("data" if alike else "shape or dtype")
        self._move_to(other._cell, other._view)
        self._origin = None
        if not alike:
            self._grad = None
            if node is not None:
                node.owner, self._node = None, self._new_leaf()
                self._node.hooks = node.hooks


def _is_rewritten(old: Node | None, new: Node | None) -> bool:
    """Whether a history has changed by more than a switch of `requires_grad`."""
    return old is not new and any(node is not None and node.op is not None for node in (old, new))


def _copied(value: Value) -> Value:
    """A private copy with the same history."""
    return Value(copy(Value(value.array), order="K").array, value.node)


def wrap(array: Array, node: Node | None = None, *, shared: bool = False) -> Tensor:
    """A new tensor of an array that nobody will change, or of the user's array if `shared`."""
    tensor = object.__new__(Tensor)
    tensor._cell = cell = object.__new__(Cell)  # `Cell(array)`, less a call for each operation
    cell.array, cell.shared = array, shared
    cell.views = cell.addressed = cell.pending = None
    cell.piecemeal = cell.turned = cell.strides_shown = cell.is_weight = False
    tensor._shape, tensor._dtype, tensor._node = array.shape, array.dtype, node
    tensor._view = tensor._origin = tensor._grad = tensor._slot = None
    for watcher in state.watchers:
        watcher.on_new(tensor)
    return tensor


def alias(
    source: Tensor,
    view: View | None,
    node: Node | None,
    origin: Origin | None,
    kind: type[Tensor] | None = None,
) -> Tensor:
    """A new tensor, of the class `kind` if one is given, on the memory of `source`."""
    watchers = state.watchers
    for watcher in watchers:
        watcher.on_read(source)
    tensor = object.__new__(kind or Tensor)
    tensor._cell, tensor._view, tensor._node = source._cell, view, node
    tensor._origin, tensor._grad, tensor._slot = origin, None, None
    if view is source._view:
        tensor._shape, tensor._dtype = source._shape, source._dtype
    else:
        tensor._shape, tensor._dtype = view.shape, view.dtype  # type: ignore[union-attr]
    for watcher in watchers:
        watcher.on_new(tensor)
    return tensor


def apply(op: Primitive, *operands: Any, **params: Any) -> Tensor:
    """Run a primitive on tensors, Python numbers and constant arrays."""
    if (deferrer := state.deferrer) is not None:
        deferred: Tensor = deferrer.call(apply, (op, *operands), params)
        if deferred is not NotImplemented:
            return deferred
    if (quick := state.quick) is not None:
        done: Tensor = quick.apply[op, len(operands)](operands, params)
        if done is not NotImplemented:
            return done
    args: list[Any] = []
    parents: list[Node | None] = []
    shared, watched = False, state.watchers
    for operand in operands:
        if not isinstance(operand, Tensor):
            args.append(operand)
            parents.append(None)
            continue
        cell = operand._cell
        shared = shared or cell.shared
        if operand._view is None and not watched:
            args.append(cell.array)
            parents.append(operand._node)
        else:
            array = operand._read()
            if cell.piecemeal and not watched and 2 * array.size <= cell.array.size:
                # In `h[t] = h[t - 1] * w`, a graph that held the view would make each write copy h.
                array = array.copy("K")
            args.append(array)
            parents.append(operand._history())
    if shared:
        result = _apply_to_shared(op, operands, args, parents, params)
    else:
        result = wrap(*op.run(args, parents, params))
    if not result._cell.array.flags.c_contiguous:
        note_layout(result, operands)
    return result


def note_layout(result: Tensor, operands: tuple[Any, ...]) -> None:
    """Of a result that is not contiguous."""
    result._cell.turned = any(map(_is_turned, operands))


def _is_turned(x: Any) -> bool:
    """Whether the program may have reordered the axes of this operand, or of what it came from."""
    if not isinstance(x, Tensor):
        return False
    cell, view = x._cell, x._view
    if (cell.array if view is None else view.read(cell)).flags.c_contiguous:
        return False
    ops = [step.op for step in steps_between(None, view)]
    return cell.turned or cell.shared or permute in ops or strided in ops or windows in ops


def _apply_to_shared(
    op: Primitive,
    operands: tuple[Any, ...],
    args: list[Any],
    parents: list[Node | None],
    params: dict[str, Any],
) -> Tensor:
    """Neither the graph nor the result may hold memory that the user can still write to."""
    borrowed = [i for i, x in enumerate(operands) if isinstance(x, Tensor) and x._cell.shared]
    if state.grad_enabled and any(parents):
        for position in borrowed:
            args[position] = _copied(Value(args[position])).array
        return wrap(*op.run(args, parents, params))
    result = Value(*op.run(args, parents, params))
    if any(np.may_share_memory(result.array, args[position]) for position in borrowed):
        result = _copied(result)
    return wrap(result.array)


def take_view(op: Primitive, x: Tensor, **params: Any) -> Tensor:
    """Run a primitive of the kind VIEW, or `copy`, for a result that aliases x."""
    if (deferrer := state.deferrer) is not None:
        deferred: Tensor = deferrer.call(take_view, (op, x), params)
        if deferred is not NotImplemented:
            return deferred
    if (quick := state.quick) is not None:
        done: Tensor = quick.take_view[op, 1](x, params)
        if done is not NotImplemented:
            return done
    array, node = x._read(), x._history()
    if node is None and not state.watchers and type(array) is np.ndarray and array.itemsize != 2:
        array = op.forward(array, **params)  # of data, which loops index very often
    else:
        array, node = op.run([array], [node], params)
    view = View(x._view, op, params, array)
    x._cell.remember(view)
    origin = x._origin
    if origin is None:
        origin = Origin(x, state.grad_enabled)
    elif origin.recorded and not state.grad_enabled:
        origin = Origin(origin.base, recorded=False)
    return alias(x, view, node, origin)


def with_detour(x: Tensor, node: Node) -> Tensor:
    """A view of all of x, whose gradient goes by way of `node`, an identity of x.

    A write through the view makes the detour a part of the history of x itself.
    """
    view = take_view(reshape, x, shape=x._shape)
    shared = view._origin
    assert shared is not None and view._view is not None
    view._node, view._origin = node, Origin(shared.base, shared.recorded)
    view._origin.detours = (*shared.detours, (view._view, node))
    return view
