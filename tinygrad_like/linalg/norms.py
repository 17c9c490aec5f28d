"""Norms of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core.dtypes import DType
from ..core.tensor import Tensor
from ..ops._calls import (
    Dims,
    axes_in_order,
    integers,
    operation,
)
from ..ops.norms import vector_norm
from ._checks import matrices
from .factorising import svdvals
from .solving import inv


@operation
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A norm of matrices: "fro"; "nuc", the sum of singular values; or an operator norm.

    1, 2 and ∞ give the largest column sum, singular value and row sum; their negatives the least.
    """
    x = matrices("matrix_norm", input, square=False).to(dtype=dtype)
    axes = axes_in_order("linalg.matrix_norm", dim, x.ndim)
    if len(axes) != 2 or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"linalg.matrix_norm: there is no norm {ord!r} over dims {dim}")
    if ord == "fro":
        return vector_norm(x, 2, axes, keepdim)
    moved = x.movedim(axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = svdvals(moved)
    else:
        sizes = moved.abs().sum(-2 if ord in (1, -1) else -1)
    if isinstance(ord, str) or (ord > 0 and sizes._shape[-1] == 0):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    kept = [1 if axis in axes else size for axis, size in enumerate(x._shape)]
    return result.view(kept) if keepdim else result


@operation
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`vector_norm` over one dimension, `matrix_norm` over two; by default, √Σx² over all."""
    if ord is None:
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    dims = tuple(range(len(input._shape))) if dim is None else integers((dim,))
    if len(dims) == 1 and not isinstance(ord, str):
        return vector_norm(input, ord, dims, keepdim, dtype=dtype)
    return matrix_norm(input, ord, dims, keepdim, dtype=dtype)


@operation
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number ‖A‖·‖A⁻¹‖, by default the largest singular value over the least."""
    if p not in (None, 2, -2):
        return matrix_norm(A, p) * matrix_norm(inv(A), p)
    values = svdvals(A)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
