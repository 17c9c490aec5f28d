"""Convolution and its two gradients, as products over the windows of padded images.

No window is copied: windows are only strides. Images are stored with their channels last, so
output channels fill the vector lanes, and a row of a window is one run of memory:

    out[n, y, x, o] = Σ padded[n, y + i, x + j, c] · w[i, j, c, o]      m: n y x    k: i j c
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from ...core.dtypes import Shape
from . import narrow, winograd
from .expressions import Lazy, allocate
from .placing import CHANNELS_LAST, padded_image, unwindows
from .products import contract
from .statements import Statements, filled

FEW_TAPS = 9  # terms of a sum so short that a product would spend most of its time between tiles
MOST_PASSES = 64  # over windows that overlap; each is a kernel, and an image's worth of memory


def conv(
    out: Statements,
    x: Lazy,
    w: Lazy,
    *,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Lazy:
    """x (N, C, H, W) and w (O, C / groups, KH, KW) -> (N, O, OH, OW)."""
    if _is_plain(w.shape[2:], stride, dilation, groups):
        size = [length + 2 * each - 2 for length, each in zip(x.shape[2:], padding, strict=True)]
        if winograd.tile_side(out, (x.shape[0], w.shape[0], *size), x.shape[1], x.dtype, 2):
            return winograd.correlate(out, x, out.stored(w), padding)
    padded = padded_image(out, x, [(each, each) for each in padding])
    filters = out.stored(w).reshape((groups, w.shape[0] // groups, *w.shape[1:]))
    return _correlate(out, padded, filters, stride, dilation)


def conv_weight_grad(
    out: Statements,
    x: Lazy,
    g: Lazy,
    *,
    size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Lazy:
    """The axes of the product are (group, i, j, c, n, y, x, o)."""
    if _is_plain(size, stride, dilation, groups):
        swapped = (g.shape[0], x.shape[1], *g.shape[2:])  # the channels of x fill the lanes
        if side := winograd.tile_side(out, swapped, g.shape[1], x.dtype, 2, 4):
            return winograd.weight_grad(out, x, g, padding, side)
    padded, g = (
        padded_image(out, x, [(each, each) for each in padding]),
        padded_image(out, g, [(0, 0)] * 2),
    )
    c, o = x.shape[1] // groups, g.shape[1] // groups
    if o == 1 and 1 in (c, groups) and narrow.has_sums_for_taps(out, padded, g, size):
        sums = narrow.weight_grad(out, padded, g, size, stride, dilation)
        return out.copy(sums, range(3)).reshape((groups, c, *size))
    shape = (groups, *size, c, g.shape[0], *g.shape[2:], o)
    within, between = list(enumerate(dilation, 2)), list(enumerate(stride, 2))
    a = padded.view(shape, [(1, c), *within, (1, 1), (0, 1), *between, None])
    b = g.view(shape, [(1, o), None, None, None, (0, 1), (2, 1), (3, 1), (1, 1)])
    result = contract(out, a, b, "bmmmkkkn").permute((0, 4, 3, 1, 2))
    return out.copy(result, range(5)).reshape((g.shape[1], c, *size))  # in the weight's layout


def _is_plain(size: Shape, stride: Shape, dilation: Shape, groups: int) -> bool:
    """Whether `winograd` can compute it."""
    return (*size, *stride, *dilation, groups) == (3, 3, 1, 1, 1, 1, 1)


class _Phase(NamedTuple):
    """Along one axis: the places of x that one set of taps reaches, and the g that they read."""

    places: slice
    taps: range  # falling, so that the elements of g rise
    first: int  # the elements of g that are read, which may lie outside it
    stop: int


def conv_input_grad(
    out: Statements,
    g: Lazy,
    w: Lazy,
    *,
    size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Lazy:
    """A convolution of g with the filters reversed: one for each place within a stride."""
    if _is_plain(w.shape[2:], stride, dilation, groups) and max(padding) <= 2:
        result, rest = (g.shape[0], w.shape[1], *size), tuple(2 - each for each in padding)
        if winograd.tile_side(out, result, g.shape[1], g.dtype, 2):
            return winograd.correlate(out, g, out.stored(w).permute((1, 0, 2, 3)), rest, True)
    axes = [
        _phases(*axis) for axis in zip(size, w.shape[2:], stride, padding, dilation, strict=True)
    ]
    if _is_mostly_zeros(axes, g.shape[2:], w.shape[2:]):  # as when a filter spans its image
        return _added_up(out, _windows_of(out, g, w, groups), size, stride, padding, dilation)
    borders = [
        (max([0, *(-p.first for p in phases)]), max([0, *(p.stop - length for p in phases)]))
        for phases, length in zip(axes, g.shape[2:], strict=True)
    ]
    padded, every = padded_image(out, g, borders), slice(None)
    filters = out.stored(w).reshape((groups, w.shape[0] // groups, *w.shape[1:]))
    filters = filters.permute((0, 2, 1, 3, 4))
    if any(map(any, borders)):  # their zeros are no terms of the sum, and 0·∞ would make a NaN
        out.check(out.apply("ne", out.apply("mul", filters, 0), 0))
    spacing = tuple(d // math.gcd(s, d) for s, d in zip(stride, dilation, strict=True))
    parts = []
    for phases in itertools.product(*axes):
        read = [slice(p.first + b, p.stop + b) for p, (b, _) in zip(phases, borders, strict=True)]
        steps = [(0, 1), (1, 1), (2, 1), *[(i, p.taps.step) for i, p in enumerate(phases, 3)]]
        shape = (*filters.shape[:3], *[len(p.taps) for p in phases])
        taps = filters.view(shape, steps, (0, 0, 0, *[p.taps.start for p in phases]))
        part = _correlate(out, padded.slice((every, every, *read)), taps, (1, 1), spacing)
        parts.append(((every, every, *[p.places for p in phases]), part))
    if tuple(stride) == (1, 1):
        return parts[0][1]
    whole = allocate((g.shape[0], w.shape[1] * groups, *size), g.dtype, CHANNELS_LAST)
    if sum(part.size for _, part in parts) < whole.size:
        out.assign(whole, filled((), 0, g.dtype))
    for key, part in parts:
        out.assign(whole.slice(key), part)
    return whole


def _is_mostly_zeros(axes: list[list[_Phase]], counts: Shape, taps: Shape) -> bool:
    """Whether the phases would mostly read the border of g, and few passes can add up windows."""
    terms = [sum(len(range(x.places.stop)[x.places]) * len(x.taps) for x in each) for each in axes]
    passes = math.prod(map(min, counts, taps))
    waste = math.prod(terms) / math.prod(counts + taps)
    return waste > max(2, passes / 8) and passes <= MOST_PASSES


def _windows_of(out: Statements, g: Lazy, w: Lazy, groups: int) -> Lazy:
    """What each element of g adds to x: (N, groups, C / groups, OH, OW, KH, KW).

    The axes of the product are (n, y, x, group, o, ijc).
    """
    (n, outputs, *counts), (_, c, *taps) = g.shape, w.shape
    filters = out.copy(w, CHANNELS_LAST).permute(CHANNELS_LAST)
    filters = filters.reshape((groups, o := outputs // groups, w.size // outputs))
    shape, steps = (n, *counts, *filters.shape), [(0, 1), (2, 1), (3, 1), (1, o), (1, 1), None]
    a = padded_image(out, g, [(0, 0)] * 2).view(shape, steps)
    columns = out.stored(contract(out, a, filters.broadcast(shape), "mmmbkn"))
    return out.reshape(columns, (n, *counts, groups, *taps, c)).permute((0, 3, 6, 1, 2, 4, 5))


def _added_up(
    out: Statements, windows: Lazy, size: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Lazy:
    """(N, C, H, W), from `_windows_of`."""
    (n, groups, c), axes = windows.shape[:3], list(zip(size, padding, strict=True))
    padded = (n, groups, c, *[length + 2 * border for length, border in axes])
    inside = (*[slice(None)] * 3, *[slice(border, border + length) for length, border in axes])
    whole = unwindows(out, windows, padded, stride, dilation)
    return out.reshape(whole.slice(inside), (n, groups * c, *size))


def _phases(length: int, kernel: int, stride: int, padding: int, dilation: int) -> list[_Phase]:
    """x[p] reads g[(p + padding - i·dilation) / stride] for each tap i that makes it whole."""
    phases, step = [], stride // math.gcd(stride, dilation)
    for place in range(min(stride, length)):
        taps = [i for i in range(kernel) if (place + padding - i * dilation) % stride == 0]
        if taps:
            first, last = ((place + padding - i * dilation) // stride for i in (taps[-1], taps[0]))
            stop = last + len(range(place, length, stride))
            phases.append(
                _Phase(slice(place, length, stride), range(taps[-1], -1, -step), first, stop)
            )
    return phases


def _correlate(out: Statements, x: Lazy, filters: Lazy, stride: Shape, dilation: Shape) -> Lazy:
    """x (N, C, H, W) and filters (groups, o, c, KH, KW).

    The axes of the product are (n, y, x, group, i, j, c, o).
    """
    groups, o, c, *size = filters.shape
    axes = zip(x.shape[2:], size, stride, dilation, strict=True)
    counts = [(length - d * (k - 1) - 1) // s + 1 for length, k, s, d in axes]
    if groups == stride[1] == 1 and narrow.gains_by_shifting(out, x, filters, counts[1]):
        return narrow.shifted(out, x, filters.slice((0,)), tuple(counts), stride[0], dilation)
    is_shallow = c * math.prod(size) <= FEW_TAPS and groups == 1 and o >= out.machine.lanes(x.dtype)
    if o == 1 or is_shallow:  # a loop, and no product, will read these along the channels
        filters = out.copy(filters, (3, 4, 2, 0, 1))
    shape = (x.shape[0], *counts, groups, *size, c, o)
    between, within = list(enumerate(stride, 2)), list(enumerate(dilation, 2))
    a = x.view(shape, [(0, 1), *between, (1, c), *within, (1, 1), None])
    b = filters.view(shape, [None, None, None, (0, 1), (3, 1), (4, 1), (2, 1), (1, 1)])
    if is_shallow:  # as one formula, whose filters stay in registers
        result = out.copy(out.unrolled("add", out.apply("term", a, b), (4, 5, 6)), range(8))
    else:
        result = contract(out, a, b, "mmmbkkkn")
    return out.reshape(result, (x.shape[0], *counts, groups * o)).permute((0, 3, 1, 2))
