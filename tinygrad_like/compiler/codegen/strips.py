"""The code that sums one block of a product, in tiles of one shape. See `products.py`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from ..machine import Machine
from ..plan.memory import LINE
from .builder import DType, Int, Variable, power_of_two
from .memory import BYTE, KernelCode, Source, number_name
from .operations import cast

AHEAD = 8  # steps along k by which b is fetched early
PACE = 20  # bytes of multiply-adds for each byte that is fetched for later kernels
TALL = 6  # rows of a that are reached from one pointer, with an offset in a register for each
# `progress` is 0 in the first block of k, which sets the result. The others add to it.
# `wanted` holds the place in a list of memory to fetch meanwhile: starts and ends, the last equal.
PARAMETERS = (
    "ptr %a, ptr %b, ptr %out, ptr %numbers, i64 %panels, i64 %depth, i64 %progress, ptr %wanted"
)
# The numbers, with strides in bytes. Then come, for each axis of k, its size and two strides.
OUTER, A_OUTER, OUT_OUTER, ROWS, A_ROW, OUT_ROW, B_PANEL = map(number_name, range(7))


class Tile(NamedTuple):
    """All that the code depends on."""

    dtype: DType
    out_dtype: DType
    stack: int  # runs of `height` rows, one for each step along the next axis of m
    height: int
    columns: int
    k_axes: int
    room: int  # steps along k for which a strip of a is first copied together, or 0
    streams: bool  # whether the rows of a run along k, and come from far away to be used briefly

    @property
    def rows(self) -> tuple[int, int]:
        return self.stack, self.height


class _Strip(NamedTuple):
    """Some rows of a."""

    pointer: str
    row_stride: Int
    k_strides: Sequence[Int]


@functools.lru_cache(maxsize=256)
def strips(tile: Tile, machine: Machine) -> Source:
    return _StripWriter(tile, machine).write()


class _StripWriter:
    def __init__(self, tile: Tile, machine: Machine) -> None:
        self.code, self.tile, self.dtype = KernelCode(machine), tile, tile.dtype
        lanes = machine.lanes(tile.dtype)
        # The start and the length of each vector in a row of the tile.
        self.vectors = [(i, min(lanes, tile.columns - i)) for i in range(0, tile.columns, lanes)]
        if tile.columns > lanes:  # a part of a vector is slow, so the last overlaps its neighbour
            self.vectors[-1] = tile.columns - lanes, lanes
        self.k_sizes, self.a_strides, self.b_strides = (
            list[Int](number_name(first + 3 * i) for i in range(tile.k_axes)) for first in (7, 8, 9)
        )
        self.k_sizes[0] = "%depth"
        self.fetched = self.code.stack("ptr")

    def at(self, pointer: str, indices: Sequence[Int], strides: Sequence[Int]) -> str:
        return self.code.moved(pointer, BYTE, *zip(indices, strides, strict=False))

    def write(self) -> Source:
        code, tile = self.code, self.tile
        with code.loop(0, OUTER, tile.stack) as outer, code.loop(0, ROWS, tile.height) as row:
            strip = _Strip(self.at("%a", [outer, row], [A_OUTER, A_ROW]), A_ROW, self.a_strides)
            strip = self.copied(strip) if tile.room else strip
            out = self.at("%out", [outer, row], [OUT_OUTER, OUT_ROW])
            with code.loop(0, "%panels") as panel:
                corner = code.moved(out, tile.out_dtype, (panel, tile.columns))
                self.fetch_totals(corner)
                b = self.at("%b", [panel], [B_PANEL])
                with nullcontext() if tile.streams else self.fetching(b):
                    totals = self.sums(strip, b)
                self.add_to_result(totals, corner)
        return code.finished(PARAMETERS)

    def fetch_totals(self, corner: str) -> None:
        """What a tile will be added to may have left the cache since the last block of k."""
        code, tile = self.code, self.tile
        with code.when(code.compare("%progress", "ne", 0)), code.loops(tile.rows) as place:
            row = self.at(corner, place, [OUT_OUTER, OUT_ROW])
            for start in range(0, tile.columns * tile.out_dtype.itemsize, LINE):
                code.prefetch(code.at(row, BYTE, start))

    @contextmanager
    def fetching(self, idle: str) -> Iterator[None]:
        """The steps inside go on through the wanted memory, or from `idle` if none is left."""
        code = self.code
        pair = code.value("load ptr, ptr %wanted")
        start, end = (code.value(f"load ptr, ptr {code.at(pair, BYTE, i)}") for i in (0, 8))
        busy = code.value(f"icmp ult ptr {start}, {end}")
        first = code.value(f"select i1 {busy}, ptr {start}, ptr {idle}")
        code.do(f"store ptr {first}, ptr {self.fetched}")
        yield
        with code.when(busy):
            reached = code.value(f"load ptr, ptr {self.fetched}")
            code.do(f"store ptr {reached}, ptr {pair}")
            moved = code.select(code.value(f"icmp ult ptr {reached}, {end}"), 0, 16)
            code.do(f"store ptr {code.at(pair, BYTE, moved)}, ptr %wanted")

    def fetch(self) -> None:
        code, tile = self.code, self.tile
        place = code.value(f"load ptr, ptr {self.fetched}")
        code.prefetch(place, level=2)
        work = tile.stack * tile.height * len(self.vectors) * code.machine.vector_bytes
        moved = code.value(f"freeze ptr {code.at(place, BYTE, min(LINE, max(1, work // PACE)))}")
        code.do(f"store ptr {moved}, ptr {self.fetched}")

    def fetch_next_strip(self, first: str, count: Int) -> None:
        """One line at each step. While a row goes through a line, each of the next rows gets one.

        `first` is the place in the first row, and `count` goes up by one with each step.
        """
        code, size = self.code, self.dtype.itemsize
        turn = code.value(f"and i64 {count}, {LINE // size - 1}")
        ahead = code.linear(turn, [(self.tile.height, 1)])
        code.prefetch(code.moved(first, BYTE, (ahead, A_ROW)), level=2)

    def copied(self, strip: _Strip) -> _Strip:
        """Columns that lie a page or so apart would crowd each other out of the cache."""
        code, height, itemsize = self.code, self.tile.height, self.dtype.itemsize
        width = power_of_two(height)
        room = code.stack(f"[{self.tile.room * width * itemsize} x i8]")
        strides: list[Int] = [width * itemsize]
        for size in reversed(self.k_sizes[1:]):
            strides.insert(0, code.linear(0, [(strides[0], size)]))
        with code.loops(self.k_sizes) as k:
            column = code.load(self.at(strip.pointer, k, strip.k_strides), self.dtype, height)
            code.store(self.at(room, k, strides), column, width)
        return _Strip(room, itemsize, strides)

    def sums(self, strip: _Strip, b: str) -> list[Variable]:
        """One tile, row by row."""
        code, (stack, height) = self.code, self.tile.rows
        zeros = [code.constant(0, self.dtype, power_of_two(lanes)) for _, lanes in self.vectors]
        variables = [code.variable(zero) for zero in zeros * stack * height]
        offsets = [code.linear(0, [(i, strip.row_stride)]) for i in range(min(height, TALL))]
        with code.loops(self.k_sizes[:-1]) as outer:
            a, b = self.at(strip.pointer, outer, strip.k_strides), self.at(b, outer, self.b_strides)
            starts = itertools.product(range(stack), range(0, height, TALL))
            bases = [self.at(a, start, [A_OUTER, strip.row_stride]) for start in starts]
            strides = [self.b_strides[-1], *[strip.k_strides[-1]] * len(bases)]
            with self.steps([b, *bases], strides) as (count, (b_row, *firsts)):
                column = [code.at(first, BYTE, offset) for first in firsts for offset in offsets]
                self.step(variables, column[: stack * height], b_row)
                if self.tile.streams:
                    self.fetch_next_strip(firsts[0], count)
                else:
                    self.fetch()
        return variables

    @contextmanager
    def steps(self, pointers: list[str], strides: list[Int]) -> Iterator[tuple[Int, list[str]]]:
        """A count, and the pointers, at each step along the innermost axis of k."""
        code = self.code
        cursors = [code.stack("ptr") for _ in pointers]
        for cursor, pointer in zip(cursors, pointers, strict=True):
            code.do(f"store ptr {pointer}, ptr {cursor}")
        with code.loop(code.linear(0, [(self.k_sizes[-1], -1)]), 0) as count:
            pointers = [code.value(f"load ptr, ptr {cursor}") for cursor in cursors]
            yield count, pointers
            for cursor, pointer, stride in zip(cursors, pointers, strides, strict=True):
                moved = code.value(f"freeze ptr {code.at(pointer, BYTE, stride)}")
                code.do(f"store ptr {moved}, ptr {cursor}")

    def step(self, variables: list[Variable], column: list[str], b: str) -> None:
        """Add the outer product of a column of a and a row of b."""
        code, dtype, totals = self.code, self.dtype, iter(variables)
        row = [code.load(code.at(b, dtype, start), dtype, lanes) for start, lanes in self.vectors]
        for pointer in column:
            factor = functools.cache(code.load(pointer, dtype, 1).splat)
            for vector, total in zip(row, totals, strict=False):
                total.set(factor(vector.width).fma(vector, total.get()))
        ahead = self.at(b, [AHEAD], self.b_strides[-1:])
        for start in range(0, self.tile.columns * dtype.itemsize, LINE):
            code.prefetch(code.at(ahead, BYTE, start))

    def add_to_result(self, totals: list[Variable], corner: str) -> None:
        code, dtype, rows = self.code, self.tile.out_dtype, list[str]()
        for run in range(self.tile.stack):
            rows.append(self.at(corner, [run], [OUT_OUTER]))
            for _ in range(self.tile.height - 1):
                rows.append(code.at(rows[-1], BYTE, OUT_ROW))
        vectors = itertools.product(rows, self.vectors)
        places = [
            (code.variable(cast(total.get(), dtype)), code.at(row, dtype, start), lanes)
            for total, (row, (start, lanes)) in zip(totals, vectors, strict=True)
        ]
        # All are loaded before any is stored, as two may overlap.
        with code.when(code.compare("%progress", "ne", 0)):
            for total, place, lanes in places:
                total.set(total.get() + code.load(place, dtype, lanes))
        for total, place, lanes in places:
            code.store(place, total.get(), lanes)
