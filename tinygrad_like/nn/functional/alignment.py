"""Connectionist temporal classification: the likelihood of a text, summed over its alignments."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...core.primitives.trellis import trellis
from ...core.tensor import Tensor, apply, wrap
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
    steps, _, classes = frames._shape
    require(times <= steps, f"ctc_loss: needs input lengths of at most {steps}")
    states = _states(_padded(targets.long(), sizes, target_lengths), sizes, blank, classes)
    losses = ctc(frames, states, times, sizes)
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


def _states(targets: Tensor, sizes: Tensor, blank: int, classes: int) -> Tensor:
    """The labels, with blanks around and between them: (N, 2S + 1)."""
    longest = targets._shape[1]
    require(sizes <= longest, f"ctc_loss: needs target lengths of at most {longest}")
    labels = targets.where(wrap(np.arange(longest)) < sizes.unsqueeze(1), blank)
    require((labels >= 0) & (labels < classes), f"ctc_loss: needs labels below {classes}")
    pairs = stack([labels.new_full(labels._shape, blank), labels], 2).flatten(1)
    return filled(pairs, [(0, 1)], blank)


@operation
def ctc(frames: Tensor, states: Tensor, times: Tensor, sizes: Tensor) -> Tensor:
    """The forward algorithm. A way may stay, go on, or skip the blank between unlike labels."""
    steps, (count, size) = frames._shape[0], states._shape
    may_go_on = wrap(np.arange(size) > 0).expand(count, size)
    may_skip = filled(states[:, 2:] != states[:, :-2], [(min(2, size), 0)])
    is_open = stack([may_go_on.new_ones(count, size), may_go_on, may_skip]).transpose(1, 2)
    moves = frames.new_zeros(()).where(is_open, -math.inf)
    emitted = frames.gather(2, states.expand(steps, count, size)).transpose(1, 2)
    emitted = emitted.where(wrap(np.arange(steps)).view(steps, 1, 1) < times, 0)
    alpha = apply(trellis, emitted, moves).gather(0, times.expand(1, size, count))[0]
    behind = 2 * sizes - wrap(np.arange(size)).unsqueeze(1)  # the blank after the last label
    return -alpha.where((behind == 0) | (behind == 1), -math.inf).logsumexp(0)
