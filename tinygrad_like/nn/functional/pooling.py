"""Pooling. The input is (N, C, *size) or (C, *size), and `stride` defaults to the kernel's size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.primitives.index import take
from ...core.primitives.pooling import max_pool
from ...core.primitives.shape import windows
from ...core.tensor import Tensor, apply, wrap
from ...ops._calls import operation
from ._checks import Sizes, check_floats, per_axis
from .convolution import spans
from .padding import Borders, filled


def _check_input(name: str, dims: int, x: Tensor) -> None:
    check_floats(name, x)
    if x.ndim - dims not in (1, 2) or 0 in x._shape[-dims:]:
        size = "L" if dims == 1 else "H, W"
        raise RuntimeError(f"{name}: got shape {x._shape}, needs (N, C, {size}) or (C, {size})")


def _plan(
    name: str,
    dims: int,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> tuple[Borders, dict[str, Shape]]:
    """The borders to add, and the parameters of `windows`."""
    _check_input(name, dims, x)
    kernel = per_axis(name, "kernel_size", kernel, dims)
    if stride is None or (isinstance(stride, Sequence) and not stride):
        stride = kernel
    stride = per_axis(name, "stride", stride, dims)
    padding = per_axis(name, "padding", padding, dims, 0)
    dilation = per_axis(name, "dilation", dilation, dims)
    if any(2 * p > k for p, k in zip(padding, kernel, strict=True)):
        raise RuntimeError(f"{name}: padding {padding} is over half of the kernel {kernel}")
    borders = []
    for n, span, s, p in zip(
        x._shape[-dims:], spans(kernel, dilation), stride, padding, strict=True
    ):
        last = (n + 2 * p - span + (s - 1 if ceil_mode else 0)) // s * s  # where a window starts
        if ceil_mode and last >= n + p:
            last -= s  # it would hold nothing but padding
        if last < 0:
            raise RuntimeError(f"{name}: input {x._shape} is too small for the kernel {kernel}")
        borders.append((p, max(last + span - n - p, p)))
    return borders, {"size": kernel, "stride": stride, "dilation": dilation}


def _max_pool(dims: int, x: Tensor, *options: Any, return_indices: bool) -> Any:
    borders, layout = _plan(f"max_pool{dims}d", dims, x, *options)
    padded = filled(x, borders, -math.inf)
    result = apply(max_pool, padded, border=tuple(before for before, _ in borders), **layout)
    if not return_indices:
        return result
    count = math.prod(x._shape[-dims:])
    places = np.pad(np.arange(count).reshape(x._shape[-dims:]), borders, constant_values=count)
    each = apply(windows, padded.detach(), **layout)
    each_place, axes = wrap(windows(places, **layout)), tuple(range(-dims, 0))
    first = each_place.where(each == result.reshape(result._shape + (1,) * dims), count).amin(axes)
    last_nan = each_place.where(each.isnan(), 0).amax(axes)
    return result, last_nan.where(result.isnan(), first)


@operation
def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d`, for (N, C, L)."""
    options = kernel_size, stride, padding, dilation, ceil_mode
    return _max_pool(1, input, *options, return_indices=return_indices)


@operation
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value of each window. Of equal ones, the first gets the gradient.

    `ceil_mode` keeps a last window that hangs over the edge. `return_indices` also gives the
    position of each maximum in its flattened image.
    """
    options = kernel_size, stride, padding, dilation, ceil_mode
    return _max_pool(2, input, *options, return_indices=return_indices)


def _avg_pool(
    dims: int,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    name, axes = f"avg_pool{dims}d", tuple(range(-dims, 0))
    borders, layout = _plan(name, dims, x, kernel, stride, padding, 1, ceil_mode)
    if divisor == 0:
        raise RuntimeError(f"{name}: divisor_override is 0")
    sums = apply(windows, filled(x, borders), **layout).sum(axes)
    if divisor is not None:
        return sums / divisor
    counted = np.ones(x._shape[-dims:], x.dtype.numpy)
    counted = np.pad(counted, [(p, p) for p, _ in borders], constant_values=count_include_pad)
    counted = np.pad(counted, [(0, after - p) for p, after in borders])  # an overhang never counts
    return sums / wrap(windows(counted, **layout).sum(axes))


@operation
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d`, for (N, C, L)."""
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


@operation
def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window, or its sum over `divisor_override`. Padding counts as zeros."""
    return _avg_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def _adaptive_pool(kind: str, dims: int, x: Tensor, output_size: Any) -> Tensor:
    """One axis at a time, and the last first: so the first maximum in reading order wins."""
    name = f"adaptive_{kind}_pool{dims}d"
    _check_input(name, dims, x)
    size = x._shape[-dims:]
    if isinstance(output_size, Sequence) and len(output_size) == dims:
        output_size = [n if new is None else new for n, new in zip(size, output_size, strict=True)]
    wanted = per_axis(name, "output_size", output_size, dims, 0)
    for axis in range(-1, -dims - 1, -1):
        x = _shrunk(kind, x.movedim(axis, -1), wanted[axis]).movedim(-1, axis)
    return x.clone()


def _shrunk(kind: str, x: Tensor, count: int) -> Tensor:
    """The "avg" or "max" of `count` windows along the last axis."""
    length = x._shape[-1]
    if count and length % count == 0:
        each = x.unflatten(-1, (count, length // count))
        return each.mean(-1) if kind == "avg" else _first_max(each)
    places, inside = _uneven_windows(length, count)
    each = apply(take, x, places, axis=x.ndim - 1).where(
        wrap(inside), 0 if kind == "avg" else -math.inf
    )
    return each.sum(-1) / wrap(inside.sum(-1)) if kind == "avg" else _first_max(each)


def _first_max(x: Tensor) -> Tensor:
    layout = {"size": x._shape[-1:], "stride": (1,), "dilation": (1,), "border": (0,)}
    return apply(max_pool, x, **layout).squeeze(-1)


def _uneven_windows(length: int, count: int) -> tuple[Array, Array]:
    """The positions (count, longest window), and the mask of those that are in their window."""
    edges = np.arange(count + 1)[:, None] * length
    starts, stops = edges[:-1] // max(count, 1), -(-edges[1:] // max(count, 1))
    places = starts + np.arange((stops - starts).max(initial=1))
    return np.minimum(places, length - 1), places < stops


@operation
def adaptive_avg_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """`adaptive_avg_pool2d`, for (N, C, L)."""
    return _adaptive_pool("avg", 1, input, output_size)


@operation
def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Means over windows chosen to give `output_size`, in which None keeps the input's size.

    Of n windows along a length L, window i covers ⌊i·L/n⌋ up to ⌈(i + 1)·L/n⌉.
    """
    return _adaptive_pool("avg", 2, input, output_size)


@operation
def adaptive_max_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """`adaptive_max_pool2d`, for (N, C, L)."""
    return _adaptive_pool("max", 1, input, output_size)


@operation
def adaptive_max_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Maxima of the windows of `adaptive_avg_pool2d`: (N, C, H, W) to (N, C, *output_size)."""
    return _adaptive_pool("max", 2, input, output_size)
