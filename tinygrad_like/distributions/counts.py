"""Distributions of counts. Most need SciPy for `log_prob`."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.primitives.counts import counts
from ..core.tensor import Tensor, apply
from ..ops import xlogy
from ..ops.random import randint
from ..special import xlog1py
from . import constraints
from .bernoulli import Tosses
from .distribution import Distribution
from .gamma import log_gamma_draws
from .utils import Parameter, broadcast_all, one_of, open_uniform, softplus


def drawn(law: str, shape: Sequence[int], *parameters: Tensor) -> Tensor:
    expanded = [each.detach().expand(shape) for each in parameters]
    return apply(counts, randint(2**62, (2,)), *expanded, law=law)


def _times(count: Tensor, log_chance: Tensor) -> Tensor:
    """What cannot happen costs nothing if it happens 0 times."""
    return count * log_chance.where((count != 0) | log_chance.isfinite(), 0)


class Poisson(Distribution):
    """How many events come in a unit of time, at this `rate`."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return drawn("poisson", self._extended_shape(sample_shape), self.rate).type_as(self.rate)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return xlogy(value, self.rate) - self.rate - (value + 1).type_as(self.rate).lgamma()


class Geometric(Tosses):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return self.probs.new_zeros(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = open_uniform(self._extended_shape(sample_shape), self.probs.dtype)
        return (draws.log() / (-self.probs.detach()).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return xlog1py(value, -self.probs) + self.probs.log()

    def entropy(self) -> Tensor:
        return softplus(-self.logits) + self.mean * softplus(self.logits)


class _Counted(Tosses):
    def __init__(
        self,
        total_count: Parameter = 1,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given, count = broadcast_all(one_of(type(self).__name__, probs, logits), total_count)
        self.total_count = count.type_as(given)
        probs, logits = (None, given) if probs is None else (given, None)
        super().__init__(probs, logits, validate_args)

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        return _times(successes, -softplus(-self.logits)) + _times(failures, -softplus(self.logits))


class Binomial(_Counted):
    """The number of successes in `total_count` tries."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Tosses.arg_constraints}

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return drawn("binomial", shape, self.total_count.long(), self.probs).type_as(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        n, k = self.total_count, value.type_as(self.probs)
        return (
            (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma() + self._log_chance(k, n - k)
        )


class NegativeBinomial(_Counted):
    """The number of successes before `total_count` failures."""

    arg_constraints = {"total_count": constraints.nonnegative, **Tosses.arg_constraints}
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, n = self._extended_shape(sample_shape), self.total_count.detach()
        rates = (log_gamma_draws(n, shape) + self.logits).exp().where(n > 0, 0)
        return drawn("poisson", shape, rates).type_as(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        n, k = self.total_count, value.type_as(self.probs)
        ways = (n + k).lgamma() - (k + 1).lgamma() - n.lgamma()
        return ways.masked_fill(n + k == 0, 0) + self._log_chance(k, n)
