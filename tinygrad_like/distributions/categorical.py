"""The choice of one class among several."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core.tensor import Tensor
from ..ops.random import multinomial
from .distribution import Distribution, clamped, one_of


class Categorical(Distribution):
    """Classes 0 to n - 1, by weights `probs` (..., n) or by their logarithms `logits`.

    Both attributes are there afterwards, normalised.
    """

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
            self.logits = clamped(self.probs).log()
        self._require(self.probs >= 0, "weights that are not NaN, negative or all 0")

    @property
    def mode(self) -> Tensor:
        """The most likely class."""
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.reshape(-1, self.probs.shape[-1])
        draws = multinomial(rows, math.prod(sample_shape), replacement=True)
        return draws.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_shape(value)
        classes, count = value.long(), self.logits.shape[-1]
        self._require((classes == value) & (value >= 0) & (value < count), f"classes below {count}")
        logits = self.logits[(None,) * (value.ndim - len(self.batch_shape))]
        classes = classes[(None,) * (len(self.batch_shape) - value.ndim)]
        return logits.take_along_dim(classes.unsqueeze(-1), -1).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.where(self.logits > -math.inf, 0)).sum(-1)
