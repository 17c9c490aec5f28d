"""The Kullback-Leibler divergence, in closed form."""

from __future__ import annotations

import math

from ..core.tensor import Tensor
from .categorical import Categorical
from .distribution import Distribution, Independent
from .normal import Normal


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expectation under p of log p - log q: for two Normals, Categoricals or Independents."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = (p.scale / q.scale) ** 2
        return (ratio + ((p.loc - q.loc) / q.scale) ** 2 - 1 - ratio.log()) / 2
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        gap = (p.logits - q.logits).masked_fill(q.probs == 0, math.inf)
        return (p.probs * gap.masked_fill(p.probs == 0, 0)).sum(-1)
    if isinstance(p, Independent) and isinstance(q, Independent) and p.event_shape == q.event_shape:
        return p._total(kl_divergence(p.base_dist, q.base_dist))
    raise NotImplementedError(f"kl_divergence: {p} against {q} is not in tinygrad_like")
