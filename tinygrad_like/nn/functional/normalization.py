"""Normalisation. The layers differ in the dimensions over which they take their statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...core.dtypes import HALVES, Shape, float32, working_type
from ...core.primitives import moments
from ...core.primitives.elementwise import add, mul, sub
from ...core.primitives.moments import standardize
from ...core.tensor import Tensor, apply
from ...core.writes import write
from ...ops._calls import operation
from ...ops._promotion import converted
from ._checks import Sizes, check_floats, check_shape
from .padding import filled


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else apply(mul, x, weight)
    return x if bias is None else apply(add, x, bias)


def _check_dtypes(name: str, x: Tensor, *others: Tensor | None) -> None:
    """One dtype, or a half with float32 weights and statistics. The result has that of x."""
    if not (HALVES and x._dtype in HALVES and all(y is None or y.dtype is float32 for y in others)):
        check_floats(name, x, *others)


def _last_axes(name: str, x: Tensor, sizes: Sizes, *factors: Tensor | None) -> Shape:
    _check_dtypes(name, x, *factors)
    shape = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    if not shape or x._shape[-len(shape) :] != shape:
        raise RuntimeError(f"{name}: input has shape {x._shape}, needs one that ends in {shape}")
    for role, factor in zip(("weight", "bias"), factors, strict=False):
        check_shape(name, role, factor, shape)
    return tuple(range(x.ndim - len(shape), x.ndim))


def _per_channel(name: str, x: Tensor, *vectors: Tensor | None) -> list[Tensor | None]:
    """Each (C,) as (C, 1, ...), to go with an x of (N, C, ...)."""
    _check_dtypes(name, x, *vectors)
    if x.ndim < 2:
        raise RuntimeError(f"{name}: input has shape {x._shape}, needs (N, C, ...)")
    for vector in vectors:
        if vector is not None and vector._shape != x._shape[1:2]:
            raise RuntimeError(
                f"{name}: input {x._shape} has {x._shape[1]} channels, "
                f"but the weights or statistics have shape {vector._shape}"
            )
    shape = (x._shape[1], *[1] * (x.ndim - 2))
    return [None if vector is None else vector.reshape(shape) for vector in vectors]


@operation
def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / √(variance + eps) · weight + bias, over the last dimensions."""
    axes = _last_axes("layer_norm", input, normalized_shape, weight, bias)
    return _affine(apply(standardize, input, axes=axes, eps=float(eps)), weight, bias)


@operation
def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """x / √(mean(x²) + eps) · weight, over the last dimensions. eps defaults to the dtype's."""
    axes = _last_axes("rms_norm", input, normalized_shape, weight)
    eps = float(np.finfo(working_type(input._dtype)).eps) if eps is None else eps
    result = apply(standardize, input, axes=axes, eps=float(eps), centred=False)
    return _affine(result, weight, None)


@operation
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each group of channels of each item of (N, C, ...); then weight and bias (C,)."""
    weight, bias = _per_channel("group_norm", input, weight, bias)
    batch, channels, *rest = input._shape
    if num_groups < 1 or channels % num_groups:
        raise RuntimeError(f"group_norm: {channels} channels do not make {num_groups} equal groups")
    groups = input.reshape(batch, num_groups, channels // num_groups, *rest)
    result = apply(standardize, groups, axes=tuple(range(2, groups.ndim)), eps=float(eps))
    return _affine(result.reshape(input._shape), weight, bias)


def _channel_norm(
    name: str,
    x: Tensor,
    axes: Shape,
    tensors: tuple[Tensor | None, ...],
    own_statistics: bool,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """`tensors` are the running mean and variance, the weight and the bias."""
    mean, variance, weight, bias = _per_channel(name, x, *tensors)
    if eps < 0 or (mean is None) != (variance is None):
        raise ValueError(f"{name}: needs eps of 0 or more, and both running statistics or neither")
    if not own_statistics:
        if mean is None or variance is None:
            raise RuntimeError(f"{name}: needs running_mean and running_var when not training")
        centred, factor = apply(sub, x, mean.detach()), (variance.detach() + eps).rsqrt()
        return _affine(apply(mul, centred, factor), weight, bias)
    if math.prod(x._shape[axis] for axis in axes) == 1:
        raise ValueError(f"{name}: got shape {x._shape}; training needs over 1 value per channel")
    if tensors[0] is not None and tensors[1] is not None and x.numel():
        running = tensors[0].detach(), tensors[1].detach()
        _track(name, converted(x.detach(), running[0]._dtype), axes, *running, momentum)
    return _affine(apply(standardize, x, axes=axes, eps=float(eps)), weight, bias)


def _track(
    name: str, x: Tensor, axes: Shape, mean: Tensor, variance: Tensor, momentum: float | Tensor
) -> None:
    """Move the running statistics towards those of x. The variance is the unbiased one."""
    centre, spread = apply(moments.mean, x, axes=axes), x.var(axes, keepdim=True)
    for running, new in ((mean, centre), (variance, spread)):
        new = new.mean(0).reshape(running._shape)
        write(running, running * (1 - momentum) + new * momentum, name)


@operation
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of (N, C, ...) over the whole batch; then weight and bias (C,).

    When `training` it uses the batch's statistics, and moves the running ones the share
    `momentum` of the way towards them. Otherwise it uses the running ones.
    """
    axes, tensors = (0, *range(2, input.ndim)), (running_mean, running_var, weight, bias)
    return _channel_norm("batch_norm", input, axes, tensors, training, momentum, eps)


@operation
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm`, with each item of the batch standardised by its own statistics."""
    axes, tensors = tuple(range(2, input.ndim)), (running_mean, running_var, weight, bias)
    return _channel_norm("instance_norm", input, axes, tensors, use_input_stats, momentum, eps)


@operation
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """x / (k + alpha·mean(x²))^beta, over `size` channels around each of (N, C, ...)."""
    check_floats("local_response_norm", input)
    if input.ndim < 3 or size < 1:
        raise ValueError(
            f"local_response_norm: got shape {input._shape} and size {size}; "
            "needs (N, C, L, ...) and at least 1"
        )
    if not input.numel():
        return input
    squares = filled(input * input, [(size // 2, (size - 1) // 2), *[(0, 0)] * (input.ndim - 2)])
    return input / (squares.unfold(1, size, 1).mean(-1) * alpha + k) ** beta


@operation
def normalize(input: Tensor, p: float = 2.0, dim: Sizes = 1, eps: float = 1e-12) -> Tensor:
    """x / max(‖x‖ₚ, eps) along `dim`."""
    check_floats("normalize", input)
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)
