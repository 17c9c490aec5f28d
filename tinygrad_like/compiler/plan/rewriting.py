"""What the passes that rewrite a graph have in common: ways to make operations, each only once."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Shape
from ...core.primitives.shape import Key, along
from ...core.tape import Op, without_repeats
from ..graph import Graph
from .expressions import BOOL, INT64, DType
from .stages import resized


class Rewriter:
    """Copies a graph, through `rewrite`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.uses = graph.uses
        self.new: dict[Op, Op] = {}
        self.made: dict[Any, Op] = {}

    def run(self) -> Graph:
        for op in self.graph.ops:
            self.new[op] = op if op.name == "input" else self.rewrite(op)
        return self.graph.replaced(self.new)

    def rewrite(self, op: Op) -> Op:
        return self.make(op, op.name, op.shape, *map(self.new.get, op.args, op.args), **op.params)

    def make(self, like: Op, name: str, shape: Shape, /, *args: Any, **params: Any) -> Op:
        """An operation with the dtype and label of `like`, or the one that already does this."""
        arguments = [arg if type(arg) is Op else repr(arg) for arg in args]
        key = (name, shape, like.dtype, _params_key(name, params) if params else None, *arguments)
        if (op := self.made.get(key)) is None:
            op = self.made[key] = Op(name, args, params, shape, like.dtype, like.label)
        return op

    def permute(self, x: Op, axes: Shape) -> Op:
        if x.name == "permute":
            x, axes = x.args[0], tuple(x.params["axes"][axis] for axis in axes)
        if axes == tuple(range(len(axes))):
            return x
        return self.make(x, "permute", tuple(x.shape[axis] for axis in axes), x, axes=axes)

    def flip(self, matrix: Op) -> Op:
        return self.permute(matrix, (1, 0))

    def reshape(self, x: Op, shape: Shape) -> Op:
        x = x.args[0] if x.name == "reshape" else x
        return x if x.shape == shape else self.make(x, "reshape", shape, x, shape=shape)

    def cast(self, x: Op, dtype: DType) -> Op:
        like = Op("cast", (), {}, x.shape, dtype, x.label)
        return x if x.dtype == dtype else self.make(like, "cast", x.shape, x, dtype=dtype)

    def slice(self, x: Op, key: Key) -> Op:
        return self.make(x, "slice", np.broadcast_to(0, x.shape)[key].shape, x, key=key)

    def part(self, x: Op, axis: int, start: int, length: int) -> Op:
        key = along(axis, slice(start, start + length))
        return x if length == x.shape[axis] else self.slice(x, key)

    def concat(self, pieces: Sequence[Op], axis: int) -> Op:
        shape = resized((first := pieces[0]).shape, axis, sum(x.shape[axis] for x in pieces))
        return first if len(pieces) == 1 else self.make(first, "concat", shape, *pieces, axis=axis)

    def stack(self, arrays: Sequence[Op]) -> Op:
        """All their rows: interleaved if they can be, so that an item of a batch stays together."""
        rows, *rest = arrays[0].shape
        if any(x.shape[0] != rows for x in arrays):
            return self.concat(arrays, 0)
        stacked = self.concat([self.reshape(x, (rows, 1, *rest)) for x in arrays], 1)
        return self.reshape(stacked, (rows * len(arrays), *rest))

    def matmul(self, like: Op, a: Op, b: Op) -> Op:
        return self.make(like, "matmul", (a.shape[0], b.shape[1]), a, b)

    def total(self, like: Op, terms: Sequence[Op]) -> Op:
        return functools.reduce(lambda a, b: self.make(like, "add", a.shape, a, b), terms)


def check_of_size(x: Op, bound: float) -> Op:
    """A check that leaves the call to NumPy if x has a NaN, or an element beyond ±bound."""
    size = Op("abs", (x,), {}, x.shape, x.dtype, x.label)
    fits = Op("le", (size, bound), {}, x.shape, BOOL, x.label)
    ones = Op("cast", (fits,), {"dtype": INT64}, x.shape, INT64, x.label)
    return Op("check_index", (ones,), {"low": 1, "high": 2}, x.shape, INT64)


def _params_key(name: str, params: dict[str, Any]) -> Any:
    if name == "cast":  # its parameter is its dtype
        return None
    if name != "constant":
        return repr(params)
    array = params["array"]
    return array.strides, without_repeats(array).tobytes()
