"""The code of a `Loop`: nested loops, with vectors along the innermost axis.

    y[i] += x[i, j]·w[j] / s[i]      for i:
                                         divisor = s[i]; total = 0
                           ->            for j in steps of 16:
                                             total += x[i, j:j+16]·w[j:j+16] / divisor
                                         (the same for the elements left over)
                                         y[i] = the sum of the lanes of total

Each part of a formula is computed in the outermost loop that it can be. A vector is usually several
registers wide, which gives the core independent work to overlap.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ..machine import Machine
from ..plan.memory import LINE
from .builder import BOOL, Extent, Int, Variable, Vector, power_of_two
from .forms import Form, Place, Store, Term, neighbours
from .functions import any_lane
from .memory import KernelCode, Source, number_name, pointer_name
from .operations import OPERATIONS, across_lanes, cast, identity, operate
from .transposing import load_together

Values = dict[int, Vector]  # of terms, by their positions
CROWD = 18  # loads and stores beyond which wider vectors would not stay in the registers
FURTHER = 2048  # bytes by which an update's arrays are fetched early
BLOCK = 128  # terms that a lane adds up in float32, before they go into a total in float64


class _Variant(NamedTuple):
    """What the code depends on, besides the form."""

    width: int
    extent: Extent
    blocks: tuple[int, int] | None  # the axis along which sums go a block at a time, and its steps


@functools.lru_cache(maxsize=1024)
def loop_code(form: Form, machine: Machine) -> LoopCode:
    return LoopCode(form, machine)


class LoopCode:
    """The functions of one form: about one for each length that the last vector of a row has."""

    def __init__(self, form: Form, machine: Machine) -> None:
        self.form, self.machine, self.inner = form, machine, form.rank - 1
        self.moves: list[set[int]] = []  # for each term, the axes on which it depends
        for term in form.terms:
            self.moves.append(self.axes_of(term))
        self.width, self.widest = self.choose_widths()
        self.neighbours = neighbours(form)
        self.sources: dict[_Variant, Source] = {}

    def sized(self, shape: tuple[int, ...]) -> tuple[Source, list[int]]:
        """The function for a shape, and the sizes that it has to be told."""
        size = shape[-1]
        width = power_of_two(size) if size <= self.widest else self.width
        extent = Extent.of(size, width, number_name(self.inner))
        variant = _Variant(width, extent, self.blocks([*shape[:-1], -(-size // width)], extent))
        if variant not in self.sources:
            self.sources[variant] = _LoopWriter(self, variant).write()
        return self.sources[variant], [*shape[:-1], size - extent.rest]

    def is_widened(self, store: Store) -> bool:
        return store.reduces and self.form.terms[store.value].dtype != store.place.dtype

    def held_inside(self, target: Place, extent: Extent) -> int | None:
        """The outermost axis inside which a total can stay in registers."""
        if target.stride and extent.whole:
            return None
        level = self.inner
        while level and not target.outer[level - 1]:
            level -= 1
        return level

    def blocks(self, steps: list[int], extent: Extent) -> tuple[int, int] | None:
        """To widen every term would take longer than the rest of most loops."""
        levels = [self.held_inside(x.place, extent) for x in self.form.stores if self.is_widened(x)]
        outermost = max([level for level in levels if level is not None], default=None)
        if outermost is None:
            return None
        axis, terms = self.inner, 1
        while axis > outermost and terms * steps[axis] <= BLOCK // 4:
            axis, terms = axis - 1, terms * steps[axis]
        return axis, BLOCK // power_of_two(terms)

    def axes_of(self, term: Term) -> set[int]:
        place = term.place
        if place is None:
            return set[int]().union(*[self.moves[arg] for arg in term.args])
        moving = {axis for axis, stride in enumerate((*place.outer, place.stride)) if stride}
        return moving if place.lookup is None else moving | self.moves[place.lookup]

    def choose_widths(self) -> tuple[int, int]:
        """Of the vectors of a long row, and of the longest row that is one vector."""
        terms, stores = self.form.terms, self.form.stores
        if any(x.place.lookup is not None and x.place.stride == 0 for x in stores):
            return 1, 1  # two lanes might write to one place
        varying = [x for x, axes in zip(terms, self.moves, strict=True) if self.inner in axes]
        dtypes = [term.dtype for term in varying] + [terms[x.value].dtype for x in stores]
        floats = [dtype for dtype in dtypes if dtype.kind == "f"]
        lanes = min(self.machine.lanes(dtype) for dtype in floats or dtypes)
        places = [term.place for term in varying if term.place] + [x.place for x in stores]
        is_strided = any(x.stride not in (0, 1) or self.is_scattered(x) for x in places)
        sums = sum(terms[x.value].name == "term" for x in stores)  # these overlap already
        if is_strided or len(places) > CROWD or sums >= 4:
            return lanes, lanes
        sums_rows = any(x.reduces and x.place.stride for x in stores)  # then in registers
        return lanes * (4 if self.form.is_light else 2), lanes * (8 if sums_rows else 4)

    def is_scattered(self, place: Place) -> bool:
        return place.lookup is not None and self.inner in self.moves[place.lookup]


@dataclass
class _Reduction:
    """A total is held in a register inside axis `level`, or if that is None, in its target."""

    target: Place
    value: int
    combine: str
    level: int | None
    revisited: bool  # whether the target is reached more than once, and so must be set first
    total: Variable | None = None
    block: Variable | None = None  # the latest terms of a total that has a wider dtype


class _LoopWriter:
    def __init__(self, loop: LoopCode, variant: _Variant) -> None:
        self.code, self.loop = KernelCode(loop.machine), loop
        self.terms, self.stores, self.inner = loop.form.terms, loop.form.stores, loop.inner
        self.width, self.extent, self.blocks = variant
        # A row of one vector needs no loop, so what all rows share is computed outside theirs.
        unlooped = set() if self.extent.whole else {self.inner}
        self.levels = [max(axes - unlooped, default=-1) for axes in loop.moves]
        self.reductions = [self.reduction(store) for store in self.stores if store.reduces]
        self.values: Values = {}  # of those outside the innermost loop
        places = [x.place for x in self.terms if x.place] + [x.place for x in self.stores]
        self.places = {place.pointer: place for place in places}
        # Where each pointer is, inside the loops that are open.
        self.rows = {pointer: pointer_name(pointer) for pointer in self.places}

    def reduction(self, store: Store) -> _Reduction:
        target, value, combine = store
        assert combine is not None
        level = self.loop.held_inside(target, self.extent)
        revisited = level is None or not all(target.outer[:level])
        return _Reduction(target, value, combine, level, revisited)

    def write(self) -> Source:
        for reduction in self.reductions:
            if reduction.revisited:
                self.clear(reduction)
        self.nest(0)
        return self.code.finished()

    def nest(self, axis: int) -> None:
        """The loop along an axis, with all that is inside it."""
        whole, rest = self.extent
        self.compute_level(axis - 1, 0, rest, self.values)
        held = [reduction for reduction in self.reductions if reduction.level == axis]
        for reduction in held:
            self.start(reduction)
        if axis < self.inner:
            before = self.rows
            with self.along(axis, number_name(axis), 1) as index:
                self.rows = self.moved(axis, index)
                self.nest(axis + 1)
            self.rows = before
        else:
            if whole:
                with self.along(axis, whole, self.width) as start:
                    self.body(start, self.width)
                    if self.loop.form.is_far:
                        self.fetch_next_rows(start)
                    if self.loop.form.is_update:
                        self.fetch_further(start)
            if rest:
                self.body(whole, rest)
                self.end_block(axis)
        for reduction in held:
            self.finish(reduction)

    @contextmanager
    def along(self, axis: int, stop: Int, step: int) -> Iterator[Int]:
        code = self.code
        if self.blocks is None or axis != self.blocks[0]:
            with code.loop(0, stop, step) as index:
                yield index
            return
        with code.loop(0, stop, length := step * self.blocks[1]) as first:
            end = code.linear(first, [(length, 1)])
            with code.loop(first, code.least(end, stop), step) as i:
                yield i
            self.end_block(axis)

    def moved(self, axis: int, index: Int) -> dict[int, str]:
        code, places = self.code, self.places
        strides = dict.fromkeys(place.outer[axis] for place in places.values())
        offsets = {stride: code.linear(0, [(index, stride)]) for stride in strides}
        return {
            i: code.at(self.rows[i], x.dtype, offsets[x.outer[axis]]) for i, x in places.items()
        }

    def body(self, start: Int, lanes: int) -> None:
        values = dict(self.values)
        self.compute_level(self.inner, start, lanes, values)
        for store in self.stores:
            if not store.reduces:
                pointer = self.address(store.place, start, values)
                self.put(store, pointer, self.vector(store.value, lanes, values), lanes)
        for reduction in self.reductions:
            term, total = self.terms[reduction.value], reduction.block or reduction.total
            if term.name == "term" and reduction.combine == "add" and total:
                a, b = (self.vector(x, lanes, values).resized(self.width, lanes) for x in term.args)
                total.set(a.fma(b, total.get()))
            else:
                self.add(reduction, self.vector(reduction.value, lanes, values), start, lanes)

    def fetch_next_rows(self, start: Int) -> None:
        """A thin product waits for its weights, and rows are too short for a core to run ahead."""
        factors = {i for x in self.terms if x.name == "term" for i in x.args}
        for place in (self.terms[i].place for i in sorted(factors) if self.inner):
            if place and place.stride == 1 and place.outer[-1] and place.lookup is None:
                self.fetch(place, start, place.outer[-1])

    def fetch_further(self, start: Int) -> None:
        """An update's state has left the cache since the last step, and a core looks ahead late."""
        for place in self.places.values():
            if place.stride == 1 and place.lookup is None:
                self.fetch(place, start, FURTHER // place.dtype.itemsize)

    def fetch(self, place: Place, start: Int, distance: Int) -> None:
        ahead = self.code.at(self.element(place, start), place.dtype, distance)
        for lane in range(0, self.width, LINE // place.dtype.itemsize):
            self.code.prefetch(self.code.at(ahead, place.dtype, lane), level=2)

    def compute_level(self, level: int, start: Int, lanes: int, values: Values) -> None:
        for run in self.loop.neighbours:
            if self.levels[run[0]] == level and (place := self.terms[run[0]].place):
                first, layout = self.element(place, start), (lanes, place.stride, len(run))
                vectors = load_together(self.code, first, place.dtype, *layout)
                values.update(zip(run, vectors, strict=True))
        for position, term in enumerate(self.terms):
            if self.levels[position] == level and term.name != "number" and position not in values:
                varies = self.inner in self.loop.moves[position]
                values[position] = self.compute(term, start, lanes if varies else 1, values)

    def vector(self, position: int, lanes: int, values: Values) -> Vector:
        term, width = self.terms[position], power_of_two(lanes)
        if term.name == "number":
            return self.code.constant(term.number, term.dtype, width)
        value = values[position]
        return value if value.width == width else value.splat(width)

    def compute(self, term: Term, start: Int, lanes: int, values: Values) -> Vector:
        code, place, dtype = self.code, term.place, term.dtype
        if place is None:
            return operate(term.name, dtype, *[self.vector(x, lanes, values) for x in term.args])
        if place.lookup is None or not self.loop.is_scattered(place):
            return code.load(self.address(place, start, values), dtype, lanes, place.stride)
        first, offsets = self.element(place, start), values[place.lookup]
        places = [code.linear(offsets.lane(i), [(i, place.stride)]) for i in range(lanes)]
        return code.gather([code.at(first, dtype, each) for each in places], dtype)

    def element(self, place: Place, start: Int) -> str:
        """The address at a position of the current row. The lookup is left out."""
        row = self.rows[place.pointer]
        return self.code.moved(row, place.dtype, (place.offset, 1), (start, place.stride))

    def address(self, place: Place, start: Int, values: Values) -> str:
        """Of the first lane."""
        pointer = self.element(place, start)
        if place.lookup is None:
            return pointer
        return self.code.at(pointer, place.dtype, self.vector(place.lookup, 1, values).lane(0))

    def put(self, store: Store, pointer: str, value: Vector, lanes: int) -> None:
        code, stride = self.code, store.place.stride
        if store.combine == "check":
            with code.when(any_lane(value.resized(value.width, lanes))):
                code.store(pointer, code.constant(1, BOOL, 1), 1)
        elif store.combine is None:
            code.store(pointer, value, lanes, stride)
        else:
            self.combine_into(pointer, store.combine, value, lanes, stride)

    def combine_into(
        self, pointer: str, combine: str, value: Vector, lanes: int, stride: int
    ) -> None:
        old = self.code.load(pointer, value.dtype, lanes, stride)
        self.code.store(pointer, OPERATIONS[combine](old, value), lanes, stride)

    # Reductions

    def clear(self, reduction: _Reduction) -> None:
        code, target = self.code, reduction.target
        sizes = [number_name(axis) if stride else 1 for axis, stride in enumerate(target.outer)]
        first = identity(reduction.combine, target.dtype)
        with code.loops(sizes) as indices:
            steps = list(zip(indices, target.outer, strict=True))
            for i, lanes in code.chunks(self.extent, self.width) if target.stride else [(0, 1)]:
                pointer = code.moved(self.element(target, i), target.dtype, *steps)
                vector = code.constant(first, target.dtype, power_of_two(lanes))
                code.store(pointer, vector, lanes, target.stride)

    def start(self, reduction: _Reduction) -> None:
        dtype = reduction.target.dtype
        first = self.code.constant(identity(reduction.combine, dtype), dtype, self.width)
        reduction.total, narrow = self.code.variable(first), self.terms[reduction.value].dtype
        if narrow != dtype:
            reduction.block = self.code.variable(self.code.constant(0, narrow, self.width))

    def end_block(self, axis: int) -> None:
        for each in self.reductions if self.blocks and axis == self.blocks[0] else ():
            if each.total and each.block:
                each.total.set(each.total.get() + cast(each.block.get(), each.target.dtype))
                each.block.set(each.block.first)

    def add(self, reduction: _Reduction, value: Vector, start: Int, lanes: int) -> None:
        target, combine, total = reduction.target, reduction.combine, reduction.total
        total = reduction.block or total
        if total is None:
            value = cast(value, target.dtype)
            self.combine_into(self.element(target, start), combine, value, lanes, target.stride)
        else:
            value = value.resized(self.width, lanes, identity(combine, value.dtype))
            total.set(OPERATIONS[combine](total.get(), value))

    def finish(self, reduction: _Reduction) -> None:
        assert reduction.total is not None
        target, total, lanes = reduction.target, reduction.total.get(), self.extent.rest
        if not target.stride:
            total, lanes = across_lanes(reduction.combine, total), 1
        pointer = self.element(target, 0)
        if reduction.revisited:
            self.combine_into(pointer, reduction.combine, total, lanes, target.stride)
        else:
            self.code.store(pointer, total, lanes, target.stride)
