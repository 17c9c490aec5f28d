"""What the machine code of a `Loop` depends on, set apart from what it is told at run time.

    y[i, j] = x[i, j]·s[i]  for i < 50, j < 70        form:     0: load p0[n2·i + j]
                                               ->               1: load p1[n3·i]
                                                                2: mul 0, 1       p2[n2·i + j] = 2
                                                      strides:  n2 = 70, n3 = 1

So one function serves every layer, time step, batch size and thread that does the same arithmetic.
"""

from __future__ import annotations

import itertools
import struct
from typing import Any, NamedTuple

from ..plan.expressions import Access, DType, Expr
from ..plan.loops import REDUCTIONS, Loop
from .builder import Int
from .memory import number_name

FAR = 2 << 20  # bytes


class Place(NamedTuple):
    """An `Access`. The strides of the outer axes are 0, or names of run-time numbers."""

    pointer: int
    dtype: DType
    offset: int
    outer: tuple[Int, ...]
    stride: int  # of the innermost axis
    lookup: int | None  # the position of a term


class Term(NamedTuple):
    """An `Expr`, whose arguments are the positions of earlier terms."""

    name: str
    dtype: DType
    args: tuple[int, ...]
    bits: int | bytes | None  # of a number: as floats, 0 would equal -0, and a NaN nothing
    place: Place | None

    @property
    def number(self) -> Any:
        return struct.unpack("d", self.bits)[0] if isinstance(self.bits, bytes) else self.bits


class Store(NamedTuple):
    """An `Assign`."""

    place: Place
    value: int
    combine: str | None

    @property
    def reduces(self) -> bool:
        return self.combine in REDUCTIONS and self.place.lookup is None


class Form(NamedTuple):
    """The run-time numbers are the size of each axis, and then the strides."""

    rank: int
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    is_light: bool  # whether it does little at each position
    is_far: bool  # whether it is a thin product of an operand that no core's own cache holds


def neighbours(form: Form) -> list[list[int]]:
    """The positions of strided loads that start at neighbouring elements, in runs of 4 or more."""
    starts = sorted(
        (place.pointer, place.offset, position)
        for position, (*_, place) in enumerate(form.terms)
        if place and place.stride not in (0, 1) and place.lookup is None
        if place.dtype.itemsize >= 4
    )
    runs = itertools.groupby(enumerate(starts), lambda x: (x[1][0], x[1][1] - x[0]))
    found = [[position for _, (*_, position) in run] for _, run in runs]
    return [run for run in found if len(run) >= 4]


def form_of(loop: Loop) -> tuple[Form, list[Access], list[int]]:
    """The form, what its pointers have to point at, and the strides that it has to be told."""
    rank = len(loop.shape)
    pointers: dict[Any, tuple[int, Access, tuple[Int, ...]]] = {}
    strides: dict[tuple[int, int], str] = {}  # equal ones along an axis share a register
    terms: dict[Term, int] = {}
    positions: dict[Expr, int] = {}

    def place(access: Access) -> Place:
        buffer, offset, steps, lookup = access
        if (buffer, steps) not in pointers:
            outer = [
                step and strides.setdefault((axis, step), number_name(rank + len(strides)))
                for axis, step in enumerate(steps[:-1])
            ]
            pointers[buffer, steps] = len(pointers), access, tuple(outer)
        pointer, first, names = pointers[buffer, steps]
        position = None if lookup is None else positions[lookup]
        return Place(pointer, buffer.dtype, offset - first.offset, names, steps[-1], position)

    for expr in loop.nodes:
        bits = struct.pack("d", expr.number) if type(expr.number) is float else expr.number
        args = tuple([positions[arg] for arg in expr.args])
        term = Term(expr.name, expr.dtype, args, bits, expr.access and place(expr.access))
        positions[expr] = terms.setdefault(term, len(terms))
    stores = [Store(place(x.target), positions[x.value], x.combine) for x in loop.assigns]
    is_far = loop.assigns[0].value.name == "term" and any(x.buffer.nbytes > FAR for x in loop.reads)
    form = Form(rank, tuple(terms), tuple(stores), loop.cost <= 8, is_far)
    return form, [access for _, access, _ in pointers.values()], [step for _, step in strides]
