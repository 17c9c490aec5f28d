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
from typing import Any

from .expressions import (
    Access,
    Buffer,
    Expr,
    NeedsCopy,
    cuts_of,
    load,
    rewritten,
    runs,
    shape_of,
)
from .hazards import Hazards, dependencies
from .kernels import Kernel
from .loops import Assign, Loop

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
        size = math.prod(kernel.shape)
        large = [
            x.buffer for x in kernel.reads if type(kernel) is Loop and x.span(kernel.shape) == size
        ]
        siblings = {i for buffer in large for i in hazards.readers.get(buffer, ()) if i > last}
        for position in [*[last] * (last >= 0), *sorted(siblings)[-2:]]:
            if loop := _joined(fused[position], kernel, hazards, siblings=position != last):
                fused[position] = loop
                break
        else:
            position = len(fused)
            fused.append(kernel)
        hazards.add(kernel, position)
    return fused


def _join_later(kernels: list[Kernel], failed: Buffer) -> list[Kernel]:
    """Each loop joins the first kernel that waits for it."""
    waiting: list[set[int]] = [set() for _ in kernels]
    for position, earlier in enumerate(dependencies(kernels, failed)):
        for each in earlier:
            waiting[each].add(position)
    hazards, kernels, left = Hazards(failed), list(kernels), []
    for position in range(len(kernels)):
        later = min(waiting[position], default=None)
        if later is not None and (loop := _joined(kernels[position], kernels[later], hazards)):
            kernels[later] = loop
            waiting[later] |= waiting[position] - {later}  # so it cannot move on past these
        else:
            left.append(kernels[position])
    return left


def _joined(first: Kernel, second: Kernel, hazards: Hazards, siblings: bool = False) -> Loop | None:
    """One loop that does both, if there is one. `siblings` have to read the same elements."""
    if not (
        type(first) is Loop and type(second) is Loop and _can_join(first) and _can_join(second)
    ):
        return None
    if math.prod(first.shape) != math.prod(second.shape) or first.cost + second.cost > LARGEST_LOOP:
        return None
    if siblings and not _walks(first, first.reads) & _walks(second, second.reads):
        return None
    checked = hazards.failed in hazards.read_by(second)
    if checked and any(x.buffer is hazards.failed for x in first.writes):
        return None
    if not _meet_at_one_position(first, second):
        return None
    if first.shape == second.shape:
        return _followed_by(first, second)
    try:
        shape = shape_of(cuts_of(first.shape) | cuts_of(second.shape))
    except NeedsCopy:
        return None
    return _followed_by(first.reshaped(shape), second.reshaped(shape))


def _can_join(loop: Loop) -> bool:
    return loop.transposed_axis is None and all(x.lookup is None for x in loop.writes)


def _walks(loop: Loop, accesses: list[Access]) -> set[Any]:
    """What the accesses visit and in which order, however the axes are divided."""
    return {(x.buffer, x.offset, x.lookup, runs(loop.shape, x.strides)) for x in accesses}


def _meet_at_one_position(first: Loop, second: Loop) -> bool:
    """Whether each element that one writes and the other uses is used at that same position."""
    both = first.reads + first.writes, second.reads + second.writes
    written = {x.buffer for x in first.writes + second.writes}
    for buffer in written.intersection(*[[x.buffer for x in accesses] for accesses in both]):
        if buffer.pieces and all(x.buffer is not buffer for x in first.reads + second.reads):
            continue
        own, other = ([x for x in accesses if x.buffer is buffer] for accesses in both)
        if len(_walks(first, own) | _walks(second, other)) > 1:
            return False
        if any(a.target.buffer is buffer and a.reduces for a in first.assigns + second.assigns):
            return False
    return True


def _followed_by(first: Loop, second: Loop) -> Loop:
    """The second takes what the first stores from its formula. Of two stores, the later stays."""
    stored = {assign.target: assign.value for assign in first.assigns if not assign.combine}
    done: dict[Expr, Expr] = {}
    later = [
        Assign(target, rewritten(value, lambda x: stored.get(x) or load(x), done), combine, label)
        for target, value, combine, label in second.assigns
    ]
    overwritten = {assign.target for assign in later if not assign.combine}
    return Loop(first.shape, [a for a in first.assigns if a.target not in overwritten] + later)


def _without_dead_stores(kernels: list[Kernel]) -> list[Kernel]:
    needed: set[Buffer] = set()
    left: list[Kernel] = []
    for kernel in reversed(kernels):
        if type(kernel) is Loop:
            assigns = [
                assign
                for assign in kernel.assigns
                if assign.combine == "check"
                or assign.target.buffer in needed
                or not assign.target.buffer.is_temporary
            ]
            if not assigns:
                continue
            kernel = kernel if assigns == kernel.assigns else Loop(kernel.shape, assigns)
            kernel = kernel.flattened()
        needed.update(access.buffer for access in kernel.reads)
        left.append(kernel)
    return left[::-1]
