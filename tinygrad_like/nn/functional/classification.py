"""Losses for a choice of one class among C.

The input is (C,), (N, C) or (N, C, ...), and labels have its shape without the C.
"""

from __future__ import annotations

import numpy as np

from ...core.dtypes import int64, uint8
from ...core.modes import state
from ...core.primitives import layers
from ...core.primitives.elementwise import ne, where
from ...core.primitives.index import check_index
from ...core.primitives.shape import reshape
from ...core.tensor import Tensor, apply, wrap
from ...ops._calls import operation
from ._checks import check_floats, check_shape, check_tensors
from ._reduction import checked_reduction, reduced, weighted


def _classes_last(name: str, input: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    check_floats(name, input, weight)
    check_tensors(name, target)
    if not input._shape:
        raise ValueError(f"{name}: input has shape (), needs (C,), (N, C) or (N, C, ...)")
    scores = input.movedim(1, -1) if len(input._shape) > 2 else input
    check_shape(name, "weight", weight, scores._shape[-1:])
    return scores


def _labels(name: str, scores: Tensor, target: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The labels (..., 1), with 0 for each that is ignored, and the mask of the others."""
    *batch, classes = scores._shape
    if target._shape != tuple(batch) and (batch or target._shape != (1,)):
        error = ValueError if target._shape[:1] != tuple(batch[:1]) else RuntimeError
        raise error(
            f"{name}: target has shape {target._shape}, needs {tuple(batch)}: "
            f"one label for each row of {classes} scores"
        )
    if target.dtype is not int64:
        if target.dtype is not uint8:
            raise RuntimeError(f"{name}: got {target.dtype.name} labels, needs int64; use .long()")
        target = target.long()
    if not state.watchers and not 0 <= ignore_index < classes:
        given = target._read().reshape(*batch, 1).copy()
        valid = given.view(np.uint64) < classes  # a negative label wraps round to a huge one
        if np.count_nonzero(valid) == valid.size:  # the usual case needs none of the steps below
            return wrap(given), wrap(valid)
    labels = apply(reshape, target, shape=(*batch, 1))
    counted = apply(ne, labels, int(ignore_index))
    message = f"{name}: target {{}} is out of bounds for {classes} classes"
    labels = apply(where, counted, labels, 0)
    return apply(check_index, labels, low=0, high=classes, message=message), counted


def _label_loss(
    log_p: Tensor,
    labels: Tensor,
    counted: Tensor,
    weight: Tensor | None,
    reduction: str,
    smoothing: float = 0.0,
) -> Tensor:
    """A mask picks each label's score: unlike a lookup, that fuses with what comes before it."""
    classes = log_p.shape[-1]
    chosen = (labels == wrap(np.arange(classes))) & counted
    terms = log_p if weight is None else weighted(log_p, weight)
    losses = -terms.where(chosen, 0).sum(-1)
    if smoothing:
        uniform = terms.where(counted, 0).sum(-1) / -classes
        losses = losses * (1 - smoothing) + uniform * smoothing
    if reduction != "mean":
        return reduced(losses, reduction)
    shares = counted.to(log_p.dtype) if weight is None else weight.where(chosen, 0)
    return losses.sum() / shares.sum()


@operation
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean of -input[label], for log-probabilities.

    `weight` (C,) weighs each class. Labels equal to `ignore_index` count for nothing.
    """
    reduction = checked_reduction("nll_loss", reduction, size_average, reduce)
    log_p = _classes_last("nll_loss", input, target, weight)
    labels, counted = _labels("nll_loss", log_p, target, ignore_index)
    if reduction == "mean" and weight is None and len(log_p._shape) == 2:
        return apply(layers.nll, log_p, labels, counted)
    return _label_loss(log_p, labels, counted, weight, reduction)


@operation
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The mean of -Σ target·log softmax(input), for raw scores.

    The target is labels, as for `nll_loss`, or probabilities in the shape of the input.
    `label_smoothing` mixes that share of the uniform distribution into it.
    """
    reduction = checked_reduction("cross_entropy", reduction, size_average, reduce)
    scores = _classes_last("cross_entropy", input, target, weight)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: got label_smoothing {label_smoothing}, needs 0 to 1")
    if target._shape == input._shape and target.dtype.is_floating_point:
        if ignore_index >= 0:
            raise RuntimeError("cross_entropy: ignore_index needs labels, got probabilities")
        shares = _classes_last("cross_entropy", target, target, None)
        if label_smoothing:
            shares = shares * (1 - label_smoothing) + label_smoothing / scores.shape[-1]
        terms = weighted(scores.log_softmax(-1), shares if weight is None else shares * weight)
        return reduced(-terms.sum(-1), reduction)
    labels, counted = _labels("cross_entropy", scores, target, ignore_index)
    if reduction == "mean" and weight is None and not label_smoothing and len(scores._shape) == 2:
        return apply(layers.cross_entropy, scores, labels, counted)
    return _label_loss(scores.log_softmax(-1), labels, counted, weight, reduction, label_smoothing)
