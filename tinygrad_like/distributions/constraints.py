"""The sets in which parameters and values lie."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..core.tensor import Tensor
from ..linalg import cholesky_ex
from ..ops.limits import finfo


class Constraint:
    """A set of events, each of which has `event_dim` dimensions."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """For each event, whether it is in the set."""
        raise NotImplementedError(f"{self} cannot check a value")

    def __repr__(self) -> str:
        return type(self).__name__


class _Named(Constraint):
    def __init__(
        self,
        name: str,
        test: Callable[[Tensor], Tensor],
        event_dim: int = 0,
        discrete: bool = False,
    ) -> None:
        self.name, self.test, self.event_dim, self.is_discrete = name, test, event_dim, discrete

    def check(self, value: Tensor) -> Tensor:
        return self.test(value)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


class interval(Constraint):
    """[lower_bound, upper_bound]. A bound may be a tensor."""

    brackets = "[]"

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        low, high = self.lower_bound, self.upper_bound
        inside: Tensor = value >= low if self.brackets[0] == "[" else value > low
        if high is not math.inf:
            inside = inside & (value <= high if self.brackets[1] == "]" else value < high)
        return inside & (value % 1 == 0) if self.is_discrete else inside

    def __repr__(self) -> str:
        bounds = self.lower_bound, self.upper_bound
        low, high = ("a tensor" if isinstance(x, Tensor) else x for x in bounds)
        kind, left, right = (
            "the integers of " * self.is_discrete,
            self.brackets[0],
            self.brackets[1],
        )
        return f"{kind}{left}{low}, {high}{right}"


class half_open_interval(interval):
    """[lower_bound, upper_bound)."""

    brackets = "[)"


class integer_interval(interval):
    """The whole numbers of [lower_bound, upper_bound]."""

    is_discrete = True


class greater_than(interval):
    """(lower_bound, ∞]."""

    brackets = "(]"

    def __init__(self, lower_bound: Any) -> None:
        super().__init__(lower_bound, math.inf)


class greater_than_eq(greater_than):
    """[lower_bound, ∞]."""

    brackets = "[]"


class less_than(half_open_interval):
    """[-∞, upper_bound)."""

    def __init__(self, upper_bound: Any) -> None:
        super().__init__(-math.inf, upper_bound)


class independent(Constraint):
    """Another constraint, which holds throughout the last dimensions of its batch."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete

    def check(self, value: Tensor) -> Tensor:
        inside, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return inside.flatten(-count).all(-1) if count else inside

    def __repr__(self) -> str:
        return repr(self.base_constraint)


class dependent_property(property):
    """A `property` for a support that depends on the parameters."""

    def __init__(self, fn: Any = None, *, is_discrete: Any = None, event_dim: Any = None) -> None:
        super().__init__(fn)

    def __call__(self, fn: Any) -> dependent_property:
        return dependent_property(fn)


def is_dependent(constraint: object) -> bool:
    """Whether it cannot be checked without a distribution's other parameters."""
    return constraint is dependent or isinstance(constraint, dependent_property)


def _everywhere(holds: Tensor) -> Tensor:
    return holds.flatten(-2).all(-1)


def _is_symmetric(x: Tensor) -> Tensor:
    return _everywhere(x.isclose(x.mT, atol=1e-6))


def _is_simplex(x: Tensor) -> Tensor:
    """Each term of the sum may add a rounding error."""
    error = max(1e-6, finfo(x.dtype).eps * math.sqrt(x._shape[-1])) if x.is_floating_point() else 1
    return (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < error)


dependent = Constraint()
real = _Named("real", lambda x: x == x)
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
boolean = integer_interval(0, 1)
nonnegative_integer, positive_integer = integer_interval(0, math.inf), integer_interval(1, math.inf)
simplex = _Named("simplex", _is_simplex, 1)
one_hot = _Named("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, True)
symmetric = _Named("symmetric", _is_symmetric, 2)
lower_triangular = _Named("lower_triangular", lambda x: _everywhere(x.tril() == x), 2)
lower_cholesky = _Named(
    "lower_cholesky", lambda x: lower_triangular.check(x) & (x.diagonal(0, -2, -1) > 0).all(-1), 2
)
positive_definite = _Named(
    "positive_definite", lambda x: _is_symmetric(x) & (cholesky_ex(x).info == 0), 2
)
