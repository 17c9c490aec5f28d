"""The toss of a biased coin."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core.tensor import Tensor
from ..ops.random import bernoulli
from . import constraints
from .distribution import Distribution
from .utils import Parameter, clamp_probs, one_of


class Tosses(Distribution):
    """A distribution with a chance of success: `probs`, which is sigmoid(`logits`)."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = one_of(type(self).__name__, probs, logits)
        super().__init__(given.shape, validate_args=validate_args)
        self.probs = given.sigmoid() if probs is None else given
        self.logits = given if probs is None else clamp_probs(given).logit()
        self._require_of(lambda p: (p >= 0) & (p <= 1), "probabilities between 0 and 1", self.probs)


class Bernoulli(Tosses):
    """1 with probability `probs`, which is sigmoid(`logits`), and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    def _values(self) -> Tensor:
        return self.probs.new_tensor([0, 1])

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).type_as(self.probs).masked_fill(self.probs == 0.5, math.nan)

    @property
    def mean(self) -> Tensor:
        """`probs`."""
        return self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return bernoulli(self.probs.expand(self._extended_shape(sample_shape)))

    def _surprise(self, ones: Tensor) -> Tensor:
        """-log of the probability of 1 where `ones` is true, and of 0 elsewhere."""
        return (-self.logits).where(ones, self.logits).logaddexp(self.logits.new_zeros(()))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_shape(value)
        self._require_of(lambda x: (x == 0) | (x == 1), "values that are 0 or 1", value)
        ones = value > 0.5  # the last term is for values in between, which unchecked code passes
        slope = self.logits.where(value != ones, 0)
        return slope * (value - ones.type_as(slope)) - self._surprise(ones)

    def entropy(self) -> Tensor:
        likelier = self.logits > 0
        size = self.logits.where(likelier, -self.logits).nan_to_num()
        return self._surprise(likelier) + size * (-size).sigmoid()
