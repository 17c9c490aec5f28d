"""What all losses share."""

from __future__ import annotations

from ...core.tensor import Tensor


def chosen_reduction(reduction: str, size_average: bool | None, reduce: bool | None) -> str:
    """The two flags are the older way to say it, and come first."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def checked_reduction(
    name: str, reduction: str, size_average: bool | None = None, reduce: bool | None = None
) -> str:
    reduction = chosen_reduction(reduction, size_average, reduce)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{name}: got reduction {reduction!r}, needs 'mean', 'sum' or 'none'")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def weighted(values: Tensor, weights: Tensor) -> Tensor:
    """The product, in which a weight of 0 cancels even an infinite value."""
    return values.masked_fill((weights == 0) & values.isinf(), 0) * weights
