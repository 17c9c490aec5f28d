"""The normal distribution of vectors. Its density needs SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..core.tensor import Tensor
from ..linalg import cholesky, solve_triangular
from ..ops._calls import common_shape
from ..ops.creation import eye
from ..ops.random import randn
from . import constraints
from .distribution import Distribution


class MultivariateNormal(Distribution):
    """loc + L·z for standard normal z. Give one of the covariance L·Lᵀ, its inverse, or L."""

    arg_constraints = {"loc": constraints.real_vector}
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ValueError(
                "MultivariateNormal: needs one of covariance_matrix, precision_matrix, scale_tril"
            )
        (matrix,), event = given, loc._shape[-1:]
        if not event or matrix._shape[-2:] != event * 2:
            raise ValueError(
                f"MultivariateNormal: got shapes {loc._shape} and {matrix._shape}, "
                "needs (..., n) and (..., n, n)"
            )
        batch = common_shape("MultivariateNormal", loc._shape[:-1], matrix._shape[:-2])
        self.loc = loc.expand(batch + event)
        super().__init__(batch, event, validate_args)
        if self._validate_args:
            kind = (
                constraints.positive_definite if scale_tril is None else constraints.lower_cholesky
            )
            self._require(kind.check(matrix.detach()), f"a matrix that is {kind}")
        if precision_matrix is not None:  # reversed, its Cholesky factor is the inverse of Lᵀ
            inverse = cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            matrix = solve_triangular(inverse, eye(*event, dtype=matrix.dtype), upper=False)
        self._factor = matrix if covariance_matrix is None else cholesky(matrix)  # not expanded

    def _for_batch(self, matrices: Tensor) -> Tensor:
        return matrices.expand(self.batch_shape + self.event_shape + self.event_shape)

    @property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._factor)

    @property
    def covariance_matrix(self) -> Tensor:
        return self._for_batch(self._factor @ self._factor.mT)

    @property
    def precision_matrix(self) -> Tensor:
        return self._for_batch(self._factor.cholesky_inverse())

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc._shape)

    def _half_log_det(self) -> Tensor:
        return self._factor.diagonal(0, -2, -1).log().sum(-1)

    def _by_factor(self, function: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        """`function(L, columns)` for vectors x. Those that share an L are columns of one matrix."""
        sizes = (1,) * (x.ndim + 1 - self._factor.ndim) + self._factor._shape[:-2]
        own = [axis for axis, size in enumerate(sizes) if size != 1]
        order = [*own, len(sizes), *[axis for axis in range(len(sizes)) if axis not in own]]
        turned, (n,) = x.permute(order), self.event_shape
        lead, count = turned._shape[: len(own)], math.prod(turned._shape[len(own) + 1 :])
        result = function(self._factor.reshape(*lead, n, n), turned.reshape(*lead, n, count))
        return result.reshape(turned._shape).movedim(tuple(range(x.ndim)), tuple(order))

    def _mahalanobis(self, x: Tensor) -> Tensor:
        """‖L⁻¹·x‖²."""
        white = self._by_factor(lambda a, b: solve_triangular(a, b, upper=False), x)
        return white.square().sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + self._by_factor(Tensor.matmul, draws)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        constant = self.event_shape[0] * math.log(2 * math.pi)
        return -(self._mahalanobis(value - self.loc) + constant) / 2 - self._half_log_det()

    def entropy(self) -> Tensor:
        constant = self.event_shape[0] * math.log(2 * math.pi * math.e) / 2
        return (self._half_log_det() + constant).expand(self.batch_shape)
