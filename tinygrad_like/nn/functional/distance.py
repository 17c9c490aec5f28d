"""Distances between vectors, and the losses that rank by them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...core.tensor import Tensor, wrap
from ...ops._calls import common_shape, operation
from ._checks import check_tensors
from ._reduction import checked_reduction, reduced
from .normalization import normalize


@operation
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """x1·x2 / (max(‖x1‖, eps)·max(‖x2‖, eps)) along `dim`, after broadcasting."""
    shape = common_shape("cosine_similarity", x1._shape, x2._shape)
    a, b = (normalize(x.expand(shape), 2, dim, eps) for x in (x1, x2))
    return (a * b).sum(dim)


@operation
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """‖x1 - x2 + eps‖ₚ along the last dimension: (N, D) and (N, D) give (N,)."""
    check_tensors("pairwise_distance", x1, x2)
    return (x1 - x2 + eps).norm(p, -1, keepdim)


@operation
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """‖xᵢ - xⱼ‖ₚ for each pair i < j of the rows of (N, D)."""
    if input.ndim != 2 or p < 0:
        raise RuntimeError(f"pdist: got shape {input._shape} and p {p}, needs (N, D) and p ≥ 0")
    first, second = map(wrap, np.triu_indices(len(input), 1))
    return (input[first] - input[second]).norm(p, -1)


def _check_dims(name: str, *tensors: Tensor) -> None:
    check_tensors(name, *tensors)
    if len({each.ndim for each in tensors}) > 1:
        shapes = [each._shape for each in tensors]
        raise RuntimeError(f"{name}: got shapes {shapes}, needs the same number of dimensions")


@operation
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean of max(0, margin - target·(input1 - input2)), for (N,) and targets of ±1."""
    reduction = checked_reduction("margin_ranking_loss", reduction, size_average, reduce)
    _check_dims("margin_ranking_loss", input1, input2, target)
    return reduced((margin - target * (input1 - input2)).clamp(min=0), reduction)


@operation
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean of max(0, margin + d(anchor, positive) - d(anchor, negative)), for (N, D).

    d is `pairwise_distance`. With `swap`, d(positive, negative) counts instead if it is smaller.
    """
    reduction = checked_reduction("triplet_margin_loss", reduction, size_average, reduce)
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=reduction,
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss`, with any function for d."""
    reduction = checked_reduction("triplet_margin_loss", reduction)
    _check_dims("triplet_margin_loss", anchor, positive, negative)
    if margin <= 0:
        raise ValueError(f"triplet_margin_loss: got margin {margin}, needs more than 0")
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduced((margin + near - far).clamp(min=0), reduction)


@operation
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For rows (N, D), the mean of 1 - cos at a target of 1, and max(0, cos - margin) at -1."""
    name = "cosine_embedding_loss"
    reduction = checked_reduction(name, reduction, size_average, reduce)
    check_tensors(name, input1, input2, target)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        shapes = input1._shape, input2._shape, target._shape
        raise RuntimeError(f"{name}: got shapes {shapes}, needs (N, D), (N, D) and (N,)")
    first, second = ((x * x).sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    apart = (cosine - margin).clamp(min=0).where(target == -1, 0)
    return reduced((1 - cosine).where(target == 1, apart), reduction)
