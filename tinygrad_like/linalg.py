"""Linear algebra on floats. Matrices are the last two dimensions; those before are a batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .core.dtypes import DType
from .core.primitives import linalg as prim
from .core.primitives.linalg import LinAlgError
from .core.tensor import Tensor, apply
from .ops._calls import (
    Dims,
    axes_in_order,
    common_shape,
    integers,
    operation,
    require_floats,
    require_one_dtype,
)
from .ops.creation import eye
from .ops.norms import vector_norm

__all__ = [
    "LinAlgError", "cholesky", "det", "inv", "matrix_norm", "norm", "slogdet", "solve", "svd",
    "svdvals", "vector_norm",
]  # fmt: skip


class SignedLog(NamedTuple):
    """A determinant, as sign·exp(logabsdet)."""

    sign: Tensor
    logabsdet: Tensor


class Factors(NamedTuple):
    """A matrix, as U·diag(S)·Vh."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def _matrices(name: str, a: Tensor, square: bool = True) -> Tensor:
    require_floats(f"linalg.{name}", a)
    if len(a._shape) < 2 or (square and a._shape[-1] != a._shape[-2]):
        raise RuntimeError(f"linalg.{name}: got {a._shape}, needs {'square ' * square}matrices")
    return a


@operation
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X with A @ X = B, for vectors or matrices B. With `left=False`, X @ A = B."""
    require_one_dtype("linalg.solve", _matrices("solve", A), B)
    if not left:
        return solve(A.mT, _matrices("solve", B, square=False).mT).mT
    vectors = B.ndim == 1 or B._shape == A._shape[:-1]
    columns = B.unsqueeze(-1) if vectors else B
    if columns._shape[-2:-1] != A._shape[-1:]:
        raise RuntimeError(f"linalg.solve: B {B._shape} does not fit A {A._shape}")
    common_shape("linalg.solve", A._shape[:-2], columns._shape[:-2])
    result = apply(prim.solve, A, columns)
    return result.squeeze(-1) if vectors else result


@operation
def inv(A: Tensor) -> Tensor:
    """The inverse. To multiply by it, `solve` is quicker and more accurate."""
    return apply(prim.solve, _matrices("inv", A), eye(A._shape[-1], dtype=A.dtype))


@operation
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ Lᵀ = A, which is symmetric and positive definite."""
    _matrices("cholesky", A)
    return apply(prim.cholesky, A.mT).mT if upper else apply(prim.cholesky, A)


@operation
def det(A: Tensor) -> Tensor:
    """The determinant. Its gradient needs a matrix that is not singular."""
    return apply(prim.det, _matrices("det", A))


@operation
def slogdet(A: Tensor) -> SignedLog:
    """The sign of the determinant, and the logarithm of its size."""
    return SignedLog(apply(prim.det_sign, _matrices("slogdet", A)), apply(prim.log_abs_det, A))


@operation
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant: NaN if that is negative."""
    sign, size = slogdet(input)
    return size + sign.log()


@operation
def svd(A: Tensor, full_matrices: bool = True) -> Factors:
    """U (m, k), S (k,) from the largest down, and Vh (k, n), with k the smaller of m and n.

    A matrix that is not square needs `full_matrices=False`.
    """
    rows, columns = _matrices("svd", A, square=False)._shape[-2:]
    if full_matrices and rows != columns:
        raise NotImplementedError(f"linalg.svd: shape {A._shape} needs full_matrices=False")
    u, s, v = apply(prim.svd, A).split([rows, 1, columns], -2)
    return Factors(u.clone(), s.squeeze(-2).clone(), v.mT.clone())


@operation
def svdvals(A: Tensor) -> Tensor:
    """The singular values, from the largest down."""
    return svd(A, full_matrices=False).S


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
    x = _matrices("matrix_norm", input, square=False).to(dtype=dtype)
    axes = axes_in_order("linalg.matrix_norm", dim, x.ndim)
    if len(axes) != 2 or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"linalg.matrix_norm: there is no norm {ord!r} over dims {dim}")
    if ord == "fro":
        return vector_norm(x, 2, axes, keepdim)
    matrices = x.movedim(axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = svdvals(matrices)
    else:
        sizes = matrices.abs().sum(-2 if ord in (1, -1) else -1)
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
