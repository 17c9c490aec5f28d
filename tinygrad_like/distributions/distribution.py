"""What all distributions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core.grad_mode import GradMode
from ..core.size import Size
from ..core.tensor import Tensor
from ..ops import broadcast_tensors
from ..ops._calls import common_shape, require
from ..ops.creation import tensor
from ..ops.limits import finfo


class Distribution:
    """A batch of independent distributions. A draw has the shape (*batch_shape, *event_shape).

    Parameters and values are checked, unless `validate_args` is false.
    """

    has_rsample = False
    _validates = True

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validates = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks off or on, for distributions that do not say."""
        Distribution._validates = value

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws without a gradient, of shape (*sample_shape, *batch_shape, *event_shape)."""
        with GradMode(False):
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, at `value`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def entropy(self) -> Tensor:
        """The expectation of -log_prob."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size(sample_shape) + self.batch_shape + self.event_shape

    def _require(self, condition: Tensor, what: str) -> None:
        if self._validates:
            require(condition, f"{type(self).__name__}: needs {what}", ValueError)

    def _check_shape(self, value: Tensor) -> None:
        name = f"{type(self).__name__}.log_prob"
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: got {type(value).__name__}, needs a tensor")
        common_shape(name, value._shape, self._extended_shape(), error=ValueError)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={tuple(self.batch_shape)})"


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors of one shape, from tensors and numbers. A number takes the first tensor's dtype."""
    dtypes = [x.dtype for x in values if isinstance(x, Tensor) and x.is_floating_point()]
    dtype = dtypes[0] if dtypes else None
    return broadcast_tensors(
        *[x if isinstance(x, Tensor) else tensor(float(x), dtype) for x in values]
    )


def one_of(name: str, probs: Any, logits: Any) -> Tensor:
    """Whichever of the two was given."""
    if (probs is None) == (logits is None):
        raise ValueError(f"{name}: needs either probs or logits")
    return broadcast_all(logits if probs is None else probs)[0]


def clamped(probs: Tensor) -> Tensor:
    """Probabilities kept far enough from 0 and 1 to have finite logits."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Independent(Distribution):
    """Another distribution, whose last batch dimensions together count as one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if not 0 <= count <= len(base.batch_shape):
            raise ValueError(f"Independent: cannot take {count} dimensions of {base}")
        self.base_dist, self.reinterpreted_batch_ndims = base, count
        self.has_rsample = base.has_rsample
        shape, kept = base._extended_shape(), len(base.batch_shape) - count
        super().__init__(shape[:kept], shape[kept:], validate_args)

    def _total(self, x: Tensor) -> Tensor:
        count = self.reinterpreted_batch_ndims
        return x.sum(range(-count, 0)) if count else x

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._total(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._total(self.base_dist.entropy())
