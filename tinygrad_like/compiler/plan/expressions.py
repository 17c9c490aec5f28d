"""Arrays that are not computed yet: formulas for one element, over strided reads of buffers.

A view moves no data. It changes the strides of the reads, and leaves the formula as it is:

    relu(h + b)        relu(h[4·i + j] + b[j])       for i < 3, j < 4
    relu(h + b).T      relu(h[i + 4·j] + b[i])       for i < 4, j < 3
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.primitives.shape import Key
from ...core.tape import without_repeats
from .formulas import (
    Formula,
    Part,
    Term,
    applied,
    bits_of,
    number_of,
    of_term,
    relinked,
    remembered,
    single,
)

DType = np.dtype[Any]
BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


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
    """At position (i, j, ...), the element `offset + i·strides[0] + j·strides[1] ...`."""

    buffer: Buffer
    offset: int
    strides: Shape
    is_indexed: bool = False  # whether a formula has a lookup that displaces it

    def span(self, shape: Shape) -> int:
        """How many different elements this reaches, at most."""
        return math.prod(shape if self.is_indexed else itertools.compress(shape, self.strides))


@dataclass(eq=False, slots=True)
class Expr:
    """A formula with what it reads. The list must not be changed."""

    formula: Formula
    reads: list[Access]

    @property
    def name(self) -> str:
        return self.formula.root.name

    @property
    def number(self) -> Any:
        return number_of(self.formula.root.detail)

    @property
    def args(self) -> list[Expr]:
        parts = [of_term(self.formula, position) for position in self.formula.root.args]
        return [Expr(formula, [self.reads[i] for i in used]) for formula, used in parts]


def number(value: Any, dtype: DType) -> Expr:
    return Expr(_number(value, repr(value), dtype), [])


@remembered
def _number(value: Any, _text: str, dtype: DType) -> Formula:
    """The text keeps 0 and -0 apart."""
    with np.errstate(all="ignore"):
        return single("number", dtype, bits_of(np.asarray(value).astype(dtype).item()))


def load(access: Access) -> Expr:
    return Expr(*linked(single("load", access.buffer.dtype, 0), [access]))


def operation(name: str, dtype: DType, args: Iterable[Expr], label: str = "") -> Expr:
    reads: list[Access] = []
    parts = [part_of(arg, reads) for arg in args]
    return Expr(applied(name, dtype, None, label, *parts), reads)


def cast(x: Expr, dtype: DType) -> Expr:
    if x.formula.root.dtype == dtype:
        return x
    return number(x.number, dtype) if x.name == "number" else operation("cast", dtype, [x])


def part_of(expr: Expr, reads: list[Access]) -> Part:
    """Its formula, and where its reads are among `reads`, which gains those that it lacks."""
    start = len(reads)
    for access in expr.reads if start else ():
        if access in reads:
            reads += [x for x in expr.reads if x not in reads]
            return expr.formula, tuple(map(reads.index, expr.reads))
    reads += expr.reads
    return expr.formula, range(start, len(reads))


def linked(formula: Formula, reads: list[Access]) -> tuple[Formula, list[Access]]:
    """The same with no read twice, and with a number for one that stays on a constant element."""
    for access in reads:
        if access.buffer.constant is not None:
            break
    else:
        if len(reads) < 2 or len(set(reads)) == len(reads):
            return formula, reads
    left: dict[Access, int] = {}
    links = tuple([_constant(x) or left.setdefault(x, len(left)) for x in reads])
    return relinked(formula, links), list(left)


def _constant(access: Access) -> Term | None:
    buffer, offset, strides, is_indexed = access
    if buffer.constant is None or is_indexed or any(strides):
        return None
    return number(buffer.constant[offset], buffer.dtype).formula.root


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

    @classmethod
    def indexed(cls, access: Access, lookup: Lazy) -> Lazy:
        """The elements of an access, each displaced by as many as `lookup` says."""
        reads, access = list[Access](), access._replace(is_indexed=True)
        offsets = part_of(lookup.expr, reads)
        reads += [access] * (access not in reads)
        formula = applied("load", access.buffer.dtype, reads.index(access), "", offsets)
        return cls(lookup.shape, Expr(formula, reads))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self.expr.formula.root.dtype

    @property
    def is_stored(self) -> bool:
        """Whether this is a plain view of a buffer."""
        return self.expr.formula.is_load

    @property
    def access(self) -> Access:
        root = self.expr.formula.root
        assert root.name == "load"
        access: Access = self.expr.reads[root.detail]
        return access

    @property
    def cost(self) -> int:
        return self.expr.formula.cost

    def view(
        self, shape: Shape, steps: Sequence[tuple[int, int] | None], start: Shape = ()
    ) -> Lazy:
        """Each new axis moves along an old one, as (axis, step), or stays put, as None."""
        steps = tuple(steps)
        reads = [
            Access(x, at + sum(map(operator.mul, start, old)), _viewed(old, shape, steps), flag)
            for x, at, old, flag in self.expr.reads
        ]
        return Lazy(shape, Expr(*linked(self.expr.formula, reads)))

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
        reads = [reshaped(access, self.shape, shape) for access in self.expr.reads]
        return Lazy(shape, Expr(*linked(self.expr.formula, reads)))

    def order(self) -> list[int]:
        """The axes from outermost to innermost, as most of the data that is read has them."""
        return list(_order(self.shape, *[(x.strides, x.is_indexed) for x in self.expr.reads]))


@remembered
def _viewed(strides: Shape, shape: Shape, steps: tuple[tuple[int, int] | None, ...]) -> Shape:
    pairs = zip(shape, steps, strict=True)
    return tuple([strides[step[0]] * step[1] if step and size > 1 else 0 for size, step in pairs])


@remembered
def _order(shape: Shape, *reads: tuple[Shape, bool]) -> Shape:
    votes: dict[Shape, int] = {}
    for strides, is_indexed in reads:
        order, weight = _vote(shape, strides)
        span = math.prod(shape if is_indexed else itertools.compress(shape, strides))
        votes[order] = votes.get(order, 0) + weight * span
    # In a tie the plain order loses, as another was chosen for a product that gains by it.
    return max(votes, key=lambda order: (votes[order], order), default=tuple(range(len(shape))))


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
    strides = _dense(shape, None if order is None else tuple(order))
    access = Access(Buffer(math.prod(shape), dtype), 0, strides)
    return Lazy(shape, Expr(single("load", dtype, 0), [access]))


@remembered
def _dense(shape: Shape, order: Shape | None) -> Shape:
    strides, size = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = size if shape[axis] > 1 else 0
        size *= shape[axis]
    return tuple(strides)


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
    buffer, offset, strides, is_indexed = access
    return Access(buffer, offset, _reshaped(strides, old, new), is_indexed)


def restrided(accesses: list[Access], strides: Iterable[Shape]) -> list[Access]:
    pairs = zip(accesses, strides, strict=True)
    return [Access(buffer, offset, new, flag) for (buffer, offset, _, flag), new in pairs]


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


@remembered
def flattened(shape: Shape, order: Shape, *walks: Shape) -> tuple[Shape, list[Shape]] | None:
    """The shape and the strides with the axes in `order`, and joined wherever all walks allow it.

    None if that changes nothing.
    """
    turned, *strides = (tuple([each[axis] for axis in order]) for each in (shape, *walks))
    cuts = {math.prod(shape)}
    for each in strides:
        cuts |= cuts_of([size for size, _ in runs(turned, each)])
    flat = shape_of(cuts)
    strides = [_reshaped(each, turned, flat) for each in strides]
    return None if (flat, *strides) == (shape, *walks) else (flat, strides)


def cuts_of(shape: Sequence[int]) -> set[int]:
    """The number of elements inside each axis: (2, 3, 4) has 24, 12 and 4."""
    return set(itertools.accumulate(reversed(shape), lambda a, b: a * b))


def shape_of(cuts: set[int]) -> Shape:
    """The inverse of `cuts_of`. It has at least one axis. Raises NeedsCopy if there is none."""
    pairs = list(itertools.pairwise(sorted(cuts | {1}, reverse=True)))
    if any(outer % inner for outer, inner in pairs):
        raise NeedsCopy
    return tuple(outer // inner for outer, inner in pairs) or (1,)
