"""Rewrites of the graph that save work.

Whatever no root needs is dropped, repeats are computed once, and views of views become one. A
gradient that backward added up piece by piece is gathered:

    g1ᵀ @ x1 + g2ᵀ @ x2 + g3ᵀ @ x3     ->    stack(g1, g2, g3)ᵀ @ stack(x1, x2, x3)
    sum(g1) + sum(g2) + sum(g3)        ->    sum(stack(g1, g2, g3))
    unslice(g1, k1) + unslice(g2, k2)  ->    unslices(g1, g2, keys)
    put_add(g1, i1) + put_add(g2, i2)  ->    put_add(stack(g1, g2), stack(i1, i2))

So the weight of a recurrent cell gets one large product instead of a small one for each time step,
and a tensor that was sliced or indexed n times gets one array of zeros instead of n. An `argsort`
of which only the start is read, as by `topk`, becomes an `argtop` that finds no more than that.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from ...core.tape import Op
from ..graph import Graph
from .rewriting import Rewriter

MOST_SORTED = 256  # a longer list is quicker to sort whole than to keep in order
FEW_ROWS = 64  # a longer sum is worth a kernel of its own
IDLE = "copy", "cast", "broadcast", "max", "min"  # if they keep the shape; a sum of -0 alone is 0
GATHERED = "matmul", "sum", "reshape", "unslice", "put_add"
REWRITTEN = frozenset({"permute", "reshape", "slice", "where", *IDLE})


def simplify(graph: Graph) -> Graph:
    """A graph with the same inputs that computes the same."""
    if any(op.name == "argsort" for op in graph.checks):  # an `argtop` may take its place
        tops = {op.args[0] for op in graph.ops if op.name == "slice" and _few_sorted(op)}
        graph = replace(graph, checks=[op for op in graph.checks if op not in tops])
    sums = _Sums(_Simplifier(graph).run())
    return sums.run() if sums.outer else sums.graph


class _Simplifier(Rewriter):
    def rewrite(self, op: Op) -> Op:
        if op.name not in REWRITTEN:
            return super().rewrite(op)
        args: list[Any] = [*map(self.new.get, op.args, op.args)]
        if op.name == "where" and _is_whole(args[1], op) and args[1] is args[2]:
            return self.new[op.args[1]]  # as an embedding with a `padding_idx` has it
        if op.name == "permute":
            axes, source = op.params["axes"], op.args[0]
            if source.name == "matmul" and axes == (1, 0) and self.uses[source] == 1:
                a, b = args[0].args  # (a @ b)ᵀ = bᵀ @ aᵀ, which comes out in the layout wanted
                return self.matmul(source, self.flip(b), self.flip(a))
            return self.permute(args[0], axes)
        if op.name == "reshape":
            return self.reshape(args[0], op.shape)
        if op.name == "slice" and self.uses[op.args[0]] == 1 and (count := _few_sorted(op)):
            source, axis = args[0], args[0].params["axis"]
            shape = (*source.shape[:axis], count, *source.shape[axis + 1 :])
            args[0] = self.make(source, "argtop", shape, *source.args, **source.params, count=count)
        if _changes_nothing(op):
            return self.new[op.args[0]]
        return self.make(op, op.name, op.shape, *args, **op.params)


def _few_sorted(op: Op) -> int:
    """For a slice that takes only from the first few of an `argsort`: how many. Otherwise 0."""
    source, key = op.args[0], op.params["key"]
    if source.name != "argsort" or not op.size or any(item is None for item in key):
        return 0
    axis, items = source.params["axis"], [item for item in key if item is not ...]
    item = items[axis] if axis < len(items) else None
    if not isinstance(item, slice) or item.step not in (None, 1) or (item.start or 0) < 0:
        return 0
    length, count = source.shape[axis], item.stop or 0
    return count if 0 < count < length and count <= min(max(64, length // 8), MOST_SORTED) else 0


def _changes_nothing(op: Op) -> bool:
    return op.name in IDLE and _is_whole(op.args[0], op)


def _is_whole(source: Any, op: Op) -> bool:
    return type(source) is Op and source.shape == op.shape and source.dtype == op.dtype


class _Sums(_Simplifier):
    """Gathers the terms of each tree of additions."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        sums = {op for op in graph.ops if op.name == "add" and _is_plain_sum(op)}
        read = Counter([x for op in sums for x in op.args if x in sums and self.uses[x] == 1])
        self.inner = {op for op in read if read[op] == 1}  # additions that only a larger sum reads
        self.outer = {op for op in sums - self.inner if self.has_like_terms(op)}
        self.first = min([op.serial for op in self.outer], default=0)

    def rewrite(self, op: Op) -> Op:
        if op.serial < self.first:  # so it comes from no sum that changes
            return op
        if op.name in ("permute", "reshape"):
            return super().rewrite(op)
        if op not in self.outer:  # the first pass has found its repeats
            args = tuple(map(self.new.get, op.args, op.args))
            return Op(op.name, args, op.params, op.shape, op.dtype, op.label)
        groups: dict[Any, list[Op]] = defaultdict(list)
        for term in sorted(self.terms(op), key=lambda term: term.serial):
            groups[self.kind(term)].append(self.new[term])
        others = groups.pop(None, [])
        return self.total(op, [*map(self.gather, groups.values()), *others])

    def has_like_terms(self, op: Op) -> bool:
        terms = [term for term in self.terms(op) if term.name in GATHERED]
        kinds = [kind for kind in map(self.kind, terms) if kind is not None]
        return len(set(kinds)) < len(kinds)

    def terms(self, op: Op) -> list[Op]:
        found, stack = [], list(op.args)
        while stack:
            term = stack.pop()
            if term in self.inner:
                stack.extend(term.args)
            else:
                found.append(term)
        return found

    def kind(self, term: Op) -> Any:
        """Terms of one kind can be gathered. None for a term that is best left alone."""
        if self.uses[term] > 1:
            return None
        if term.name == "matmul" and len(term.shape) == 2:
            (m, n), k = term.shape, term.args[0].shape[1]
            return k if k * (m + n) < 2 * m * n else None  # stacking has to copy the operands
        if (matrix := _summed_rows(term)) is not None and matrix.shape[0] <= FEW_ROWS:
            return matrix.shape
        if term.name == "put_add" and term.params["axis"] == 0:
            values, index = term.args
            is_few = index.shape and 0 < index.size <= 4 * term.shape[0]
            return (values.shape, index.shape, index.dtype) if is_few else None
        return "unslice" if term.name == "unslice" and type(term.args[0]) is Op else None

    def gather(self, terms: list[Op]) -> Op:
        first = terms[0]
        if len(terms) == 1:
            return first
        if first.name == "unslice":
            keys = [term.params["key"] for term in terms]
            return self.make(first, "unslices", first.shape, *[t.args[0] for t in terms], keys=keys)
        if first.name == "put_add":
            values, index = map(self.stack, zip(*[term.args for term in terms], strict=True))
            return self.make(first, "put_add", first.shape, values, index, **first.params)
        if first.name != "matmul":
            rows = self.stack([matrix for term in terms if (matrix := _summed_rows(term))])
            total = self.make(first, "sum", (1, rows.shape[1]), rows, axes=(0,))
            return self.reshape(total, first.shape)
        a = self.stack([self.flip(term.args[0]) for term in terms])
        b = self.stack([term.args[1] for term in terms])
        return self.matmul(first, self.flip(a), b)


def _summed_rows(op: Op) -> Op | None:
    """The matrix of which this is the sum of the rows, as the gradient of a bias is."""
    total = op.args[0] if op.name == "reshape" else op
    if total.name != "sum" or total.params["axes"] != (0,):
        return None
    matrix: Op = total.args[0]
    return matrix if len(matrix.shape) == 2 and matrix.shape[0] > 1 else None


def _is_plain_sum(add: Op) -> bool:
    """Whether this adds two floating-point arrays without broadcasting."""
    a, b = add.args
    is_plain = type(a) is type(b) is Op and a.shape == b.shape and a.dtype == b.dtype == add.dtype
    return is_plain and add.dtype.kind == "f"
