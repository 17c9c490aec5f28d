"""What the distributions, and those that users write, are made with."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..core.dtypes import DType
from ..core.tensor import Tensor
from ..ops import broadcast_tensors
from ..ops.creation import tensor
from ..ops.limits import finfo
from ..ops.random import rand, randn

Parameter = Tensor | float
lazy_property = functools.cached_property


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors of one shape, from tensors and numbers. A number takes the first tensor's dtype."""
    dtypes = [x.dtype for x in values if isinstance(x, Tensor) and x.is_floating_point()]
    dtype = dtypes[0] if dtypes else None
    return broadcast_tensors(
        *[x if isinstance(x, Tensor) else tensor(float(x), dtype) for x in values]
    )


def one_of(name: str, probs: Any, logits: Any) -> Tensor:
    """Whichever of the two was given."""
    if (probs is None) == (logits is None):
        raise ValueError(f"{name}: needs either probs or logits")
    given = logits if probs is None else probs
    return given if isinstance(given, Tensor) else broadcast_all(given)[0]


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities kept far enough from 0 and 1 to have finite logits."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def clipped(shares: Tensor) -> Tensor:
    """Values kept just off 0 and 1, where a density may be infinite."""
    return shares.clamp(finfo(shares.dtype).tiny, 1 - finfo(shares.dtype).eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The sigmoid if `is_binary`, and otherwise the softmax."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The inverse of `logits_to_probs`, kept finite."""
    return clamp_probs(probs).logit() if is_binary else clamp_probs(probs).log()


def softplus(x: Tensor) -> Tensor:
    """log(1 + eˣ), which is -log sigmoid(-x)."""
    return x.logaddexp(x.new_zeros(()))


def sum_last(x: Tensor, count: int) -> Tensor:
    """The sum over the last `count` dimensions."""
    return x.sum(range(-count, 0)) if count else x


def open_uniform(shape: Sequence[int], dtype: DType) -> Tensor:
    """Uniform draws that are neither 0 nor 1."""
    return rand(shape, dtype=dtype).clamp(min=finfo(dtype).eps / 4)


def _standard_normal(shape: Sequence[int], dtype: DType, device: Any) -> Tensor:
    return randn(shape, dtype=dtype, device=device)


_sum_rightmost = sum_last  # the name that PyTorch's programs import
