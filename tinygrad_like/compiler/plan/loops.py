"""The commonest kind of kernel: assignments at every position of a shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...core.dtypes import Shape
from ..machine import Machine
from .expressions import Access, Buffer, Expr, flattened, linked, part_of, reshaped, restrided
from .formulas import Formula, chained, index_reads, of_stores, storing


class Assign(NamedTuple):
    """`target = value` at each position: see `Store`."""

    target: Access
    value: Expr
    combine: str | None = None
    label: str = ""
    lookup: Expr | None = None  # if the target is indexed


class Loop:
    """There is a write for each store of the formula. At each position, all loads come first."""

    def __init__(
        self, shape: Shape, formula: Formula, reads: list[Access], writes: list[Access]
    ) -> None:
        self.shape, self.formula, self.reads, self.writes = shape, formula, reads, writes
        # Instructions for each vector of positions.
        self.cost = formula.cost + len(reads) + len(writes)
        self.is_copy = formula.is_copy

    @classmethod
    def of(cls, shape: Shape, assigns: list[Assign]) -> Loop:
        reads: list[Access] = []
        stores = [
            (part_of(value, reads), lookup and part_of(lookup, reads), combine, label)
            for _, value, combine, label, lookup in assigns
        ]
        return cls(shape, storing(*stores), reads, [assign.target for assign in assigns])

    @property
    def labels(self) -> list[str]:
        found = [*(x.label for x in self.formula.terms), *(x.label for x in self.formula.stores)]
        return [label for label in dict.fromkeys(found) if label]

    @property
    def reduced(self) -> list[Buffer]:
        return [self.writes[i].buffer for i in self.formula.reducing]

    @property
    def indices(self) -> list[Access]:
        """The reads that say where its indexed accesses go."""
        return [self.reads[i] for i in index_reads(self.formula)]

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
        formula, reads = linked(self.formula, [*map(change, self.reads)])
        return Loop(shape, formula, reads, [*map(change, self.writes)])

    def reshaped(self, shape: Shape) -> Loop:
        if shape == self.shape:
            return self
        return self.mapped(shape, lambda access: reshaped(access, self.shape, shape))

    def flattened(self, order: Sequence[int] | None = None) -> Loop:
        """With its axes in `order`, and joined wherever all the accesses allow it."""
        if len(self.shape) == 1:
            return self
        accesses, count = self.reads + self.writes, len(self.reads)
        order = tuple(range(len(self.shape)) if order is None else order)
        if (walk := flattened(self.shape, order, *[x.strides for x in accesses])) is None:
            return self
        accesses = restrided(accesses, walk[1])
        return Loop(walk[0], self.formula, accesses[:count], accesses[count:])

    def followed_by(self, other: Loop) -> Loop:
        """The other takes what this stores from its formula. Of two stores, the later stays."""
        stored, reads = self._stored(), {x: i for i, x in enumerate(self.reads)}
        links = [stored.get(x) or reads.setdefault(x, len(reads)) for x in other.reads]
        formula = chained(self.formula, other.formula, tuple(links))
        both = Loop(self.shape, formula, list(reads), self.writes + other.writes)
        later, count = other._stored(), len(self.writes)
        if later.keys().isdisjoint(self.writes):
            return both
        return both.only([i for i, x in enumerate(both.writes) if i >= count or x not in later])

    def _stored(self) -> dict[Access, int]:
        """The targets that are simply set, each with ~i for its position i."""
        stores = self.formula.stores
        return {target: ~i for i, target in enumerate(self.writes) if not stores[i].combine}

    def only(self, kept: list[int]) -> Loop:
        """The same loop with just the writes at these positions."""
        if len(kept) == len(self.writes):
            return self
        formula, used = of_stores(self.formula, tuple(kept))
        reads, writes = [self.reads[i] for i in used], [self.writes[i] for i in kept]
        return Loop(self.shape, formula, reads, writes)

    def redirected(self, targets: dict[Buffer, Buffer]) -> Loop:
        """The same loop, writing to other buffers."""
        writes = [redirected(target, targets) for target in self.writes]
        return Loop(self.shape, self.formula, self.reads, writes)

    def axes(self) -> list[int]:
        """Those along which the work can be shared out, the best first."""
        scattered = [target for target in self.writes if target.is_indexed]
        return [i for i in range(len(self.shape)) if all(t.strides[i] for t in scattered)]

    def reductions(self, axis: int) -> list[tuple[Access, str]]:
        """The targets that are reduced along an axis, and how."""
        pairs = [(self.writes[i], self.formula.stores[i].combine) for i in self.formula.reducing]
        return [(target, how or "") for target, how in pairs if not target.strides[axis]]

    def cycles(self, shape: Shape, machine: Machine) -> float:
        """An estimate of the time that this would take over `shape`."""
        vectors = math.ceil(shape[-1] / machine.lanes(self.formula.root.dtype))
        return math.prod(shape[:-1]) * (vectors * self.cost / 2 + 2)


def redirected(target: Access, targets: dict[Buffer, Buffer]) -> Access:
    return target._replace(buffer=targets.get(target.buffer, target.buffer))
