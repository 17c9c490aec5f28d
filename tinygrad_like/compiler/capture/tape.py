"""Records primitives as a graph. An array is known by its identity.

y = relu(x @ w + np.ones(3))     ->     a = matmul(input x, input w)
                                        b = add(a, constant 1)
                                        y = relu(b)
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.modes import Watcher, state, watched_by
from ...core.node import Node
from ...core.primitive import Primitive, Value
from ...core.tensor import Tensor
from ..graph import Op, constant, input_like
from ..plan.lower import is_lowered


class Tape(Watcher):
    """An array that no primitive made, and that was not declared an input, is a constant."""

    def __init__(self) -> None:
        self.checks: list[Op] = []
        self.length = 0
        # Weak, so that a captured step needs no more memory than any other.
        self._known: dict[int, tuple[weakref.ref[Array], Op]] = {}
        self._label = ""  # of the node that backward is at, or the primitive whose twin is running

    def find(self, array: Array) -> Op | None:
        reference, op = self._known.get(id(array), (None, None))
        return op if reference is not None and reference() is array else None

    def bind(self, array: Array, op: Op) -> Op:
        self._known[id(array)] = weakref.ref(array), op
        return op

    def new_input(self, array: Array) -> Op:
        return self.bind(array, input_like(array))

    def op_of(self, array: Array) -> Op:
        # A constant is not remembered: the user may change a NumPy array between two uses.
        return self.find(array) or constant(array)

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        known = [self.find(arg) if type(arg) is np.ndarray else None for arg in args]
        if out.size == 0 or not any(known):
            return  # the result is a constant, too
        label = self._label or (op.name if state.call is None else state.call.name)
        if op.twin is not None:
            self._record_twin(op, args, params, out, label)
            return
        operands = [
            found
            or (constant(np.asarray(arg)) if isinstance(arg, np.ndarray | np.generic) else arg)
            for found, arg in zip(known, args, strict=True)
        ]
        made = self.bind(out, Op(op.name, tuple(operands), params, out.shape, out.dtype, label))
        self.length += 1
        if op.name == "check_index" or not is_lowered(made):
            self.checks.append(made)

    def _record_twin(
        self, op: Primitive, args: Sequence[Any], params: dict[str, Any], out: Array, label: str
    ) -> None:
        assert op.twin is not None
        outer, self._label = self._label, label
        with watched_by((self,)):
            result = op.twin(*[Value(x) if type(x) is np.ndarray else x for x in args], **params)
        self._label = outer
        if found := self.find(result.array):
            self.bind(out, found)

    def on_backward(self, node: Node, gradient: Any) -> None:
        self._label = f"{node.name} backward" if node.op is not None else ""

    def on_read(self, tensor: Tensor) -> None:
        self._label = ""
