"""The commonest kind of kernel: assignments at every position of a shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ...core.dtypes import Shape
from ..machine import Machine
from .expressions import (
    Access,
    Buffer,
    Expr,
    cost,
    fewest_axes,
    load,
    loads,
    nodes,
    reshaped,
    rewritten,
)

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
        assigns = [a._replace(target=redirected(a.target, targets)) for a in self.assigns]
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


def redirected(target: Access, targets: dict[Buffer, Buffer]) -> Access:
    return target._replace(buffer=targets.get(target.buffer, target.buffer))
