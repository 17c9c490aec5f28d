"""In-place operations: new values go into the cell, and the handle gets a new history.

A write through a view is a write to its base. `base[1].mul_(2)` is recorded as
`base = put_slice(base, base[1] * 2)`, and the other views follow when they are next used.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .dtypes import Array, Shape
from .meta import is_meta, no_values
from .modes import state
from .node import Node
from .primitive import DETOURS, Primitive, Value
from .primitives.elementwise import add, cast, copy
from .primitives.index import put
from .primitives.memory import reinterpret, strided
from .primitives.shape import (
    broadcast,
    inverse_permutation,
    permute,
    put_slice,
    reshape,
    slice_,
    windows,
)
from .storage import Cell, View, steps_between, transposition
from .tensor import Tensor, wrap

_REPEATING = frozenset([broadcast, strided, windows])


def write(target: Tensor, source: Tensor, name: str) -> None:
    """Give `target` the values and history of `source`, which has the same shape and dtype."""
    if state.deferrer and state.deferrer.call(write, (target, source, name)) is not NotImplemented:
        return
    if DETOURS and is_meta(source) and not is_meta(target):
        no_values()
    value = source._value()
    if state.grad_enabled and (value.node is not None or _root(target).requires_grad):
        write_history(target, value, name)
    if DETOURS and is_meta(target):
        return
    if target._view is not None and np.may_share_memory(value.array, target._cell.array):
        value = copy(Value(value.array))  # so that the source stops holding the whole array
    array, cell = value.array, target._cell
    if (
        value.node is not None
        and target._view is None
        and not state.watchers
        and _can_stand_in(array, cell)
    ):
        cell.replace(array)  # the graph usually holds the old array, so a write would copy it
        return
    del value
    destination = None if state.watchers else open_for_writing(target, name)
    if destination is None:
        _rebuild_cell(target, array, name)
    else:
        destination[...] = array
    if target._node is not None and target._node.owner is not None:
        target._history()  # or a view would retain the gradient of the values that it had before


def add_to_gradient(held: Tensor, gradient: Value) -> None:
    """`held += gradient` in new memory, for a `.grad` that is no view, and without a history."""
    refill(held, add(Value(held._read()), gradient), "backward")


def refill(target: Tensor, new: Value, name: str) -> None:
    """Give a tensor that is no view this memory, and no history."""
    target._cell.replace(_fitted(target, new, name).array)


def accumulate(leaf: Tensor, gradient: Value) -> None:
    """Add to `.grad`. Two leaves may get the same array, as a write to either would copy it."""
    held = leaf.grad
    if held is not None and gradient.node is None and held._view is None:
        add_to_gradient(held, gradient)
        return
    outer, state.grad_enabled = state.grad_enabled, gradient.node is not None
    try:
        if held is not None:
            gradient = add(held._value(), gradient)
            if gradient.node is None:  # it is a view, as of one buffer for all gradients
                write(held, wrap(gradient.array), "backward")
                return
        elif not gradient.array.flags.c_contiguous:
            gradient = copy(gradient)
    finally:
        state.grad_enabled = outer
    for watcher in state.watchers:
        watcher.on_grad(leaf, write=True)
    leaf._grad = wrap(gradient.array, gradient.node)


def _can_stand_in(array: Array, cell: Cell) -> bool:
    return array.base is None and array.strides == cell.array.strides


def is_observed(*operands: Any) -> bool:
    """Whether an in-place operation on these is for a watcher or a log to see, or is on meta."""
    if state.watchers or (DETOURS and any(isinstance(x, Tensor) and is_meta(x) for x in operands)):
        return True
    return bool(state.deferrer) and any(isinstance(x, Tensor) and x._slot for x in operands)


def needs_recording(*operands: Any) -> bool:
    """Whether it has to be seen by those, or by the graph."""
    if is_observed(*operands):
        return True
    for x in operands if state.grad_enabled else ():
        if isinstance(x, Tensor) and (x._history() or (x._origin and _root(x)._node)):
            return True
    return False


def open_for_writing(target: Tensor, name: str, partly: bool = False) -> Array | None:
    """The memory of `target`, for a change that nobody needs to record.

    None for the rare view that NumPy cannot take without a copy.
    """
    if target._view is None:
        return target._cell.writable(partly)
    steps = steps_between(None, target._view)
    _refuse_overlap(steps, target._cell.array.shape, name)
    array = whole = target._cell.writable(partly=True)
    for step in steps:
        array = step.op.forward(array, **step.params)
    if array is whole:
        return array
    return array if array.flags.writeable and np.may_share_memory(array, whole) else None


def _root(target: Tensor) -> Tensor:
    """The tensor whose history a write to `target` changes."""
    target._history()  # drops an origin that has moved away
    origin = target._origin
    if origin is None or origin.base._cell is not target._cell:
        return target
    return origin.base if origin.base._view is origin.base_view else target


def may_repeat(steps: list[View]) -> bool:
    """Whether these can lead to one place in memory more than once."""
    return not _REPEATING.isdisjoint([step.op for step in steps])


def _refuse_overlap(steps: list[View], shape: Shape, name: str) -> None:
    """Refuse a view in which several elements are one place in memory."""
    if may_repeat(steps):
        places = _positions(steps, shape)
        if np.unique(places).size < places.size:
            raise RuntimeError(
                f"{name}: several elements of this view are one place in memory; "
                "clone() it before writing"
            )


def _positions(steps: list[View], shape: Shape) -> Array:
    """For each element of a view, its position in the flattened whole."""
    places = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    for step in steps:
        if step.op is reinterpret:
            raise RuntimeError("cannot write through both view(dtype) and expand or as_strided")
        places = step.op.forward(places, **step.params)
    return places


def write_history(target: Tensor, value: Value, name: str) -> None:
    """The half of a write that leaves the values alone."""
    root = _root(target)
    old = root._node
    if old is not None and old.op is None:
        raise RuntimeError(
            f"{name}: cannot write to a leaf that requires a gradient, or to a view of one; "
            "do it under `with tl.no_grad():`"
        )
    if root is not target and target._origin is not None and not target._origin.recorded:
        raise RuntimeError(
            f"{name}: this view was taken under no_grad and is written with gradients on; "
            "take the view and write to it in the same mode"
        )
    _refuse_overlap(steps_between(None, target._view), target._cell.array.shape, name)
    root._announce_change("history")
    steps = steps_between(root._view, target._view)
    whole, compute = Value(root._read(), old), bool(state.watchers)
    for view, node in target._origin.detours if target._origin and root is not target else ():
        part = Value(view.read(root._cell), node)
        whole = _put_back(whole, steps_between(root._view, view), part, compute)
    new = _put_back(whole, steps, value, compute).node
    if new is value.node and new is not None:  # one node for two tensors would mix their hooks
        new = copy(value).node if state.watchers else _record(copy, [value], {}, value.array)
    root._continue_as(new, None)


def _rebuild_cell(target: Tensor, array: Array, name: str) -> None:
    """Write with primitives alone, leaving the old array as it was."""
    cell, steps = target._cell, steps_between(None, target._view)
    _refuse_overlap(steps, cell.array.shape, name)
    target._read()
    whole = _put_back(Value(cell.array), steps, _fitted(target, Value(array), name), compute=True)
    if order := transposition(cell.array):  # a write never changes the layout
        cell.replace(
            permute(copy(permute(whole, axes=order)), axes=inverse_permutation(order)).array
        )
    else:
        cell.replace(copy(whole).array)


def _fitted(target: Tensor, new: Value, name: str) -> Value:
    """A cell keeps its shape and dtype, even that of an outdated `.grad` or momentum."""
    require_fit(target, new.shape, name)
    return new if new.dtype == target._dtype else cast(new, dtype=target._dtype)


def require_fit(target: Tensor, shape: Shape, name: str) -> None:
    if shape != target._shape:
        raise RuntimeError(f"{name}: the result {shape} does not fit in {target._shape}")


def _put_back(whole: Value, steps: list[View], part: Value, compute: bool) -> Value:
    """`whole`, with `part` in the place that `steps` lead to.

    Without `compute` only the history is right, and it takes a time that does not depend on the
    size of the whole.
    """
    if may_repeat(steps):
        flat, places = reshape(whole, shape=(whole.array.size,)), _positions(steps, whole.shape)
        result: Value = reshape(put(flat, part, places, axis=0), shape=whole.shape)
        return result
    outers = [whole]
    for step in steps[:-1]:
        outers.append(step.op(outers[-1], **step.params))
    for step, outer in zip(reversed(steps), reversed(outers), strict=False):
        if step.op is slice_:
            op, args, params = put_slice, [outer, part], step.params
        elif step.op is permute:
            op, args, params = permute, [part], {"axes": inverse_permutation(step.params["axes"])}
        elif step.op is reinterpret:
            op, args, params = reinterpret, [part], {"dtype": outer.dtype}
        else:
            op, args, params = reshape, [part], {"shape": outer.shape}
        if compute:
            part = op(*args, **params)
        else:
            part = Value(outer.array, _record(op, args, params, outer.array))
    return part


def _record(op: Primitive, args: list[Value], params: dict[str, Any], like: Array) -> Node | None:
    """The node of an operation whose rules read no values, without running it."""
    node = op.record([x.array for x in args], [x.node for x in args], params, like)
    if node is not None:
        node.out = None
        op.release(node)  # or a constant that is being written to would have to be copied
    return node
