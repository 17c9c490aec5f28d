"""The kinds of kernel: a loop, a matrix product, a scan, a recurrence, and a call of NumPy.

A native kernel visits every position of its `shape`, and reads and writes through strides. So a
share of the work, for one thread, is the same kernel with a shorter axis and moved pointers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...core.dtypes import Shape
from ...core.tape import Op
from ..machine import Machine
from .expressions import (
    Access,
    Buffer,
    Lazy,
)
from .loops import Loop, redirected
from .tiles import product_cycles


@dataclass(eq=False)
class Product:
    """out = Σ a·b. `roles` has a letter for each axis, in the order batch, m, k, n.

    An m axis moves a and out, a k axis a and b, and the one n axis b and out, both by 1. Along
    n, b comes in panels of `panel` elements, which start `panel_stride` apart. The dtype of
    out may be wider than that of a and b.
    """

    shape: Shape
    roles: str
    a: Access
    b: Access
    out: Access
    panel: int
    panel_stride: int
    depth: int  # steps along k in one block
    label: str

    @property
    def reads(self) -> list[Access]:
        return [self.a, self.b]

    @property
    def writes(self) -> list[Access]:
        return [self.out]

    @property
    def labels(self) -> list[str]:
        return [self.label]

    def redirected(self, targets: dict[Buffer, Buffer]) -> Product:
        return replace(self, out=redirected(self.out, targets))

    def axes(self) -> list[int]:
        """Cut along m, every part reads all of b. Cut along k, each writes a whole result."""
        outer = [axis for axis, role in enumerate(self.roles) if role in "bm"]
        outer.sort(key=lambda axis: -self.out.strides[axis])
        is_deep = 3 * self.out.span(self.shape) < self.b.span(self.shape)
        return [self.roles.index("k"), *outer] if is_deep else [*outer, self.roles.index("k")]

    def reductions(self, axis: int) -> list[tuple[Access, str]]:
        return [(self.out, "add")] if self.roles[axis] == "k" else []

    def cycles(self, shape: Shape, machine: Machine) -> float:
        rows, lanes = shape[self.roles.rindex("m")], machine.lanes(self.a.buffer.dtype)
        each = product_cycles(rows, math.ceil(shape[-1] / lanes), self.panel // lanes, machine)
        return each * math.prod(shape[:-1]) / rows


class _InOrder:
    """A kernel whose steps follow one another, so it can be cut only along its first axis."""

    label: str

    @property
    def labels(self) -> list[str]:
        return [self.label]

    def axes(self) -> list[int]:
        return [0]

    def reductions(self, axis: int) -> list[tuple[Access, str]]:
        return []


@dataclass(eq=False)
class Scan(_InOrder):
    """Goes along the second of three axes in order: see `scans.py`. Both arrays have no gaps."""

    name: str  # "cumsum", "largest" or "least"
    shape: Shape
    source: Access
    target: Access
    label: str

    @property
    def reads(self) -> list[Access]:
        return [self.source]

    @property
    def writes(self) -> list[Access]:
        return [self.target]

    def cycles(self, shape: Shape, machine: Machine) -> float:
        (rows, length, last), lanes = shape, machine.lanes(self.source.buffer.dtype)
        if self.name == "cumsum":
            return 4 * rows * length * math.ceil(last / lanes)
        entering = last * (1 + math.log(length / last))  # of elements in a random order
        return rows * (4 * length / lanes + entering * (30 + last))


class Repeated(NamedTuple):
    """A kernel in a `Recurrence`, with where each of its reads and writes goes there."""

    kernel: Native
    reads: list[Access]
    writes: list[Access]


@dataclass(eq=False)
class Recurrence(_InOrder):
    """Runs some kernels for each step of each block of sequences: see `recurrence.py`.

    The axes are the blocks, the sequences of one, and the steps. Along the last, an access moves by
    the step's first row. The last kernel is run for each sequence, and the others for the block.
    """

    shape: Shape
    starts: Access  # the first sequence of each block
    steps: Access  # the first row of each, and how many sequences take part
    kernels: list[Repeated]
    weight: Shape
    label: str

    @property
    def reads(self) -> list[Access]:
        return [self.starts, self.steps, *[x for each in self.kernels for x in each.reads]]

    @property
    def writes(self) -> list[Access]:
        return [x for each in self.kernels for x in each.writes]

    def cycles(self, shape: Shape, machine: Machine) -> float:
        *products, cell = (x.cycles(x.shape, machine) for x, _, _ in self.kernels)
        return shape[0] * shape[2] * (sum(products) + shape[1] * (cell + 100))


@dataclass(eq=False)
class Foreign:
    """A primitive that NumPy computes. It may raise, so like a check it writes to `failed`."""

    op: Op
    args: list[Any]  # a stored Lazy for each array
    out: Lazy
    failed: Access

    @property
    def shape(self) -> Shape:
        return self.op.shape

    @property
    def reads(self) -> list[Access]:
        return [arg.access for arg in self.args if isinstance(arg, Lazy)]

    @property
    def writes(self) -> list[Access]:
        return [self.out.access, self.failed]

    @property
    def labels(self) -> list[str]:
        return [self.op.label]

    def axes(self) -> list[int]:
        return []

    def reductions(self, axis: int) -> list[tuple[Access, str]]:
        return []

    def cycles(self, shape: Shape, machine: Machine) -> float:
        return 30_000 + 10 * math.prod(shape)


Native = Loop | Product | Scan | Recurrence
Kernel = Native | Foreign
