"""Checks of every plan that any test makes, which do not rest on the planner's own reasoning.

A wrong order often gives right values, as memory still holds those of the last call. So plans are
checked against what they read and write, and a call finds its memory full of NaN.
"""

from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from tinygrad_like.compiler.plan import fuse, passes
from tinygrad_like.compiler.plan.kernels import Foreign, Product, Recurrence
from tinygrad_like.compiler.plan.loops import Loop
from tinygrad_like.compiler.runtime.blocks import Blocks


def may_fail(kernel):
    checks = isinstance(kernel, Loop) and any(x.combine == "check" for x in kernel.formula.stores)
    return checks or isinstance(kernel, Foreign)


def assert_keeps_order(kernels, places):
    """Two `kernels` that use a buffer keep their order in `places`, unless both only read it.

    In a buffer that is written in pieces, a read has to follow only the pieces that it touches.
    """
    written, read, checked = defaultdict(int), defaultdict(int), -1
    pieces = defaultdict(list)
    for kernel in kernels:
        place = places[kernel]
        for access in kernel.reads:
            buffer = access.buffer
            if written[buffer] > place:
                late = [each for each in pieces[buffer] if places[each[0]] > place]
                is_apart = buffer.pieces and not overlaps(kernel, access, late)
                assert is_apart, f"{kernel.labels} reads before a write"
            read[buffer] = max(read[buffer], place)
        for access in kernel.writes:
            pieces[access.buffer].append((kernel, access))
        for buffer in {access.buffer for access in kernel.writes}:
            assert read[buffer] <= place, f"{kernel.labels} writes before a read"
            assert buffer.pieces or written[buffer] <= place, f"{kernel.labels} writes too early"
            assert not buffer.is_state or checked < place, f"{kernel.labels} precedes a check"
            written[buffer] = max(written[buffer], place)
        checked = max(checked, place) if may_fail(kernel) else checked


def overlaps(kernel, access, others):
    """Whether an access touches an element that one of the other (kernel, access) pairs does."""
    marks = np.zeros(access.buffer.size, bool)
    for view in (view for other in others for view in touched(marks, *other)):
        view[...] = True
    return any(view.any() for view in touched(marks, kernel, access))


def reached(marks, shape, offset, strides):
    """A view of the marks, which has one for each element of a buffer. NumPy checks its bounds."""
    shape = [size if stride else min(size, 1) for size, stride in zip(shape, strides, strict=True)]
    size = marks.itemsize
    return np.ndarray(shape, marks.dtype, marks, offset * size, [size * each for each in strides])


def touched(marks, kernel, access, axis=0, start=0, length=None):
    """Views of the marks of all that an access may touch, from `start` on along one axis."""
    if access.is_indexed or isinstance(kernel, Foreign) or not access.strides:
        return [marks]
    shape, offset = list(kernel.shape), access.offset + start * access.strides[axis]
    shape[axis] = length or shape[axis]
    if not (isinstance(kernel, Product) and access is kernel.b):
        return [reached(marks, shape, offset, access.strides)]
    widths = [min(kernel.panel, shape[-1] - first) for first in range(0, shape[-1], kernel.panel)]
    return [
        reached(marks, [*shape[:-1], width], offset + i * kernel.panel_stride, access.strides)
        for i, width in enumerate(widths)
    ]


def needed_by(kernel):
    """The accesses that have to find values, each with the kernel whose axes it goes along.

    A recurrence may read what it has just written, and its weight is read as in any product.
    """
    if not isinstance(kernel, Recurrence):
        return [(kernel, x) for x in kernel.reads + [x for x in kernel.writes if x.is_indexed]]
    needed, written = [(kernel, kernel.starts), (kernel, kernel.steps)], set()
    for inner, reads, writes in kernel.kernels:
        for own, real in zip(inner.reads, reads, strict=True):
            is_weight = own.buffer is real.buffer and not any(real.strides)
            needed += [(inner, own) if is_weight else (kernel, real)] * (real.buffer not in written)
        written |= {each.buffer for each in writes}
    return needed


def assert_reads_what_is_written(stages):
    """Element by element. At the end, the results have to be complete."""
    written = {}

    def marks(buffer):
        if buffer not in written:
            written[buffer] = np.full(buffer.size, buffer.is_state or buffer.constant is not None)
        return written[buffer]

    for kernel, _, partial in (step for stage in stages for step in stage.steps):
        for reader, access in needed_by(kernel):
            if access.buffer.is_state:  # an input is complete, and may be a view with gaps
                continue
            views = touched(marks(access.buffer), reader, access)
            assert all(view.all() for view in views), f"{kernel.labels} reads what nothing wrote"
        for access in kernel.writes:
            whole = marks(access.buffer)
            for view in [whole] if access.buffer in partial else touched(whole, kernel, access):
                view[...] = True
    assert all(each.all() for buffer, each in written.items() if buffer.slot is not None)


def assert_parts_are_apart(stage, failed):
    """No part of a stage touches an element that another part writes."""
    shared = {failed}.union(*[step.partial for step in stage.steps])
    targets = {access.buffer for step in stage.steps for access in step.kernel.writes} - shared
    writers = {buffer: np.full(buffer.size, -1, np.int16) for buffer in targets}

    def views(accesses_of):
        for step in stage.steps:
            for access in (each for each in accesses_of(step.kernel) if each.buffer in targets):
                for part, bounds in enumerate(stage.bounds(step)):
                    where = step.axis, *bounds
                    for view in touched(writers[access.buffer], step.kernel, access, *where):
                        yield part, view

    for part, view in views(lambda kernel: [x for x in kernel.writes if not x.is_indexed]):
        assert ((view == -1) | (view == part)).all(), "two parts write one element"
        view[...] = part
    for part, view in views(lambda kernel: kernel.reads):
        assert ((view == -1) | (view == part)).all(), "a part reads what another writes"


def members(kernel):
    """The kernels from before fusion that this one stands for."""
    return getattr(kernel, "members", [kernel])


@contextmanager
def auditing():
    real_joined, real_fuse, real_schedule = fuse._joined, passes.fuse, passes.schedule
    real_pruned, real_take = fuse._without_dead_stores, Blocks.take

    def numbered_fuse(kernels, failed):
        for serial, kernel in enumerate(kernels):
            kernel.serial = serial
        return real_fuse(kernels, failed)

    def joined(first, second, *args, **kwargs):
        if loop := real_joined(first, second, *args, **kwargs):
            loop.members = members(first) + members(second)
        return loop

    def pruned(kernels):
        places = {each: place for place, kernel in enumerate(kernels) for each in members(kernel)}
        assert_keeps_order(sorted(places, key=lambda kernel: kernel.serial), places)
        return real_pruned(kernels)

    def schedule(kernels, failed, *args):
        stages = real_schedule(kernels, failed, *args)
        steps = [step for stage in stages for step in stage.steps]
        places = {step.kernel: place for place, step in enumerate(steps)}
        # One that was given partial results is a new kernel, and the next check covers it.
        assert_keeps_order([kernel for kernel in kernels if kernel in places], places)
        assert_reads_what_is_written(stages)
        for stage in stages:
            if stage.parts > 1:
                assert_parts_are_apart(stage, failed)
        return stages

    def take(blocks, size):
        block = real_take(blocks, size)
        block[:] = 0xFF  # NaN in both float types; the threads' scratch space is in here too
        return block

    with (
        mock.patch.multiple(fuse, _joined=joined, _without_dead_stores=loud(pruned)),
        mock.patch.multiple(passes, fuse=numbered_fuse, schedule=loud(schedule)),
        mock.patch.object(Blocks, "take", take),
    ):
        yield


def loud(function):
    """`compile` answers an exception of the planner by running eagerly, which would hide this."""

    def wrapper(*args, **kwargs):
        try:
            return function(*args, **kwargs)
        except Exception as error:
            pytest.fail(f"a wrong plan: {error!r}")

    return wrapper
