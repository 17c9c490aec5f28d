"""Choices among classes, as vectors with a place for each class."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core.tensor import Tensor
from ..ops.creation import arange, as_tensor, eye
from ..ops.limits import finfo
from . import constraints
from .bernoulli import Tosses
from .categorical import Categorical
from .distribution import Distribution
from .utils import (
    Parameter,
    clipped,
    open_uniform,
    softplus,
)


class _OverClasses(Distribution):
    arg_constraints = Categorical.arg_constraints

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._categorical = inner = Categorical(probs, logits, validate_args)
        super().__init__(inner.batch_shape, inner.probs.shape[-1:], validate_args)
        self.probs, self.logits = inner.probs, inner.logits

    def _weighted_logits(self, counts: Tensor) -> Tensor:
        return (counts * self.logits.where(counts != 0, 0)).sum(-1)


class OneHotCategorical(_OverClasses):
    """`Categorical`, with a draw as a vector that is 1 at its class."""

    support = constraints.one_hot
    has_enumerate_support = True

    def _values(self) -> Tensor:
        return eye(*self.event_shape, dtype=self.probs.dtype)

    def _vectors(self, classes: Tensor) -> Tensor:
        return (classes.unsqueeze(-1) == arange(*self.event_shape)).type_as(self.probs)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._vectors(self._categorical.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._vectors(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._categorical.log_prob(value.argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical`, whose draws pass their gradient on to `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(_OverClasses):
    """How often each class comes in `total_count` draws. `log_prob` takes counts of any total."""

    support = constraints.independent(constraints.nonnegative, 1)

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int) or total_count < 1:
            raise ValueError(f"Multinomial: got total_count {total_count!r}, needs an int above 0")
        super().__init__(probs, logits, validate_args)
        self.total_count = total_count

    @property
    def mean(self) -> Tensor:
        return self.probs * self.total_count

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        classes = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        zeros = self.probs.new_zeros(self._extended_shape(sample_shape))
        return zeros.scatter_add(-1, classes, zeros.new_ones(classes._shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        n = value.type_as(self.probs)
        return (n.sum(-1) + 1).lgamma() - (n + 1).lgamma().sum(-1) + self._weighted_logits(n)


class RelaxedOneHotCategorical(_OverClasses):
    """softmax((logits + Gumbel noise) / temperature): nearly one-hot, and differentiable."""

    support = constraints.simplex
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = as_tensor(temperature, self.probs.dtype)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = open_uniform(self._extended_shape(sample_shape), self.probs.dtype)
        shares = ((self.logits - (-draws.log()).log()) / self.temperature).softmax(-1)
        return shares.clamp(min=finfo(shares.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        (count,), logs = self.event_shape, value.log()
        scores = (self.logits - self.temperature * logs).log_softmax(-1)
        return (scores - logs).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()


class RelaxedBernoulli(Tosses):
    """sigmoid((logits + logistic noise) / temperature): nearly 0 or 1, and differentiable."""

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = as_tensor(temperature, self.probs.dtype)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = open_uniform(self._extended_shape(sample_shape), self.probs.dtype).logit()
        return clipped(((self.logits + noise) / self.temperature).sigmoid())

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        x = clipped(value).logit()
        gap = self.logits - self.temperature * x
        return self.temperature.log() + gap - 2 * softplus(gap) + softplus(x) + softplus(-x)
