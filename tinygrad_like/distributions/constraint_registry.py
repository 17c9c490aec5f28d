"""For a constraint, a transform onto it from numbers that are free."""

from __future__ import annotations

from typing import Any

from . import constraints
from .transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    SigmoidTransform,
    SoftmaxTransform,
    StickBreakingTransform,
    Transform,
    identity_transform,
)


def biject_to(constraint: constraints.Constraint) -> Transform:
    """A one-to-one transform, which has a Jacobian."""
    return _onto(constraint, {constraints.simplex: StickBreakingTransform})


def transform_to(constraint: constraints.Constraint) -> Transform:
    """A transform that need not be one-to-one, for optimising a constrained parameter."""
    kinds = {
        constraints.simplex: SoftmaxTransform,
        constraints.lower_cholesky: LowerCholeskyTransform,
    }
    return _onto(constraint, kinds)


def _onto(constraint: Any, kinds: dict[Any, Any]) -> Transform:
    if isinstance(constraint, constraints.independent):
        base = _onto(constraint.base_constraint, kinds)
        return IndependentTransform(base, constraint.reinterpreted_batch_ndims)
    if constraint is constraints.real:
        return identity_transform
    if constraint in kinds:
        made: Transform = kinds[constraint]()
        return made
    if not isinstance(constraint, constraints.interval) or constraint.is_discrete:
        raise NotImplementedError(f"there is no such transform onto {constraint}")
    low, high = constraint.lower_bound, constraint.upper_bound
    if isinstance(constraint, constraints.greater_than):
        return ComposeTransform([ExpTransform(), AffineTransform(low, 1)])
    if isinstance(constraint, constraints.less_than):
        return ComposeTransform([ExpTransform(), AffineTransform(high, -1)])
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])
