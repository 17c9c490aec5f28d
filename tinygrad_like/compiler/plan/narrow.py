"""Convolutions with too few output channels to fill a vector, and other ways to fill it.

A few outputs: the taps of a row join them in the lanes, and their sums are then shifted together.

    t[n, y, x, j, o] = Σ padded[n, y + i, x, c] · w[i, c, j, o]       m: n y x    k: i c    n: j o
    out[n, y, x, o]  = Σ t[n, y, x + j, j, o]

One output in each group, as in a depthwise convolution: the weight's gradient has the input's
channels in the lanes, and keeps a sum for each tap in a register while it goes over the image.
"""

from __future__ import annotations

import functools
import itertools
import math

from ...core.dtypes import Shape
from .expressions import FLOAT64, Lazy, allocate, cast
from .products import contract
from .statements import LONG_SUM, Statements

SUMS = 9  # that one loop keeps in registers
SHIFTING = 4  # multiply-adds that take as long as it does to store and add up the sum of one tap


def gains_by_shifting(out: Statements, x: Lazy, filters: Lazy, width: int) -> bool:
    """For x (N, C, H, W), filters (1, o, C, KH, KW) and a result of this width."""
    (_, o, c, height, taps), lanes = filters.shape, out.machine.lanes(x.dtype)
    plain = width * taps * c * height
    shifted = x.shape[3] * math.ceil(taps * o / lanes) * c * height + SHIFTING * width * taps
    return 1 < o <= lanes // 2 and 1.25 * shifted < plain


def shifted(
    out: Statements, x: Lazy, filters: Lazy, size: Shape, step: int, dilation: Shape
) -> Lazy:
    """x (N, C, H, W) and filters (o, C, KH, KW) -> (N, o, *size), whose rows are `step` apart."""
    (n, c, _, width), (o, _, height, taps) = x.shape, filters.shape
    rows = out.copy(filters.permute((2, 1, 3, 0)), range(4)).reshape((height, c, taps * o))
    shape = (n, size[0], width, height, c, taps * o)
    a = x.view(shape, [(0, 1), (2, step), (3, 1), (2, dilation[0]), (1, 1), None])
    sums = out.stored(contract(out, a, rows.broadcast(shape), "mmmkkn"))
    steps = [(0, 1), (1, 1), (2, 1), (3, 1)]
    terms = (sums.view((n, *size, o), steps, (0, 0, j * dilation[1], j * o)) for j in range(taps))
    total = functools.reduce(functools.partial(out.apply, "add"), terms)
    return out.copy(total, range(4)).permute((0, 3, 1, 2))


def has_sums_for_taps(out: Statements, x: Lazy, g: Lazy, size: Shape) -> bool:
    """Whether `weight_grad` is the way. No type is wider than float64, for its long sums."""
    is_wide = 2 * x.shape[1] >= out.machine.lanes(x.dtype)
    return is_wide and 1 < size[1] <= SUMS and x.dtype != FLOAT64 and min(g.shape[2:]) > 1


def weight_grad(
    out: Statements, x: Lazy, g: Lazy, size: Shape, stride: Shape, dilation: Shape
) -> Lazy:
    """x (N, C, H, W) and g (N, C or 1, OH, OW), both with their channels last -> (C, *size)."""
    (n, c, *_), lanes = x.shape, out.machine.lanes(x.dtype)
    g = g.broadcast((n, c, *g.shape[2:]))
    windows = x.windows((*g.shape, *size), stride, dilation)
    result, whole = allocate((c, *size), x.dtype, (1, 2, 0)), c - c % lanes
    result.access.buffer.pieces = True
    for first, stop in (0, whole), (whole, c):
        if stop > first:
            key = slice(None), slice(first, stop)
            sums = _sums(out, windows.slice(key), g.slice(key), min(lanes, stop - first))
            out.assign(result.slice(key[1:]), sums)
    return result


def _sums(out: Statements, windows: Lazy, g: Lazy, lanes: int) -> Lazy:
    """windows (N, C, OH, OW, KH, KW) and g (N, C, OH, OW) -> (C, KH, KW), `lanes` at a time."""
    n, c, down, across, height, width = windows.shape
    together = height if height * width <= SUMS else 1  # rows of taps
    is_long = n * down * across > LONG_SUM
    sums = allocate((c, height, width), FLOAT64 if is_long else g.dtype, (1, 2, 0))
    shape = (n, c // lanes, height // together, down, across, lanes)
    factor = g.view(shape, [(0, 1), (1, lanes), None, (2, 1), (3, 1), (1, 1)])
    steps = [(0, 1), (1, lanes), (4, 1), (2, 1), (3, 1), (1, 1)]
    taps = list(itertools.product(range(together), range(width)))
    terms = [out.apply("term", windows.view(shape, steps, (0, 0, 0, 0, *x)), factor) for x in taps]
    places = [None, (0, lanes), (1, 1), None, None, (0, 1)]
    targets = [sums.view(shape, places, (0, *tap)) for tap in taps]
    out.assign_together(targets, terms, range(6), combine="add")
    return Lazy(sums.shape, cast(sums.expr, g.dtype))
