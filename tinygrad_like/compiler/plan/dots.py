"""Products with few rows or few columns, whose operands both run along k, as dot products.

A `Product` would leave most lanes empty, or pack a whole weight to use it twice. Here the lanes
go along k, and one loop keeps a small block of sums in registers while it reads each weight once:

    for j in steps of 4:                                     y = x @ wᵀ, where x has 2 rows
        for k:  y[i, j + r] += x[i, k]·w[j + r, k]           for i < 2, r < 4
"""

from __future__ import annotations

import itertools
import math

from ..machine import Machine
from .expressions import Lazy, allocate
from .statements import LONG_SUM, Statements

FEW = 12  # rows or columns
ACROSS = 5  # cycles to add up the lanes of a sum


def dot_cycles(a: Lazy, b: Lazy, machine: Machine) -> float:
    """An estimate for stored (m, k) @ (k, n), which is infinite if `dots` cannot compute it."""
    (m, k), n = a.shape, b.shape[1]
    few, steps = min(m, n), math.ceil(k / machine.lanes(a.dtype))
    if a.access.strides[1] != 1 or b.access.strides[0] != 1 or few > FEW or steps > LONG_SUM:
        return math.inf
    block = _block(few, max(m, n), machine)
    return m * n * (steps * max(block * few, block + few, 8) / (2 * block * few) + ACROSS)


def _block(few: int, many: int, machine: Machine) -> int:
    """How many rows of the larger operand are taken at a time."""
    most = max(1, min(4, (machine.registers - 2) // (few + 1)))
    return max(count for count in range(1, most + 1) if many % count == 0)


def dots(out: Statements, a: Lazy, b: Lazy) -> Lazy:
    """(m, k) @ (k, n)."""
    result = allocate((a.shape[0], b.shape[1]), a.dtype)
    few, many, target = a, b.permute((1, 0)), result
    if few.shape[0] > many.shape[0]:
        few, many, target = many, few, result.permute((1, 0))
    block = _block(few.shape[0], many.shape[0], out.machine)
    shape = many.shape[0] // block, many.shape[1]
    rows = [few.view(shape, [None, (1, 1)], (i, 0)) for i in range(few.shape[0])]
    others = [many.view(shape, [(0, block), (1, 1)], (r, 0)) for r in range(block)]
    places = list(itertools.product(range(len(rows)), range(block)))
    targets = [target.view(shape, [(1, block), None], place) for place in places]
    terms = [out.apply("term", rows[i], others[r]) for i, r in places]
    out.assign_together(targets, terms, range(2), combine="add")
    return result
