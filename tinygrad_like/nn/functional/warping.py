"""Reading an image or a volume at any points. Coordinates are (x, y) or (x, y, z), from -1 to 1."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.dtypes import working_type
from ...core.primitives.index import take
from ...core.tensor import Tensor, apply, wrap
from ...ops._calls import operation
from ...ops._promotion import converted
from ._checks import check_floats
from .activation import hardtanh
from .resampling import cubic_far, cubic_near


class _Tap(NamedTuple):
    """One of the pixels that each point reads along an axis."""

    place: Tensor
    inside: Tensor
    weight: Tensor


@operation
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """(N, C, H, W) at the points of a grid (N, H′, W′, 2) gives (N, C, H′, W′); so for volumes.

    `mode` is "bilinear", "nearest" or, for images, "bicubic". Outside lie "zeros", the "border"
    or a "reflection". ±1 are the outer edges, or with `align_corners` the outer pixels' centres.
    """
    _check(input, grid, mode, padding_mode)
    (batch, channels, *size), ndim = input._shape, input.ndim
    grid = converted(grid, working_type(grid._dtype))  # a half cannot count 4096 pixels
    axes = [
        _taps(grid[..., -1 - n], length, mode, padding_mode, bool(align_corners))
        for n, length in enumerate(size)
    ]
    rows = input.movedim(1, -1).reshape(batch * math.prod(size), channels)
    items, terms = wrap(np.arange(batch).reshape(-1, *[1] * (ndim - 2))), []
    for corner in itertools.product(*axes):
        index = items
        for tap, length in zip(corner, size, strict=True):
            index = index * length + tap.place
        values = apply(take, rows, index, axis=0)
        if padding_mode == "zeros":
            inside = functools.reduce(operator.and_, [tap.inside for tap in corner])
            values = values.where(inside.unsqueeze(-1), 0)
        weight = functools.reduce(operator.mul, [tap.weight for tap in corner])
        terms.append(values * weight.unsqueeze(-1))
    return sum(terms[1:], terms[0]).movedim(-1, 1).clone().type_as(input)


def _check(x: Tensor, grid: Tensor, mode: str, padding_mode: str) -> None:
    check_floats("grid_sample", x, grid)
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(
            f"grid_sample: got mode {mode!r}, needs 'bilinear', 'nearest' or 'bicubic'"
        )
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: got padding_mode {padding_mode!r}, "
            "needs 'zeros', 'border' or 'reflection'"
        )
    fits = grid.ndim == x.ndim in (4, 5) and (len(grid), grid._shape[-1]) == (len(x), x.ndim - 2)
    if not fits or 0 in x._shape[2:]:
        raise RuntimeError(
            f"grid_sample: got input {x._shape} and grid {grid._shape}; needs (N, C, H, W) and "
            "(N, H′, W′, 2), or (N, C, D, H, W) and (N, D′, H′, W′, 3)"
        )
    if mode == "bicubic" and x.ndim == 5:
        raise RuntimeError(f"grid_sample: mode 'bicubic' needs images, got shape {x._shape}")


def _taps(x: Tensor, length: int, mode: str, padding: str, align_corners: bool) -> list[_Tap]:
    def padded(x: Tensor) -> Tensor:
        if padding == "reflection" and length > 1:
            x = _reflected(x, 0, length - 1) if align_corners else _reflected(x, -0.5, length)
        return x if padding == "zeros" else hardtanh(x, 0, length - 1)

    def tap(place: Tensor, weight: Tensor) -> _Tap:
        inside = (place >= 0) & (place < length)  # never where it is NaN
        return _Tap(place.where(inside, 0).long().clamp(max=length - 1), inside, weight)

    x = (x + 1) * ((length - 1) / 2) if align_corners else (x + 1) * (length / 2) - 0.5
    x = x if mode == "bicubic" else padded(x)
    if mode == "nearest":  # the weight is 1, with a gradient of 0
        return [tap(x.detach().round(), x.sign() * 0 + 1)]
    low = x.detach().floor()
    t = x - low
    if mode == "bilinear":
        return [tap(low, 1 - t), tap(low + 1, t)]
    weights = cubic_far(t + 1), cubic_near(t), cubic_near(1 - t), cubic_far(2 - t)
    return [tap(padded(low + n), weight) for n, weight in enumerate(weights, -1)]


def _reflected(x: Tensor, low: float, span: float) -> Tensor:
    """x folded into [low, low + span], between two mirrors."""
    turn = (x - low) % (2 * span)
    return turn.where(turn < span, 2 * span - turn) + low


@operation
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that maps each pixel p of a result of `size` to theta·(p, 1).

    theta (N, 2, 3) and (N, C, H, W) give (N, H, W, 2); a volume takes a theta (N, 3, 4).
    """
    check_floats("affine_grid", theta)
    size, dims = tuple(map(operator.index, size)), len(size) - 2
    if dims not in (2, 3) or min(size) < 1 or theta._shape != (size[0], dims, dims + 1):
        raise ValueError(
            f"affine_grid: got theta {theta._shape} and size {size}; needs (N, 2, 3) and "
            "(N, C, H, W), or (N, 3, 4) and (N, C, D, H, W)"
        )
    ends = [1 if align_corners and n > 1 else 1 - 1 / n for n in size[2:]]
    lines = [np.linspace(-end, end, n) for end, n in zip(ends, size[2:], strict=True)]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size[2:])], -1)
    flat = wrap(points.reshape(-1, dims + 1).astype(theta.dtype.numpy))
    return (flat @ theta.mT).reshape(size[0], *size[2:], dims)
