"""Products with rows that are looked up in a short table are made with the table itself.

A text has few distinct characters, and a graph has fewer nodes than edges. With x = table[index]:

    x @ w                     ->     (table @ w)[index]
    gᵀ @ x                    ->     put_add(g, index)ᵀ @ table         the gradient of w
    put_add(g @ wᵀ, index)    ->     put_add(g, index) @ wᵀ             and that of the table

The rows may be rearranged on the way, as time steps are, or stand beside other columns, as in
`cat([x, h], 1)`. A row that nobody looks up gets a factor of 0, which an infinity would turn into
NaN. So the other factor of a gradient fails a check unless it is finite.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.primitives.shape import Key, inverse_permutation
from ...core.tape import Op
from ..graph import Graph
from .expressions import FLOAT32, FLOAT64
from .rewriting import Rewriter, check_of_size
from .statements import LONG_SUM

REPEATS = 2  # lookups for each row of a table that cost what its own product does
NARROWEST = 16  # columns of a table; with fewer, a product is as quick as a lookup
WORTHWHILE = 400_000  # multiply-adds to save, as the table's product takes a stage of its own
MOST_PIECES = 8


def with_products_of_tables(graph: Graph) -> Graph:
    looked_up = Counter[Op]()
    for op in graph.ops:
        if op.name == "take" and op.params["axis"] == 0 and op.dtype in (FLOAT32, FLOAT64):
            looked_up[op.args[0]] += op.args[1].size
    tables = {x for x, rows in looked_up.items() if len(x.shape) == 2 and _saved(x, rows) > 0}
    if not tables:
        return graph
    return _Sent(_Taken(graph, tables).run()).run()


def _saved(table: Op, rows: int) -> int:
    """Multiply-adds for each column of the other factor, if so many rows are looked up."""
    length, width = table.shape
    return (rows - REPEATS * length) * width if width >= NARROWEST else 0


def _of_rows(key: Key, rank: int) -> Key | None:
    """The same key for an array that lacks the last axis, unless it takes only a part of that."""
    items = [item for item in key if item is not ...]
    if sum(item is not None for item in items) == rank and items.pop() != slice(None):
        return None
    return (*items, ...)


class _Lookups(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.checks: dict[Op, Op] = {}

    def run(self) -> Graph:
        graph = super().run()
        return replace(graph, checks=[*graph.checks, *self.checks.values()])

    def finite(self, x: Op) -> Op:
        if x not in self.checks:
            self.checks[x] = check_of_size(x, float(np.finfo(x.dtype).max))
        return x

    def sums(self, g: Op, index: Op, length: int) -> Op:
        """The rows of g, added up by their index. Those whose index is `length` are left out."""
        wide, size = self.cast(g, FLOAT64) if index.size > LONG_SUM else g, length + 1
        sums = self.make(wide, "put_add", (size, g.shape[1]), wide, index, axis=0, size=size)
        return self.cast(self.part(sums, 0, 0, length), g.dtype)


class _Taken(_Lookups):
    """The first two rules."""

    def __init__(self, graph: Graph, tables: set[Op]) -> None:
        super().__init__(graph)
        self.tables = tables
        self.pieces: dict[Op, list[Op]] = {}  # runs of each one's columns, of which some are taken
        self.taken: set[Op] = set()
        self.rows = Counter[Op]()  # that each right factor meets
        for op in graph.ops:
            if op.name == "matmul":
                self.rows[op.args[1]] += op.shape[0]

    def rewrite(self, op: Op) -> Op:
        new = super().rewrite(op)
        if op.name == "take" and op.args[0] in self.tables and op.params["axis"] == 0:
            self.pieces[new] = [self.take(new, *new.args)]
        elif op.name == "matmul" and len(op.shape) == 2:
            is_plain = op.args[0].dtype == op.args[1].dtype
            return (is_plain and self.product(new, self.rows[op.args[1]])) or new
        elif not self.pieces.keys().isdisjoint(new.sources) and (pieces := self.follow(new)):
            self.pieces[new] = pieces
        return new

    def take(self, like: Op, table: Op, index: Op) -> Op:
        rows = self.make(like, "take", (*index.shape, table.shape[1]), table, index, axis=0)
        self.taken.add(rows)
        return rows

    def follow(self, op: Op) -> list[Op]:
        """The pieces of a rearrangement, if it keeps each row whole."""
        last, source = len(op.shape) - 1, op.args[0]
        if op.name == "concat" and any(x.dtype != op.dtype or not x.size for x in op.args):
            return []
        if op.name == "concat" and op.params["axis"] == last:
            return self.side_by_side([x for arg in op.args for x in self.pieces.get(arg, [arg])])
        is_whole = (
            (op.name == "concat" and len({self.kinds(x) for x in op.args}) == 1)
            or (op.name == "reshape" and op.shape[-1:] == source.shape[-1:])
            or (op.name == "permute" and op.params["axes"][-1] == last)
            or (op.name == "slice" and _of_rows(op.params["key"], len(source.shape)))
        )
        alike = zip(*map(self.pieces.__getitem__, op.args), strict=True) if is_whole else ()
        return [self.rearranged(op, pieces) for pieces in alike]

    def kinds(self, op: Op) -> tuple[object, ...]:
        """What the pieces of two arrays must have in common to be joined one by one."""
        pieces = self.pieces.get(op, ())
        return tuple(
            (x.args[0], x.args[1].dtype) if x in self.taken else x.shape[-1] for x in pieces
        )

    def side_by_side(self, pieces: list[Op]) -> list[Op]:
        """Neighbours that are not looked up stay together."""
        joined: list[Op] = []
        for is_taken, run in itertools.groupby(pieces, self.taken.__contains__):
            alike = [*run]
            joined += alike if is_taken else [self.concat(alike, len(alike[0].shape) - 1)]
        return joined if len(joined) <= MOST_PIECES else []

    def rearranged(self, op: Op, pieces: tuple[Op, ...]) -> Op:
        """What op does to its arguments, done to a piece of each, or to its index."""
        first, shape = pieces[0], op.shape[:-1]
        is_taken = first in self.taken
        args = [x.args[1] for x in pieces] if is_taken else list(pieces)
        shape += () if is_taken else first.shape[-1:]
        if op.name == "reshape":
            moved = self.reshape(args[0], shape)
        elif op.name == "permute":
            moved = self.permute(args[0], op.params["axes"][: len(shape)])
        elif op.name == "slice":
            moved = self.slice(args[0], _of_rows(op.params["key"], len(first.shape)) or ())
        else:
            moved = self.concat(args, op.params["axis"])
        return self.take(first, first.args[0], moved) if is_taken else moved

    def product(self, op: Op, rows: int) -> Op | None:
        a, b = op.args
        if self.pays(a, rows, b.shape[1]):
            return self.with_weight(op, self.pieces[a], b)
        if a.name == "permute" and self.pays(b, b.shape[0], a.shape[0]):
            pairs = (self.with_gradient(x, a.args[0]) for x in self.pieces[b])
            return self.concat([self.matmul(op, self.flip(g), x) for x, g in pairs], 1)
        if a.name == "permute" and self.pays(a.args[0], *b.shape):
            pairs = (self.with_gradient(x, b) for x in self.pieces[a.args[0]])
            return self.concat([self.matmul(op, self.flip(x), g) for x, g in pairs], 0)
        return None

    def pays(self, op: Op, rows: int, columns: int) -> bool:
        tables = [x.args[0] for x in self.pieces.get(op, ()) if x in self.taken]
        return columns * sum(_saved(table, rows) for table in tables) >= WORTHWHILE

    def with_weight(self, op: Op, pieces: list[Op], w: Op) -> Op:
        terms, start = [], 0
        for x in pieces:
            part, start = self.part(w, 0, start, x.shape[1]), start + x.shape[1]
            if x in self.taken:
                terms.append(self.take(op, self.matmul(op, x.args[0], part), x.args[1]))
            else:
                terms.append(self.matmul(op, x, part))
        return self.total(op, terms)

    def with_gradient(self, x: Op, g: Op) -> tuple[Op, Op]:
        """Two matrices that give the same xᵀ @ g."""
        if x not in self.taken:
            return x, g
        table, index = x.args
        return self.finite(table), self.sums(g, index, table.shape[0])


class _Rows(NamedTuple):
    """An array whose rows a `put_add` receives."""

    values: Op
    places: Op  # the index of each
    cut: Op | None = None  # the slice that takes some of its columns, if only those are sent


class _Sent(_Lookups):
    """The last rule."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.cuts = Counter([op.args[0] for op in graph.ops if _is_some_columns(op)])
        sent = {op: self.products(op) for op in graph.ops if op.name == "put_add"}
        self.chosen = {op for op, products in sent.items() if _pays(op, products)}
        # The other columns of these get products of their own.
        self.narrowed = {x.cut.args[0] for op in self.chosen for x in sent[op] if x.cut}

    def products(self, op: Op) -> list[_Rows]:
        """Those of which all that it receives is made, if nothing else needs them."""
        if len(op.shape) != 2 or op.params["axis"] or op.dtype not in (FLOAT32, FLOAT64):
            return []
        found, stack = [], [_Rows(op.args[0], self.latest(op.args[1]))]
        while stack:
            x = (rows := stack.pop()).values
            is_alone = self.uses[x] == (self.cuts[x] or 1) and len({*x.args}) == len(x.args)
            if not is_alone or x.dtype != op.dtype:
                return []
            if x.name == "matmul" and len(x.shape) == 2 and x.args[0].dtype == x.args[1].dtype:
                found.append(rows)
            elif x.name == "add" and all(type(y) is Op and y.shape == x.shape for y in x.args):
                stack += [rows._replace(values=term) for term in x.args]
            elif not rows.cut and (sources := self.sources(x, rows.places, op.shape[0])):
                stack += sources
            else:
                return []
        return sorted(found, key=lambda rows: rows.values.serial)

    def latest(self, op: Op) -> Op:
        return self.new.get(op, op)

    def sources(self, x: Op, index: Op, nowhere: int) -> list[_Rows]:
        """If it only moves or masks the rows of others. A masked row gets the index `nowhere`."""
        match x:
            case Op("slice", (whole,)) if _is_some_columns(x):
                return [_Rows(whole, index, x)]
            case Op("reshape", (y,)) if y.shape[-1:] == x.shape[-1:]:
                return [_Rows(y, self.reshape(index, y.shape[:-1]))]
            case Op("permute", (y,), {"axes": axes}) if axes[-1] == len(axes) - 1:
                return [_Rows(y, self.permute(index, inverse_permutation(axes[:-1])))]
            case Op("where", (Op() as mask, Op() as y, 0)) if mask.shape == (*index.shape, 1):
                mask = self.reshape(self.latest(mask), index.shape)
                index = self.make(index, "where", index.shape, mask, index, nowhere)
                return [_Rows(y, index)] if y.shape == x.shape else []
            case Op("concat", pieces, {"axis": axis}) if axis < len(index.shape):
                return [*map(_Rows, pieces, self.split(index, axis, pieces))]
            case Op("unslice" | "unslices", pieces, params):
                keys = [
                    _of_rows(key, len(x.shape)) for key in params.get("keys") or [params["key"]]
                ]
                parts = [self.slice(index, key) for key in keys if key]
                shapes = [(*part.shape, x.shape[-1]) for part in parts]
                is_whole = shapes == [type(y) is Op and y.shape for y in pieces]
                return [*map(_Rows, pieces, parts)] if is_whole else []
        return []

    def split(self, index: Op, axis: int, pieces: tuple[Op, ...]) -> Sequence[Op]:
        """As long as each of the pieces."""
        shapes = [x.shape[:-1] for x in pieces]
        if index.name == "concat" and shapes == [x.shape for x in index.args]:
            return index.args
        starts = itertools.accumulate([x.shape[axis] for x in pieces], initial=0)
        return [self.part(index, axis, i, x.shape[axis]) for x, i in zip(pieces, starts)]  # noqa: B905

    def rewrite(self, op: Op) -> Op:
        if op.name == "slice" and op.args[0] in self.narrowed:
            return self.columns(op)
        if op not in self.chosen:
            return super().rewrite(op)
        sent, terms, length = defaultdict[Op, list[tuple[Op, Op]]](list), [], op.shape[0]
        for product, index, cut in self.products(op):
            g, w = self.factors(product, cut)
            sent[w].append((g, index))
        for w, pairs in sent.items():
            g, index = map(self.stack, zip(*pairs, strict=True))
            terms.append(self.matmul(op, self.sums(g, index, length), self.finite(w)))
        return self.total(op, terms)

    def factors(self, product: Op, cut: Op | None) -> tuple[Op, Op]:
        g, w = map(self.new.__getitem__, product.args)
        return g, self.slice(w, cut.params["key"]) if cut else w

    def columns(self, cut: Op) -> Op:
        """Of a sum of products."""
        terms, stack = [], [cut.args[0]]
        while stack:
            if (x := stack.pop()).name == "add":
                stack += x.args
            else:
                terms.append(self.matmul(x, *self.factors(x, cut)))
        return self.total(cut, terms)


def _is_some_columns(op: Op) -> bool:
    match op:
        case Op("slice", (x,), {"key": (rows, slice(), *rest)}) if len(x.shape) == 2:
            return rows == slice(None) and rest in ([], [...]) and op.shape != x.shape
    return False


def _pays(put: Op, products: list[_Rows]) -> bool:
    rows = Counter[Op]()
    for product, _, _ in products:
        rows[product.args[1]] += product.shape[0]
    return bool(rows) and all(_saved(put, n) * w.shape[0] >= WORTHWHILE for w, n in rows.items())
