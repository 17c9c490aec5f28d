"""Changing the resolution of (N, C, *size)."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.primitives.elementwise import copy, mul
from ...core.primitives.index import take
from ...core.tensor import Tensor, apply
from ...ops._calls import operation
from ._checks import Sizes, check_floats

_LINEAR_MODES = {"linear": 1, "bilinear": 2, "trilinear": 3}  # and how many axes each resizes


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

    "nearest" takes the pixel at ⌊i / scale⌋. "linear", "bilinear" and "trilinear" blend the two
    around (i + ½) / scale - ½ along each axis; with `align_corners` the end pixels coincide.
    """
    _check_mode(input, mode, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: needs one of size and scale_factor, and not both")
    given: Any = scale_factor if size is None else size
    wanted = list(given) if isinstance(given, Sequence) else [given] * (input.ndim - 2)
    if len(wanted) != input.ndim - 2:
        raise ValueError(f"interpolate: got {given}, needs {input.ndim - 2} for {input._shape}")
    for axis, each in enumerate(wanted, 2):
        old = input._shape[axis]
        new = math.floor(old * each) if size is None else operator.index(each)
        if min(old, new) < 1:
            raise RuntimeError(f"interpolate: cannot resize dim {axis} from {old} to {new}")
        step = 1 / each if size is None and not recompute_scale_factor else old / new
        if mode == "nearest":
            input = _nearest(input, axis, new, step)
        elif align_corners:
            input = _blended(input, axis, np.linspace(0, old - 1, new))
        else:
            input = _blended(
                input, axis, (np.arange(new) + 0.5) * (1 if new == old else step) - 0.5
            )
    return input


def _check_mode(x: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if antialias or mode not in ("nearest", *_LINEAR_MODES):
        raise NotImplementedError(
            f"interpolate: got mode {mode!r} and antialias={antialias}; tinygrad_like has "
            "'nearest', 'linear', 'bilinear' and 'trilinear', without antialiasing"
        )
    if x.ndim < 3 or _LINEAR_MODES.get(mode, x.ndim - 2) != x.ndim - 2:
        raise NotImplementedError(f"interpolate: mode {mode!r} cannot resize shape {x._shape}")
    if mode != "nearest":
        check_floats("interpolate", x)
    elif align_corners is not None:
        raise ValueError("interpolate: mode 'nearest' has no use for align_corners")


def _nearest(x: Tensor, axis: int, new: int, step: float) -> Tensor:
    before, (old, *after) = x._shape[:axis], x._shape[axis:]
    # In float32, as in PyTorch: the rounding decides which pixel a border falls to.
    scaled = np.arange(new, dtype=np.float32) * np.float32(step)
    places = scaled.astype(np.int64).clip(max=old - 1)
    if new % old or not np.array_equal(places, np.arange(new) // (new // old)):
        return apply(take, x, places, axis=axis)
    repeated = x.unsqueeze(axis + 1).expand(
        *before, old, new // old, *after
    )  # its gradient is a sum
    return apply(copy, repeated).reshape(*before, new, *after)


def _blended(x: Tensor, axis: int, places: Array) -> Tensor:
    """The values at fractional places along an axis."""
    last = x._shape[axis] - 1
    places = places.clip(0, last)
    low = places.astype(np.int64)
    share = (places - low).astype(x.dtype.numpy).reshape(-1, *[1] * (x.ndim - axis - 1))
    below, above = (apply(take, x, index, axis=axis) for index in (low, np.minimum(low + 1, last)))
    return apply(mul, below, 1 - share) + apply(mul, above, share)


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
