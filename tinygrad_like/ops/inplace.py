"""In-place operations. `x.f_(...)` computes `x.f(...)` and writes it to x.

When nothing needs to be recorded, the common ones skip the temporary and compute straight into
the tensor's memory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from ..core.grad_mode import GradMode
from ..core.meta import is_meta
from ..core.modes import quiet, state
from ..core.primitive import DETOURS, Primitive
from ..core.primitives import elementwise as prim
from ..core.primitives.shape import broadcast
from ..core.tensor import Tensor, alias, apply, wrap
from ..core.writes import needs_recording, open_for_writing, write
from . import arithmetic
from ._calls import operation, overwrite
from ._promotion import constant, converted, operand
from .arithmetic import Operand

P = ParamSpec("P")


def reshaping_in_place(
    function: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The in-place form of a view: the tensor becomes that view of its old self."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def method(input: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        node = input._history()
        is_tracked_leaf = node is not None and node.op is None
        if is_tracked_leaf and state.grad_enabled:
            raise RuntimeError(f"{name}: cannot change a leaf that requires a gradient")
        if is_tracked_leaf or (node is None and input._grad is not None):
            input.data = function(input.detach(), *args, **kwargs)
            return input
        old = alias(input, input._view, node, input._origin)
        with GradMode(True):
            new = function(old, *args, **kwargs)
        input._announce_change("shape or dtype")
        input._move_to(input._cell, new._view)
        input._continue_as(new._node, new._origin)
        return input

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`{function.__name__}`, in place."
    return method


def unaliased(target: Tensor, x: Any) -> Any:
    """The values of an operand. Part of the target is copied, or the write would copy the whole."""
    if not isinstance(x, Tensor):
        return x
    return x._read().copy() if x._cell is target._cell else x._read()


def _fits(target: Tensor, x: Any) -> bool:
    """Whether an operand changes neither the dtype nor the shape of the result."""
    if not isinstance(x, Tensor):
        return type(x) in (float, int)
    shape = x._shape
    return x._dtype == target._dtype and shape == target._shape[len(target._shape) - len(shape) :]


def _computed_in_place(op: Primitive, target: Tensor, *others: Any) -> bool:
    """Compute `op(target, *others)` into the target's memory, if that is all there is to do."""
    if target._dtype.char not in "fd" or needs_recording(target, *others):
        return False
    arrays = [unaliased(target, x) for x in others if _fits(target, x)]
    if len(arrays) < len(others):
        return False
    memory = open_for_writing(target, f"{op.name}_")
    if memory is not None:
        quiet().run(op.forward, memory, *arrays, out=memory)
    return memory is not None


@operation
def add_(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """`add`, in place."""
    other = arithmetic.scaled("add_", input, other, alpha)
    if _computed_in_place(prim.add, input, other):
        return input
    return overwrite("add_", input, arithmetic.add(input, other))


@operation
def sub_(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """`sub`, in place."""
    other = arithmetic.scaled("sub_", input, other, alpha)
    if _computed_in_place(prim.sub, input, other):
        return input
    return overwrite("sub_", input, arithmetic.sub(input, other))


@operation
def mul_(input: Tensor, other: Operand) -> Tensor:
    """`mul`, in place."""
    if _computed_in_place(prim.mul, input, other):
        return input
    return overwrite("mul_", input, arithmetic.mul(input, other))


@operation
def div_(input: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`div`, in place."""
    if rounding_mode is None and _computed_in_place(prim.div, input, other):
        return input
    return overwrite("div_", input, arithmetic.div(input, other, rounding_mode=rounding_mode))


@operation
def clamp_(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`clamp`, in place."""
    bounds = -math.inf if min is None else min, math.inf if max is None else max
    if (min is not None or max is not None) and _computed_in_place(prim.clamp, input, *bounds):
        return input
    return overwrite("clamp_", input, arithmetic.clamp(input, min, max))


def assign(name: str, target: Tensor, source: Any) -> Tensor:
    """Write a number, or a tensor that broadcasts to the target, converting its dtype."""
    dtype, shape = target._dtype, target._shape
    source = operand(name, source)
    if not isinstance(source, Tensor):
        source = wrap(constant(arithmetic.storable(name, source, dtype), dtype))
    given = source._shape
    pairs = zip(reversed(given), reversed(shape), strict=False)
    if given != shape and (len(given) > len(shape) or any(n not in (1, m) for n, m in pairs)):
        raise RuntimeError(f"{name}: shape {given} does not broadcast to {shape}")
    if DETOURS and is_meta(target):
        source = source.to("meta")  # or it would be broadcast in real memory
    source = converted(source, dtype)
    if not needs_recording(target, source):
        values = unaliased(target, source)
        if (memory := open_for_writing(target, name)) is not None:
            memory[...] = values
            return target
    if state.grad_enabled and not source.requires_grad and target.requires_grad:
        # The old values get a gradient of zero, so the tensor stays in the graph.
        source = apply(prim.where, True, source, target)
    write(target, source if source._shape == shape else apply(broadcast, source, shape=shape), name)
    return target


@operation
def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Take on the values of `src`, broadcast and converted."""
    return assign("copy_", input, src)


@operation
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Set every element to one value."""
    return assign("fill_", input, arithmetic.filling("fill_", input, value))


@operation
def zero_(input: Tensor) -> Tensor:
    """Set every element to 0."""
    return assign("zero_", input, 0)


@operation
def fill_diagonal_(input: Tensor, fill_value: float) -> Tensor:
    """Set the diagonal of a matrix to one value."""
    if len(input._shape) != 2:
        raise RuntimeError(f"fill_diagonal_: got shape {input._shape}, needs a matrix")
    assign("fill_diagonal_", input.diagonal(), fill_value)
    return input


def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    """Set `requires_grad`, and return the tensor."""
    input.requires_grad = requires_grad
    return input


def detach_(input: Tensor) -> Tensor:
    """Forget the history."""
    if (node := input._history()) is not None:
        for watcher in state.watchers:
            watcher.on_detach(input)
        input._announce_change("history")
        node.owner = None
        if node.op is None:
            input._frozen = node
    input._node = input._origin = None
    return input
