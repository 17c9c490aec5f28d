"""3×3 convolutions of stride 1 with fewer multiplications, by Winograd's minimal filtering.

An image is cut into tiles of m×m results, each of which reads a patch d of (m + 2)² elements.
Patches and filters w are taken to the values of polynomials at a few points, where a convolution
is elementwise. So the sum over channels is one matrix product for each pair of points:

    tile = Aᵀ [Σ over channels (G w Gᵀ) ⊙ (Bᵀ d B)] A        m = 2: 16 products in place of 36
    dw   = Gᵀ [Σ over tiles    (A g Aᵀ) ⊙ (Bᵀ d B)] G        m = 4: 36 in place of 144

Only with m = 2 is a result made from its own window alone, so that a huge element leaves no
rounding error outside the windows that hold it, and a blank region stays blank. The gradient of a
weight sums over the whole image anyway, so it can take larger tiles.

An infinity would meet its own negative here. A result that is not finite fails a check.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...core.dtypes import Shape
from .expressions import Access, Buffer, DType, Lazy, allocate, from_array
from .placing import padded_image
from .products import contract
from .statements import Statements
from .tiles import TOTALS, best_panel, product_cycles

# The points, besides 0 and ∞, each with its negative. These round less than the usual 1 and 2.
POINTS = {2: (1.0,), 4: (0.75, 1.5)}
MOVING = 2.5  # cycles to make or to take apart one vector of values at a pair of points
WORTHWHILE = 120_000  # cycles that it has to save, as it takes longer to compile

Rows = list[list[float]]  # of a matrix, for 0, each positive point and ∞
Grid = list[list[Lazy]]


def tile_side(out: Statements, result: Shape, channels: int, dtype: DType, *sides: int) -> int:
    """The quickest of these sides for a result (N, O, OH, OW), or 0 if plain sums are quicker."""
    (n, o, *size), lanes = result, out.machine.lanes(dtype)
    inward, outward = math.ceil(channels / lanes), math.ceil(o / lanes)

    def multiplying(rows: int) -> float:
        panel = best_panel(rows, outward, out.machine)
        return channels * product_cycles(rows, outward, panel, out.machine)

    def cycles(side: int) -> float:
        if not side:
            return 9 * multiplying(n * math.prod(size)) - WORTHWHILE
        tiles = n * math.prod(_counts(size, side))
        moved = tiles * (inward + outward) + channels * outward
        return (side + 2) ** 2 * (multiplying(tiles) + MOVING * moved)

    return min((0, *sides), key=cycles) if min(channels, o, *size) > 3 else 0


def correlate(out: Statements, x: Lazy, w: Lazy, padding: Shape, reverse: bool = False) -> Lazy:
    """x (N, C, H, W) and w (O, C, 3, 3), whose taps may be taken in `reverse` -> (N, O, OH, OW)."""
    (n, c, *_), o, size = x.shape, w.shape[0], _result_size(x, padding)
    counts, lanes = _counts(size, 2), out.machine.lanes(x.dtype)
    tiles = n * math.prod(counts)
    width = lanes * best_panel(tiles, math.ceil(o / lanes), out.machine)
    width = o if o % width else width
    panels = o // width
    w = w.reshape((panels, width, c, 3, 3))
    # The larger operand comes last, to be made, used and dropped a part at a time.
    if o > tiles:
        patches, filters = _patches(out, x, padding, 2, True), _filters(out, w, reverse, True)
    else:
        filters, patches = _filters(out, w, reverse, False), _patches(out, x, padding, 2, True)
    order = (1, 0, 2, 3, 4) if o > tiles else (0, 2, 1, 3, 4)
    shape = (tiles, panels, 16, c, width)
    a = patches.view(shape, [(0, 1), None, (1, 1), (2, 1), None]).permute(order)
    b = filters.view(shape, [None, (0, 1), (1, 1), (2, 1), (3, 1)]).permute(order)
    sums = contract(out, a, b, "".join("mbbkn"[axis] for axis in order))
    sums = sums.permute([order.index(axis) for axis in range(3)] + [3])
    sums = sums.reshape((n, *counts, panels, 4, 4, width)).permute((4, 5, 0, 1, 2, 3, 6))
    whole = allocate((n, counts[0], 2, counts[1], 2, panels, width), x.dtype)
    results = _both_ways(functools.partial(_gather, out, _divided(2, 2)), _grid(sums))
    loops = (3, 0, 1, 2, 4) if o > tiles else range(5)
    _store(out, whole.permute((2, 4, 0, 1, 3, 5, 6)), results, loops, checked=True)
    image = whole.reshape((n, 2 * counts[0], 2 * counts[1], o)).permute((0, 3, 1, 2))
    return image.slice((slice(None), slice(None), *map(slice, size)))


def weight_grad(out: Statements, x: Lazy, g: Lazy, padding: Shape, side: int) -> Lazy:
    """x (N, C, H, W) and g (N, O, OH, OW) -> (O, C, 3, 3)."""
    c, o, points = x.shape[1], g.shape[1], side + 2
    # If the result is small, each part of the tiles can have one of its own.
    tiles_first = points**2 * c * o * x.dtype.itemsize <= TOTALS * out.machine.cache
    g = padded_image(out, g, [(0, -length % side) for length in g.shape[2:]])
    patches = _patches(out, x, padding, side, tiles_first)
    spread = _at_points(out, _powers(side, side), _tiled(out, g, side, side), tiles_first)
    shape = (o, points**2, patches.shape[0], c)
    a = spread.view(shape, [(2, 1), (1, 1), (0, 1), None])
    b = patches.view(shape, [None, (1, 1), (0, 1), (2, 1)])
    if (
        c > 4 * shape[2]
    ):  # the result is by far the largest, so it is made and used some rows at a time
        sums = contract(out, a, b, "mbkn", in_place=True).permute((1, 0, 2))
    else:
        sums = contract(
            out, a.permute((1, 0, 2, 3)), b.permute((1, 0, 2, 3)), "bmkn", in_place=True
        )
    taps = allocate((o, 3, 3, c), x.dtype)
    results = _both_ways(
        functools.partial(_gather, out, _divided(side, 3)),
        _grid(sums.reshape((points, points, o, c))),
    )
    _store(out, taps.permute((1, 2, 0, 3)), results, range(2), checked=True)
    return out.copy(taps.permute((0, 3, 1, 2)), range(4))


def _result_size(x: Lazy, padding: Shape) -> Shape:
    return tuple(length + 2 * each - 2 for length, each in zip(x.shape[2:], padding, strict=True))


def _counts(size: Sequence[int], side: int) -> Shape:
    return tuple(math.ceil(length / side) for length in size)


def _patches(out: Statements, x: Lazy, padding: Shape, side: int, tiles_first: bool) -> Lazy:
    """Bᵀ d B, as (tiles, points², C)."""
    sizes = list(zip(padding, _result_size(x, padding), strict=True))
    if any(padding):  # with room for the largest tiles, one copy serves all that read it
        padded_image(out, x, [(each, each + -length % max(POINTS)) for each, length in sizes])
    padded = padded_image(out, x, [(each, each + -length % side) for each, length in sizes])
    return _at_points(out, _for_patches(side), _tiled(out, padded, side + 2, side), tiles_first)


def _tiled(out: Statements, x: Lazy, length: int, side: int) -> Lazy:
    """Squares that start `side` apart in x (N, C, H, W), as (length, length, N, down, across, C).

    If one image is too much for the cache, N and down are one axis, so that any rows can be a part.
    """
    n, c, *size = x.shape
    down, across = ((each - length) // side + 1 for each in size)
    steps = [(2, 1), (3, 1), (0, 1), (2, side), (3, side), (1, 1)]
    squares = x.view((length, length, n, down, across, c), steps)
    if n == 1 or 8 * x.size // n * x.dtype.itemsize <= out.machine.cache:
        return squares
    i, j, image, row, *inner = squares.access.strides
    starts = from_array(np.add.outer(np.arange(n) * image, np.arange(down) * row).reshape(-1))
    shape = (length, length, 1, n * down, across, c)
    lookup = starts.view(shape, [None, None, None, (0, 1), None, None])
    return Lazy.indexed(squares.access._replace(strides=(i, j, 0, 0, *inner)), lookup)


def _at_points(out: Statements, rows: Rows, squares: Lazy, tiles_first: bool) -> Lazy:
    """Each of the `_tiled` squares times a matrix on both sides, as (tiles, points², C)."""
    values = _both_ways(functools.partial(_spread, out, rows), _grid(squares))
    points, (*counts, c) = len(values), squares.shape[2:]
    tiles = math.prod(counts)
    if tiles_first:
        whole = _spaced((tiles,), (points**2, c), squares.dtype)
    else:
        whole = _spaced((points**2, tiles), (c,), squares.dtype).permute((1, 0, 2))
    places = whole.reshape((*counts, points, points, c)).permute((3, 4, 0, 1, 2, 5))
    _store(out, places, values, range(4))
    return whole


def _filters(out: Statements, w: Lazy, reverse: bool, is_large: bool) -> Lazy:
    """w (panels, width, C, 3, 3) -> G w Gᵀ, as (panels, 16, C, width).

    The taps of a large w are transposed as they are loaded, which takes code for each C.
    """
    panels, width, c, *_ = w.shape
    lanes = out.machine.lanes(w.dtype)
    is_wide = out.machine.vector_bytes >= 32 and width % lanes == 0
    if not (is_large and is_wide and w.access.strides[3:] == (3, 1)):
        w, lanes = out.copy(w, (0, 2, 3, 4, 1)), width
    taps = _grid(w.reshape((panels, width // lanes, lanes, c, 3, 3)).permute((4, 5, 0, 1, 3, 2)))
    taps = [row[::-1] for row in taps[::-1]] if reverse else taps
    whole = _spaced((panels, 16), (c, width), w.dtype)
    values = _both_ways(functools.partial(_spread, out, _powers(2, 3)), taps)
    places = whole.reshape((panels, 4, 4, c, width // lanes, lanes))
    # Stores are slow unless they fill one cache line after the other.
    order = range(4) if out.machine.vector_bytes == 64 else (0, 2, 1, 3)
    _store(out, places.permute((1, 2, 0, 4, 3, 5)), values, order)
    return whole


def _spaced(outer: Shape, inner: Shape, dtype: DType) -> Lazy:
    """Blocks an odd number of cache lines apart, which therefore do not evict each other."""
    line = 64 // dtype.itemsize
    step = (math.ceil(math.prod(inner) / line) | 1) * line
    first, last = (allocate(shape, dtype).access.strides for shape in (outer, inner))
    strides = (*[step * stride for stride in first], *last)
    return Lazy.of(outer + inner, Access(Buffer(step * math.prod(outer), dtype), 0, strides))


def _grid(x: Lazy) -> Grid:
    """The array at each place along the first two axes."""
    return [[x.slice((i, j)) for j in range(x.shape[1])] for i in range(x.shape[0])]


def _store(
    out: Statements, target: Lazy, values: Grid, order: Sequence[int], checked: bool = False
) -> None:
    places, flat = ([x for row in grid for x in row] for grid in (_grid(target), values))
    fails = None
    if checked:
        total = functools.reduce(functools.partial(out.apply, "add"), flat)
        fails = out.apply("ne", out.apply("sub", total, total), 0)
    out.assign_together(places, flat, order, fails)


# The matrices. The row of a point's negative is the point's own, with its odd columns negated.


def _powers(side: int, count: int) -> Rows:
    """A or G, but for a factor in each row: it evaluates a polynomial of `count` coefficients."""
    finite = [[point**i for i in range(count)] for point in (0.0, *POINTS[side])]
    return [*finite, [0.0] * (count - 1) + [1.0]]


def _for_patches(side: int) -> Rows:
    """Bᵀ: for each point, the coefficients of the polynomial that is 0 at the other finite ones."""
    roots = [0.0, *POINTS[side], *[-point for point in POINTS[side]]]
    others = [[x for x in roots if x != point] for point in (0.0, *POINTS[side], math.inf)]
    first, *rest = [[*np.poly(each)[::-1].tolist(), 0.0][: side + 2] for each in others]
    return [[x * math.copysign(1, first[0]) for x in first], *rest]


def _divided(side: int, count: int) -> Rows:
    """The powers over what those polynomials come to at their own points.

    Whichever of A and G comes last takes these factors, as its sums multiply at no cost.
    """
    pairs = zip(_for_patches(side), (0.0, *POINTS[side]), strict=False)
    scales = [float(np.polyval(row[::-1], point)) for row, point in pairs] + [1.0]
    rows = _powers(side, count)
    return [[x / scale for x in row] for row, scale in zip(rows, scales, strict=True)]


def _both_ways(along: Callable[[Sequence[Lazy]], list[Lazy]], grid: Grid) -> Grid:
    columns = [along(column) for column in zip(*grid, strict=True)]
    return [along(row) for row in zip(*columns, strict=True)]


def _spread(out: Statements, rows: Rows, values: Sequence[Lazy]) -> list[Lazy]:
    """The matrix times the values. A point and its negative share their work."""
    results = [_weighted(out, rows[0], values)]
    for row in rows[1:-1]:
        even, odd = (_weighted(out, row[i::2], values[i::2]) for i in range(2))
        results += out.apply("add", even, odd), out.apply("sub", even, odd)
    return [*results, _weighted(out, rows[-1], values)]


def _gather(out: Statements, rows: Rows, values: Sequence[Lazy]) -> list[Lazy]:
    """The transposed matrix times the values."""
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    even, odd = (
        [values[0], *[out.apply(name, *pair) for pair in pairs], values[-1]]
        for name in ("add", "sub")
    )
    columns = enumerate(zip(*rows, strict=True))
    return [_weighted(out, column, odd if i % 2 else even) for i, column in columns]


def _weighted(out: Statements, weights: Sequence[float], values: Sequence[Lazy]) -> Lazy:
    """Σ weight·value, in one instruction for each term after the first."""
    terms = [(weight, x) for weight, x in zip(weights, values, strict=True) if weight]
    (weight, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else out.apply("mul", total, weight)
    for weight, x in others:
        if abs(weight) == 1:
            total = out.apply("add" if weight == 1 else "sub", total, x)
        else:
            total = out.apply("fma", x, weight, total)
    return total
