"""Losses on the difference between a prediction and its target."""

from __future__ import annotations

import math

from ...core.primitives.layers import huber
from ...core.tensor import Tensor, apply
from ...ops._calls import operation, require
from ._checks import check_floats, check_shape, check_tensors, expandable
from ._reduction import checked_reduction, reduced


def _difference(name: str, input: Tensor, target: Tensor) -> Tensor:
    """Shapes must match, but for leading ones or a single target: (N, 1) - (N,) is a table."""
    check_tensors(name, input, target)
    check_floats(name, target if target.dtype.is_floating_point else input)
    if input._shape != target._shape and target.numel() != 1:
        extra = input.ndim - target.ndim
        if (1,) * -extra + input._shape != (1,) * extra + target._shape:
            raise RuntimeError(
                f"{name}: input has shape {input._shape} and target {target._shape}; they need "
                "the same shape: reshape the target, or if it is meant to repeat, expand it"
            )
    return input - target


def _weighted_mean(name: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduced(losses, reduction)
    check_shape(name, "weight", weight, losses._shape)
    losses = losses * weight
    return losses.sum() / weight.sum() if reduction == "mean" else reduced(losses, reduction)


@operation
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The mean of (input - target)²."""
    reduction = checked_reduction("mse_loss", reduction, size_average, reduce)
    return _weighted_mean(
        "mse_loss", _difference("mse_loss", input, target) ** 2, weight, reduction
    )


@operation
def sum_squared_error(y: Tensor, t: Tensor) -> Tensor:
    """½·Σ(y - t)², whose gradient is y - t."""
    return (_difference("sum_squared_error", y, t) ** 2).sum() * 0.5


@operation
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The mean of |input - target|."""
    reduction = checked_reduction("l1_loss", reduction, size_average, reduce)
    return _weighted_mean("l1_loss", _difference("l1_loss", input, target).abs(), weight, reduction)


@operation
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """With d = |input - target|, the mean of d² / 2β where d < β, and of d - β/2 elsewhere."""
    reduction = checked_reduction("smooth_l1_loss", reduction, size_average, reduce)
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: got beta {beta}, needs 0 or more")
    difference = _difference("smooth_l1_loss", input, target)
    losses = apply(huber, difference, float(beta)) if beta else difference.abs()
    return reduced(losses if beta in (0, 1) else losses / beta, reduction)


@operation
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """With d = |input - target|, the mean of d² / 2 where d < δ, and of δ·(d - δ/2) elsewhere."""
    reduction = checked_reduction("huber_loss", reduction)
    if delta <= 0:
        raise RuntimeError(f"huber_loss: got delta {delta}, needs more than 0")
    losses = apply(huber, _difference("huber_loss", input, target), float(delta))
    check_shape("huber_loss", "weight", weight, losses._shape)
    return reduced(losses if weight is None else losses * weight, reduction)


@operation
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The mean of (log v + (input - target)² / v) / 2, with v = max(var, eps).

    `target` and `var` broadcast to the input; `var` may also lack its last dimension. `full` adds
    log(2π) / 2.
    """
    name = "gaussian_nll_loss"
    reduction = checked_reduction(name, reduction)
    check_floats(name, input)
    difference = input - expandable(name, "target", target, input._shape)
    given = var if isinstance(var, Tensor) else input.new_full((), var)
    given = given.unsqueeze(-1) if input.ndim and given._shape == input._shape[:-1] else given
    require(
        expandable(name, "var", given, input._shape) >= 0,
        f"{name}: var needs to be 0 or more",
        ValueError,
    )
    v = given.where(given >= eps, given - given.detach() + eps)  # one held at eps can still grow
    losses = (v.log() + difference**2 / v) * 0.5
    return reduced(losses + math.log(2 * math.pi) / 2 if full else losses, reduction)


@operation
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean of rate - target·log(rate). The input is log(rate), or without `log_input` the rate.

    `full` adds Stirling's approximation of log(target!).
    """
    reduction = checked_reduction("poisson_nll_loss", reduction, size_average, reduce)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        n = target.where(target > 1, 1)
        losses = losses + (n * n.log() - n + (2 * math.pi * n).log() / 2).where(target > 1, 0)
    return reduced(losses, reduction)
