"""A stage, whose kernels are all cut into the same parts, and the memory that the parts reach."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.dtypes import Shape
from .expressions import Access, Buffer
from .formulas import remembered
from .kernels import Foreign, Kernel, Product
from .loops import Loop


class Step(NamedTuple):
    """A kernel in a stage."""

    kernel: Kernel
    axis: int  # along which it is cut
    partial: frozenset[Buffer] = frozenset()  # targets of which each part has its own


@dataclass
class Stage:
    steps: list[Step] = field(default_factory=list)
    units: int = 0  # every cut axis is a multiple of this, and a part is some whole units
    footprint: int = 0  # the most bytes that one of the kernels reaches
    parts: int = 1
    bundles: int = 1  # runs of parts, which threads take whole
    threaded: bool = False

    def bundle_of(self, part: int) -> int:
        return ((part + 1) * self.bundles - 1) // self.parts

    def results(self, kernel: Kernel) -> int:
        """How many partial results a kernel has, if it is cut along an axis that it sums over."""
        return self.bundles if type(kernel) is Product else self.parts

    def bounds(self, step: Step) -> list[tuple[int, int]]:
        """Where each part starts along the axis of a step, and how long it is."""
        unit = step.kernel.shape[step.axis] // self.units
        cuts = [self.units * part // self.parts * unit for part in range(self.parts + 1)]
        return [(start, stop - start) for start, stop in itertools.pairwise(cuts)]


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def is_banded(kernel: Kernel, axis: int, access: Access) -> bool:
    """Whether each fraction of the axis stays within the same fraction of the buffer."""
    buffer, offset, strides, is_indexed = access
    if is_indexed or not strides or strides[axis] * kernel.shape[axis] != buffer.size:
        return False
    return offset in _banded_offsets(kernel.shape, axis, strides)


@remembered
def _banded_offsets(shape: Shape, axis: int, strides: Shape) -> range:
    lowest, highest = reach(resized(shape, axis, 1), strides)
    return range(-lowest, strides[axis] - highest)


@remembered
def reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    """The lowest and the highest offset."""
    steps = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(each for each in steps if each < 0), sum(each for each in steps if each > 0)


class Traffic(NamedTuple):
    """The bytes that a kernel reaches."""

    read: int
    written: int
    either: int


def traffic_of(kernel: Kernel) -> Traffic:
    reads, writes = kernel.reads, kernel.writes
    read, written = _bytes(kernel, reads), _bytes(kernel, writes)
    is_apart = {x.buffer for x in reads}.isdisjoint([x.buffer for x in writes])
    return Traffic(read, written, read + written if is_apart else _bytes(kernel, reads + writes))


def own_bytes(kernel: Kernel, axis: int) -> int:
    """The bytes that are divided among the parts, if a kernel is cut along an axis."""
    indices_move = type(kernel) is Loop and any(x.strides[axis] for x in kernel.indices)
    accesses = kernel.reads + kernel.writes
    return _bytes(kernel, [x for x in accesses if x.strides[axis] or x.is_indexed & indices_move])


def _bytes(kernel: Kernel, accesses: list[Access]) -> int:
    """The memory that these accesses of a kernel reach."""
    if isinstance(kernel, Foreign):
        return sum(access.buffer.nbytes for access in accesses)
    spans: dict[Buffer, int] = {}
    for access in accesses:
        spans[access.buffer] = spans.get(access.buffer, 0) + access.span(kernel.shape)
    return sum([min(span, buffer.size) * buffer.dtype.itemsize for buffer, span in spans.items()])
