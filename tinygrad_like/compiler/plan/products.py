"""Sums of products, as `Product` kernels.

The kernel reads `a` a number at a time, so any strides will do. It reads `b` a vector at a time
along n. A `b` that is laid out otherwise, or whose rows are far apart, is first packed into panels
as wide as the kernel's tile:

    b[k, n]     ->     packed[n // 16, k, n % 16]
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Shape
from .dots import dot_cycles, dots
from .expressions import FLOAT64, Access, Lazy, allocate, cast
from .kernels import Product
from .statements import LONG_SUM, Statements
from .tiles import best_panel, block_depth, product_cycles

PACKING = 0.4  # cycles to move one element into a panel
SWAPPING = 20000  # cycles that exchanging the operands has to save
DOTTING = 2000  # cycles that dot products have to save, as each shape has code of its own
COLD_DOTS = 10  # rows beyond which a tile is quicker, as it streams a cold weight more evenly
FORMULA_ROWS, FORMULA_COST = 4, 8  # at most, for dot products with a formula; in instructions
NEAR = 12  # panels between rows of b up to which reading it in place is quicker than packing it
REUSED = 48  # rows of a, with which b comes from the cache most of the times that it is read


class _Axis(NamedTuple):
    role: str
    size: int
    a: int  # the strides
    b: int
    out: int


def matmul(out: Statements, a: Lazy, b: Lazy, uses_of_b: int, is_cold: bool = False) -> Lazy:
    """(..., m, k) @ (..., k, n). A cold b is a weight that nothing else reads, as in inference."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n, rank = a.shape[-2:], b.shape[-1], len(batch)
    is_thin = math.prod(batch) == 1 and k > 1 and not (is_cold and min(m, n) > COLD_DOTS)
    if is_thin and _is_quicker_as_dots(out, a, b, uses_of_b):
        return dots(out, a.reshape((m, k)), b.reshape((k, n))).reshape((*batch, m, n))
    swap = min(m, k, n) > 1 and _is_quicker_swapped(out, a, b, uses_of_b, is_cold)
    if swap:
        a, b, m, n = _t(b), _t(a), n, m
    a = a.slice((*[slice(None)] * len(a.shape), None)).broadcast((*batch, m, k, n))
    b = b.slice((*[slice(None)] * (len(b.shape) - 2), None)).broadcast((*batch, m, k, n))
    result = contract(out, a, b, "b" * rank + "mkn", 1 if swap else uses_of_b)
    return _t(result) if swap else result


def _t(x: Lazy) -> Lazy:
    rank = len(x.shape)
    return x.permute((*range(rank - 2), rank - 1, rank - 2))


def _is_quicker_as_dots(out: Statements, a: Lazy, b: Lazy, uses_of_b: int) -> bool:
    a, b = a.reshape(a.shape[-2:]), b.reshape(b.shape[-2:])
    tiled = min(_cycles(out, a, b, uses_of_b), _cycles(out, _t(b), _t(a), 1) + SWAPPING)
    return dot_cycles(a, b, out.machine) + DOTTING < tiled


def reads_formula(out: Statements, a: Lazy, b: Lazy, uses_of_b: int) -> bool:
    """Whether dot products should work out each element of a large b, which spares it a pass.

    That is a weight which is clipped, masked or cast just before a few rows meet it.
    """
    if b.is_stored or len(a.shape) != 2 or len(b.shape) != 2 or a.shape[0] > FORMULA_ROWS:
        return False
    reads, is_large = b.expr.reads, b.size * b.dtype.itemsize > out.machine.cache / 4
    if not (is_large and reads) or b.cost > FORMULA_COST or any(x.is_indexed for x in reads):
        return False
    if any(x.strides[0] not in (0, 1) for x in reads) or (a.is_stored and a.access.strides[1] != 1):
        return False
    widest = max(reads, key=lambda x: x.span(b.shape))
    return _is_quicker_as_dots(out, allocate(a.shape, a.dtype), Lazy.of(b.shape, widest), uses_of_b)


def _is_quicker_swapped(out: Statements, a: Lazy, b: Lazy, uses_of_b: int, is_cold: bool) -> bool:
    """bᵀ @ aᵀ spares a large transposed b from being packed, but gives a transposed result."""
    penalty: float = SWAPPING + a.shape[-2] * b.shape[-1]
    if is_cold and b.access.strides[-1] != 1:  # no gradient will mind the layout, and b is far
        penalty = penalty / 2 - b.shape[-2] * b.shape[-1] * PACKING
    if b.access.strides[-1] == 1 and _is_vast(out, a, b):
        penalty -= b.shape[-2] * b.shape[-1] * PACKING
    return _cycles(out, _t(b), _t(a), 1) + penalty < _cycles(out, a, b, uses_of_b)


def _is_vast(out: Statements, a: Lazy, b: Lazy) -> bool:
    """Whether b outgrows the cache, a and the result, as the scores of a long attention do.

    Its rows are then far apart, so it would be packed for a few rows of a.
    """
    (m, k), n = a.shape[-2:], b.shape[-1]
    return min(k, n) >= 8 * m and k * n * b.dtype.itemsize > out.machine.cache / 2


def _cycles(out: Statements, a: Lazy, b: Lazy, uses_of_b: int) -> float:
    """An estimate for one matrix of a batch."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    vectors = math.ceil(n / out.machine.lanes(a.dtype))
    panel = best_panel(m, vectors, out.machine)
    packing = 0 if b.access.strides[-1] == 1 else n * PACKING / uses_of_b
    return k * (product_cycles(m, vectors, panel, out.machine) + packing)


def contract(
    out: Statements, a: Lazy, b: Lazy, roles: str, uses_of_b: int = 1, in_place: bool = False
) -> Lazy:
    """Σ a·b over the k axes. Both have one shape, with a letter of `roles` for each axis.

    The last axis is the one n. They are stored, unless the product is too thin for a tile.
    `in_place` says that b is laid out to be read as it is, however far apart its rows are.
    """
    summed = tuple(axis for axis, role in enumerate(roles) if role == "k")
    shape = tuple(size for axis, size in enumerate(a.shape) if axis not in summed)
    sizes = {role: _size(a.shape, roles, role) for role in "mkn"}
    if min(sizes.values()) == 1:
        return out.reduce("add", out.apply("term", a, b), summed).reshape(shape)
    result = allocate(shape, a.dtype)
    axes = _axes(a, b, result, roles)
    lanes = out.machine.lanes(a.dtype)
    rows = [axis.size for axis in _joined(axes, "m")][-1]
    panel = lanes * best_panel(rows, math.ceil(sizes["n"] / lanes), out.machine)
    source, panel_stride = b.access, panel
    is_reused = uses_of_b * math.prod(axis.size for axis in axes if axis.role == "m") >= REUSED
    is_far = is_reused and abs(axes[-2].b) > NEAR * panel
    if not in_place and (is_far or axes[-1].b != 1):
        own = uses_of_b == 1 and _own_panel(out, a, b, panel)
        source, panel_stride = _packed(out, source, axes, panel := own or panel)
        axes = [axis._replace(b=stride) for axis, stride in zip(axes, source.strides, strict=True)]
        if own:
            n = axes.pop()
            axes += _Axis("b", n.size // panel, 0, panel_stride, panel), n._replace(size=panel)
    axes = [axis for role in "bmkn" for axis in _joined(axes, role)]
    depth = block_depth(0 if in_place or is_reused else axes[-2].b * a.dtype.itemsize)
    if sizes["k"] > LONG_SUM * depth:
        result = allocate(shape, FLOAT64)  # the blocks' totals make a long sum themselves
    letters, extents, *strides = zip(*axes, strict=True)
    operands = zip((a.access, source, result.access), strides, strict=True)
    first, second, target = (access._replace(strides=each) for access, each in operands)
    blocks = panel, panel_stride, depth
    out.kernels.append(
        Product(extents, "".join(letters), first, second, target, *blocks, out.label)
    )
    return Lazy(shape, cast(result.expr, a.dtype))


def _size(shape: Shape, roles: str, wanted: str) -> int:
    return math.prod(size for size, role in zip(shape, roles, strict=True) if role == wanted)


def _axes(a: Lazy, b: Lazy, result: Lazy, roles: str) -> list[_Axis]:
    """The axes that are longer than 1, by role, with k in the order in which `a` has it."""
    targets, axes = iter(result.access.strides), []
    for role, size, along_a, along_b in zip(roles, a.shape, a.access.strides, b.access.strides):  # noqa: B905
        target = 0 if role == "k" else next(targets)
        if size > 1:
            axes.append(
                _Axis("m" if role == "b" and not along_b else role, size, along_a, along_b, target)
            )
    return sorted(axes, key=lambda x: ("bmkn".index(x.role), -abs(x.a) if x.role == "k" else 0))


def _joined(axes: list[_Axis], role: str) -> list[_Axis]:
    """Those of one role, with neighbours made one where all three strides allow it."""
    joined: list[_Axis] = []
    for axis in (axis for axis in axes if axis.role == role):
        if joined and joined[-1][2:] == tuple(stride * axis.size for stride in axis[2:]):
            axis = axis._replace(size=axis.size * joined.pop().size)
        joined.append(axis)
    return joined


def _own_panel(out: Statements, a: Lazy, b: Lazy, widest: int) -> int:
    """The width of panels that are each a product of their own, or 0 if they are to be one.

    Where b is by far the larger, a part then packs just what it uses next, and in its own cache.
    """
    of_a, of_b = (min(x.access.span(x.shape), x.access.buffer.size) for x in (a, b))
    if of_b <= 2 * of_a or of_b * b.dtype.itemsize < out.machine.cache / 4:
        return 0
    n, lanes = b.shape[-1], out.machine.lanes(b.dtype)
    return next((x for x in range(widest, lanes, -lanes) if n % x == 0 and n >= 4 * x), 0)


def _packed(out: Statements, b: Access, axes: list[_Axis], panel: int) -> tuple[Access, int]:
    """A copy of b in panels, with a stride for each of `axes`, and the distance between panels."""
    own = [axis for axis in axes if axis.role != "m"]
    shape, strides = tuple(axis.size for axis in own), tuple(axis.b for axis in own)
    key = b._replace(strides=strides), shape, panel
    batch = sum(axis.role == "b" for axis in own)
    if key not in out.copies:
        out.copies[key] = _pack(out, Lazy.of(shape, key[0]), batch, panel)
    packed: Access = out.copies[key].access
    moving = iter(packed.strides[:batch] + packed.strides[batch + 1 :])
    spread = tuple(0 if axis.role == "m" else next(moving) for axis in axes)
    return packed._replace(strides=spread), packed.strides[batch]


def _pack(out: Statements, source: Lazy, batch: int, panel: int) -> Lazy:
    """(*batch, *k, n) -> (*batch, panels, *k, panel)."""
    *lead, n = source.shape
    full, rest = divmod(n, panel)
    packed = allocate((*lead[:batch], full + bool(rest), *lead[batch:], panel), source.dtype)
    packed.access.buffer.pieces = True
    steps = [(axis, 1) for axis in range(len(lead) + 1)]
    steps.insert(batch, (len(lead), panel))
    for first, count, width in itertools.compress(
        [(0, full, panel), (full, 1, rest)], [full, rest]
    ):
        shape = (*lead[:batch], count, *lead[batch:], width)
        corner = (*[0] * batch, first)
        target = packed.view(shape, [(axis, 1) for axis in range(len(shape))], corner)
        piece = source.view(shape, steps, (*[0] * len(lead), first * panel))
        by_rows = source.access.strides[-1] == 1  # then it can join the stage that makes the rows
        out.assign(target, piece, order=piece.order() if by_rows else None)
    return packed
