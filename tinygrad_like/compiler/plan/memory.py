"""Gives every buffer a place. Buffers that are never alive together get the same one.

    buffer   written  last read            arena    |  a, then c  |  b  |
    a        1        2           ->
    b        2        3
    c        3        4

A buffer that only one stage uses, each part its own band, is never needed whole. It gets room for
one band in the scratch space of each thread, which stays in that core's cache from part to part.
"""

from __future__ import annotations

import bisect
import heapq
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array
from .expressions import Buffer
from .stages import Stage, is_banded

LINE = 64
# The arrays of a call: these three, then the graph's inputs, then its results.
ARENA, CONSTANTS, KEPT, FIRST_INPUT = range(4)
SCRATCH = -1


class Place(NamedTuple):
    array: int
    offset: int  # in bytes


class _Life(NamedTuple):
    first: int
    last: int
    size: int


@dataclass
class Layout:
    places: dict[Buffer, Place]
    arena: int  # bytes; the scratch spaces come after these
    scratch: int  # bytes for each thread
    kept: int
    constants: Array


def lay_out(stages: list[Stage], failed: Buffer) -> Layout:
    """The first byte of the arena is the flag that a failed check sets."""
    lives, scratch_lives = _lives(stages)
    places = {failed: Place(ARENA, 0)}
    lives.pop(failed, None)
    places |= {b: Place(FIRST_INPUT + b.slot, 0) for b in lives if b.slot is not None}
    temporary = {buffer: life for buffer, life in lives.items() if buffer.is_temporary}
    for_ever = {b: _Life(0, 0, life.size) for b, life in lives.items() if b not in temporary}
    constants = {buffer: life for buffer, life in for_ever.items() if buffer.constant is not None}
    arena = _pack(temporary, ARENA, places, start=LINE)
    scratch = _pack(scratch_lives, SCRATCH, places)
    kept = _pack({buffer: life for buffer, life in for_ever.items() if buffer.kept}, KEPT, places)
    block = aligned_bytes(_pack(constants, CONSTANTS, places))
    for buffer in constants:
        np.ndarray(buffer.size, buffer.dtype, block, places[buffer].offset)[...] = buffer.constant
    return Layout(places, arena, scratch, kept, block)


def aligned_bytes(size: int) -> Array:
    """New memory that starts at a cache line."""
    block = np.empty(size + LINE, np.uint8)
    start = -block.ctypes.data % LINE
    return block[start : start + size]


def _lives(stages: list[Stage]) -> tuple[dict[Buffer, _Life], dict[Buffer, _Life]]:
    """When each buffer is in use, counted in kernels: those needed whole, and those in bands."""
    whole: dict[Buffer, list[int]] = defaultdict(list)
    banded: dict[Buffer, list[int]] = defaultdict(list)
    bands: dict[Buffer, Stage | None] = {}
    now = 0
    for stage in stages:
        span = [now, now + len(stage.steps) - 1]  # one part may be ahead of another by all this
        for kernel, axis, _ in stage.steps:
            for access in kernel.reads + kernel.writes:
                buffer = access.buffer
                whole[buffer] += span if stage.parts > 1 else [now]
                banded[buffer].append(now)
                local = stage.parts > 1 and buffer.is_temporary and is_banded(kernel, axis, access)
                bands[buffer] = stage if local and bands.get(buffer, stage) is stage else None
            now += 1
    lives, scratch = {}, {}
    for buffer, own in bands.items():
        if own is None:
            lives[buffer] = _Life(min(whole[buffer]), max(whole[buffer]), buffer.nbytes)
        else:
            size = buffer.nbytes // own.units * math.ceil(own.units / own.parts)
            scratch[buffer] = _Life(min(banded[buffer]), max(banded[buffer]), size)
    return lives, scratch


def _pack(
    lives: dict[Buffer, _Life], array: int, places: dict[Buffer, Place], start: int = 0
) -> int:
    """Put each buffer in the lowest gap that is free while it lives. Returns the bytes needed."""
    taken: list[tuple[int, int, int]] = []  # a heap: the last use, the start and the end
    gaps: list[tuple[int, float]] = [(start, math.inf)]  # sorted, and none touches the next
    end = start
    for buffer, life in sorted(lives.items(), key=lambda item: (item[1].first, -item[1].size)):
        while taken and taken[0][0] < life.first:
            _free(gaps, *heapq.heappop(taken)[1:])
        # Buffers a whole number of pages apart would compete for the same lines of the cache.
        size = math.ceil(life.size / LINE) * LINE + (5 * LINE if life.size >= 4096 else 0)
        position = next(i for i, (begins, ends) in enumerate(gaps) if ends - begins >= size)
        offset, ends = gaps[position]
        gaps[position : position + 1] = [(offset + size, ends)] * (offset + size < ends)
        if size:
            heapq.heappush(taken, (life.last, offset, offset + size))
        places[buffer] = Place(array, offset)
        end = max(end, offset + size)
    return end


def _free(gaps: list[tuple[int, float]], begins: int, ends: float) -> None:
    first = stop = bisect.bisect(gaps, (begins, ends))
    if gaps[stop][0] == ends:
        ends, stop = gaps[stop][1], stop + 1
    if first and gaps[first - 1][1] == begins:
        begins, first = gaps[first - 1][0], first - 1
    gaps[first:stop] = [(begins, ends)]
