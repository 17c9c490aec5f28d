"""Changing the resolution of (N, C, *size)."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array, uint8, working_type
from ...core.primitives.elementwise import copy, mul
from ...core.primitives.index import take
from ...core.tensor import Tensor, apply
from ...ops import bitwise_right_shift
from ...ops._calls import operation
from ._checks import Sizes, check_floats
from .adaptive import averaged

# For each mode that blends: how many axes it resizes, and how many pixels its filter spans.
_BLENDING = {
    "linear": (1, 2),
    "bilinear": (2, 2),
    "trilinear": (3, 2),
    "bicubic": (2, 4),
    "lanczos": (2, 6),
}
_PLAIN = ("nearest", "nearest-exact", "area")


@operation
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize (N, C, *old) to (N, C, *size), or to ⌊old·scale_factor⌋.

    "nearest" takes the pixel at ⌊i / scale⌋, "nearest-exact" that at ⌊(i + ½) / scale⌋, and "area"
    is adaptive average pooling. "linear", "bilinear" and "trilinear" blend the two pixels around
    (i + ½) / scale - ½ along each axis, "bicubic" four and "lanczos" six; with `align_corners` the
    end pixels coincide. `antialias` widens the filter when an image shrinks, as Pillow does.
    Images may be uint8.
    """
    _check_mode(input, mode, align_corners, antialias)
    sizes, steps = _targets(input, size, scale_factor, recompute_scale_factor)
    if mode == "area":
        return averaged(len(sizes), input, sizes)
    axes, result = list(zip(range(2, input.ndim), sizes, steps, strict=True)), input
    if mode in _PLAIN:
        for axis, new, step in axes:
            result = _nearest(result, axis, new, step, 0.0 if mode == "nearest" else 0.5)
        return result
    width, is_bytes = _BLENDING[mode][1], input.dtype is uint8
    for axis, new, step in reversed(axes) if is_bytes else axes:  # the order decides the rounding
        old = input._shape[axis]
        if new == old and (width == 2 or antialias or is_bytes):
            continue
        if align_corners:
            step = (old - 1) / (new - 1) if new > 1 else 0.0
        if antialias:
            taps = _smoothing_taps(old, new, step, width)
        else:
            taps = _taps(old, new, step, width, bool(align_corners))
        result = (_blended_bytes if is_bytes else _blended)(result, axis, *taps)
    return apply(copy, input) if result is input else result


def _check_mode(x: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if mode not in (*_PLAIN, *_BLENDING):
        modes = [*_PLAIN, *_BLENDING]
        raise NotImplementedError(f"interpolate: got mode {mode!r}, needs one of {modes}")
    dims = _BLENDING[mode][0] if mode in _BLENDING else x.ndim - 2
    if x.ndim < 3 or dims != x.ndim - 2:
        raise NotImplementedError(f"interpolate: mode {mode!r} cannot resize shape {x._shape}")
    if antialias and (mode in _PLAIN or dims != 2):
        raise ValueError("interpolate: antialias needs mode 'bilinear', 'bicubic' or 'lanczos'")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias, and no align_corners")
    if mode in _PLAIN:
        if align_corners is not None:
            raise ValueError(f"interpolate: mode {mode!r} has no use for align_corners")
    elif x.dtype is not uint8 or dims != 2:
        check_floats("interpolate", x)


def _targets(
    x: Tensor, size: Any, scale_factor: Any, recompute: bool | None
) -> tuple[list[int], list[float]]:
    """For each axis, the new size, and how many old pixels a new one spans."""
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: needs one of size and scale_factor, and not both")
    given, olds = scale_factor if size is None else size, x._shape[2:]
    wanted = list(given) if isinstance(given, Sequence) else [given] * len(olds)
    if len(wanted) != len(olds):
        raise ValueError(f"interpolate: got {given}, needs {len(olds)} for {x._shape}")
    if size is None:
        sizes = [math.floor(old * each) for old, each in zip(olds, wanted, strict=True)]
    else:
        sizes = list(map(operator.index, wanted))
    if min(*olds, *sizes) < 1:
        raise RuntimeError(f"interpolate: cannot resize from {olds} to {tuple(sizes)}")
    if size is None and not recompute:
        return sizes, [1 / float(each) for each in wanted]
    return sizes, [old / new for old, new in zip(olds, sizes, strict=True)]


def _nearest(x: Tensor, axis: int, new: int, step: float, offset: float) -> Tensor:
    before, (old, *after) = x._shape[:axis], x._shape[axis:]
    # In float32, as in PyTorch: the rounding decides which pixel a border falls to.
    scaled = (np.arange(new, dtype=np.float32) + offset) * np.float32(step)
    places = scaled.astype(np.int64).clip(max=old - 1)
    if new % old or not np.array_equal(places, np.arange(new) // (new // old)):
        return apply(take, x, places, axis=axis)
    repeated = x.unsqueeze(axis + 1).expand(
        *before, old, new // old, *after
    )  # its gradient is a sum
    return apply(copy, repeated).reshape(*before, new, *after)


def cubic_near(d: Any, a: float = -0.75) -> Any:
    """Keys's cubic filter, at a distance d up to 1."""
    return ((a + 2) * d - (a + 3)) * d * d + 1


def cubic_far(d: Any, a: float = -0.75) -> Any:
    """The same, from 1 to 2."""
    return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a


def _filter(width: int, d: Array, a: float) -> Any:
    """The weights at distances d. `a` is the cubic's slope at 1."""
    if width == 2:
        return (1 - d).clip(0)
    if width == 6:
        return np.sinc(d) * np.sinc(d / 3) * (d < 3)
    return np.where(d < 1, cubic_near(d, a), cubic_far(d, a) * (d < 2))


def _taps(old: int, new: int, step: float, width: int, align_corners: bool) -> tuple[Array, Array]:
    """The pixels (width, new) that each new one blends, and their weights."""
    centres = np.arange(new) * step if align_corners else (np.arange(new) + 0.5) * step - 0.5
    centres = centres.clip(0, old - 1) if width == 2 else centres
    places = np.floor(centres).astype(np.int64) + np.arange(width)[:, None] + 1 - width // 2
    return places.clip(0, old - 1), _filter(width, np.abs(places - centres), -0.75)


def _smoothing_taps(old: int, new: int, step: float, width: int) -> tuple[Array, Array]:
    """The same for a filter that is stretched by the step, and cut off at the image's edges."""
    centres, stretch = (np.arange(new) + 0.5) * step, max(step, 1.0)
    starts, stops = (
        (centres + reach * stretch + 0.5).astype(np.int64).clip(0, old)
        for reach in (-width / 2, width / 2)
    )
    places = starts + np.arange((stops - starts).max())[:, None]
    weights = _filter(width, np.abs(places + 0.5 - centres) / stretch, -0.5) * (places < stops)
    return np.minimum(places, stops - 1), weights / weights.sum(0)


def _blended(x: Tensor, axis: int, places: Array, weights: Array) -> Tensor:
    weights = weights.astype(working_type(x._dtype)).reshape(
        *weights.shape, *[1] * (x.ndim - axis - 1)
    )
    if len(places) != 2:
        return apply(mul, apply(take, x, places, axis=axis), weights).sum(axis, dtype=x.dtype)
    below, above = (apply(mul, apply(take, x, places[n], axis=axis), weights[n]) for n in (0, 1))
    return below + above


def _blended_bytes(x: Tensor, axis: int, places: Array, weights: Array) -> Tensor:
    """In PyTorch's fixed point: the weights have as many bits as let the largest fit an int16."""
    largest = weights[0].max()
    for n in range(1, len(places)):  # the taps on one pixel are rounded as one
        repeated = weights[n - 1] * (places[n] == places[n - 1])
        weights[n - 1] -= repeated
        weights[n] += repeated
        largest = max(largest, weights[n].max())
    bits = next((n for n in range(22) if largest * 2 ** (n + 1) + 0.5 >= 2**15), 22)
    whole = np.trunc(weights * 2**bits + np.copysign(0.5, weights))
    sums = _blended(x.int(), axis, places, whole) + 2 ** (bits - 1)
    return bitwise_right_shift(sums, bits).clamp(0, 255).byte()


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@operation
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the groups of channels of (N, C, ...): the first of each, then the second."""
    if input.ndim < 3 or groups < 1 or input._shape[1] % groups:
        raise RuntimeError(
            f"channel_shuffle: got shape {input._shape}, needs (N, C·{groups}, L, ...)"
        )
    parts = input.unflatten(1, (groups, input._shape[1] // groups)).transpose(1, 2)
    return apply(copy, parts).reshape(input._shape)


@operation
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C·r², H, W) gives (..., C, H·r, W·r): r² channels become a square of pixels."""
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input._shape[-3] % (r * r):
        raise RuntimeError(f"pixel_shuffle: got shape {input._shape}, needs (..., C·{r}², H, W)")
    *lead, channels, height, width = input._shape
    parts = input.reshape(*lead, channels // (r * r), r, r, height, width).movedim(
        (-4, -3), (-3, -1)
    )
    return apply(copy, parts).reshape(*lead, channels // (r * r), height * r, width * r)


@operation
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """(..., C, H·r, W·r) gives (..., C·r², H, W), which undoes `pixel_shuffle`."""
    r = downscale_factor
    if input.ndim < 3 or r < 1 or input._shape[-2] % r or input._shape[-1] % r:
        raise RuntimeError(
            f"pixel_unshuffle: got shape {input._shape}, needs (..., C, H·{r}, W·{r})"
        )
    *lead, channels, height, width = input._shape
    parts = input.reshape(*lead, channels, height // r, r, width // r, r).movedim(
        (-3, -1), (-4, -3)
    )
    return apply(copy, parts).reshape(*lead, channels * r * r, height // r, width // r)
