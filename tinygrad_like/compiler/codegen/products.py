"""The code of a `Product`: tiles of the result, each summed in registers.

    for each block of n, and of k:               this block of b stays in the second-level cache
        for each strip of 6 rows:                this strip of a stays in the first-level cache
            for each panel of 16 columns:
                for k:  tile[i, 0:16] += a[i, k]·b[k, 0:16]     for i < 6, in 12 registers
                out[strip, panel] += tile

The figures are those for AVX2; `plan/tiles.py` chooses them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..plan.kernels import Product
from ..plan.memory import LINE
from ..plan.tiles import block_depth, row_tiles
from .builder import Int, Variable, Vector, power_of_two
from .memory import KernelCode
from .operations import cast

LONGEST_BLOCK = 1024  # steps along k that may be summed in a register without losing digits
FAR = 256  # bytes between the columns of a, from which a strip is copied together before use
AHEAD, AT_HAND = 8, 16384  # b is fetched AHEAD steps early, if it has over AT_HAND bytes


def write_product(code: KernelCode, product: Product) -> None:
    _ProductWriter(code, product).write()


class _Strip(NamedTuple):
    """Some rows of a, within one block of k."""

    height: int
    pointer: str
    row_stride: int
    k_strides: tuple[int, ...]
    depth: Int  # steps along the k axis that is cut into blocks


class _ProductWriter:
    def __init__(self, code: KernelCode, product: Product) -> None:
        self.code, self.product, self.dtype = code, product, product.a.buffer.dtype
        self.lanes = code.machine.lanes(self.dtype)
        self.first_m, self.first_k = product.roles.index("m"), product.roles.index("k")
        self.cut = self.first_k  # the k axis that is cut into blocks; outer ones go one by one
        while math.prod(product.shape[self.cut + 1 : -1]) > LONGEST_BLOCK:
            self.cut += 1
        self.k_sizes = product.shape[self.cut : -1]
        self.inner_k = math.prod(self.k_sizes[1:])
        self.unroll = math.gcd(self.k_sizes[-1], 4)
        granule = self.unroll if len(self.k_sizes) == 1 else 1
        depth = block_depth(product.b.strides[-2] * self.dtype.itemsize)
        self.block = _even_block(self.k_sizes[0], max(1, depth // self.inner_k), granule)
        self.whole_panels, self.rest = divmod(product.shape[-1], product.panel)
        panel_bytes = self.block * self.inner_k * product.panel * self.dtype.itemsize
        self.panels = _even_block(self.whole_panels, code.machine.cache // 3 // panel_bytes, 1)

    def write(self) -> None:
        code, shape = self.code, self.product.shape
        rows = self.first_k - 1
        with (
            code.loops(shape[: self.first_m]) as batch,
            self.blocks(max(1, self.whole_panels), self.panels) as panels,
            code.loops(shape[self.first_k : self.cut]) as outer_k,
            self.blocks(self.k_sizes[0], self.block) as (k, k_stop),
            code.loops(shape[self.first_m : rows]) as outer,
        ):
            depth, row = code.linear(k_stop, [(k, -1)]), 0
            for height, count in row_tiles(
                shape[rows], self.product.panel // self.lanes, code.machine
            ):
                with code.loop(row, row + height * count, height) as start:
                    self.rows([*batch, *outer, start, *outer_k, k], height, depth, *panels)
                row += height * count

    @contextmanager
    def blocks(self, size: int, block: int) -> Iterator[tuple[Int, Int]]:
        """A loop over (start, stop)."""
        with self.code.loop(0, size, block) as start:
            stop = self.code.linear(start, [(block, 1)])
            if isinstance(stop, int):
                stop = min(stop, size)
            elif size % block:
                stop = self.code.call("i64", "llvm.smin.i64", ("i64", stop), ("i64", size))
            yield start, stop

    def rows(self, indices: list[Int], height: int, depth: Int, first: Int, stop: Int) -> None:
        code, product = self.code, self.product
        a = product.a
        strip = _Strip(
            height,
            code.address(a, indices),
            a.strides[self.first_k - 1],
            a.strides[self.cut : -1],
            depth,
        )
        far = abs(strip.k_strides[-1]) * self.dtype.itemsize >= FAR
        if far and strip.row_stride == 1 and self.panels > 2:
            strip = self.copied(strip)
        if self.whole_panels:
            with code.loop(first, stop) as panel:
                self.tile(strip, indices, panel, product.panel)
        if self.rest:
            with code.when(code.compare(first, "eq", 0)):
                self.tile(strip, indices, self.whole_panels, self.rest)

    def copied(self, strip: _Strip) -> _Strip:
        """Columns that lie a page or so apart would crowd each other out of the cache."""
        code, width = self.code, power_of_two(strip.height)
        room = code.stack(f"[{self.block * self.inner_k * width * self.dtype.itemsize} x i8]")
        strides = tuple(width * math.prod(self.k_sizes[i + 1 :]) for i in range(len(self.k_sizes)))
        with code.loop(0, strip.depth) as first, code.loops(self.k_sizes[1:]) as others:
            column = code.load(
                self.moved(strip.pointer, [first, *others], strip.k_strides),
                self.dtype,
                strip.height,
            )
            code.store(self.moved(room, [first, *others], strides), column, width)
        return _Strip(strip.height, room, 1, strides, strip.depth)

    def moved(self, pointer: str, indices: list[Int], strides: tuple[int, ...]) -> str:
        offset = self.code.linear(0, list(zip(indices, strides, strict=True)))
        return self.code.at(pointer, self.dtype, offset)

    def tile(self, strip: _Strip, indices: list[Int], panel: Int, columns: int) -> None:
        code, product = self.code, self.product
        widths = [min(self.lanes, columns - start) for start in range(0, columns, self.lanes)]
        totals = [
            [code.variable(code.constant(0, self.dtype, power_of_two(lanes))) for lanes in widths]
            for _ in range(strip.height)
        ]
        b = self.moved(code.address(product.b, indices), [panel], (product.panel_stride,))
        # Unrolling gains a few per cent, and costs start-up: it is for the tiles that do most.
        is_minor = columns < product.panel and self.whole_panels > 1
        unroll = 1 if is_minor else min(self.unroll, 4 if strip.height * len(widths) <= 12 else 2)
        for k in self.steps(strip.depth, unroll):
            a_at, b_at = (
                self.moved(strip.pointer, k, strip.k_strides),
                self.moved(b, k, product.b.strides[self.cut : -1]),
            )
            self.step(totals, a_at, strip.row_stride, b_at, widths)
            self.fetch_ahead(b_at, columns)
        self.add_to_result(totals, widths, indices, panel)

    def add_to_result(
        self, totals: list[list[Variable]], widths: list[int], indices: list[Int], panel: Int
    ) -> None:
        """The first block of k sets it."""
        code, out, dtype = self.code, self.product.out, self.product.out.buffer.dtype
        offset = code.linear(0, [(panel, self.product.panel)])
        corner = code.at(code.address(out, indices), dtype, offset)
        places = [
            (
                code.variable(cast(total.get(), dtype)),
                code.at(corner, dtype, i * out.strides[self.first_k - 1] + j * self.lanes),
                lanes,
            )
            for i, row in enumerate(totals)
            for j, (total, lanes) in enumerate(zip(row, widths, strict=True))
        ]
        if self.cut > self.first_k or self.block < self.k_sizes[0]:
            progress = code.linear(0, [(k, 1) for k in indices[self.first_k :]])
            with code.when(code.compare(progress, "ne", 0)):
                for total, place, lanes in places:
                    total.set(total.get() + code.load(place, dtype, lanes))
        for total, place, lanes in places:
            code.store(place, total.get(), lanes)

    def fetch_ahead(self, b: str, columns: int) -> None:
        itemsize, later = self.dtype.itemsize, AHEAD * self.product.b.strides[-2]
        if math.prod(self.product.shape[self.first_k :]) * itemsize > AT_HAND:
            for column in range(0, columns, LINE // itemsize):
                self.code.prefetch(self.code.at(b, self.dtype, later + column))

    def steps(self, depth: Int, unroll: int) -> Iterator[list[Int]]:
        """The indices along k, inside their loops. The innermost is partly unrolled."""
        code, (*outer, last) = self.code, (depth, *self.k_sizes[1:])
        unroll = last if isinstance(last, int) and last <= 5 else unroll
        with code.loops(outer) as indices, code.loop(0, last, unroll) as start:
            for i in range(unroll):
                yield [*indices, code.linear(start, [(i, 1)])]

    def step(
        self, totals: list[list[Variable]], a: str, row_stride: int, b: str, widths: list[int]
    ) -> None:
        code, dtype = self.code, self.dtype
        starts = itertools.count(0, self.lanes)
        vectors = [code.load(code.at(b, dtype, next(starts)), dtype, lanes) for lanes in widths]
        for i, row in enumerate(totals):
            factor: Vector = code.load(code.at(a, dtype, i * row_stride), dtype, 1)
            for total, vector in zip(row, vectors, strict=True):
                total.set(factor.splat(vector.width).fma(vector, total.get()))


def _even_block(size: int, largest: int, granule: int) -> int:
    """The length of blocks that are all about equal, in multiples of `granule`."""
    count = max(1, math.ceil(size / max(1, largest)))
    return max(1, math.ceil(size / count / granule)) * granule
