"""What all distributions share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..core.grad_mode import GradMode
from ..core.size import Size
from ..core.tensor import Tensor
from ..ops._calls import common_shape, require, require_of
from . import constraints

D = TypeVar("D", bound="Distribution")


class Distribution:
    """A batch of independent distributions. A draw has the shape (*batch_shape, *event_shape).

    Unless `validate_args` is false, values are checked against `support`, and against
    `arg_constraints` the parameters that are attributes when `__init__` is called.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}
    support: Any = None
    has_rsample = has_enumerate_support = False
    _validate_args = True

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            if name in vars(self) and not constraints.is_dependent(constraint):
                self._require(constraint.check(getattr(self, name)), f"{name} in {constraint}")

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks off or on, for distributions that do not say."""
        Distribution._validate_args = value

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

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw up to `value`."""
        raise NotImplementedError(f"{type(self).__name__} has no cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise NotImplementedError(f"{type(self).__name__} has no icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All possible values along a new first dimension; without `expand`, for a batch of one."""
        values, batch = self._values(), self.batch_shape
        values = values.view(len(values), *[1] * len(batch), *self.event_shape)
        return values.expand(-1, *batch, *self.event_shape) if expand else values

    def _values(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} cannot list its values")

    def perplexity(self) -> Tensor:
        """exp(entropy)."""
        return self.entropy().exp()

    @property
    def mean(self) -> Tensor:
        """The expectation of a draw."""
        raise NotImplementedError(f"{type(self).__name__} has no mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise NotImplementedError(f"{type(self).__name__} has no mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element of a draw."""
        raise NotImplementedError(f"{type(self).__name__} has no variance")

    @property
    def stddev(self) -> Tensor:
        """√variance."""
        return self.variance.sqrt()

    def expand(self: D, batch_shape: Sequence[int]) -> D:
        """The same distributions, repeated to fill a larger batch."""
        new, old = object.__new__(type(self)), self.batch_shape
        if common_shape(f"{type(self).__name__}.expand", old, tuple(batch_shape)) != tuple(
            batch_shape
        ):
            raise RuntimeError(f"{self} cannot be expanded to {tuple(batch_shape)}")
        for name, member in vars(self).items():
            if isinstance(member, Distribution):
                member = member.expand((*batch_shape, *member.batch_shape[len(old) :]))
            elif isinstance(member, Tensor) and name in self.arg_constraints:
                member = member.expand((*batch_shape, *member._shape[len(old) :]))
            vars(new)[name] = member
        new.batch_shape = Size(batch_shape)
        return new

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size(sample_shape) + self.batch_shape + self.event_shape

    def _require(self, condition: Tensor, what: str) -> None:
        if self._validate_args:
            require(condition, f"{type(self).__name__}: needs {what}", ValueError)

    def _require_of(self, test: Callable[..., Any], what: str, *values: Tensor) -> None:
        if self._validate_args:
            require_of(test, values, f"{type(self).__name__}: needs {what}", ValueError)

    def _check_shape(self, value: Tensor) -> None:
        name = f"{type(self).__name__}.log_prob"
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: got {type(value).__name__}, needs a tensor")
        common_shape(name, value._shape, self._extended_shape(), error=ValueError)
        if (event := self.event_shape) and value._shape[-len(event) :] != event:
            raise ValueError(
                f"{name}: got shape {value._shape}, needs one that ends in {tuple(event)}"
            )

    def _validate_sample(self, value: Tensor) -> None:
        self._check_shape(value)
        if self._validate_args and (support := self.support) is not None:
            self._require(support.check(value), f"values in {support}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={tuple(self.batch_shape)})"
