"""The code of a `Product`: loops over blocks that fit the caches, round calls that do the sums.

    for each block of n, and of k:               this block of b stays in the second-level cache
        for each strip of 6 rows:                this strip of a stays in the first-level cache
            for each panel of 16 columns:
                for k:  tile[i, 0:16] += a[i, k]·b[k, 0:16]     for i < 6, in 12 registers
                out[strip, panel] += tile

The figures are those for AVX2; `plan/tiles.py` chooses them. The first line is written here, and
the rest in `strips.py`. A product has up to four pieces, as strips come in two heights and the last
panel may be narrow. All sizes are run-time numbers, so a few functions serve all products.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from ...core.dtypes import Shape
from ..machine import Machine
from ..plan.kernels import Product
from ..plan.tiles import DEPTH, row_tiles, stacked
from .builder import Int, power_of_two
from .memory import BYTE, Invocation, KernelCode, Source, number_name, pointer_name
from .strips import TALL, Tile, strips

LONGEST_BLOCK = 1024  # steps along k that may be summed in a register without losing digits
# Columns of a that are a multiple of so many bytes apart share a few sets of the first-level cache.
# Then a strip that many panels will use is first copied together.
CROWDED = 1024
FEW_COLUMNS = 96  # with more, the time to fetch a strip of a is small beside that of its sums
CALL = 40  # cycles that the loops here take for each call of a piece


def invocation(product: Product, machine: Machine, shape: Shape, adds: bool) -> Invocation:
    return _Blocks(product, shape, machine).invocation(adds)


class _Blocks:
    """How a product is cut up."""

    def __init__(self, product: Product, shape: Shape, machine: Machine) -> None:
        self.product, self.shape, self.machine = product, shape, machine
        self.dtype = product.a.buffer.dtype
        self.first_m, self.first_k = product.roles.index("m"), product.roles.index("k")
        self.cut = self.first_k  # the k axis that is cut into blocks; outer ones go one by one
        while math.prod(shape[self.cut + 1 : -1]) > LONGEST_BLOCK:
            self.cut += 1
        self.k_sizes = shape[self.cut : -1]
        inner_k = math.prod(self.k_sizes[1:])
        a = product.a
        is_far = a.buffer.is_state and a.buffer.nbytes >= machine.cache // 4
        is_brief = shape[-1] <= FEW_COLUMNS
        self.streams = is_far and is_brief and len(self.k_sizes) == 1 and a.strides[-2] == 1
        granule = math.gcd(self.k_sizes[0], 4) if len(self.k_sizes) == 1 else 1
        self.block = _even_block(self.k_sizes[0], max(1, product.depth // inner_k), granule)
        self.steps = self.block * inner_k
        self.whole_panels, self.rest = divmod(shape[-1], product.panel)
        panel_bytes = self.steps * product.panel * self.dtype.itemsize
        self.panels = _even_block(self.whole_panels, machine.cache // 3 // panel_bytes, 1)

    def invocation(self, adds: bool) -> Invocation:
        """The numbers are as `_nest` reads them."""
        product, shape, rows = self.product, self.shape, self.first_k - 1
        across = self.in_bytes(0, product.panel_stride, product.panel)
        loops = [
            *map(self.loop, range(self.first_m)),
            (max(1, self.whole_panels), self.panels, *across),
            *map(self.loop, range(self.first_k, self.cut)),
            self.loop(self.cut, self.block),
            *map(self.loop, range(self.first_m, rows - 1)),
        ]
        vectors = product.panel // self.machine.lanes(self.dtype)
        heights = row_tiles(shape[rows], vectors, self.machine)
        whole = list(self.pieces(heights, 0, self.whole_panels, product.panel))
        pieces = whole + list(self.pieces(heights, self.whole_panels, 1, self.rest))
        nest = _nest(self.first_m, self.cut - self.first_k, len(loops), self.machine)
        words: list[int | Source] = [nest, len(whole), len(pieces), len(pieces[0][0]), int(adds)]
        words += itertools.chain(*loops, *[numbers for numbers, _ in pieces])
        calls = len(pieces) * math.prod(math.ceil(size / step) for size, step, *_ in loops)
        cycles = product.cycles(shape, self.machine)
        shares = [(numbers[0], share * cycles) for numbers, share in pieces]
        return Invocation(words, [(nest, CALL * calls), *shares])

    def in_bytes(self, a: int, b: int, out: int) -> tuple[int, int, int]:
        size = self.dtype.itemsize
        return a * size, b * size, out * self.product.out.buffer.dtype.itemsize

    def loop(self, axis: int, step: int = 1) -> tuple[int, ...]:
        a, b, out = self.product.a, self.product.b, self.product.out
        strides = self.in_bytes(a.strides[axis], b.strides[axis], out.strides[axis])
        return self.shape[axis], step, *strides

    def pieces(
        self, heights: list[tuple[int, int]], first: int, panels: int, columns: int
    ) -> Iterator[tuple[list[Any], float]]:
        """For these panels, the numbers of each piece, and its share of the whole result."""
        product, shape, rows, row = self.product, self.shape, self.first_k - 1, 0
        _, _, a_row, _, out_row = self.loop(rows)
        outer, _, a_outer, _, out_outer = (
            self.loop(rows - 1) if rows > self.first_m else (1, 0, 0, 0, 0)
        )
        _, b_panel, out_panel = self.in_bytes(0, product.panel_stride, product.panel)
        k_loops = map(self.loop, range(self.cut, len(shape) - 1))
        along_k = [each for size, _, a, b, _ in k_loops for each in (size, a, b)]
        for height, count in heights if panels and columns else ():
            source = strips(self.tile(height, columns, outer), self.machine)
            offsets = row * a_row, first * b_panel, row * out_row + first * out_panel
            numbers = [outer, a_outer, out_outer, height * count, a_row, out_row, b_panel, *along_k]
            share = height * count / shape[rows] * panels * columns / shape[-1]
            yield [source, *offsets, *numbers], share
            row += height * count

    def tile(self, height: int, columns: int, runs: int) -> Tile:
        a, out, sizes = self.product.a, self.product.out, self.k_sizes
        step = a.strides[-2] * self.dtype.itemsize
        is_crowded = a.strides[self.first_k - 1] == 1 and step != 0 and step % CROWDED == 0
        is_copied = is_crowded and columns == self.product.panel and self.panels > 4
        room = max(DEPTH, power_of_two(self.steps)) if is_copied else 0
        vectors = math.ceil(columns / self.machine.lanes(self.dtype))
        is_plain = height <= TALL and not (room or self.streams)
        stack = stacked(height, runs, vectors, self.machine) if is_plain else 1
        dtypes = self.dtype, out.buffer.dtype
        return Tile(*dtypes, stack, height, columns, len(sizes), room, self.streams)


def _even_block(size: int, largest: int, granule: int) -> int:
    """The length of blocks that are all about equal, in multiples of `granule`."""
    count = max(1, math.ceil(size / max(1, largest)))
    return max(1, math.ceil(size / count / granule)) * granule


@functools.cache
def _nest(batch: int, outer_k: int, count: int, machine: Machine) -> Source:
    """`count` loops: over the batch, blocks of n, outer axes of k, blocks of k, and axes of m.

    The numbers are: how many pieces have whole panels, how many there are, the words of one, and
    whether to add to the result; for each loop its size, its step and the three strides in bytes;
    then the pieces. The pointers are a, b and the result, and then a list of memory to fetch.
    """
    code, names = KernelCode(machine), map(number_name, itertools.count())
    whole, pieces, words, adds = itertools.islice(names, 4)
    pointers, starts, lengths = [pointer_name(i) for i in range(3)], list[Int](), []
    wanted = code.stack("ptr")
    code.do(f"store ptr {code.at('%pointers', BYTE, 3 * 8)}, ptr {wanted}")
    with ExitStack() as nest:
        for position in range(count):
            size, step, *strides = itertools.islice(names, 5)
            starts.append(start := nest.enter_context(code.loop(0, size, step)))
            pairs = zip(pointers, strides, strict=True)
            pointers = [code.moved(pointer, BYTE, (start, stride)) for pointer, stride in pairs]
            if position in (batch, batch + outer_k + 1):
                left = code.value(f"sub i64 {size}, {start}")
                lengths.append(code.least(left, step))
        panels, depth = lengths
        progress = code.linear(adds, [(k, 1) for k in starts[batch + 1 : batch + outer_k + 2]])
        # The narrow panel is done once, with the first block of n.
        stop = code.select(code.compare(starts[batch], "eq", 0), pieces, whole)
        with code.loop(0, stop) as piece:
            numbers = code.moved(
                "%numbers", BYTE, (4 + 5 * count, 8), (code.linear(0, [(piece, words)]), 8)
            )
            function, *offsets = (
                code.value(f"load {kind}, ptr {code.at(numbers, BYTE, 8 * i)}")
                for i, kind in enumerate(("ptr", "i64", "i64", "i64"))
            )
            args = [f"ptr {code.at(x, BYTE, at)}" for x, at in zip(pointers, offsets, strict=True)]
            own = code.select(code.compare(piece, "slt", whole), panels, 1)
            args += f"ptr {code.at(numbers, BYTE, 32)}", f"i64 {own}", f"i64 {depth}"
            code.do(f"call void {function}({', '.join(args)}, i64 {progress}, ptr {wanted})")
    return code.finished()
