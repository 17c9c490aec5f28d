"""The code of a `Recurrence`: loops that move pointers, round calls of other kernels.

    for each block of sequences:
        for each step in which one of them takes part:
            the products, for the whole block
            the cell, for each sequence that takes part

The numbers are the shape, the number of calls, and then for each call: the number of its pointers
and of its words; for each pointer, its position among the kernel's and its three strides in bytes;
and the words.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ...core.dtypes import Shape
from ..machine import Machine
from ..plan.expressions import INT64
from ..plan.kernels import Recurrence
from .builder import Int
from .memory import Invocation, KernelCode, Source, number_name, pointer_name

BLOCKS, BLOCK, LENGTH, CALLS = map(number_name, range(4))
STARTS, STEPS = pointer_name(0), pointer_name(1)
MOST_POINTERS = 64  # of one call
EACH_POINTER = 3  # cycles


def invocation(
    kernel: Recurrence, machine: Machine, code_of: Callable[..., Any], shape: Shape, _adds: bool
) -> Invocation:
    accesses, source = kernel.reads + kernel.writes, _loops(machine)
    words: list[int | Source] = [source, *shape, len(kernel.kernels)]
    cycles: list[tuple[Source, float]] = []
    for each in kernel.kernels:
        used, invoke = code_of(each.kernel, machine)
        own, times = invoke(each.kernel.shape, False), shape[0] * shape[2]
        times *= shape[1] if each is kernel.kernels[-1] else 1
        # Two equal pointers after its own tell a product that there is nothing to fetch.
        pointers = [(each.reads + each.writes)[i] for i in (*used, 0, 0)]
        assert len(pointers) <= MOST_POINTERS
        words += len(pointers), len(own.words)
        for x in pointers:
            words += accesses.index(x), *[stride * x.buffer.dtype.itemsize for stride in x.strides]
        words += own.words
        cycles += [(function, times * spent) for function, spent in own.cycles]
    return Invocation(words, [(source, EACH_POINTER * len(accesses) * math.prod(shape)), *cycles])


class _Loops(KernelCode):
    def word(self, base: str, index: Int, kind: str = "i64") -> str:
        return self.value(f"load {kind}, ptr {self.at(base, INT64, index)}")

    def write(self) -> Source:
        with self.loop(0, BLOCKS) as block, self.loop(0, LENGTH) as t:
            row, count = (self.word(STEPS, self.linear(i, [(t, 2)])) for i in range(2))
            left = self.value(f"sub i64 {count}, {self.word(STARTS, block)}")
            with self.when(self.compare(left, "sgt", 0)):
                self.step(block, row, self.least(left, BLOCK))
        return self.finished()

    def step(self, block: Int, row: str, sequences: str) -> None:
        cursor = self.stack("ptr")
        self.do(f"store ptr {self.at('%numbers', INT64, 4)}, ptr {cursor}")
        with self.loop(0, CALLS) as position:
            record = self.word(cursor, 0, "ptr")
            count, places = self.word(record, 0), self.at(record, INT64, 2)
            words = self.moved(places, INT64, (count, 4))
            self.do(f"store ptr {self.at(words, INT64, self.word(record, 1))}, ptr {cursor}")
            is_cell = self.compare(self.linear(position, [(1, 1)]), "eq", CALLS)
            self.calls(places, count, words, block, row, self.select(is_cell, sequences, 1))

    def calls(self, places: str, count: str, words: str, block: Int, row: str, times: str) -> None:
        """Of one kernel, each with its pointers a sequence further."""
        pointers = self.stack(f"[{MOST_POINTERS} x i64]")
        with self.loop(0, count) as i:
            own, by_block, by_row = (self.word(places, self.linear(n, [(i, 4)])) for n in (0, 1, 3))
            start = self.linear(self.word("%pointers", own), [(block, by_block), (row, by_row)])
            self.do(f"store i64 {start}, ptr {self.at(pointers, INT64, i)}")
        with self.loop(0, times):
            function = self.word(words, 0, "ptr")
            self.do(f"call void {function}(ptr {pointers}, ptr {self.at(words, INT64, 1)})")
            with self.loop(0, count) as i:
                stride = self.word(places, self.linear(2, [(i, 4)]))
                moved = self.linear(self.word(pointers, i), [(stride, 1)])
                self.do(f"store i64 {moved}, ptr {self.at(pointers, INT64, i)}")


@functools.cache
def _loops(machine: Machine) -> Source:
    return _Loops(machine).write()
