"""The choice of one class among several."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core.calls import composite
from ..core.primitives.index import check_index
from ..core.tensor import Tensor, apply
from ..ops.creation import arange
from ..ops.positions import pick
from ..ops.random import multinomial
from ..ops.views import shaped
from . import constraints
from .distribution import Distribution
from .utils import clamp_probs, one_of


@composite
def categorical_log_prob(logits: Tensor, classes: Tensor) -> Tensor:
    """logits (..., n) at classes (...)."""
    count = logits._shape[-1]
    message = f"Categorical: needs classes below {count}"
    classes = apply(check_index, classes, low=0, high=count, message=message, error=ValueError)
    picked = pick(logits, logits.ndim - 1, shaped(classes, (*classes._shape, 1)))
    return shaped(picked, classes._shape)


class Categorical(Distribution):
    """Classes 0 to n - 1, by weights `probs` (..., n) or by their logarithms `logits`.

    Both attributes are there afterwards, normalised.
    """

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = one_of("Categorical", probs, logits)
        if given.ndim == 0:
            raise ValueError("Categorical: got a scalar, needs a last dimension of classes")
        super().__init__(given.shape[:-1], validate_args=validate_args)
        if probs is None:
            self.logits, self.probs = given.log_softmax(-1), given.softmax(-1)
        else:
            self.probs = given / given.sum(-1, keepdim=True)
            self.logits = clamp_probs(self.probs).log()
        needs = "weights that are not NaN, negative or all 0"
        self._require_of(lambda probs: probs >= 0, needs, self.probs)

    @property
    def mode(self) -> Tensor:
        """The most likely class."""
        return self.probs.argmax(-1)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.probs._shape[-1] - 1)

    def _values(self) -> Tensor:
        return arange(self.probs._shape[-1])

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        if not sample_shape and self.probs.ndim <= 2:
            return multinomial(self.probs, 1).squeeze(-1)
        rows = self.probs.reshape(-1, self.probs.shape[-1])
        draws = multinomial(rows, math.prod(sample_shape), replacement=True)
        return draws.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_shape(value)
        classes, count = value.long(), self.logits.shape[-1]
        if classes is value and value.shape == self.batch_shape and self._validate_args:
            return categorical_log_prob(self.logits, value)  # the usual case, in few operations
        self._require((classes == value) & (value >= 0) & (value < count), f"classes below {count}")
        logits = self.logits[(None,) * (value.ndim - len(self.batch_shape))]
        classes = classes[(None,) * (len(self.batch_shape) - value.ndim)]
        return logits.take_along_dim(classes.unsqueeze(-1), -1).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.where(self.logits > -math.inf, 0)).sum(-1)
