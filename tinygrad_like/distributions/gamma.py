"""The gamma distribution, and those that are made of its draws. They need SciPy.

A draw is the quantile of a uniform one, whose derivative is the implicit gradient of `rsample`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core.dtypes import float64
from ..core.primitives.transcendental import log_gamma_quantile
from ..core.tensor import Tensor, apply
from ..ops import stack, xlogy
from ..ops.creation import arange
from ..ops.limits import finfo
from ..ops.random import randn
from . import constraints
from .distribution import Distribution
from .utils import (
    Parameter,
    broadcast_all,
    clipped,
    open_uniform,
)


def log_gamma_draws(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    """The logarithms, in float64, as the draws themselves underflow at a small concentration."""
    return apply(log_gamma_quantile, concentration.double(), open_uniform(shape, float64))


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of Dirichlet's normaliser."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Gamma(Distribution):
    """The density ∝ x^(concentration - 1)·exp(-rate·x)."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(
        self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.concentration.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = log_gamma_draws(self.concentration, self._extended_shape(sample_shape)).exp()
        return (draws / self.rate).type_as(self.rate).clamp(min=finfo(self.rate.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        a = self.concentration
        return a * self.rate.log() + xlogy(a - 1, value) - self.rate * value - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self.concentration.igamma(self.rate * value)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    """The sum of `df` squared standard normals."""

    def __init__(self, df: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return self.concentration * 2


class Dirichlet(Distribution):
    """Shares (..., n) that sum to 1, with the density ∝ Π x^(concentration - 1)."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Parameter, validate_args: bool | None = None) -> None:
        (self.concentration,) = broadcast_all(concentration)
        shape = self.concentration.shape
        if not shape:
            raise ValueError("Dirichlet: got a scalar, needs a last dimension of shares")
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        total = excess.sum(-1, keepdim=True)
        corner = arange(excess._shape[-1]) == self.concentration.argmax(-1, keepdim=True)
        return (excess / total.where(total > 0, 1)).where(total > 0, corner.type_as(excess))

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = log_gamma_draws(self.concentration, self._extended_shape(sample_shape))
        return clipped(draws.softmax(-1).type_as(self.concentration))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return xlogy(self.concentration - 1, value).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        a = self.concentration
        return log_beta(a) - ((a - 1) * (a.digamma() - a.sum(-1, keepdim=True).digamma())).sum(-1)


class Beta(Distribution):
    """A share, with the density ∝ x^(concentration1 - 1)·(1 - x)^(concentration0 - 1)."""

    arg_constraints = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        concentration1: Parameter,
        concentration0: Parameter,
        validate_args: bool | None = None,
    ) -> None:
        self.concentration1, self.concentration0 = both = broadcast_all(
            concentration1, concentration0
        )
        super().__init__(both[0].shape, validate_args=validate_args)
        self._dirichlet = Dirichlet(stack(both, -1), validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._dirichlet.log_prob(stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class StudentT(Distribution):
    """loc + scale·z / √(χ² / df): a bell with tails that are heavier the smaller `df` is."""

    arg_constraints = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        df: Parameter,
        loc: Parameter = 0.0,
        scale: Parameter = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.where(self.df > 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / (self.df - 2).where(self.df > 2, 1)
        return finite.where(self.df > 2, math.inf).where(self.df > 1, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, half = self._extended_shape(sample_shape), self.df / 2
        stretch = ((half.log() - log_gamma_draws(half, shape)) / 2).exp().type_as(half)
        return self.loc + self.scale * stretch * randn(shape, dtype=half.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        square = ((value - self.loc) / self.scale) ** 2
        return -(self.df + 1) / 2 * (square / self.df).log1p() - self._log_normaliser()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return self._log_normaliser() + half * (half.digamma() - (self.df / 2).digamma())

    def _log_normaliser(self) -> Tensor:
        ratio = (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
        return self.scale.log() + (math.pi * self.df).log() / 2 + ratio
