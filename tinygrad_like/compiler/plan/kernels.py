"""The kinds of kernel: a loop, a matrix product, a scan, and a call of NumPy.

A native kernel visits every position of its `shape`, and reads and writes through strides. So a
share of the work, for one thread, is the same kernel with a shorter axis and moved pointers.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...core.dtypes import Shape
from ...core.tape import Op
from ..machine import Machine
from .expressions import (
    Access,
    Buffer,
    Expr,
    Lazy,
    cost,
    fewest_axes,
    load,
    loads,
    nodes,
    reshaped,
    rewritten,
)
from .tiles import product_cycles

REDUCTIONS = ("add", "maximum", "minimum")


class Assign(NamedTuple):
    """`target = value` at each position.

    With a `combine` from REDUCTIONS, the positions that share a target are reduced, in its dtype,
    which may be the wider. If the target has a lookup they are combined with what it held. "check"
    sets the target if any value is true.
    """

    target: Access
    value: Expr
    combine: str | None = None
    label: str = ""

    @property
    def reduces(self) -> bool:
        return self.combine in REDUCTIONS and self.target.lookup is None


class Loop:
    """Assignments that share a loop. At each position, all loads come before all stores."""

    def __init__(self, shape: Shape, assigns: list[Assign]) -> None:
        self.shape, self.assigns = shape, assigns
        self.nodes = nodes([x for a in assigns for x in (a.value, a.target.lookup) if x])
        self.reads = list(dict.fromkeys(loads(self.nodes)))
        self.writes = [assign.target for assign in assigns]
        # Instructions for each vector of positions.
        self.cost = cost(self.nodes) + len(self.reads) + len(self.writes)
        target, value, combine, _ = assigns[0]
        self.is_copy = len(assigns) == 1 and not (combine or target.lookup)
        self.is_copy &= value.access is not None and value.access.lookup is None

    @property
    def labels(self) -> list[str]:
        found = [*(e.label for e in self.nodes), *(a.label for a in self.assigns)]
        return [label for label in dict.fromkeys(found) if label]

    @property
    def transposed_axis(self) -> int | None:
        """For a plain copy whose source is contiguous along another axis than the last: that."""
        if not self.is_copy:
            return None
        (source,), (target,) = self.reads, self.writes
        if (
            target.strides[-1] != 1
            or source.strides[-1] in (0, 1)
            or source.buffer.dtype.itemsize < 4
        ):
            return None
        axes = (i for i, stride in enumerate(source.strides) if stride == 1 and self.shape[i] >= 4)
        return next(axes, None)

    def mapped(self, shape: Shape, change: Callable[[Access], Access]) -> Loop:
        """The same assignments over `shape`, with every access changed."""
        done: dict[Expr, Expr] = {}

        def moved(expr: Expr) -> Expr:
            return rewritten(expr, lambda access: load(change(access)), done)

        assigns = []
        for target, value, combine, label in self.assigns:
            target = change(target)
            if target.lookup is not None:
                target = target._replace(lookup=moved(target.lookup))
            assigns.append(Assign(target, moved(value), combine, label))
        return Loop(shape, assigns)

    def reshaped(self, shape: Shape) -> Loop:
        if shape == self.shape:
            return self
        return self.mapped(shape, lambda access: reshaped(access, self.shape, shape))

    def flattened(self) -> Loop:
        return self.reshaped(fewest_axes(self.shape, self.reads + self.writes))

    def redirected(self, targets: dict[Buffer, Buffer]) -> Loop:
        """The same loop, writing to other buffers."""
        assigns = [a._replace(target=_redirected(a.target, targets)) for a in self.assigns]
        return Loop(self.shape, assigns)

    def axes(self) -> list[int]:
        """Those along which the work can be shared out, the best first."""
        scattered = [target for target in self.writes if target.lookup is not None]
        return [i for i in range(len(self.shape)) if all(t.strides[i] for t in scattered)]

    def reductions(self, axis: int) -> list[tuple[Access, str]]:
        """The targets that are reduced along an axis, and how."""
        across = [a for a in self.assigns if a.combine and a.reduces and not a.target.strides[axis]]
        return [(assign.target, assign.combine or "") for assign in across]

    def cycles(self, shape: Shape, machine: Machine) -> float:
        """An estimate of the time that this would take over `shape`."""
        vectors = math.ceil(shape[-1] / machine.lanes(self.assigns[0].value.dtype))
        return math.prod(shape[:-1]) * (vectors * self.cost / 2 + 2)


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
        return replace(self, out=_redirected(self.out, targets))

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


@dataclass(eq=False)
class Scan:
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

    @property
    def labels(self) -> list[str]:
        return [self.label]

    def axes(self) -> list[int]:
        return [0]

    def reductions(self, axis: int) -> list[tuple[Access, str]]:
        return []

    def cycles(self, shape: Shape, machine: Machine) -> float:
        (rows, length, last), lanes = shape, machine.lanes(self.source.buffer.dtype)
        if self.name == "cumsum":
            return 4 * rows * length * math.ceil(last / lanes)
        entering = last * (1 + math.log(length / last))  # of elements in a random order
        return rows * (4 * length / lanes + entering * (30 + last))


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


Native = Loop | Product | Scan
Kernel = Native | Foreign


def _redirected(target: Access, targets: dict[Buffer, Buffer]) -> Access:
    return target._replace(buffer=targets.get(target.buffer, target.buffer))


class Hazards:
    """Tells, of kernels taken in order, which earlier ones each has to wait for."""

    def __init__(self, failed: Buffer) -> None:
        self.failed = failed
        self.readers: dict[Buffer, set[int]] = defaultdict(set)  # since the last write
        self.writers: dict[Buffer, set[int]] = defaultdict(set)

    def read_by(self, kernel: Kernel) -> list[Buffer]:
        """To write to the caller's arrays, a kernel has to know that no check has failed."""
        buffers = [access.buffer for access in kernel.reads]
        for access in kernel.writes:
            if access.buffer.is_state:
                return [*buffers, self.failed]
        return buffers

    def before(self, kernel: Kernel) -> set[int]:
        found: set[int] = set()
        for buffer in self.read_by(kernel):
            found.update(self.writers.get(buffer, ()))
        for buffer, *_ in kernel.writes:
            if not buffer.pieces:
                found.update(self.writers.get(buffer, ()), self.readers.get(buffer, ()))
        return found

    def add(self, kernel: Kernel, position: int) -> None:
        for buffer in self.read_by(kernel):
            self.readers[buffer].add(position)
        for buffer, *_ in kernel.writes:
            if buffer.pieces:
                self.writers[buffer].add(position)
            else:
                self.writers[buffer], self.readers[buffer] = {position}, set()


def dependencies(kernels: list[Kernel], failed: Buffer) -> list[set[int]]:
    """For each kernel, the positions of those that must finish first."""
    hazards, found = Hazards(failed), []
    for position, kernel in enumerate(kernels):
        found.append(hazards.before(kernel))
        hazards.add(kernel, position)
    return found
