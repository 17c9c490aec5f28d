"""Joins loops that go through the same positions, so that data is read once.

A value that is stored and loaded in one loop stays in a register. If nothing else reads it, its
buffer is gone. Here the gradient of a weight is never stored:

    g[i, j] = d[i]·x[j]                           g = d[i]·x[j]
    t[i, j] = 0.9·m[i, j] + g[i, j]       ->      t = 0.9·m[i, j] + g
    m[i, j] = t[i, j]                             m[i, j] = t
    w[i, j] = w[i, j] - rate·t[i, j]              w[i, j] = w[i, j] - rate·t

A loop only ever moves as far as the nearest kernel that it depends on, or that depends on it. So
the order stays valid, and no cycle can form.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from .expressions import Access, Buffer, NeedsCopy, cuts_of, runs, shape_of
from .hazards import Hazards, dependencies
from .kernels import Kernel
from .loops import Loop

LARGEST_LOOP = 300  # in instructions for each position


def fuse(kernels: list[Kernel], failed: Buffer) -> list[Kernel]:
    """Fewer kernels, in an order in which they can run."""
    return _without_dead_stores(_join_later(_join_earlier(kernels, failed), failed))


def _join_earlier(kernels: list[Kernel], failed: Buffer) -> list[Kernel]:
    """Each loop joins the last kernel that it waits for, or one since that reads the same data."""
    fused: list[Kernel] = []
    hazards = Hazards(failed)
    for kernel in kernels:
        last = max(hazards.before(kernel), default=-1)
        for position in _neighbours(kernel, last, hazards) if type(kernel) is Loop else ():
            if loop := _joined(fused[position], kernel, siblings=position != last):
                fused[position] = loop
                break
        else:
            position = len(fused)
            fused.append(kernel)
        hazards.add(kernel, position)
    return fused


def _neighbours(loop: Loop, last: int, hazards: Hazards) -> Iterator[int]:
    if last >= 0:
        yield last
    size, readers = math.prod(loop.shape), hazards.readers
    large = [x.buffer for x in loop.reads if x.buffer in readers and x.span(loop.shape) == size]
    yield from sorted({i for buffer in large for i in readers[buffer] if i > last})[-2:]


def _join_later(kernels: list[Kernel], failed: Buffer) -> list[Kernel]:
    """Each loop joins the first kernel that waits for it."""
    waiting: list[set[int]] = [set() for _ in kernels]
    for position, earlier in enumerate(dependencies(kernels, failed)):
        for each in earlier:
            waiting[each].add(position)
    kernels, left = list(kernels), []
    for position in range(len(kernels)):
        later = min(waiting[position], default=None)
        if later is not None and (loop := _joined(kernels[position], kernels[later])):
            kernels[later] = loop
            waiting[later] |= waiting[position] - {later}  # so it cannot move on past these
        else:
            left.append(kernels[position])
    return left


def _joined(first: Kernel, second: Kernel, siblings: bool = False) -> Loop | None:
    """One loop that does both, if there is one. `siblings` have to read the same elements."""
    if not (
        type(first) is Loop and type(second) is Loop and _can_join(first) and _can_join(second)
    ):
        return None
    if math.prod(first.shape) != math.prod(second.shape) or first.cost + second.cost > LARGEST_LOOP:
        return None
    if siblings and not _walks(first, _direct(first)) & _walks(second, _direct(second)):
        return None
    if first.formula.checks and any(x.buffer.is_state for x in second.writes):
        return None
    if not _meet_at_one_position(first, second):
        return None
    if first.shape == second.shape:
        return first.followed_by(second)
    try:
        shape = shape_of(cuts_of(first.shape) | cuts_of(second.shape))
    except NeedsCopy:
        return None
    return first.reshaped(shape).followed_by(second.reshaped(shape))


def _can_join(loop: Loop) -> bool:
    return loop.transposed_axis is None and not loop.formula.scatters


def _direct(loop: Loop) -> list[Access]:
    return [x for x in loop.reads if not x.is_indexed]


def _walks(loop: Loop, accesses: list[Access]) -> set[Any]:
    """What the accesses visit and in which order, however the axes are divided."""
    return {(x.buffer, x.offset, x.is_indexed, runs(loop.shape, x.strides)) for x in accesses}


def _meet_at_one_position(first: Loop, second: Loop) -> bool:
    """Whether each element that one writes and the other uses is used at that same position."""
    own, other = first.reads + first.writes, second.reads + second.writes
    written = {x.buffer for x in first.writes + second.writes}
    common = written.intersection([x.buffer for x in own], [x.buffer for x in other])
    if any(buffer.pieces for buffer in common):
        read = {x.buffer for x in first.reads + second.reads}
        common = {buffer for buffer in common if buffer in read or not buffer.pieces}
    if not common.isdisjoint(first.reduced + second.reduced):
        return False
    own, other = [x for x in own if x.buffer in common], [x for x in other if x.buffer in common]
    return len(_walks(first, own) | _walks(second, other)) == len(common)


def _without_dead_stores(kernels: list[Kernel]) -> list[Kernel]:
    needed: set[Buffer] = set()
    left: list[Kernel] = []
    for kernel in reversed(kernels):
        if type(kernel) is Loop:
            stores = kernel.formula.stores
            kept = [
                i
                for i, (buffer, _, _, _) in enumerate(kernel.writes)
                if buffer in needed or not buffer.is_temporary or stores[i].combine == "check"
            ]
            if not kept:
                continue
            kernel = kernel.only(kept).flattened()
        needed.update(access.buffer for access in kernel.reads)
        left.append(kernel)
    return left[::-1]
