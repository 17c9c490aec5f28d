"""What each product of a stage brings into the cache for the kernels that follow it.

A product keeps the multipliers busy and leaves the way to memory idle, and a loop does the
opposite. So while a product runs on one part, it asks for the data that comes next:

    part 0:   g = dᵀ @ x       meanwhile, part 0 of w and of its momentum is fetched
              w -= rate·g      finds them in the cache
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from typing import NamedTuple

from ..machine import Machine
from .expressions import Access, Buffer
from .kernels import Foreign, Product
from .memory import SCRATCH, Layout
from .stages import Stage, Step, reach, resized

LEAST = 4096  # bytes of a band that are worth asking for
BRIEF = 2000  # cycles of a product that ends before much could arrive
ROOM = 2.0  # times a core's cache, for what a product asks for: the rest waits in the shared one


class Band(NamedTuple):
    """The elements that a part uses, by where it starts along the axis of a step."""

    buffer: Buffer
    lowest: int  # for a part of length 1 that starts at 0
    highest: int
    stride: int
    step: Step
    ahead: int  # 1 if it is the next part's


def wanted(stage: Stage, layout: Layout, machine: Machine) -> dict[int, list[Band]]:
    """For the positions of some products in a stage, the bands to fetch, in the order of use."""
    if stage.parts == 1:
        return {}
    hosts = [
        position
        for position, (kernel, _, _) in enumerate(stage.steps)
        if type(kernel) is Product and kernel.cycles(kernel.shape, machine) > BRIEF * stage.parts
    ]
    if not hosts:
        return {}
    seen: set[Buffer] = set()
    found: dict[int, list[Band]] = defaultdict(list)
    for position, step in enumerate(stage.steps):
        passed = bisect.bisect_left(hosts, position)  # if none, the last fetches for the next part
        for band in _bands(step, seen, ahead=int(not passed)):
            if layout.places[band.buffer].array != SCRATCH and _bytes(band, stage) >= LEAST:
                found[hosts[passed - 1]].append(band)
    return {host: _fitting(bands, stage, machine) for host, bands in found.items()}


def _bands(step: Step, seen: set[Buffer], ahead: int) -> list[Band]:
    """Of the buffers that it is the first to use, those in which a part has most of one run."""
    kernel, axis, partial = step
    assert not isinstance(kernel, Foreign)
    accesses: dict[Buffer, list[Access]] = defaultdict(list)
    for access in kernel.reads + kernel.writes:
        if access.buffer not in seen and access.buffer not in partial:
            accesses[access.buffer].append(access)
    seen.update(accesses)
    bands, shape = [], resized(kernel.shape, axis, 1)
    for buffer, own in accesses.items():
        stride = own[0].strides[axis]
        if stride > 0 and all(not x.is_indexed and x.strides[axis] == stride for x in own):
            ends = [x.offset + end for x in own for end in reach(shape, x.strides)]
            used = sum(x.span(shape) for x in own)
            if 2 * used >= stride and max(ends) - min(ends) <= 4 * stride:
                bands.append(Band(buffer, min(ends), max(ends), stride, step, ahead))
    return bands


def _bytes(band: Band, stage: Stage) -> float:
    length = band.step.kernel.shape[band.step.axis] / stage.parts
    return length * band.stride * band.buffer.dtype.itemsize


def _fitting(bands: list[Band], stage: Stage, machine: Machine) -> list[Band]:
    taken, room = [], ROOM * machine.cache
    for band in sorted(bands, key=lambda band: band.ahead):
        if (size := _bytes(band, stage)) <= room:
            taken.append(band)
            room -= size
    return taken
