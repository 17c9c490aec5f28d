"""Losses that ask a score to be on the right side of a margin."""

from __future__ import annotations

import numpy as np

from ...core.tensor import Tensor, wrap
from ...ops._calls import operation, require
from ._checks import check_floats, check_shape, check_tensors, expandable
from ._reduction import checked_reduction, reduced
from .activation import logsigmoid


@operation
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For distances x, the mean of x at a target of 1, and of max(0, margin - x) at -1."""
    reduction = checked_reduction("hinge_embedding_loss", reduction, size_average, reduce)
    check_tensors("hinge_embedding_loss", input, target)
    apart = (margin - input).clamp(min=0).where(target != 1, 0)
    return reduced(apart + input.where(target != -1, 0), reduction)


@operation
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean of log(1 + exp(-target·input)), for targets of ±1."""
    name = "soft_margin_loss"
    reduction = checked_reduction(name, reduction, size_average, reduce)
    check_floats(name, input)
    return reduced(-logsigmoid(input * expandable(name, "target", target, input._shape)), reduction)


@operation
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits (N, C), averaged over the classes."""
    name = "multilabel_soft_margin_loss"
    reduction = checked_reduction(name, reduction, size_average, reduce)
    expandable(name, "target", target, input._shape)
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    return reduced((losses if weight is None else losses * weight).mean(-1), reduction)


def _rows(name: str, x: Tensor, target: Tensor) -> Tensor:
    """The scores as (N, C)."""
    check_floats(name, x)
    if x.ndim > 2 or 0 in x._shape[-1:]:
        raise RuntimeError(f"{name}: got shape {x._shape}, needs (N, C) or (C,)")
    if target.is_floating_point():
        raise RuntimeError(f"{name}: got a {target.dtype.name} target, needs class indices")
    return x if x.ndim == 2 else x.reshape(1, -1)


@operation
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For scores (N, C) and labels y, Σ max(0, margin - x[y] + x[i])ᵖ / C over all i but y."""
    name = "multi_margin_loss"
    reduction = checked_reduction(name, reduction, size_average, reduce)
    x = _rows(name, input, target)
    count, classes = x._shape
    if p not in (1, 2):
        raise ValueError(f"{name}: got p {p}, needs 1 or 2")
    if target.ndim > 1 or target.numel() != count:
        raise RuntimeError(f"{name}: target has shape {target._shape}, needs ({count},)")
    check_shape(name, "weight", weight, (classes,))
    labels = target.long().reshape(count, 1)
    require((labels >= 0) & (labels < classes), f"{name}: needs labels below {classes}")
    gaps = (margin - x.gather(1, labels) + x).relu() ** p
    gaps = gaps.where(labels != wrap(np.arange(classes)), 0)
    losses = (gaps if weight is None else gaps * weight[labels]).mean(1)
    return reduced(losses.reshape(target._shape), reduction)


@operation
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For scores (N, C), Σ max(0, 1 - x[y] + x[i]) / C over each label y and each other class i.

    A row of the target (N, C) lists the labels, up to its first -1.
    """
    name = "multilabel_margin_loss"
    reduction = checked_reduction(name, reduction, size_average, reduce)
    x = _rows(name, input, target)
    if target.numel() != x.numel() or target._shape[:-1] != input._shape[:-1]:
        raise RuntimeError(f"{name}: target has shape {target._shape}, needs {input._shape}")
    labels, classes = target.long().reshape(x._shape), x._shape[1]
    require((labels >= -1) & (labels < classes), f"{name}: needs labels from -1 to {classes - 1}")
    listed = (labels < 0).cumsum(1) == 0
    labels = labels.where(listed, 0)
    is_other = labels.new_zeros(x._shape).scatter_add(1, labels, listed.long()) == 0
    gaps = (1 - x.gather(1, labels).unsqueeze(2) + x.unsqueeze(1)).relu()
    losses = gaps.where(listed.unsqueeze(2) & is_other.unsqueeze(1), 0).sum((1, 2)) / classes
    return reduced(losses.reshape(input._shape[:-1]), reduction)
