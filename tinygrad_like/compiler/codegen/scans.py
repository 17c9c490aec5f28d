"""The code of a `Scan`: running sums, or the positions of the first few elements in sorted order.

The few are kept in a sorted list. Most vectors have nothing that beats its last entry, and are
passed over at once; any element that does is put in its place, moving the later entries down.
"""

from __future__ import annotations

import functools

import numpy as np

from ...core.dtypes import Shape
from ..machine import Machine
from ..plan.expressions import FLOAT64, INT64
from ..plan.kernels import Scan
from .builder import BOOL, DType, Extent, Int, Vector, power_of_two
from .functions import any_lane
from .memory import Invocation, KernelCode, Source, number_name, pointer_name
from .operations import cast

ROWS, LENGTH, LAST, WHOLE = map(number_name, range(4))  # the shape, and LAST's whole vectors
SOURCE, TARGET = pointer_name(0), pointer_name(1)


def invocation(scan: Scan, machine: Machine, shape: Shape, _adds: bool) -> Invocation:
    dtype, extent = scan.source.buffer.dtype, Extent(0, 0)
    if scan.name == "cumsum":
        extent = Extent.of(shape[-1], machine.lanes(dtype), WHOLE)
        source = _running_sums(dtype, extent, machine)
    else:
        source = _ranking(dtype, scan.name == "largest", machine)
    words: list[int | Source] = [source, *shape, shape[-1] - extent.rest]
    return Invocation(words, [(source, scan.cycles(shape, machine))])


@functools.lru_cache(maxsize=64)
def _running_sums(dtype: DType, extent: Extent, machine: Machine) -> Source:
    """In the order and the precision of eager code, and so with its bits."""
    code, wide = KernelCode(machine), FLOAT64 if dtype.kind == "f" else dtype
    with code.loop(0, ROWS) as row:
        for start, lanes in code.chunks(extent, machine.lanes(dtype)):
            total = code.variable(code.constant(-0.0, wide, power_of_two(lanes)))
            with code.loop(0, LENGTH) as i:
                place = code.linear(start, [(code.linear(i, [(row, LENGTH)]), LAST)])
                term = code.load(code.at(SOURCE, dtype, place), dtype, lanes)
                total.set(total.get() + cast(term, wide))
                code.store(code.at(TARGET, dtype, place), cast(total.get(), dtype), lanes)
    return code.finished()


@functools.cache
def _ranking(dtype: DType, descending: bool, machine: Machine) -> Source:
    return _Ranking(dtype, descending, machine).write()


class _Ranking:
    """LAST is the length of the list. Its positions are kept in the target, beside their keys."""

    def __init__(self, dtype: DType, descending: bool, machine: Machine) -> None:
        self.code, self.dtype, self.descending = KernelCode(machine), dtype, descending
        self.lanes, self.key_dtype = machine.lanes(dtype), np.dtype(f"i{max(4, dtype.itemsize)}")
        self.keys = self.code.value(f"alloca i64, i64 {LAST}")
        self.end = self.code.linear(LAST, [(-1, 1)])

    def write(self) -> Source:
        code = self.code
        with code.loop(0, ROWS) as row:
            source = code.moved(SOURCE, self.dtype, (row, LENGTH))
            target = code.moved(TARGET, INT64, (row, LAST))
            with code.loop(0, LENGTH, self.lanes) as start:
                stop = code.linear(start, [(self.lanes, 1)])
                with (
                    code.when(self.may_enter(source, start, stop)),
                    code.loop(start, code.least(stop, LENGTH)) as i,
                ):
                    self.insert(self.key(source, i, 1), i, target)
        return code.finished()

    def key(self, source: str, start: Int, lanes: int) -> Vector:
        """Integers that rise in the order wanted. All NaNs are one, above ∞, and -0 is 0."""
        x = self.code.load(self.code.at(source, self.dtype, start), self.dtype, lanes)
        if x.is_float:
            top, bits = np.iinfo(self.key_dtype).max, (x + 0).converted("bitcast", self.key_dtype)
            key = bits.unless(bits < 0, bits.binary("xor", top)).unless(x.compare("ne", x), top)
        else:
            key = cast(x, self.key_dtype)
        return key.binary("xor", -1) if self.descending else key

    def listed(self, rank: Int) -> Vector:
        return self.code.load(self.code.at(self.keys, INT64, rank), self.key_dtype, 1)

    def may_enter(self, source: str, start: Int, stop: Int) -> str:
        """False only if the list is full, and a whole vector has nothing for it."""
        code = self.code
        result = code.variable(code.constant(1, BOOL, 1))
        is_full, is_whole = code.compare(start, "sge", LAST), code.compare(stop, "sle", LENGTH)
        with code.when(is_full), code.when(is_whole):
            beats = self.key(source, start, self.lanes) < self.listed(self.end).splat(self.lanes)
            result.set(result.first.with_lane(0, any_lane(beats)))
        return result.get().lane(0)

    def insert(self, key: Vector, position: Int, target: str) -> None:
        """After every entry that it does not beat, so that equal elements keep their order."""
        code = self.code
        free = code.variable(code.constant(0, INT64, 1))
        free.set(free.first.with_lane(0, code.least(position, LAST)))

        def beats_the_one_before() -> str:
            before = code.linear(free.get().lane(0), [(-1, 1)])
            is_there = code.compare(before, "sge", 0)
            beats = (key < self.listed(code.select(is_there, before, 0))).lane(0)
            return code.value(f"select i1 {is_there}, i1 {beats}, i1 false")

        def put(key: Vector, position: Vector) -> None:
            rank = free.get().lane(0)
            with code.when(code.compare(rank, "slt", LAST)):
                code.store(code.at(self.keys, INT64, rank), key, 1)
                code.store(code.at(target, INT64, rank), position, 1)

        with code.while_(beats_the_one_before):
            before = free.get() - 1
            rank = before.lane(0)
            put(self.listed(rank), code.load(code.at(target, INT64, rank), INT64, 1))
            free.set(before)
        put(key, free.first.with_lane(0, str(position)))
