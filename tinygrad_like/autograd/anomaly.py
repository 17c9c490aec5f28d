"""Stops at the operation that first makes a NaN or an infinity.

An operation is to blame if its result is worse than all that it was given, where an infinity is
worse than a number and a NaN worse than both. So a mask of -inf passes, and inf - inf does not.
An operation is judged as the user wrote it: what happens inside `norm` counts only if it gets out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn
from weakref import WeakKeyDictionary

import numpy as np

from ..core.backward import backpropagate
from ..core.dtypes import FLOATS, Array, Shape
from ..core.modes import Call, Watcher, settle, state, watched_by
from ..core.node import Node
from ..core.primitive import Joint, Kind, Primitive, Variadic
from ..core.source import Line, innermost, quoted, user_line
from ..core.tensor import Tensor
from .function import Application, by_output
from .trees import leaves, tensors_in

_RULES = (Primitive.backward, Variadic.backward, Joint.backward, Application.backward)


class _Origin(NamedTuple):
    """The forward pass of a node."""

    line: Line | None
    args: Sequence[Any]


class _Detector(Watcher):
    def __init__(self) -> None:
        self.last_args: Sequence[Any] = ()
        self.suspects: dict[Call, tuple[Array | None, str]] = {}  # the first anomaly in a call
        self.origins: WeakKeyDictionary[Node, _Origin] = WeakKeyDictionary()
        self.received: WeakKeyDictionary[Node, list[Array]] = WeakKeyDictionary()
        self.inherited: WeakKeyDictionary[Node, str] = WeakKeyDictionary()  # within a composite

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        self.last_args, call = args, state.call
        place = _worsened(out, args, by_element=op.kind is Kind.ELEMENTWISE)
        if place is None or innermost(*_RULES, backpropagate) in _RULES:
            return  # a rule is judged by the gradients that it returns
        what = f"{_made(out, place)} from {_shown(args, out.shape, place)}"
        if call is None:
            _stop(
                f"{op.name}{' of gradients' if innermost(backpropagate) else ''} {what}",
                user_line(),
            )
        if call not in self.suspects or self.suspects[call][0] is None:
            self.suspects[call] = out, f"{_step(call.name, op.name)} {what}"

    def on_escape(self, tensor: Tensor, how: str) -> None:
        if state.call is not None and innermost(Application.run):  # NumPy's steps go unseen
            self.suspects.setdefault(state.call, (None, ""))

    def on_result(self, call: Call, args: Sequence[Any], result: Any) -> None:
        for tensor in tensors_in(result):
            node = tensor._node
            if node is not None and node.call is call and not isinstance(node.op, Primitive):
                for each in (node, *node.parents):
                    if each is not None and each.call is call:
                        self.origins[each] = _Origin(user_line(), _values(args))
        if call in self.suspects:
            self._judge(call, _values(args), _values(tensors_in(result)))

    def _judge(self, call: Call, args: list[Any], results: list[Array]) -> None:
        made, message = self.suspects.pop(call)
        for out in results:
            if made is not None and np.array_equal(out, made, equal_nan=True):
                _stop(message, user_line())
            if (place := _worsened(out, args, by_element=False)) is not None:
                whole = f"{call.name} {_made(out, place)} from {_shown(args, out.shape, place)}"
                _stop(message or whole, user_line())

    def on_node(self, node: Node) -> None:
        self.origins[node] = _Origin(user_line(), self.last_args)

    def on_backward(self, node: Node, gradient: Any) -> None:
        if node.op is not None:
            self.received[node] = list(by_output(node, gradient).values())

    def on_backward_done(self, node: Node, gradients: Sequence[Any]) -> None:
        received, origin = self.received.pop(node), self.origins.get(node, _Origin(None, ()))
        inherited = self.inherited.pop(node, None)
        for parent, gradient in zip(node.parents, gradients, strict=False):
            if parent is None or gradient is None or np.isfinite(gradient.array).all():
                continue
            message = inherited or _backward_anomaly(node, gradient.array, received, origin)
            if message and node.call is not None and parent.call is node.call:
                self.inherited[parent] = message
            elif message:
                _stop(message, origin.line)


def _backward_anomaly(node: Node, out: Array, received: list[Array], origin: _Origin) -> str:
    assert node.op is not None
    by_element = isinstance(node.op, Primitive) and node.op.kind is Kind.ELEMENTWISE
    place = _worsened(out, [*received, *origin.args], by_element)
    if place is None:
        return ""
    inputs = f", where its input was {_shown(origin.args, out.shape, place)}" if origin.args else ""
    return (
        f"the backward pass of {_step(node.name, node.op.name)} {_made(out, place)} "
        f"from the gradient {_shown(received, out.shape, place)}{inputs}"
    )


def _values(tree: Any) -> list[Any]:
    with watched_by(()):
        return [leaf._read() if isinstance(leaf, Tensor) else leaf for leaf in leaves(tree)]


def _badness(x: Any) -> Any:
    """0 for a number, 1 for an infinity and 2 for a NaN."""
    return np.isinf(x) + np.int8(2) * np.isnan(x)


def _numbers(args: Sequence[Any]) -> list[Array]:
    arrays = [np.asarray(arg) for arg in args if isinstance(arg, np.ndarray | np.number | float)]
    return [array for array in arrays if array.dtype.kind in FLOATS and array.size]


def _worsened(out: Array, args: Sequence[Any], by_element: bool) -> Shape | None:
    """The index of an element of `out` that is worse than the arguments."""
    if out.dtype.kind not in FLOATS or np.isfinite(out).all():
        return None
    levels = [_badness(arg) if by_element else _badness(arg).max() for arg in _numbers(args)]
    worse = np.argwhere(_badness(out) > functools.reduce(np.maximum, levels, 0))
    return tuple(worse[0].tolist()) if len(worse) else None


def _step(call: str, primitive: str) -> str:
    return call if call.strip("_") == primitive else f"{call}, in its step {primitive},"


def _made(out: Array, place: Shape) -> str:
    return f"made {out[place]}" + (f" at {list(place)} of shape {out.shape}" if place else "")


def _shown(args: Sequence[Any], shape: Shape, place: Shape) -> str:
    """Each argument's element at that place, or its range if it has no such element."""
    shown = []
    for arg in args:
        if not isinstance(arg, np.ndarray | np.number | float | int) or not np.size(arg):
            continue
        array = np.asarray(arg)
        sizes = zip(reversed(array.shape), reversed(shape), strict=False)
        if array.ndim <= len(shape) and all(size in (1, full) for size, full in sizes):
            shown.append(f"{np.broadcast_to(array, shape)[place]:g}")
        else:
            shown.append(f"shape {array.shape} in [{array.min():g}, {array.max():g}]")
    return " and ".join(shown) or "no numbers"


def _stop(message: str, line: Line | None) -> NoReturn:
    where = f"called at {quoted(line)}" if line else "put the forward pass inside to see its line"
    raise RuntimeError(f"detect_anomaly: {message}\n  {where}")


def is_anomaly_enabled() -> bool:
    """Whether this thread is looking for anomalies."""
    return any(isinstance(watcher, _Detector) for watcher in state.watchers)


def _switch(on: bool) -> bool:
    """Returns how the switch was."""
    before = is_anomaly_enabled()
    if on != before:
        settle("detect_anomaly")
        others = tuple(each for each in state.watchers if not isinstance(each, _Detector))
        state.watchers = (*others, _Detector()) if on else others
    return before


class detect_anomaly:
    """In this block or decorated function, raise RuntimeError at the first NaN or infinity.

    The message names the operation that made it, forward or backward, its line and its inputs.
    With `check_nan=False` nothing is checked.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._on = bool(check_nan)
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(_switch(self._on))

    def __exit__(self, *exception: object) -> None:
        _switch(self._before.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            with detect_anomaly(self._on):
                return function(*args, **kwargs)

        return watched


class set_detect_anomaly:
    """Switch `detect_anomaly` on or off for this thread at once, or for a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = _switch(bool(mode and check_nan))

    def __enter__(self) -> None:
        """The switch is already set."""

    def __exit__(self, *exception: object) -> None:
        _switch(self._before)
