"""Writes stages as the table that `driver.py` describes and reads."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape
from ..codegen.kernels import code_of
from ..codegen.memory import Source
from ..plan.fetching import Band, wanted
from ..plan.kernels import Kernel, Product
from ..plan.memory import ARENA, SCRATCH
from ..plan.passes import Plan
from ..plan.stages import Stage, Step, resized
from .driver import STAGES

MOST_BANDS = 32  # that one product fetches
NOTHING_WANTED = ARENA, 0, ARENA, 0  # two equal pointers end its list


class Table(NamedTuple):
    """A table with no address in it yet, so it can be saved. The other arrays index `words`."""

    words: Array
    links: Array  # words that hold positions in the table
    functions: Array  # words that hold positions in the program's list of functions
    ticks: Array  # a word for each call: stage by stage, then part by part

    def linked(self, addresses: Array) -> Array:
        """The words for the driver, given the address of each function."""
        words = self.words.copy()
        words[self.links] = words.ctypes.data + 8 * words[self.links]
        words[self.functions] = addresses[words[self.functions]]
        return words


@dataclass
class _Call:
    """Of any kernel of one kind, over one shape."""

    words: list[int]
    slots: list[int]  # the words that hold positions in the list of functions
    cycles: list[tuple[Source, float]]
    count: float = 0  # how many of them one thread makes


class TableWriter:
    """For the tables of one program, which share a list of functions."""

    def __init__(self, header: list[int], plan: Plan, threads: int) -> None:
        self.header, self.layout, self.machine = header, plan.layout, plan.machine
        self.threads, self.firsts = threads, plan.firsts
        self.code_of = functools.cache(functools.partial(code_of, machine=plan.machine))
        self.sources: dict[Source, int] = {}  # with their positions
        self.known: dict[tuple[Kernel, Shape, bool], _Call] = {}

    def cycles(self) -> dict[Source, float]:
        """What each function adds to the time of the program."""
        totals = dict.fromkeys(self.sources, 0.0)
        for call in self.known.values():
            for source, cycles in call.cycles:
                totals[source] += call.count * cycles
        return totals

    def table(self, stages: Sequence[Stage]) -> Table:
        words = [*self.header, *[0] * (3 * len(stages) + 1)]
        links, functions, ticks = list[int](), list[int](), list[int]()
        for number, stage in enumerate(stages):
            row, starts = STAGES + 3 * number, len(words)
            words[row : row + 3] = stage.bundles, stage.threaded, starts
            words += [0] * stage.bundles
            links += [row + 2, *range(starts, len(words))]
            bands = wanted(stage, self.layout, self.machine)
            steps = [self.calls(stage, x, bands.get(i, [])) for i, x in enumerate(stage.steps)]
            for part, calls in enumerate(zip(*steps, strict=True)):
                bundle = stage.bundle_of(part)
                words[starts + bundle] = words[starts + bundle] or len(words)
                for pointers, call in calls:
                    ticks.append(len(words))
                    words += 0, len(call.words), len(pointers) // 2, *pointers
                    functions += [len(words) + slot for slot in call.slots]
                    words += call.words
                if stage.bundle_of(part + 1) != bundle:
                    words += 0, 0
        return Table(*[np.array(each, np.int64) for each in (words, links, functions, ticks)])

    def calls(self, stage: Stage, step: Step, bands: list[Band]) -> list[tuple[list[int], _Call]]:
        """Each part's call, and an array and an offset for each of its pointers."""
        kernel, places, pointers = step.kernel, self.layout.places, list[int]()
        first, accesses = self.firsts[kernel], kernel.reads + kernel.writes
        arguments = [accesses[i] for i in self.code_of(first)[0]]
        for buffer, offset, _, _ in arguments:
            array, place = places[buffer]
            pointers += array, place + offset * buffer.dtype.itemsize
        pointers += NOTHING_WANTED if type(kernel) is Product else ()
        if stage.parts == 1:
            return [(pointers, self.call(first, kernel.shape, False, 1))]
        bounds, share = stage.bounds(step), 1 / min(self.threads, stage.parts)
        # Which partial result each part has. It adds to one that the part before it has begun.
        results = stage.results(kernel) if step.partial else stage.parts
        owns = [i if results == stage.parts else stage.bundle_of(i) for i in range(stage.parts)]
        kinds = [(size, i > 0 and owns[i - 1] == owns[i]) for i, (_, size) in enumerate(bounds)]
        calls = {
            (size, adds): self.call(
                first, resized(kernel.shape, step.axis, size), adds, count * share
            )
            for (size, adds), count in Counter(kinds).items()
        }
        lists = [pointers.copy() for _ in bounds]
        for i, (buffer, _, strides, _) in enumerate(arguments):
            if buffer in step.partial:
                for each, own in zip(lists, owns, strict=True):
                    each[2 * i + 1] += own * (buffer.nbytes // results)
            elif strides[step.axis] and places[buffer].array != SCRATCH:
                stride = strides[step.axis] * buffer.dtype.itemsize
                for each, (start, _) in zip(lists, bounds, strict=True):
                    each[2 * i + 1] += start * stride
        if bands:
            self.add_wanted(lists, stage, bands)
        return [(each, calls[kind]) for each, kind in zip(lists, kinds, strict=True)]

    def add_wanted(self, lists: list[list[int]], stage: Stage, bands: list[Band]) -> None:
        """Give each part's pointers the start and the end of each band, before the last two."""
        # The part that another thread begins with is no use here.
        firsts = {i * stage.bundles // self.threads for i in range(self.threads)}
        for buffer, lowest, highest, stride, step, ahead in bands[:MOST_BANDS]:
            (array, place), itemsize = self.layout.places[buffer], buffer.dtype.itemsize
            for part, (start, size) in enumerate(stage.bounds(step)[ahead:]):
                bundle = stage.bundle_of(part + ahead)
                if bundle == stage.bundle_of(part) or bundle not in firsts:
                    ends = lowest + start * stride, highest + (start + size - 1) * stride + 1
                    pair = [x for end in ends for x in (array, place + end * itemsize)]
                    lists[part][-len(NOTHING_WANTED) :] = *pair, *NOTHING_WANTED

    def call(self, kernel: Kernel, shape: Shape, adds: bool, count: float) -> _Call:
        """Note that a thread makes so many more of it."""
        if (call := self.known.get((kernel, shape, adds))) is None:
            words, cycles = self.code_of(kernel)[1](shape, adds)
            for source, _ in cycles:
                self.sources.setdefault(source, len(self.sources))
            numbers = [self.sources[word] if isinstance(word, Source) else word for word in words]
            slots = [i for i, word in enumerate(words) if type(word) is Source]
            call = self.known[kernel, shape, adds] = _Call(numbers, slots, cycles)
        call.count += count
        return call
