"""What the machine code of a `Loop` depends on, set apart from what it is told at run time.

    y[i, j] = x[i, j]·s[i]  for i < 50, j < 70        form:     0: load p0[n2·i + j]
                                               ->               1: load p1[n3·i]
                                                                2: mul 0, 1       p2[n2·i + j] = 2
                                                      strides:  n2 = 70, n3 = 1

So one function serves every layer, time step, batch size and thread that does the same arithmetic.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from ..plan.expressions import Access, DType
from ..plan.formulas import REDUCTIONS, number_of
from ..plan.loops import Loop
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
    """A term of the loop's formula, with a place for a load."""

    name: str
    dtype: DType
    args: tuple[int, ...]
    bits: int | bytes | None  # of a number
    place: Place | None

    @property
    def number(self) -> Any:
        return number_of(self.bits)


class Store(NamedTuple):
    """A store of the loop's formula, with its place."""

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
    is_update: bool  # whether it rewrites several inputs in one run, as an optimizer does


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
    positions: list[int] = []  # terms that differ only in their labels become one

    def place(access: Access, lookup: int | None = None) -> Place:
        buffer, offset, steps, _ = access
        if (buffer, steps) not in pointers:
            outer = [
                step and strides.setdefault((axis, step), number_name(rank + len(strides)))
                for axis, step in enumerate(steps[:-1])
            ]
            pointers[buffer, steps] = len(pointers), access, tuple(outer)
        pointer, first, names = pointers[buffer, steps]
        position = None if lookup is None else positions[lookup]
        return Place(pointer, buffer.dtype, offset - first.offset, names, steps[-1], position)

    for name, dtype, args, detail, _ in loop.formula.terms:
        if name == "load":
            term = Term(name, dtype, (), None, place(loop.reads[detail], *args))
        else:
            term = Term(name, dtype, tuple([positions[arg] for arg in args]), detail, None)
        positions.append(terms.setdefault(term, len(terms)))
    pairs = zip(loop.writes, loop.formula.stores, strict=True)
    stores = [Store(place(target, x.lookup), positions[x.value], x.combine) for target, x in pairs]
    is_far = loop.formula.root.name == "term" and any(x.buffer.nbytes > FAR for x in loop.reads)
    is_update = rank == 1 and sum(x.buffer.is_state for x in loop.writes) > 1
    form = Form(rank, tuple(terms), tuple(stores), loop.cost <= 8, is_far, is_update)
    return form, [access for _, access, _ in pointers.values()], [step for _, step in strides]
