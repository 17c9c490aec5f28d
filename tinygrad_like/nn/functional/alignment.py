"""Connectionist temporal classification: the likelihood of a text, summed over its alignments."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...core.tensor import Tensor, wrap
from ...ops import stack
from ...ops._calls import operation, require
from ...ops.creation import as_tensor
from ._checks import check_floats
from ._reduction import checked_reduction, reduced
from .padding import filled

Lengths = Tensor | Sequence[int] | int


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """-log of the probability that frames (T, N, C) spell the targets, once repeats and blanks go.

    The targets are padded, (N, S), or laid end to end. "mean" first divides each loss by its
    target's length. A target that its frames cannot spell gives ∞, or with `zero_infinity` 0.
    """
    reduction = checked_reduction("ctc_loss", reduction)
    check_floats("ctc_loss", log_probs)
    if log_probs.ndim not in (2, 3) or not 0 <= blank < log_probs._shape[-1]:
        raise RuntimeError(
            f"ctc_loss: got shape {log_probs._shape} and blank {blank}; "
            "needs (T, N, C) or (T, C), and one of the C classes"
        )
    frames = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    times, sizes = (_lengths(each, frames._shape[1]) for each in (input_lengths, target_lengths))
    losses = ctc(frames, _padded(targets.long(), sizes, target_lengths), times, sizes, blank)
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    if reduction == "mean":
        losses = losses / sizes.clamp(min=1)
    return reduced(losses.reshape(log_probs._shape[1:-1]), reduction)


def _lengths(given: Lengths, count: int) -> Tensor:
    lengths = as_tensor(given).reshape(-1)
    if lengths.is_floating_point() or len(lengths) != count:
        raise RuntimeError(
            f"ctc_loss: got {len(lengths)} lengths of {lengths.dtype.name}, needs {count} integers"
        )
    require(lengths >= 0, "ctc_loss: needs lengths that are not negative")
    return lengths.long()


def _padded(targets: Tensor, sizes: Tensor, given: Lengths) -> Tensor:
    """As (N, S). The `sizes` are as they were `given`."""
    if targets.ndim == 2 and len(targets) == len(sizes):
        return targets
    if targets.ndim != 1:
        raise RuntimeError(f"ctc_loss: got targets {targets._shape}, needs ({len(sizes)}, S)")
    if len(sizes) == 1:
        return targets.unsqueeze(0)
    require(
        sizes.sum() == len(targets), f"ctc_loss: needs target lengths that sum to {len(targets)}"
    )
    # Reading a tensor would cut a compiled step in two, so plain numbers are used if there are any.
    longest = int(max(given) if isinstance(given, Sequence) else sizes.max())
    places = (sizes.cumsum(0) - sizes).unsqueeze(1) + wrap(np.arange(longest))
    return targets[places.clamp(max=len(targets) - 1)]


@operation
def ctc(frames: Tensor, targets: Tensor, times: Tensor, sizes: Tensor, blank: int) -> Tensor:
    """The forward algorithm. Its 2S + 1 states are the labels, with blanks around and between."""
    (steps, count, classes), longest = frames._shape, targets._shape[1]
    require(times <= steps, f"ctc_loss: needs input lengths of at most {steps}")
    require(sizes <= longest, f"ctc_loss: needs target lengths of at most {longest}")
    labels = targets.where(wrap(np.arange(longest)) < sizes.unsqueeze(1), blank)
    require((labels >= 0) & (labels < classes), f"ctc_loss: needs labels below {classes}")
    pairs = stack([labels.new_full(labels._shape, blank), labels], 2).flatten(1)
    states = filled(pairs, [(0, 1)], blank)
    may_skip = states != filled(states, [(2, 0)], blank)[:, :-2]  # the blank between two labels
    emissions = frames.gather(2, states.expand(steps, *states._shape))
    alpha = filled(frames.new_zeros(count, 1), [(0, 2 * longest)], -math.inf)
    for t, emitted in enumerate(emissions.unbind(0)):
        before = filled(alpha, [(2, 0)], -math.inf)
        ways = stack([alpha, before[:, 1:-1], before[:, :-2].where(may_skip, -math.inf)])
        alpha = (ways.logsumexp(0) + emitted).where(times.unsqueeze(1) > t, alpha)
    ends = 2 * sizes.unsqueeze(1) + wrap(np.arange(2))  # the last label, and the blank after it
    return -filled(alpha, [(1, 0)], -math.inf).gather(1, ends).logsumexp(1)
