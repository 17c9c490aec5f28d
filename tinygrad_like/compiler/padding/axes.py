"""Which axes of a graph change in size, and what they are made of.

Some graphs of the same structure, its kin, show which sizes change. A size is an int if it is the
same in all, and otherwise a tuple of its values, with this graph's first. An axis is a product:

    x                  (16, 37, 64) here, and (16, 41, 64) in another
    x.reshape(-1, 64)  its first axis has the factors (16, (37, 41)), so it is 16 runs, each padded

The kin are only a hint. Whatever they suggest is checked against each operation of this graph.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...core.dtypes import Shape
from ...core.primitive import Kind
from ...core.primitives.shape import Key
from ...core.tape import Op
from ..graph import Graph

Size = int | tuple[int, ...]
Factors = tuple[Size, ...]  # without ones, and with no two ints in a row
Axis = tuple[Op, int]
_KEEPING_AXES = "broadcast", "cumsum", "argsort"
SLIDING = "windows", "unwindows", "conv", "conv_input_grad", "conv_weight_grad"


class Unpaddable(Exception):
    """The message says what stands in the way."""


def structure(graph: Graph) -> tuple[object, ...]:
    """Equal for graphs that can be kin."""
    places = {op: place for place, op in enumerate(graph.ops)}
    return tuple([(op.name, len(op.shape), *map(places.get, op.args)) for op in graph.ops])


class Axes:
    """`factors[op]` has those of each axis, for the operations whose shapes change."""

    def __init__(self, graph: Graph, others: Sequence[Graph]) -> None:
        self.kin = {ops[0]: ops for ops in zip(graph.ops, *[x.ops for x in others], strict=True)}
        self.sizes = {op: _sizes(kin) for op, kin in self.kin.items()}
        self.leaders: dict[Axis, Axis] = {}  # axes that are padded alike lead to the same one
        changing = dict.fromkeys(op for op in graph.ops if self.sizes[op] != op.shape)
        self.touched = {op for op in graph.ops if op in changing or changing.keys() & op.args}
        for op in graph.ops:
            for a, b in self._ties(op) if op in self.touched else ():
                self._tie(a, b)
        names = {op: self._names(op) for op in changing}
        reshapes = [op for op in graph.ops if op.name == "reshape" and op in self.touched]
        pairs = dict.fromkeys((self._names(op.args[0]), self._names(op)) for op in reshapes)
        found = self._solve(list(pairs), [x for each in names.values() for x in each])
        self.factors = {op: [found[name] for name in each] for op, each in names.items()}

    def cuts(self, op: Op) -> list[tuple[int | None, list[range]]]:
        """For each axis that a slice cuts: the part's axis, and the positions in all the kin."""
        is_array = op.name != "slice" and type(op.args[-1]) is Op
        if is_array and shape_at(op.shape, op.params["key"]) != op.args[-1].shape:
            raise Unpaddable(f"{op.label} broadcasts what it writes")
        each = [_cuts(x.params["key"], _whole(x).shape) for x in self.kin[op]]
        return [(cuts[0][0], [x for _, x in cuts]) for cuts in zip(*each, strict=True)]

    def is_uncut(self, op: Op, axis: int, positions: list[range]) -> bool:
        return positions == [range(_whole(x).shape[axis]) for x in self.kin[op]]

    def _ties(self, op: Op) -> Iterator[tuple[Axis, Axis]]:
        """The pairs of axes whose positions belong together, unless one of them has size 1."""
        first, axis = next(op.sources, op), op.params.get("axis", 0)
        if op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) or op.name in _KEEPING_AXES:
            for source in op.sources:
                yield from _from_the_right(source, op)
        elif op.name == "permute":
            yield from (((first, old), (op, new)) for new, old in enumerate(op.params["axes"]))
        elif op.name == "matmul":
            a, b = op.args
            yield from [*_from_the_right(a, op)[1:], ((a, -1), (b, -2)), ((b, -1), (op, -1))]
            yield from _from_the_right(b, op)[2:]
        elif op.name in ("slice", "unslice", "put_slice"):
            part = op if op.name == "slice" else op.args[-1]
            yield from _from_the_right(first, op) if op.name == "put_slice" else ()
            for whole, (kept, positions) in enumerate(self.cuts(op)):
                if kept is not None and type(part) is Op and self.is_uncut(op, whole, positions):
                    yield (_whole(op), whole), (part, kept)
        elif op.name == "concat":
            others = [i for i in range(len(op.shape)) if i != axis]
            yield from (((piece, i), (op, i)) for piece in op.args for i in others)
        elif op.name in ("take", "put_add"):
            table, taken = (first, op) if op.name == "take" else (op, first)
            index, after = op.args[1], len(table.shape) - axis - 1
            yield from (((table, i), (taken, i)) for i in [*range(axis), *range(-after, 0)])
            yield from (((index, i), (taken, axis + i)) for i in range(len(index.shape)))
        elif op.name == "put":
            (_, values, index), after = op.args, len(op.shape) - axis - 1
            yield from _from_the_right(first, op)
            for i in range(1, len(np.shape(values)) + 1):  # the values broadcast from the right
                if after < i <= after + len(index.shape):
                    yield (values, -i), (index, after - i)
                else:
                    yield (values, -i), (op, -i if i <= after else len(index.shape) - 1 - i)
        elif op.name == "put_extreme":
            yield from [*_from_the_right(first, op), *_from_the_right(*op.args[1:])]
        elif op.name == "recur":
            yield from self._recurrent_ties(op)
        elif op.name in SLIDING:
            yield from self._sliding_ties(op)
        elif op.name not in ("input", "constant", "reshape", "noise"):
            raise Unpaddable(f"{op.label or op.name} works on a size that changes")

    def _recurrent_ties(self, op: Op) -> list[tuple[Axis, Axis]]:
        """The steps and the sequences, or else the packed rows."""
        x, weight, _, first, counts, saved = op.args
        if self.sizes[weight] != weight.shape:
            raise Unpaddable(f"{op.label} has a state whose size changes")
        ties = [((y, i), (op, i)) for y in (x, saved or x) for i in range(len(x.shape) - 2)]
        return ties + [((counts, 0), (op, 0)), ((first, 0), (op, 1))] * (len(x.shape) == 4)

    def _sliding_ties(self, op: Op) -> list[tuple[Axis, Axis]]:
        """The batch, and the channels if they are pooled. Filters and windows keep their sizes."""
        first, rank = op.args[0], len(op.params["stride"])
        if op.name.endswith("windows"):
            image, windows = (first, op) if op.name == "windows" else (op, first)
            fixed = self.sizes[windows][-rank:]
            ties = [((image, i), (windows, i)) for i in range(len(image.shape) - rank)]
        else:
            other, filters = (op.args[1], op) if "weight" in op.name else (op, op.args[1])
            fixed, ties = self.sizes[filters], [((first, 0), (other, 0))]
        if any(type(size) is tuple for size in fixed):
            raise Unpaddable(f"{op.label or op.name} has a window whose size changes")
        return ties

    def _tie(self, a: Axis, b: Axis) -> None:
        size, other = self._size(a), self._size(b)
        if size == other and type(size) is tuple:
            self.leaders[self._leader(a)] = self._leader(b)
        elif size != other and 1 not in (size, other):
            raise Unpaddable(f"{b[0].label or b[0].name} is broadcast at some sizes only")

    def _size(self, axis: Axis) -> Size:
        return self.sizes[axis[0]][axis[1]]

    def _leader(self, axis: Axis) -> Axis:
        axis = axis[0], axis[1] % len(axis[0].shape)
        while (leader := self.leaders.setdefault(axis, axis)) != axis:
            self.leaders[axis], axis = self.leaders[leader], leader
        return axis

    def _names(self, op: Op) -> tuple[int | Axis, ...]:
        """A fixed axis goes by its size, and any other by its leader."""
        sizes = enumerate(self.sizes[op])
        return tuple([x if type(x) is int else self._leader((op, i)) for i, x in sizes])

    def _solve(
        self, reshapes: list[tuple[tuple[int | Axis, ...], ...]], names: list[int | Axis]
    ) -> dict[int | Axis, Factors]:
        """A reshape has the same factors on both sides. What none of them splits is one factor."""
        every = dict.fromkeys([*names, *[name for old, new in reshapes for name in old + new]])
        sizes = {x: x if isinstance(x, int) else self._size(x) for x in every}
        found = {name: _joined([(size,)]) for name, size in sizes.items() if type(size) is int}
        for name in sorted(sizes, key=lambda name: here(sizes[name])):
            found.setdefault(name, (sizes[name],))
            while ready := [x for x in reshapes if any(found.keys() >= {*side} for side in x)]:
                reshapes = [each for each in reshapes if each not in ready]
                for old, new in ready:
                    known, other = (old, new) if found.keys() >= {*old} else (new, old)
                    parts = _split(_joined([found[x] for x in known]), [sizes[x] for x in other])
                    if any(found.setdefault(x, y) != y for x, y in zip(other, parts, strict=True)):
                        raise Unpaddable("reshapes mix the changing sizes in different orders")
        return found


def here(size: Size) -> int:
    """Its value in this graph."""
    return size if isinstance(size, int) else size[0]


def shape_at(shape: Shape, key: Key) -> Shape:
    return np.broadcast_to(0, shape)[key].shape


def _sizes(kin: tuple[Op, ...]) -> tuple[Size, ...]:
    shapes = [op.shape for op in kin]
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    if not all(map(math.prod, shapes)):
        raise Unpaddable("a tensor is empty")
    return tuple(map(_simplest, zip(*shapes, strict=True)))


def _simplest(values: tuple[int, ...]) -> Size:
    return values[0] if min(values) == max(values) else values


def _from_the_right(a: Op, b: Op) -> list[tuple[Axis, Axis]]:
    return [((a, -i), (b, -i)) for i in range(1, len(a.shape) + 1)]


def _whole(op: Op) -> Op:
    """What a slice is a part of, or an unslice has a part of."""
    return op.args[0] if op.name == "slice" else op


def _cuts(key: Key, shape: Shape) -> list[tuple[int | None, range]]:
    cuts: list[tuple[int | None, range]] = []
    items, kept = iter(key[:-1]), 0
    for size in shape:
        while (item := next(items, slice(None))) is None:
            kept += 1
        taken = range(size)[item]
        cuts.append((None, range(taken, taken + 1)) if isinstance(taken, int) else (kept, taken))
        kept += not isinstance(taken, int)
    return cuts


def _joined(axes: list[Factors]) -> Factors:
    joined: list[Size] = []
    for factor in [factor for axis in axes for factor in axis if factor != 1]:
        if joined and isinstance(factor, int) and isinstance(joined[-1], int):
            factor *= joined.pop()
        joined.append(factor)
    return tuple(joined)


def _split(factors: Factors, sizes: list[Size]) -> list[Factors]:
    """Deal the factors out to axes of these sizes. Only a fixed factor can be shared by two."""
    left, axes = list(factors), []
    for size in sizes:
        axis = []
        while size != 1:
            factor = left.pop(0) if left else 0
            if isinstance(size, int) and isinstance(factor, int):
                left[:0], factor = _joined([(_divided(factor, size),)]), size
            axis.append(factor)
            size = _divided(size, factor)
        axes.append(tuple(axis))
    return axes


def _divided(size: Size, factor: Size) -> Size:
    count = max(len(x) if isinstance(x, tuple) else 1 for x in (size, factor))
    pairs = [
        *zip(*[x if isinstance(x, tuple) else (x,) * count for x in (size, factor)], strict=True)
    ]
    if any(not a or not b or a % b for a, b in pairs):
        raise Unpaddable("a reshape cuts through a size that changes")
    return _simplest(tuple([a // b for a, b in pairs]))
