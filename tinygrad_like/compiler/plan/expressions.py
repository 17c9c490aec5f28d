"""Arrays that are not computed yet: formulas for one element, over strided reads of buffers.

A view moves no data. It changes the strides of the reads at the leaves of the formula:

    relu(h + b)        relu(h[4·i + j] + b[j])       for i < 3, j < 4
    relu(h + b).T      relu(h[i + 4·j] + b[i])       for i < 4, j < 3
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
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


@dataclass(eq=False)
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
        if self.lookup is not None:
            return math.prod(shape)
        return math.prod(size for size, stride in zip(shape, self.strides, strict=True) if stride)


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
    with np.errstate(all="ignore"):
        return Expr("number", dtype, number=np.asarray(value).astype(dtype).item())


def load(access: Access) -> Expr:
    buffer = access.buffer
    if buffer.constant is not None and access.lookup is None and not any(access.strides):
        return number(buffer.constant[access.offset], buffer.dtype)
    return Expr("load", buffer.dtype, access=access)


def cast(x: Expr, dtype: DType) -> Expr:
    if x.dtype == dtype:
        return x
    return number(x.number, dtype) if x.name == "number" else Expr("cast", dtype, (x,))


def nodes(roots: Iterable[Expr]) -> list[Expr]:
    """Every part of some formulas once, arguments first."""
    found: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in found:
            for arg in expr.args:
                visit(arg)
            if expr.access is not None and expr.access.lookup is not None:
                visit(expr.access.lookup)
            found[expr] = None

    for root in roots:
        visit(root)
    return list(found)


def loads(roots: Iterable[Expr]) -> list[Access]:
    return [expr.access for expr in nodes(roots) if expr.access is not None]


def cost(roots: Iterable[Expr]) -> int:
    """Roughly the vector instructions that some formulas take."""
    names = [expr.name for expr in nodes(roots) if expr.args]
    return sum(PRIMITIVES[name].cost if name in PRIMITIVES else 1 for name in names)


def rewritten(root: Expr, change: Callable[[Access], Expr], done: dict[Expr, Expr]) -> Expr:
    """The formula with `change(access)` for each load. `done` keeps shared parts shared."""
    if root not in done:
        if root.access is not None:
            access = root.access
            if access.lookup is not None:
                access = access._replace(lookup=rewritten(access.lookup, change, done))
            done[root] = change(access)
        elif root.args:
            args = tuple([rewritten(arg, change, done) for arg in root.args])
            done[root] = Expr(root.name, root.dtype, args, label=root.label)
        else:
            done[root] = root
    return done[root]


class NeedsCopy(Exception):
    """No strides can express this reshape."""


@dataclass(frozen=True)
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

    def view(
        self, shape: Shape, steps: Sequence[tuple[int, int] | None], start: Shape = ()
    ) -> Lazy:
        """Each new axis moves along an old one, as (axis, step), or stays put, as None."""

        def change(access: Access) -> Expr:
            old = access.strides
            offset = access.offset + sum(i * stride for i, stride in zip(start, old, strict=False))
            pairs = zip(shape, steps, strict=True)
            strides = tuple([old[s[0]] * s[1] if s and size > 1 else 0 for size, s in pairs])
            return load(Access(access.buffer, offset, strides, access.lookup))

        return Lazy(shape, rewritten(self.expr, change, {}))

    def permute(self, axes: Sequence[int]) -> Lazy:
        return self.view(tuple(self.shape[axis] for axis in axes), [(axis, 1) for axis in axes])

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
        votes: Counter[Shape] = Counter()
        for access in loads([self.expr]):
            votes[memory_order(access.strides)] += access.span(self.shape)
        # In a tie the plain order loses, as another was chosen for a product that gains by it.
        plain = tuple(range(len(self.shape)))
        return list(max(votes, key=lambda order: (votes[order], order), default=plain))


def memory_order(strides: Shape) -> Shape:
    """The axes by falling stride. Those that do not move keep their places."""
    moving = iter(sorted((i for i, s in enumerate(strides) if s), key=lambda i: -abs(strides[i])))
    return tuple([next(moving) if stride else axis for axis, stride in enumerate(strides)])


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


def runs(shape: Shape, strides: Shape) -> list[tuple[int, int]]:
    """The same walk through memory in as few axes as possible, each as (size, stride)."""
    found: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size > 1 and found and found[-1][1] == size * stride:
            found[-1] = found[-1][0] * size, stride
        elif size > 1:
            found.append((size, stride))
    return found


def reshaped(access: Access, old: Shape, new: Shape) -> Access:
    """The same elements in the same order, counted by the axes of `new`."""
    remaining: Iterator[tuple[int, int]] = iter(runs(old, access.strides))
    strides, left, stride = [], 1, 0
    for size in new:
        if size > 1 and left == 1:
            left, stride = next(remaining)
        if left % size:
            raise NeedsCopy
        left //= size
        strides.append(left * stride if size > 1 else 0)
    return access._replace(strides=tuple(strides))


def fewest_axes(shape: Shape, accesses: Iterable[Access]) -> Shape:
    """`shape` with neighbouring axes joined wherever all the accesses allow it."""
    cuts = {math.prod(shape)}
    for access in accesses:
        cuts |= cuts_of([size for size, _ in runs(shape, access.strides)])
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
