"""`backward`, `grad` and hooks: the backward loop, spoken to in tensors."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .backward import backpropagate
from .deferral import wake
from .meta import is_meta
from .modes import state
from .node import Node
from .primitive import DETOURS, Value
from .primitives.elementwise import cast
from .tensor import Tensor, wrap
from .writes import accumulate

Tensors = Tensor | Iterable[Tensor]
Gradients = Tensor | Iterable[Tensor | None] | None


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to `.grad` of every leaf behind them, or of `inputs` only.

    `grad_tensors` are the gradients of `tensors` themselves, which for a scalar default to 1.
    """
    if (onlooker := state.onlooker) is not None and onlooker.wants(tensors):
        args = tensors, grad_tensors, retain_graph, create_graph
        onlooker.backward(functools.partial(backward, *args, inputs=inputs), tensors)
        return
    retain = create_graph if retain_graph is None else retain_graph
    if state.exchange is not None:
        args = tensors, grad_tensors, retain_graph, create_graph
        state.exchange(functools.partial(backward, *args, inputs=inputs), retain)
        return
    deferrer = state.deferrer if inputs is None else None
    if deferrer is not None and deferrer.backward(tensors, grad_tensors, retain, create_graph):
        return
    roots = roots_of("backward", tensors, grad_tensors)
    if state.alarm < math.inf:
        if state.engine is not None:
            state.engine.note_backward(roots)
        if state.ran > state.alarm:
            wake()
    owners = None if inputs is None else {_node("backward", "input", x): x for x in _each(inputs)}
    if owners == {}:
        raise RuntimeError("backward: inputs is empty")
    found = backpropagate(roots, owners, create_graph=create_graph, retain_graph=retain)
    state.turn_began = state.ran
    for node, gradient in found.items():
        owner = owners[node] if owners else None if node.owner is None else node.owner()
        if owner is not None:
            accumulate(owner, gradient)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`. No `.grad` changes.

    An input that the outputs do not depend on is an error, or gives None with `allow_unused`,
    or zeros with `materialize_grads`.
    """
    if not only_inputs:
        raise TypeError("grad: only_inputs=False is not supported; use backward()")
    inputs = _each(inputs)  # which may be `parameters()`, or the values of a dict
    if (deferrer := state.deferrer) is not None:
        args = outputs, inputs, grad_outputs, retain_graph, create_graph, True, allow_unused
        deferred: tuple[Any, ...] = deferrer.grad(args, {"materialize_grads": materialize_grads})
        if deferred is not NotImplemented:
            return deferred
    roots = roots_of("grad", outputs, grad_outputs)
    targets = [_node("grad", "input", x) for x in inputs]
    retain = create_graph if retain_graph is None else retain_graph
    found = backpropagate(roots, targets, create_graph=create_graph, retain_graph=retain)
    gradients: list[Tensor | None] = []
    for position, node in enumerate(targets):
        if node in found:
            gradients.append(wrap(found[node].array, found[node].node))
        elif materialize_grads:
            zeros = wrap(np.zeros(node.shape, node.dtype))
            zeros.requires_grad = create_graph
            gradients.append(zeros)
        elif allow_unused:
            gradients.append(None)
        else:
            raise RuntimeError(
                f"grad: input {position} was not used to compute the outputs; "
                "pass allow_unused=True to get None for it"
            )
    return tuple(gradients)


def _each(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _node(name: str, role: str, tensor: Any) -> Node:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name}: an {role} is of type {type(tensor).__name__}, needs a tensor")
    if DETOURS and role == "output" and is_meta(tensor):
        raise NotImplementedError(f"{name}: the output is a meta tensor, which has no values")
    node = tensor._history()
    if node is None:
        raise RuntimeError(
            f"{name}: the {role} of shape {tensor._shape} does not require grad: it comes from "
            "no tensor with requires_grad=True, or was detached, or was made under no_grad"
        )
    return node


def roots_of(name: str, outputs: Any, gradients: Any) -> list[tuple[Node, Value]]:
    """Each output's node, with the gradient that it starts from."""
    nodes = [_node(name, "output", output) for output in _each(outputs)]
    given = [None] * len(nodes) if gradients is None else _each(gradients)
    if len(given) != len(nodes):
        raise RuntimeError(f"{name}: got {len(given)} gradients for {len(nodes)} outputs")
    return [(node, _seed(name, node, g)) for node, g in zip(nodes, given, strict=True)]


def _seed(name: str, node: Node, gradient: Any) -> Value:
    if gradient is None:
        if any(size != 1 for size in node.shape):
            raise RuntimeError(
                f"{name}: the output has shape {node.shape} and needs to be a scalar; "
                "reduce it with sum() or mean(), or pass its gradient"
            )
        return Value(np.array(1, node.dtype).reshape(node.shape))
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{name}: a gradient is of type {type(gradient).__name__}, needs a tensor")
    if gradient._shape != node.shape:
        raise RuntimeError(
            f"{name}: the gradient has shape {gradient._shape}, its output needs {node.shape}"
        )
    value = gradient._value()
    return value if value.dtype == node.dtype else cast(value, dtype=node.dtype)


def retain_grad(tensor: Tensor) -> None:
    """Have `backward` fill `.grad` of this tensor, though it is no leaf."""
    node = _node("retain_grad", "input", tensor)
    tensor._announce_change("retain_grad")
    node.single_out()
    node.owner = weakref.ref(tensor)


class RemovableHandle:
    """Takes a hook away again, by `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: list[Any], hook: object) -> None:
        self._hooks, self._hook = hooks, hook
        hooks.append(hook)

    def remove(self) -> None:
        self._hooks[:] = [each for each in self._hooks if each is not self._hook]

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` with this tensor's gradient. If it returns a tensor, that one is used instead."""
    node = _node("register_hook", "input", tensor)
    tensor._announce_change("hooks")
    node.single_out()

    def on_arrays(gradient: Any) -> Any:
        lifted = type(gradient) is Value
        given = wrap(gradient.array, gradient.node) if lifted else wrap(np.asarray(gradient))
        result = hook(given)
        if result is None:
            result = given
        if result._shape != given._shape or result.dtype is not given.dtype:
            raise RuntimeError(
                f"register_hook: the hook returned {result.dtype.name} {result._shape}, "
                f"needs {given.dtype.name} {given._shape}"
            )
        return result._value() if lifted else result._value().array

    if node.hooks is None:
        node.hooks = []
    return RemovableHandle(node.hooks, on_arrays)
