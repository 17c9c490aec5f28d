"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core.tensor import Tensor
from ..ops.random import randn
from . import constraints
from .distribution import Distribution
from .utils import broadcast_all

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """The bell curve with mean `loc` and standard deviation `scale`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        loc, scale = broadcast_all(loc, scale)
        super().__init__(loc.shape, validate_args=validate_args)
        self.loc, self.scale = loc, scale  # only now, as one check of both is quicker than two
        needs = "scale > 0, and a loc that is not NaN"
        self._require_of(lambda loc, scale: (loc == loc) & (scale > 0), needs, loc, scale)

    @property
    def mean(self) -> Tensor:
        """`loc`, which is the mode too."""
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        """`scale`."""
        return self.scale

    @property
    def variance(self) -> Tensor:
        """scale²."""
        return self.scale**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        dtype = self.loc.dtype if self.loc.is_floating_point() else None
        return self.loc + self.scale * randn(self._extended_shape(sample_shape), dtype=dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_shape(value)
        self._require_of(lambda x: x == x, "values that are not NaN", value)
        return -0.5 * ((value - self.loc) / self.scale) ** 2 - self.scale.log() - _LOG_ROOT_2PI

    def cdf(self, value: Tensor) -> Tensor:
        return (1 + ((value - self.loc) / (self.scale * math.sqrt(2))).erf()) / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_ROOT_2PI)
