"""The distribution of a function of a draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..core.grad_mode import GradMode
from ..core.tensor import Tensor
from . import constraints
from .distribution import Distribution
from .independent import Independent
from .maps import ComposeTransform, Transform, widened
from .normal import Normal
from .quantiles import Cauchy
from .transforms import AbsTransform, ExpTransform
from .utils import Parameter, sum_last


class TransformedDistribution(Distribution):
    """Draws of the base, put through the transforms: log p(y) = log p(x) - log |det dy/dx|."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"TransformedDistribution: got {transforms!r}, needs Transforms")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        if len(base._extended_shape()) < whole.event_dim:
            raise ValueError(f"TransformedDistribution: {base} needs {whole.event_dim} dimensions")
        shape = whole.forward_shape(tuple(base._extended_shape()))
        wide = whole.inverse_shape(shape)
        if wide != base._extended_shape():
            base = base.expand(wide[: len(wide) - len(base.event_shape)])
        if (more := whole.event_dim - len(base.event_shape)) > 0:
            base = Independent(base, more)
        self.base_dist, self.has_rsample, kept = base, base.has_rsample, len(base.batch_shape)
        super().__init__(shape[:kept], shape[kept:], validate_args)

    @property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return widened(self.transforms[-1].codomain, len(self.event_shape))

    def _forwards(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with GradMode(False):
            return self._forwards(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._forwards(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        event_dim, terms = len(self.event_shape), []
        for transform in reversed(self.transforms):
            x, more = transform.inv(value), event_dim - transform.codomain.event_dim
            terms.append(-sum_last(transform.log_abs_det_jacobian(x, value), more))
            value, event_dim = x, more + transform.domain.event_dim
        return sum(terms, self.base_dist.log_prob(value))

    def _oriented(self, share: Tensor) -> Tensor:
        """A falling transform turns a share below into one above."""
        sign: Any = math.prod(transform.sign for transform in self.transforms)
        turned: Tensor = share * sign + (1 - sign) / 2
        return turned

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forwards(self.base_dist.icdf(self._oriented(value)))


class LogNormal(TransformedDistribution):
    """The exponential of a draw from `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    base_dist: Normal

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale**2 / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale**2).exp()

    @property
    def variance(self) -> Tensor:
        return (self.scale**2).expm1() * self.mean**2

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class _Half(TransformedDistribution):
    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    base_dist: Normal | Cauchy
    _whole: type[Normal | Cauchy]

    def __init__(self, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(self._whole(0, scale, validate_args), AbsTransform(), validate_args)

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mode(self) -> Tensor:
        return self.scale.new_zeros(self.batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (self.base_dist.log_prob(value) + math.log(2)).masked_fill(value < 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return 2 * self.base_dist.cdf(value) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Half):
    """The size of a draw from `Normal(0, scale)`."""

    _whole = Normal

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * (1 - 2 / math.pi)


class HalfCauchy(_Half):
    """The size of a draw from `Cauchy(0, scale)`."""

    _whole = Cauchy

    @property
    def mean(self) -> Tensor:
        return self.scale.new_full(self.batch_shape, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.mean
