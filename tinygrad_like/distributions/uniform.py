"""The uniform distribution."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.tensor import Tensor
from ..ops.random import rand
from . import constraints
from .distribution import Distribution
from .utils import broadcast_all


class Uniform(Distribution):
    """Every number in [low, high) is as likely as another."""

    arg_constraints = {"low": constraints.dependent, "high": constraints.dependent}
    has_rsample = True

    def __init__(
        self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)
        self._require(self.low < self.high, "low < high")

    @property
    def mean(self) -> Tensor:
        """The middle of the range."""
        return (self.low + self.high) / 2

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = rand(self._extended_shape(sample_shape), dtype=self.low.dtype)
        return self.low + draws * (self.high - self.low)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_shape(value)
        self._require((self.low <= value) & (value <= self.high), "values from low to high")
        inside = (self.low <= value) & (value < self.high)
        return inside.type_as(self.low).log() - self.entropy()

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
