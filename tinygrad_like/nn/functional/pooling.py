"""Pooling. The input is (N, C, *size) or (C, *size), and `stride` defaults to the kernel's size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Shape, working_type
from ...core.primitives.elementwise import div
from ...core.primitives.pooling import max_pool
from ...core.primitives.shape import windows
from ...core.tensor import Tensor, apply, wrap
from ...ops._calls import operation
from ._checks import Sizes, check_floats, check_shape, per_axis
from .convolution import spans, transposed_size
from .padding import Borders, filled


def check_input(name: str, dims: int, x: Tensor) -> None:
    check_floats(name, x)
    if x.ndim - dims not in (1, 2) or 0 in x._shape[-dims:]:
        size = ("L", "H, W", "D, H, W")[dims - 1]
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
    check_input(name, dims, x)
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


@operation
def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d`, for (N, C, D, H, W)."""
    options = kernel_size, stride, padding, dilation, ceil_mode
    return _max_pool(3, input, *options, return_indices=return_indices)


def _max_unpool(
    dims: int,
    x: Tensor,
    indices: Tensor,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    size: Sequence[int] | None,
) -> Tensor:
    name = f"max_unpool{dims}d"
    check_input(name, dims, x)
    check_shape(name, "indices", indices, x._shape)
    kernel = per_axis(name, "kernel_size", kernel, dims)
    stride = per_axis(name, "stride", kernel if stride is None else stride, dims)
    padding = per_axis(name, "padding", padding, dims, 0)
    usual = transposed_size(x._shape[-dims:], kernel, stride, padding, (1,) * dims)
    size = per_axis(name, "output_size", usual if size is None else tuple(size)[-dims:], dims)
    if any(abs(n - near) >= s for n, near, s in zip(size, usual, stride, strict=True)):
        raise ValueError(f"{name}: got output_size {size}, needs one within a stride of {usual}")
    lead = x._shape[:-dims]
    zeros = x.new_zeros((*lead, math.prod(size)))
    return zeros.scatter(-1, indices.flatten(-dims), x.flatten(-dims)).reshape(lead + size)


@operation
def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each maximum of `max_pool1d` back at the index that it came from."""
    return _max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


@operation
def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each maximum of `max_pool2d` back at the index that it came from."""
    return _max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


@operation
def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each maximum of `max_pool3d` back at the index that it came from."""
    return _max_unpool(3, input, indices, kernel_size, stride, padding, output_size)


def _window_sums(x: Tensor, layout: dict[str, Shape]) -> Tensor:
    """Pooling over all of an axis is a plain sum, so that its length is free to change."""
    axes = range(-len(layout["size"]), 0)
    whole = [axis for axis in axes if layout["size"][axis] == x._shape[axis] > 1]
    if whole and all(layout["size"][i] == layout["stride"][i] == 1 for i in {*axes} - {*whole}):
        return x.sum(whole, keepdim=True)
    return apply(windows, x, **layout).sum(tuple(axes))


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
    name = f"avg_pool{dims}d"
    borders, layout = _plan(name, dims, x, kernel, stride, padding, 1, ceil_mode)
    if divisor == 0:
        raise RuntimeError(f"{name}: divisor_override is 0")
    sums = _window_sums(filled(x, borders), layout)
    if divisor is not None:
        return sums / divisor
    dtype = working_type(x._dtype)
    if all(after == p and (count_include_pad or not p) for p, after in borders):  # as is usual
        return apply(div, sums, wrap(np.array(math.prod(layout["size"]), dtype)))
    counted = np.ones(x._shape[-dims:], dtype)
    counted = np.pad(counted, [(p, p) for p, _ in borders], constant_values=count_include_pad)
    counted = np.pad(counted, [(0, after - p) for p, after in borders])  # an overhang never counts
    return apply(div, sums, wrap(windows(counted, **layout).sum(tuple(range(-dims, 0)))))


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


@operation
def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d`, for (N, C, D, H, W)."""
    return _avg_pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def _lp_pool(
    dims: int, x: Tensor, p: float, kernel: Sizes, stride: Sizes | None, ceil_mode: bool
) -> Tensor:
    name = f"lp_pool{dims}d"
    check_input(name, dims, x)
    if p == 0:
        raise ValueError(f"{name}: got norm_type 0, needs another number")
    if math.isinf(p):
        sign, options = math.copysign(1, p), (kernel, stride, 0, 1, ceil_mode)
        largest: Tensor = _max_pool(dims, x.abs() * sign, *options, return_indices=False)
        return largest * sign
    means = _avg_pool(dims, x**p, kernel, stride, 0, ceil_mode, True, None)
    sums = means * math.prod(per_axis(name, "kernel_size", kernel, dims))
    return sums.where(sums != 0, 0) ** (1 / p)  # a window of zeros gets no gradient, and not NaN


@operation
def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """(Σxᵖ)^(1/p) over each window of (N, C, L), where p is `norm_type`."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@operation
def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """(Σxᵖ)^(1/p) over each window of (N, C, H, W), where p is `norm_type`."""
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@operation
def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """(Σxᵖ)^(1/p) over each window of (N, C, D, H, W), where p is `norm_type`."""
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)
