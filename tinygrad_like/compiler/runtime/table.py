"""Writes stages as the table that `driver.py` describes and reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array
from ..codegen.kernels import code_of
from ..codegen.memory import Invocation, Source
from ..machine import Machine
from ..plan.fetching import Band, wanted
from ..plan.kernels import Foreign, Product
from ..plan.memory import ARENA, SCRATCH, Layout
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


class TableWriter:
    """For the tables of one program, which share a list of functions."""

    def __init__(self, header: list[int], layout: Layout, machine: Machine, threads: int) -> None:
        self.header, self.layout, self.machine, self.threads = header, layout, machine, threads
        self.sources: dict[Source, int] = {}  # with their positions
        self.cycles: Any = Counter[Source]()  # what each adds to the time of a call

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
                for pointers, (own, slots) in calls:
                    ticks.append(len(words))
                    words += 0, len(own), len(pointers) // 2, *pointers
                    functions += [len(words) + slot for slot in slots]
                    words += own
                if stage.bundle_of(part + 1) != bundle:
                    words += 0, 0
        return Table(*[np.array(each, np.int64) for each in (words, links, functions, ticks)])

    def calls(self, stage: Stage, step: Step, bands: list[Band]) -> list[tuple[list[int], Any]]:
        """For each part: an array and an offset for each pointer, and what `numbered` gives."""
        kernel, places, pointers = step.kernel, self.layout.places, list[int]()
        assert not isinstance(kernel, Foreign)
        arguments, invocation = code_of(kernel, self.machine)
        for buffer, offset, _, _ in arguments:
            array, place = places[buffer]
            pointers += array, place + offset * buffer.dtype.itemsize
        pointers += NOTHING_WANTED if type(kernel) is Product else ()
        if stage.parts == 1:
            return [(pointers, self.numbered(invocation(kernel.shape, False), 1))]
        bounds, share = stage.bounds(step), 1 / min(self.threads, stage.parts)
        # Which partial result each part has. It adds to one that the part before it has begun.
        results = stage.results(kernel) if step.partial else stage.parts
        owns = [i if results == stage.parts else stage.bundle_of(i) for i in range(stage.parts)]
        kinds = [(size, i > 0 and owns[i - 1] == owns[i]) for i, (_, size) in enumerate(bounds)]
        numbers = {
            (size, adds): self.numbered(
                invocation(resized(kernel.shape, step.axis, size), adds), count * share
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
        return [(each, numbers[kind]) for each, kind in zip(lists, kinds, strict=True)]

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

    def numbered(self, invocation: Invocation, calls: float) -> tuple[list[int], list[int]]:
        """Its words with a position for each function, and which words those are."""
        for source, cycles in invocation.cycles:
            self.sources.setdefault(source, len(self.sources))
            self.cycles[source] += calls * cycles
        words: list[Any] = invocation.words
        slots = [i for i, word in enumerate(words) if type(word) is Source]
        for slot in slots:
            words[slot] = self.sources[words[slot]]
        return words, slots
