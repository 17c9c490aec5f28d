"""float16 and bfloat16 are only stored. A primitive computes on them in float32:

    exp(x)    ->    cast(exp(cast(x, float32)), float16)

The casts are primitives too, so derivatives, `vmap` and the compiler need nothing more.

A composite rounds once. Until it returns, each result remembers the float32 values that it was
rounded from, and the next primitive goes on from those. So `mean` does not overflow in its sum,
and `layer_norm` is as accurate as if it were one primitive.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

import numpy as np

from .dtypes import HALVES, Array, float32, float64
from .modes import Call, UsersCall, state
from .node import Node
from .primitive import DETOURS, Kind, Outcome, Primitive, Value
from .primitives.elementwise import cast, copy
from .primitives.memory import reinterpret

_SINGLE = float32.numpy


class _Unrounded(threading.local):
    """For the results of the current composite, by identity: their histories and exact values."""

    def __init__(self) -> None:
        self.call: Call | None = None
        self.known: dict[int, tuple[weakref.ref[Array], Node | None, Value]] = {}

    def remember(self, result: Outcome, exact: Value) -> None:
        (array, node), known = result, self.known
        array.flags.writeable = False  # a write then makes another array
        key = id(array)
        known[key] = weakref.ref(array, lambda _: known.pop(key, None)), node, exact

    def find(self, array: Any, node: Node | None) -> Value | None:
        if (found := self.known.get(id(array))) is None:
            return None
        _, history, exact = found
        return exact if node is history else Value(exact.array) if node is None else None


_unrounded = _Unrounded()


def _half_among(args: list[Any]) -> np.dtype[Any] | None:
    for arg in args:
        if type(arg) is np.ndarray and arg.itemsize == 2 and arg.dtype in HALVES:
            half: np.dtype[Any] = arg.dtype
            return half
    return None


def _converted(array: Array, node: Node | None, dtype: np.dtype[Any]) -> Outcome:
    return cast.run([array], [node], {"dtype": dtype}, ())


def _in_float32(
    op: Primitive, args: list[Any], parents: list[Node | None], params: dict[str, Any]
) -> Value:
    wide, histories = list(args), list(parents)
    for position, (arg, parent) in enumerate(zip(args, parents, strict=True)):
        if _half_among([arg]):
            exact = _unrounded.find(arg, parent) or Value(*_converted(arg, parent, _SINGLE))
            wide[position], histories[position] = exact.array, exact.node
    return Value(*op.run(wide, histories, params, ()))


def _detour(
    op: Primitive, args: list[Any], parents: list[Node | None], params: dict[str, Any]
) -> Outcome | None:
    if op is cast or (half := _half_among(args)) is None:
        if op is cast and params["dtype"] in HALVES and args[0].dtype == float64.numpy:
            return _converted(*_converted(args[0], parents[0], _SINGLE), params["dtype"])
        return None
    outer = state.call
    if outer is not _unrounded.call:
        _unrounded.known.clear()
        _unrounded.call = outer
    if op is copy or op.kind in (Kind.VIEW, Kind.MOVE):
        if op is reinterpret or not any(map(_unrounded.find, args, parents)):
            return None
        exact = _in_float32(op, args, parents, params)
        result = op.run(args, parents, params, ())
    else:
        if op.kind is Kind.ELEMENTWISE and not op.rules:  # so that half(0.1) == 0.1
            args = [_rounded(x, half) if type(x) in (float, int) else x for x in args]
        try:
            if outer is None:  # diagrams and errors see one operation
                state.call = Call()
                state.call.name = op.name
            exact = _in_float32(op, args, parents, params)
            if exact.dtype != _SINGLE:
                return exact.array, exact.node
            result = _converted(exact.array, exact.node, half)
        finally:
            state.call = outer
    if outer is not None and type(outer) is not UsersCall:
        _unrounded.remember(result, exact)
    return result


def _rounded(number: float, half: np.dtype[Any]) -> float:
    with np.errstate(all="ignore"):
        return float(np.float32(number).astype(half))


DETOURS.append(_detour)
