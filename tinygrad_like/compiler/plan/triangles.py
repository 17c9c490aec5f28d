"""Causal attention in strips of rows, which leave out most of the half that is masked.

    x · · · · ·       A constant mask makes the scores -∞ to the right of each strip. So the
    x x · · · ·       weights are 0 there, and so are the scores' gradients. That *tail* is
    x x x · · ·       followed through the graph, and the maxima, sums and products that it
    x x x x · ·       cannot change are made from the strips alone.

An infinity would turn a tail into NaN. So an operand that is not `MODERATE` fails a check.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any

from ...core.dtypes import Shape
from ...core.primitive import Kind
from ...core.primitives.shape import along
from ...core.tape import Op
from ..graph import Graph
from .expressions import BOOL, FLOAT32, FLOAT64
from .rewriting import check_of_size

SHORTEST = 128  # positions; with fewer, strips save no time
ROWS, MOST_STRIPS = 32, 8  # the fewest in a strip; each strip has kernels of its own to plan
MODERATE, FINITE = 1e12, 1e37
FLOATS = FLOAT32, FLOAT64
NEUTRAL = {"max": -math.inf, "sum": 0}


def without_masked_halves(graph: Graph) -> Graph:
    """The graph as it is, if anything needs all of an array that has a tail."""
    for size in sorted({op.shape[-1] for op in graph.ops if _may_be_mask(op)}):
        strips = _Strips(graph, size)
        if any(op.name == "max" for op in strips.reductions):
            cut = strips.rewritten()
            wholes = {strips.new[op] for op in strips.tails if op.name != "constant"}
            graph = cut if wholes.isdisjoint(cut.uses) else graph
    return graph


def _may_be_mask(op: Op) -> bool:
    return op.name == "constant" and len(op.shape) > 1 and op.shape[-1] == op.shape[-2] >= SHORTEST


def _reduces_rows(op: Op) -> bool:
    return op.name in NEUTRAL and op.dtype in FLOATS and op.params["axes"] == (len(op.shape) - 1,)


class _Tails:
    """Of the operations that end with two axes of this size."""

    def __init__(self, graph: Graph, size: int) -> None:
        count = min(size // ROWS, MOST_STRIPS)
        edges = [size * i // count // 16 * 16 for i in range(count)]
        self.square, self.strips = (size, size), [*map(range, edges, [*edges[1:], size])]
        self.tails: dict[Op, float] = {}  # the one value that each has there
        self.bounds: dict[Op, float] = {}  # of the magnitudes there, if the checks pass
        self.reductions: set[Op] = set()  # of rows, which their tails do not change
        for op in graph.ops:
            if op.shape[-2:] == self.square:
                self.bounds[op] = self._bound(op)
                if (tail := self._tail(op)) is not None:
                    self.tails[op], self.bounds[op] = tail, abs(tail)
            elif _reduces_rows(op) and self.tail(op.args[0]) == NEUTRAL[op.name]:
                self.reductions.add(op)

    def tail(self, x: Any) -> float | None:
        return self.tails.get(x) if type(x) is Op else x

    def bound(self, x: Any) -> float:
        if type(x) is not Op:
            return float(abs(x))
        if x.dtype == BOOL:
            return 1
        return MODERATE if x in self.reductions else self.bounds.get(x, math.inf)

    def _tail(self, op: Op) -> float | None:
        if op.name == "constant":
            return self._of_mask(op.params["array"])
        if op.dtype not in FLOATS:
            return None
        tails, finite = [*map(self.tail, op.args)], [self.bound(x) < FINITE for x in op.args]
        if op.name == "where":
            condition, a, b = tails
            return (a if a == b else None) if condition is None else a if condition else b
        if op.name == "add" or (op.name == "sub" and tails[0] == -math.inf):
            return -math.inf if -math.inf in tails and any(finite) else None
        if op.name == "div" and tails[0] == 0:
            return 0 if op.args[1] in self.reductions or abs(tails[1] or 0) > 1 / MODERATE else None
        if op.name == "mul":
            return 0 if 0 in tails and all(finite) else None
        return 0 if op.name == "exp" and tails[0] == -math.inf else None

    def _of_mask(self, array: Any) -> float | None:
        value: float = array[..., 0, -1].flat[0].item() if array.size else math.nan
        parts = [array[..., rows.start : rows.stop, rows.stop :] for rows in self.strips]
        return value if all((part == value).all() for part in parts) else None

    def _bound(self, op: Op) -> float:
        bounds, found = [*map(self.bound, op.args)], math.inf
        if op.name == "matmul":
            found = MODERATE**2 * op.args[0].shape[-1]
        elif op.name in ("add", "sub", "where", "cast"):
            found = sum(bounds)
        elif op.name == "mul":
            found = math.prod(bounds)
        elif op.name == "div" and type(op.args[1]) is not Op and bounds[1]:
            found = bounds[0] / bounds[1]
        return found if found < FINITE and op.dtype in FLOATS else math.inf


class _Strips(_Tails):
    def __init__(self, graph: Graph, size: int) -> None:
        super().__init__(graph, size)
        self.graph, self.new, self.checks = graph, dict[Op, Op](), dict[Op, Op]()
        self.strip = functools.cache(self._strip)

    def rewritten(self) -> Graph:
        for op in self.graph.ops:
            made = self._product(op) if op.name == "matmul" and op.dtype in FLOATS else None
            args = map(self.new.get, op.args, op.args)
            self.new[op] = op if op.name == "input" else made or _like(op, *args)
        graph = self.graph.replaced(self.new)
        return replace(graph, checks=[*graph.checks, *self.checks.values()])

    def _product(self, op: Op) -> Op | None:
        """With a factor whose tail is 0."""
        (a, b), rank = op.args, len(op.shape)
        if self.tails.get(a) == 0:
            b = self._checked(self.new[b])
            pairs = ((self.strip(a, x), _cut(b, -2, range(x.stop))) for x in self.strips)
            pieces = tuple([_matmul(op, *pair) for pair in pairs])
            return Op("concat", pieces, {"axis": rank - 2}, op.shape, op.dtype, op.label)
        if self.tails.get(b) == 0:
            a, axis = self._checked(self.new[a]), rank - 1
            pairs = ((_cut(a, -1, x), self.strip(b, x)) for x in self.strips)
        elif _is_flipped(a) and self.tails.get(a.args[0]) == 0:
            b, axis = self._checked(self.new[b]), rank - 2
            pairs = ((_flipped(a, self.strip(a.args[0], x)), _cut(b, -2, x)) for x in self.strips)
        else:
            return None
        pieces = tuple([_matmul(op, *pair) for pair in pairs])
        keys = [along(axis, slice(0, rows.stop)) for rows in self.strips]
        return Op("unslices", pieces, {"keys": keys}, op.shape, op.dtype, op.label)

    def _strip(self, op: Op, rows: range) -> Op:
        """These rows of an operation, up to the last one's column."""
        if op in self.reductions:
            shape = (*op.shape[:-2], len(rows), 1)
            made = _like(op, self.strip(op.args[0], rows), shape=shape)
            return self._checked(made)
        shape = (*op.shape[:-2], len(rows), rows.stop)
        if op.shape[-2:] == self.square and op.name == "matmul":
            a, b = [self._checked(self.new[x]) for x in op.args]
            return _like(op, _cut(a, -2, rows), _cut(b, -1, range(rows.stop)), shape=shape)
        if op.shape[-2:] == self.square and op.kind is Kind.ELEMENTWISE:
            args = [self.strip(x, rows) if type(x) is Op else x for x in op.args]
            if op.name == "div" and op.args[1] in self.reductions:
                self._checked(_like(args[1], 1.0, args[1], name="div"))
            return _like(op, *args, shape=shape)
        return _cut(_cut(self.new[op], -2, rows), -1, range(rows.stop))

    def _checked(self, x: Op) -> Op:
        if x not in self.checks:
            self.checks[x] = check_of_size(x, MODERATE)
        return x


def _like(op: Op, *args: Any, name: str = "", shape: Shape | None = None) -> Op:
    params, shape = {} if name else op.params, op.shape if shape is None else shape
    return Op(name or op.name, args, params, shape, op.dtype, op.label)


def _cut(x: Op, axis: int, part: range) -> Op:
    """Unless x is broadcast along this axis, which is counted from the end."""
    if len(x.shape) < -axis or x.shape[axis] in (1, len(part)):
        return x
    axis %= len(x.shape)
    key, shape = along(axis, slice(part.start, part.stop)), list(x.shape)
    shape[axis] = len(part)
    return Op("slice", (x,), {"key": key}, tuple(shape), x.dtype, x.label)


def _matmul(like: Op, a: Op, b: Op) -> Op:
    return _like(like, a, b, shape=(*like.shape[:-2], a.shape[-2], b.shape[-1]))


def _is_flipped(op: Op) -> bool:
    rank = len(op.shape)
    return op.name == "permute" and op.params["axes"] == (*range(rank - 2), rank - 1, rank - 2)


def _flipped(like: Op, x: Op) -> Op:
    return _like(like, x, shape=(*x.shape[:-2], x.shape[-1], x.shape[-2]))
