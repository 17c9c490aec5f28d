"""Mixtures."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.tensor import Tensor
from ..ops._calls import common_shape
from .categorical import Categorical
from .distribution import Distribution


class MixtureSameFamily(Distribution):
    """A class is drawn, then a value from that place in the components' last batch dimension."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        choice, parts = mixture_distribution, component_distribution
        if (
            not isinstance(choice, Categorical)
            or choice.probs._shape[-1:] != parts.batch_shape[-1:]
        ):
            raise ValueError(
                f"MixtureSameFamily: got {choice} and {parts}; needs a Categorical with as many "
                "classes as the last batch dimension of the components"
            )
        batch = common_shape("MixtureSameFamily", choice.batch_shape, parts.batch_shape[:-1])
        super().__init__(batch, parts.event_shape, validate_args)
        self.mixture_distribution = choice.expand(batch)
        fits = parts.batch_shape[:-1] == batch
        self.component_distribution = (
            parts if fits else parts.expand((*batch, parts.batch_shape[-1]))
        )
        self._axis = -1 - len(self.event_shape)  # of the components, in their draws

    def _for_events(self, x: Tensor) -> Tensor:
        return x.reshape(*x._shape, *[1] * len(self.event_shape))

    def _average(self, x: Tensor) -> Tensor:
        return (self._for_events(self.mixture_distribution.probs) * x).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self._for_events(self.mixture_distribution.sample(sample_shape).unsqueeze(-1))
        draws = self.component_distribution.sample(sample_shape)
        return draws.take_along_dim(chosen, self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._axis)))
