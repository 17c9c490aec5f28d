"""Probability distributions, to sample from and to differentiate through."""

from .bernoulli import Bernoulli
from .categorical import Categorical
from .distribution import Distribution, Independent
from .kl import kl_divergence
from .normal import Normal
from .uniform import Uniform

__all__ = [
    "Bernoulli", "Categorical", "Distribution", "Independent", "Normal", "Uniform", "kl_divergence",
]  # fmt: skip
