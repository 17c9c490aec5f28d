"""The list of statements that lowering writes, and the ways to add to it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...core.dtypes import Shape
from ...core.primitives.shape import along
from ..machine import Machine
from .expressions import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Access,
    Buffer,
    DType,
    Lazy,
    NeedsCopy,
    allocate,
    cast,
    cuts_of,
    memory_order,
    number,
    operation,
)
from .kernels import Kernel
from .loops import Assign, Loop

LARGEST_FORMULA = 150  # in instructions; a larger one is stored, which bounds the size of kernels
LONG_SUM = 512  # terms beyond which adding them one after the other loses digits


def filled(shape: Shape, value: Any, dtype: DType) -> Lazy:
    return Lazy(shape, number(value, dtype))


def _moving(shape: Shape, access: Access) -> Shape:
    """The shape of what an access reaches, without repeats."""
    return tuple(size if stride else 1 for size, stride in zip(shape, access.strides, strict=True))


def _is_mostly_across(loop: Loop) -> bool:
    """Whether transposing the result is less work than transposing what is read."""
    size, (target,) = math.prod(loop.shape), loop.writes
    if size < 256 or target.is_indexed or len(loop.reads) < 2:
        return False
    across = [x for x in loop.reads if x.strides[-1] not in (0, 1) and 1 in x.strides]
    along = [x for x in loop.reads if x.strides[-1] == 1]
    turned, straight = (sum(x.span(loop.shape) for x in each) for each in (across, along))
    return turned > size + straight and not any(x.is_indexed for x in loop.reads)


def _joined_order(value: Lazy, shape: Shape) -> list[int]:
    """The value's own order, but with the axes together that a reshape would join."""
    cuts, groups = cuts_of(shape), list[list[int]]()
    for axis in range(len(value.shape)):
        if not groups or math.prod(value.shape[axis:]) in cuts:
            groups.append([])
        groups[-1].append(axis)
    order = value.order()
    first, *others = sorted(groups, key=lambda group: order.index(group[0]))
    others.sort(key=lambda group: group[-1] == order[-1])  # so that the copy need not transpose
    return [axis for group in (first, *others) for axis in group]


class Statements:
    """Kernels of one assignment or product each, in an order in which they can run."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.short_row = machine.vector_bytes // 2  # elements: two vectors of float32
        self.kernels: list[Kernel] = []
        self.label = ""  # of the operation that is being lowered
        self.failed = Access(Buffer(1, BOOL, pieces=True), 0, ())  # set by a check that fails
        # Operands to use again. The key of a packed or a spread one begins with the access to it.
        self.copies: dict[Any, Any] = {}

    def apply(self, name: str, *args: Lazy | float, dtype: DType | None = None) -> Lazy:
        """An elementwise operation on arrays of one shape. Numbers get the last array's dtype."""
        for last in reversed(args):
            if isinstance(last, Lazy):
                break
        assert isinstance(last, Lazy)
        exprs = [arg.expr if isinstance(arg, Lazy) else number(arg, last.dtype) for arg in args]
        if dtype is None:
            dtype = BOOL if name in ("eq", "ne", "lt", "le") else last.dtype
        return Lazy(last.shape, operation(name, dtype, exprs, self.label))

    def assign(
        self,
        target: Lazy,
        value: Lazy,
        combine: str | None = None,
        order: Sequence[int] | None = None,
    ) -> None:
        """Write `value` to a view of a buffer, going through the axes in `order`."""
        if not target.size:
            return
        order = memory_order(target.access.strides) if order is None else order
        loop = self._loop(target, value := value.broadcast(target.shape), combine, order)
        if combine is None and _is_mostly_across(loop):
            target, value = target.permute(order), value.permute(order)
            own = allocate(value.shape, value.dtype, order := value.order())
            self._add(self._loop(own, value, None, order))
            loop = self._loop(target, own, None)
        self._add(loop)

    def assign_together(
        self,
        targets: list[Lazy],
        values: list[Lazy],
        order: Sequence[int],
        fails: Lazy | None = None,
        combine: str | None = None,
    ) -> None:
        """Values of one shape that share their work, in one loop, perhaps with a `check`."""
        shape, pairs = targets[0].shape, zip(targets, values, strict=True)
        assigns = [
            Assign(target.access, value.expr, combine, self.label) for target, value in pairs
        ]
        if fails is not None:
            flag = self.failed._replace(strides=(0,) * len(shape))
            assigns.append(Assign(flag, fails.expr, "check"))
        self.kernels.append(Loop.of(shape, assigns).flattened(order))

    def _loop(
        self, target: Lazy, value: Lazy, combine: str | None, order: Sequence[int] | None = None
    ) -> Loop:
        label = self.label if combine or value.expr.name == "load" else ""
        lookup = None if target.is_stored else target.expr.args[0]
        assign = Assign(target.access, value.expr, combine, label, lookup)
        return Loop.of(target.shape, [assign]).flattened(order)

    def _add(self, loop: Loop) -> None:
        self.kernels.append(self._along_the_grain(self._with_longer_rows(loop)))

    def _with_longer_rows(self, loop: Loop) -> Loop:
        """Short rows are joined if only small operands keep them apart, which are spread first.

        y[n, i, g, c] = x[n, i, g, c]·s[n, g]    ->    y[n, i, gc] = x[n, i, gc]·spread[n, gc]
        """
        shape = loop.shape
        if len(shape) < 3 or shape[-1] >= self.short_row:
            return loop
        apart = [x for x in loop.reads + loop.writes if x.strides[-2] != x.strides[-1] * shape[-1]]
        sources = {x: Lazy.of(_moving(shape, x)[:-2] + shape[-2:], x) for x in apart}
        largest = math.prod(shape) // 16
        if any(x.is_indexed or x in loop.writes or sources[x].size > largest for x in apart):
            return loop
        spread = {}
        for access, source in sources.items():
            if (key := (access, source.shape)) not in self.copies:
                self.copies[key] = target = allocate(source.shape, source.dtype)
                self.kernels.append(self._loop(target, source, None))
            spread[access] = self.copies[key].access
        return loop.mapped(shape, lambda x: spread.get(x, x)).flattened()

    def _along_the_grain(self, loop: Loop) -> Loop:
        """Transposing an array first is quicker than gathering each vector of it."""
        if loop.shape[-1] < 8 or loop.transposed_axis is not None:
            return loop
        turned = {}
        for access in loop.reads:
            if not access.is_indexed and access.strides[-1] not in (0, 1) and 1 in access.strides:
                source = Lazy.of(_moving(loop.shape, access), access)
                target = allocate(source.shape, source.dtype)
                copy = Loop.of(source.shape, [Assign(target.access, source.expr, None, self.label)])
                if source.size >= 256 and copy.transposed_axis is not None:
                    self.kernels.append(copy.flattened())
                    turned[access] = target.access
        return loop.mapped(loop.shape, lambda x: turned.get(x, x)).flattened() if turned else loop

    def copy(self, value: Lazy, order: Sequence[int] | None = None) -> Lazy:
        """The value in a new buffer: in the layout that is quickest to write, or in `order`."""
        target = allocate(value.shape, value.dtype, value.order() if order is None else order)
        self.assign(target, value)
        return target

    def stored(self, value: Lazy) -> Lazy:
        return value if value.is_stored else self.copy(value)

    def reshape(self, value: Lazy, shape: Shape) -> Lazy:
        """Without a copy if it can be, else with one that keeps most of the value's layout."""
        with suppress(NeedsCopy):
            return value.reshape(shape)
        return self.copy(value, _joined_order(value, shape)).reshape(shape)

    def check(self, fails: Lazy) -> None:
        """Leave the call to NumPy if any element is true."""
        self.assign(Lazy.of((), self.failed).broadcast(fails.shape), fails, "check", fails.order())

    def reduce(self, combine: str, value: Lazy, axes: Shape) -> Lazy:
        """Reduce over `axes`, which stay with size 1. A long float32 sum is made in float64."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(value.shape))
        order, terms = value.order(), value.size // math.prod(shape)
        moving = [axis for axis in order if value.shape[axis] > 1]
        few = 3 if set(moving[-1:]) & set(axes) else 25
        if terms <= few and terms * (value.cost + 2) <= LARGEST_FORMULA:
            return self.unrolled(combine, value, axes)
        inner = tuple(itertools.takewhile(axes.__contains__, reversed(moving)))
        outer = tuple(axis for axis in axes if axis not in inner)
        if 1 < math.prod(value.shape[i] for i in inner) < min(self.short_row, terms // 16):
            return self.reduce(combine, self.reduce(combine, value, outer), inner)  # whole vectors
        is_long = combine == "add" and terms > LONG_SUM
        if is_long and value.dtype == FLOAT64:
            return self._sum_of_sums(value, axes)
        target = allocate(
            shape, FLOAT64 if is_long and value.dtype == FLOAT32 else value.dtype, order
        )
        self.assign(target.broadcast(value.shape), value, combine, order)
        return Lazy(shape, cast(target.expr, value.dtype))

    def _sum_of_sums(self, value: Lazy, axes: Shape) -> Lazy:
        """No type is wider than float64, so the longest axis is summed first, a block at a time."""
        axis = max(axes, key=lambda axis: value.shape[axis])
        block = min(value.shape[axis], LONG_SUM)
        count, rest = divmod(value.shape[axis], block)
        before, after = value.shape[:axis], value.shape[axis + 1 :]
        blocks = value.slice(along(axis, slice(count * block)))
        sums = self.reduce("add", blocks.reshape((*before, count, block, *after)), (axis + 1,))
        total = self.reduce("add", sums.reshape((*before, count, *after)), axes)
        if not rest:
            return total
        last = value.slice(along(axis, slice(-rest, None)))
        return self.apply("add", total, self.reduce("add", last, axes))

    def unrolled(self, combine: str, value: Lazy, axes: Shape) -> Lazy:
        """A reduction of a few terms is a formula like any other, and needs no loop of its own."""
        every, sizes = range(len(value.shape)), list(enumerate(value.shape))
        shape, steps = tuple(1 if i in axes else n for i, n in sizes), [(i, 1) for i in every]
        starts = itertools.product(*[range(n if i in axes else 1) for i, n in sizes])
        terms = [value.view(shape, steps, start) for start in starts]
        if combine == "add" and value.expr.name == "term":
            total = filled(terms[0].shape, 0, value.dtype)
            for term in terms:
                total = self.apply("fma", *[Lazy(term.shape, x) for x in term.expr.args], total)
            return total
        total = functools.reduce(functools.partial(self.apply, combine), terms)
        return self.apply("add", total, 0) if combine == "add" else total  # no sum is ever -0
