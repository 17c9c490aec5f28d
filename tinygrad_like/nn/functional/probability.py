"""Losses that compare probabilities element by element."""

from __future__ import annotations

from ...core.primitives.layers import binary_cross_entropy as _binary_cross_entropy
from ...core.tensor import Tensor, apply
from ...ops._calls import operation, require_of
from ._checks import check_floats, expandable
from ._reduction import checked_reduction, reduced, weighted
from .activation import softplus_tail


def _check_pair(name: str, input: Tensor, target: Tensor) -> None:
    check_floats(name, input)
    check_floats(name, target)
    if input._shape != target._shape:
        raise ValueError(
            f"{name}: target has shape {target._shape}, needs the input's {input._shape}"
        )


def _check_probabilities(role: str, x: Tensor) -> None:
    message = f"binary_cross_entropy: all of {role} needs to be from 0 to 1"
    require_of(lambda x: (x >= 0) & (x <= 1), [x], message, RuntimeError)


@operation
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean of -t·log p - (1 - t)·log(1 - p), with each logarithm held above -100."""
    name = "binary_cross_entropy"
    reduction = checked_reduction(name, reduction, size_average, reduce)
    _check_pair(name, input, target)
    check_floats(name, input, target)
    _check_probabilities("input", input)
    _check_probabilities("target", target)
    losses = apply(_binary_cross_entropy, input, target)
    if weight is not None:
        losses = losses * expandable(name, "weight", weight, input._shape).to(input.dtype)
    return reduced(losses, reduction)


@operation
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The mean of -pos_weight·t·log σ(x) - (1 - t)·log σ(-x), exact for x of any size."""
    name = "binary_cross_entropy_with_logits"
    reduction = checked_reduction(name, reduction, size_average, reduce)
    _check_pair(name, input, target)
    yes, no, negative = target, 1 - target, input < 0
    tail = softplus_tail(input, negative)
    if pos_weight is not None:
        yes = yes * expandable(name, "pos_weight", pos_weight, input._shape)
        tail = tail * (yes + no)
    losses = weighted(input, (-yes).where(negative, no)) + tail
    if weight is not None:
        losses = losses * expandable(name, "weight", weight, input._shape)
    return reduced(losses.to(target.dtype), reduction)


@operation
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target·(log target - input), for an input of log-probabilities.

    `reduction="batchmean"` divides the sum by the batch size, which gives the KL divergence.
    With `log_target` the target is log-probabilities too.
    """
    by_batch = reduction == "batchmean" and size_average is None and reduce is None
    reduction = checked_reduction("kl_div", "sum" if by_batch else reduction, size_average, reduce)
    check_floats("kl_div", input)
    check_floats("kl_div", target)
    p = target.exp() if log_target else target
    log_p = target if log_target else target.masked_fill(target == 0, 1).log()
    total = reduced(weighted(log_p, p) - weighted(input, p), reduction)
    return total / input.shape[0] if by_batch and input.ndim else total
