"""Arrays that are not computed yet: formulas for one element, over strided reads of buffers.

A view moves no data. It changes the strides of the reads at the leaves of the formula:

    relu(h + b)        relu(h[4·i + j] + b[j])       for i < 3, j < 4
    relu(h + b).T      relu(h[i + 4·j] + b[i])       for i < 4, j < 3
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.primitive import PRIMITIVES
from ...core.primitives.shape import Key
from ...core.tape import without_repeats

DType = np.dtype[Any]
BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# A step has thousands of accesses, but few different shapes and strides.
remembered = functools.lru_cache(maxsize=4096)


@dataclass(eq=False, slots=True)
class Buffer:
    """A run of memory with room for `size` elements."""

    size: int
    dtype: DType
    slot: int | None = None  # which of the arrays of a call this is, if not part of the arena
    kept: bool = False  # whether it is read after the call
    is_state: bool = False  # whether it is an input, which a failed call must leave as it was
    constant: Array | None = None  # its elements, if they never change
    pieces: bool = False  # whether each element is written once only, so writers need no order

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_temporary(self) -> bool:
        return self.slot is None and not self.kept and self.constant is None


class Access(NamedTuple):
    """At position (i, j, ...), the element `offset + i·strides[0] + j·strides[1] ... + lookup`."""

    buffer: Buffer
    offset: int
    strides: Shape
    lookup: Expr | None = None

    def span(self, shape: Shape) -> int:
        """How many different elements this reaches, at most."""
        return math.prod(shape if self.lookup else itertools.compress(shape, self.strides))


@dataclass(eq=False, slots=True)
class Expr:
    """A "number", a "load" of `access`, or an elementwise operation on `args`."""

    name: str
    dtype: DType
    args: tuple[Expr, ...] = ()
    number: Any = None
    access: Access | None = None
    label: str = ""


def number(value: Any, dtype: DType) -> Expr:
    return Expr("number", dtype, (), _converted(value, repr(value), dtype))


@remembered
def _converted(value: Any, _text: str, dtype: DType) -> Any:
    """The text keeps 0 and -0 apart."""
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(dtype).item()


def load(access: Access) -> Expr:
    buffer = access.buffer
    if buffer.constant is not None and access.lookup is None and not any(access.strides):
        return number(buffer.constant[access.offset], buffer.dtype)
    return Expr("load", buffer.dtype, (), None, access)


def cast(x: Expr, dtype: DType) -> Expr:
    if x.dtype == dtype:
        return x
    return number(x.number, dtype) if x.name == "number" else Expr("cast", dtype, (x,))


def nodes(roots: Iterable[Expr]) -> list[Expr]:
    """Every part of some formulas once, arguments first."""
    found: dict[Expr, None] = {}
    _visit(roots, found)
    return list(found)


def _visit(exprs: Iterable[Expr], found: dict[Expr, None]) -> None:
    for expr in exprs:
        if expr not in found:
            if expr.args:
                _visit(expr.args, found)
            elif expr.access and expr.access.lookup:
                _visit([expr.access.lookup], found)
            found[expr] = None


def loads(parts: list[Expr]) -> list[Access]:
    """What some `nodes` read."""
    return [expr.access for expr in parts if expr.access]


def cost(parts: list[Expr]) -> int:
    """Roughly the vector instructions that some `nodes` take."""
    return sum([PRIMITIVES[x.name].cost if x.name in PRIMITIVES else 1 for x in parts if x.args])


def rewritten(root: Expr, change: Callable[[Access], Expr], done: dict[Expr, Expr]) -> Expr:
    """The formula with `change(access)` for each load. `done` keeps shared parts shared."""
    if root in done:
        return done[root]
    if access := root.access:
        if access.lookup:
            access = access._replace(lookup=rewritten(access.lookup, change, done))
        new = change(access)
    elif root.args:
        args = tuple([rewritten(arg, change, done) for arg in root.args])
        new = Expr(root.name, root.dtype, args, None, None, root.label)
    else:
        return root
    done[root] = new
    return new


class NeedsCopy(Exception):
    """No strides can express this reshape."""


@dataclass(eq=False, slots=True)
class Lazy:
    """An array of `shape` whose elements are `expr`."""

    shape: Shape
    expr: Expr

    @classmethod
    def of(cls, shape: Shape, access: Access) -> Lazy:
        return cls(shape, load(access))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def is_stored(self) -> bool:
        """Whether this is a plain view of a buffer."""
        return self.expr.access is not None and self.expr.access.lookup is None

    @property
    def access(self) -> Access:
        assert self.expr.access is not None
        return self.expr.access

    @property
    def cost(self) -> int:
        return cost(nodes([self.expr]))

    def view(
        self, shape: Shape, steps: Sequence[tuple[int, int] | None], start: Shape = ()
    ) -> Lazy:
        """Each new axis moves along an old one, as (axis, step), or stays put, as None."""
        moves = [step if size > 1 else None for size, step in zip(shape, steps, strict=True)]

        def change(access: Access) -> Expr:
            buffer, offset, old, lookup = access
            strides = tuple([old[move[0]] * move[1] if move else 0 for move in moves])
            offset += sum(map(operator.mul, start, old))
            return load(Access(buffer, offset, strides, lookup))

        return Lazy(shape, rewritten(self.expr, change, {}))

    def permute(self, axes: Sequence[int]) -> Lazy:
        moving = [axis for axis in axes if self.shape[axis] != 1]
        shape = tuple([self.shape[axis] for axis in axes])
        if shape == self.shape and moving == sorted(moving):
            return self
        return self.view(shape, [(axis, 1) for axis in axes])

    def broadcast(self, shape: Shape) -> Lazy:
        if shape == self.shape:
            return self
        kept = [(axis, 1) if size > 1 else None for axis, size in enumerate(self.shape)]
        return self.view(shape, [*[None] * (len(shape) - len(kept)), *kept])

    def slice(self, key: Key) -> Lazy:
        items = [item for item in key if item is not ...]
        items += [slice(None)] * (len(self.shape) - sum(item is not None for item in items))
        shape: list[int] = []
        steps: list[tuple[int, int] | None] = []
        start: list[int] = []
        for item in items:
            if item is None:
                shape.append(1)
                steps.append(None)
            elif isinstance(item, slice):
                taken = range(self.shape[len(start)])[item]
                shape.append(len(taken))
                steps.append((len(start), taken.step))
                start.append(taken.start)
            else:
                start.append(item % self.shape[len(start)])
        return self.view(tuple(shape), steps, tuple(start))

    def windows(self, shape: Shape, stride: Shape, dilation: Shape) -> Lazy:
        """As the primitive has them: `shape` is (..., OH, OW, KH, KW)."""
        lead = len(self.shape) - len(stride)
        steps = [*enumerate((1,) * lead + tuple(stride)), *enumerate(dilation, lead)]
        return self.view(shape, steps)

    def reshape(self, shape: Shape) -> Lazy:
        """Raises NeedsCopy if axes would be joined that are not evenly spaced in memory."""
        return Lazy(shape, rewritten(self.expr, lambda a: load(reshaped(a, self.shape, shape)), {}))

    def order(self) -> list[int]:
        """The axes from outermost to innermost, as most of the data that is read has them."""
        plain = tuple(range(len(self.shape)))
        if len(plain) < 2:
            return list(plain)
        votes: dict[Shape, int] = {}
        for access in loads(nodes([self.expr])):
            order, weight = _vote(self.shape, access.strides)
            votes[order] = votes.get(order, 0) + weight * access.span(self.shape)
        # In a tie the plain order loses, as another was chosen for a product that gains by it.
        return list(max(votes, key=lambda order: (votes[order], order), default=plain))


@remembered
def _vote(shape: Shape, strides: Shape) -> tuple[Shape, int]:
    """The order of an access, and how well its innermost run would fill a vector."""
    order = memory_order(strides)
    walk = runs(tuple(shape[i] for i in order), tuple(strides[i] for i in order))
    return order, min(walk[-1][0], 8) ** 2 if walk else 1


@remembered
def memory_order(strides: Shape) -> Shape:
    """The axes by falling stride. One that does not move stays behind the one before it."""
    ranks = list(itertools.accumulate(strides, lambda rank, x: -abs(x) or rank, initial=-math.inf))
    return tuple(sorted(range(len(strides)), key=lambda axis: ranks[axis + 1]))


def allocate(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Lazy:
    """A new buffer, with its axes laid out from outermost to innermost in `order`."""
    strides, size = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = size if shape[axis] > 1 else 0
        size *= shape[axis]
    return Lazy.of(shape, Access(Buffer(size, dtype), 0, tuple(strides)))


def from_array(array: Array) -> Lazy:
    """A constant. Axes along which it is broadcast take no memory."""
    if not array.size:
        return Lazy(array.shape, number(0, array.dtype))
    core = without_repeats(array)
    access = allocate(core.shape, core.dtype).access
    access.buffer.constant = core.reshape(-1)
    return Lazy.of(array.shape, access)


@remembered
def runs(shape: Shape, strides: Shape) -> tuple[tuple[int, int], ...]:
    """The same walk through memory in as few axes as possible, each as (size, stride)."""
    found: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size > 1 and found and found[-1][1] == size * stride:
            found[-1] = found[-1][0] * size, stride
        elif size > 1:
            found.append((size, stride))
    return tuple(found)


def reshaped(access: Access, old: Shape, new: Shape) -> Access:
    """The same elements in the same order, counted by the axes of `new`."""
    buffer, offset, strides, lookup = access
    return Access(buffer, offset, _reshaped(strides, old, new), lookup)


@remembered
def _reshaped(before: Shape, old: Shape, new: Shape) -> Shape:
    remaining = iter(runs(old, before))
    strides, left, stride = [], 1, 0
    for size in new:
        if size > 1 and left == 1:
            left, stride = next(remaining)
        if left % size:
            raise NeedsCopy
        left //= size
        strides.append(left * stride if size > 1 else 0)
    return tuple(strides)


def fewest_axes(shape: Shape, accesses: Iterable[Access]) -> Shape:
    """`shape` with neighbouring axes joined wherever all the accesses allow it."""
    return _fewest_axes(shape, frozenset([access.strides for access in accesses]))


@remembered
def _fewest_axes(shape: Shape, walks: frozenset[Shape]) -> Shape:
    cuts = {math.prod(shape)}
    for strides in walks:
        cuts |= cuts_of([size for size, _ in runs(shape, strides)])
    return shape_of(cuts)


def cuts_of(shape: Sequence[int]) -> set[int]:
    """The number of elements inside each axis: (2, 3, 4) has 24, 12 and 4."""
    return set(itertools.accumulate(reversed(shape), lambda a, b: a * b))


def shape_of(cuts: set[int]) -> Shape:
    """The inverse of `cuts_of`. It has at least one axis. Raises NeedsCopy if there is none."""
    pairs = list(itertools.pairwise(sorted(cuts | {1}, reverse=True)))
    if any(outer % inner for outer, inner in pairs):
        raise NeedsCopy
    return tuple(outer // inner for outer, inner in pairs) or (1,)
