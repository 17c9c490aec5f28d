"""Convolutions. The input is (N, C, *size) or (C, *size); all are done on images.

A line is an image of height 1. A volume is a batch of images, whose channels are the slices that
one position of the kernel covers.
"""

from __future__ import annotations

import math

from ...core.dtypes import Shape
from ...core.primitives.convolution import conv, conv_input_grad
from ...core.primitives.shape import reshape, unwindows, windows
from ...core.tensor import Tensor, apply
from ...ops._calls import operation
from ._checks import Sizes, check_floats, check_shape, per_axis
from .padding import Borders, filled


def _check(name: str, dims: int, x: Tensor, w: Tensor, bias: Tensor | None, groups: int) -> None:
    check_floats(name, x, w, bias)
    if x.ndim - dims not in (1, 2) or w.ndim - dims != 2 or 0 in w._shape:
        raise RuntimeError(
            f"{name}: got input {x._shape} and weight {w._shape}; the input needs "
            f"{dims + 1} or {dims + 2} dimensions, and the weight {dims + 2} that are not empty"
        )
    if groups < 1 or w._shape[0] % groups:
        raise RuntimeError(f"{name}: weight {w._shape} does not make {groups} equal groups")
    inputs, outputs = w._shape[1] * groups, w._shape[0]
    if "transpose" in name:
        inputs, outputs = outputs, inputs
    if x._shape[-dims - 1] != inputs:
        raise RuntimeError(
            f"{name}: input {x._shape} has {x._shape[-dims - 1]} channels, "
            f"weight {w._shape} with groups={groups} needs {inputs}"
        )
    check_shape(name, "bias", bias, (outputs,))


def _check_fits(name: str, padded: Shape, span: Shape) -> None:
    if any(have < need for have, need in zip(padded, span, strict=True)):
        raise RuntimeError(f"{name}: the padded input is {padded}, and the kernel needs {span}")


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    return x if x._shape == shape else apply(reshape, x, shape=shape)


def _pair(sizes: Shape, height: int = 1) -> Shape:
    return (height, *sizes)[-2:]


def _images(x: Tensor, dims: int) -> Tensor:
    return _reshaped(x, _pair(x._shape[:-dims]) + _pair(x._shape[-dims:]))


def _finished(images: Tensor, x: Tensor, dims: int, bias: Tensor | None) -> Tensor:
    """Add the bias, and go back to as many dimensions as x has."""
    if bias is not None:
        images = images + _reshaped(bias, (*bias._shape, 1, 1))
    return _reshaped(images, (*x._shape[: -dims - 1], images._shape[1], *images._shape[-dims:]))


def spans(kernel: Shape, dilation: Shape) -> Shape:
    """How far a window reaches along each axis."""
    return tuple(d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True))


def conv_borders(
    name: str, padding: Sizes | str, span: Shape, stride: Shape
) -> list[tuple[int, int]]:
    """What `padding` adds before and after each axis."""
    if padding == "same" and max(stride) == 1:
        return [((size - 1) // 2, size // 2) for size in span]
    if isinstance(padding, str) and padding != "valid":
        raise RuntimeError(
            f"{name}: got padding {padding!r} and stride {stride}; "
            "needs numbers, 'valid', or 'same' with stride 1"
        )
    amounts = per_axis(name, "padding", 0 if isinstance(padding, str) else padding, len(span), 0)
    return [(amount, amount) for amount in amounts]


def _convolve(
    dims: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    name = f"conv{dims}d"
    _check(name, dims, x, w, bias, groups)
    stride = per_axis(name, "stride", stride, dims)
    dilation = per_axis(name, "dilation", dilation, dims)
    span = spans(w._shape[2:], dilation)
    borders = conv_borders(name, padding, span, stride)
    padded = tuple(n + sum(pair) for n, pair in zip(x._shape[-dims:], borders, strict=True))
    _check_fits(name, padded, span)
    if dims == 3:
        return _convolve_volumes(x, w, bias, stride, borders, dilation, groups)
    uneven = filled(x, [(0, after - before) for before, after in borders])
    result = apply(
        conv,
        _images(uneven, dims),
        _images(w, dims),
        stride=_pair(stride),
        padding=_pair(tuple(before for before, _ in borders), 0),
        dilation=_pair(dilation),
        groups=int(groups),
    )
    return _finished(result, x, dims, bias)


def _convolve_transposed(
    dims: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    name = f"conv_transpose{dims}d"
    _check(name, dims, x, w, bias, groups)
    stride = per_axis(name, "stride", stride, dims)
    dilation = per_axis(name, "dilation", dilation, dims)
    padding = per_axis(name, "padding", padding, dims, 0)
    extra = per_axis(name, "output_padding", output_padding, dims, 0)
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise RuntimeError(f"{name}: output_padding {extra} needs to be below stride or dilation")
    size = transposed_size(x._shape[-dims:], w._shape[2:], stride, padding, dilation)
    size = tuple(n + e for n, e in zip(size, extra, strict=True))
    if min(size) < 1 or 0 in x._shape[-dims:]:
        raise RuntimeError(f"{name}: input {x._shape} would give an output of size {size}")
    if dims == 3:
        return _spread_volumes(x, w, bias, size[0], stride, padding, extra, groups, dilation)
    # A convolution of that size has more windows than x has values, if `extra` reaches a stride.
    longer = filled(x, [(0, e // s) for e, s in zip(extra, stride, strict=True)])
    result = apply(
        conv_input_grad,
        _images(longer, dims),
        _images(w, dims),
        size=_pair(size),
        stride=_pair(stride),
        padding=_pair(padding, 0),
        dilation=_pair(dilation),
        groups=int(groups),
    )
    return _finished(result, x, dims, bias)


def _convolve_volumes(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Shape,
    borders: Borders,
    dilation: Shape,
    groups: int,
) -> Tensor:
    depthwise = {"size": w._shape[2:3], "stride": stride[:1], "dilation": dilation[:1]}
    uneven = [(0, after - before) for before, after in borders[1:]]
    deep = filled(x, [borders[0], *uneven]).movedim(-3, -1)
    slabs = apply(windows, deep, **depthwise).movedim((-2, -1), (-5, -3))  # (N, D′, C, KD, H, W)
    layout = stride[1:], [before for before, _ in borders[1:]], dilation[1:], groups
    images = _convolve(2, slabs.flatten(-4, -3).flatten(0, -4), w.flatten(1, 2), bias, *layout)
    return images.unflatten(0, slabs._shape[:-4]).movedim(-4, -3).clone()


def _spread_volumes(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    depth: int,
    stride: Shape,
    padding: Shape,
    extra: Shape,
    groups: int,
    dilation: Shape,
) -> Tensor:
    """Each slice of x gives KD slices, which are added up at their depths."""
    slices, layout = x.movedim(-3, -4), (stride[1:], padding[1:], extra[1:], groups, dilation[1:])
    images = _convolve_transposed(2, slices.flatten(0, -4), w.flatten(1, 2), None, *layout)
    slabs = images.unflatten(1, (w._shape[1] * groups, w._shape[2]))
    slabs = slabs.unflatten(0, slices._shape[:-3]).movedim((-5, -3), (-2, -1))
    shape = (*slabs._shape[:-2], depth + 2 * padding[0])
    deep = apply(unwindows, slabs, shape=shape, stride=stride[:1], dilation=dilation[:1])
    result = deep.narrow(-1, padding[0], depth).movedim(-1, -3).clone()
    return result if bias is None else result + bias.reshape(-1, 1, 1, 1)


def transposed_size(
    size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Shape:
    """The smallest size from which a convolution gives `size`."""
    axes = zip(size, spans(kernel, dilation), stride, padding, strict=True)
    return tuple((n - 1) * s + span - 2 * p for n, span, s, p in axes)


@operation
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """(N, C, L) with a weight (O, C / groups, K) gives (N, O, L′). See `conv2d`."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


@operation
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide a weight (O, C / groups, KH, KW) over (N, C, H, W), giving (N, O, H′, W′).

    H′ = (H + 2·padding - dilation·(KH - 1) - 1) // stride + 1. `padding` may also be "valid"
    (none) or "same" (as much as keeps the size).
    """
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


@operation
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d`, for (N, C, D, H, W) with a weight (O, C / groups, KD, KH, KW)."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


@operation
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv1d`, with a weight (C, O / groups, K). See `conv_transpose2d`."""
    return _convolve_transposed(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@operation
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv2d`: each pixel adds a copy of the weight (C, O / groups, KH, KW).

    H′ = (H - 1)·stride - 2·padding + dilation·(KH - 1) + 1 + output_padding.
    """
    return _convolve_transposed(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@operation
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv3d`, with a weight (C, O / groups, KD, KH, KW)."""
    return _convolve_transposed(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@operation
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The windows of `conv2d` as columns: (N, C, H, W) gives (N, C·KH·KW, H′·W′)."""
    given = {"size": kernel_size, "stride": stride, "dilation": dilation}
    layout = {role: per_axis("unfold", role, sizes, 2) for role, sizes in given.items()}
    if input.ndim not in (3, 4):
        raise RuntimeError(f"unfold: got shape {input._shape}, needs (N, C, H, W) or (C, H, W)")
    padded = filled(input, [(p, p) for p in per_axis("unfold", "padding", padding, 2, 0)])
    _check_fits("unfold", padded._shape[-2:], spans(layout["size"], layout["dilation"]))
    columns = apply(windows, padded, **layout).movedim((-2, -1), (-4, -3)).clone()
    return columns.flatten(-5, -3).flatten(-2)


@operation
def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The transpose of `unfold`: columns (N, C·KH·KW, L) are added into (N, C, *output_size)."""
    given = {
        "output_size": output_size,
        "kernel_size": kernel_size,
        "stride": stride,
        "dilation": dilation,
    }
    size, kernel, stride, dilation = (per_axis("fold", *pair, 2) for pair in given.items())
    top, left = per_axis("fold", "padding", padding, 2, 0)
    padded, span = (size[0] + 2 * top, size[1] + 2 * left), spans(kernel, dilation)
    _check_fits("fold", padded, span)
    counts = [(n - reach) // s + 1 for n, reach, s in zip(padded, span, stride, strict=True)]
    area, length = math.prod(kernel), math.prod(counts)
    if input.ndim not in (2, 3) or input._shape[-2] % area or input._shape[-1] != length:
        raise RuntimeError(f"fold: got shape {input._shape}, needs (N, C·{area}, {length})")
    lead = (*input._shape[:-2], input._shape[-2] // area)
    each = input.reshape(*lead, *kernel, *counts).movedim((-4, -3), (-2, -1))
    whole = apply(unwindows, each, shape=lead + padded, stride=stride, dilation=dilation)
    return whole.narrow(-2, top, size[0]).narrow(-1, left, size[1]).clone()
