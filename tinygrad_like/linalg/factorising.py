"""A matrix as a product of simpler ones."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..core.dtypes import int32
from ..core.primitives import factors
from ..core.primitives import linalg as prim
from ..core.primitives.linalg import LinAlgError
from ..core.tensor import Tensor, apply
from ..ops import cat
from ..ops._calls import (
    operation,
    require,
)
from ..ops.creation import eye
from ._checks import identity_like, matrices


class Factors(NamedTuple):
    """A matrix, as U·diag(S)·Vh."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class Cholesky(NamedTuple):
    """A triangular factor, and the order of the first leading block that failed, or 0."""

    L: Tensor
    info: Tensor


class Spectrum(NamedTuple):
    """A symmetric matrix, as eigenvectors·diag(eigenvalues)·eigenvectorsᵀ."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    """A matrix, as orthonormal columns times an upper triangle."""

    Q: Tensor
    R: Tensor


class PackedLU(NamedTuple):
    """L below the diagonal and U on and above it, and the row swaps, counted from 1."""

    LU: Tensor
    pivots: Tensor


class PLU(NamedTuple):
    """A matrix, as a permutation times a lower and an upper triangle."""

    P: Tensor
    L: Tensor
    U: Tensor


@operation
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ Lᵀ = A, which is symmetric and positive definite."""
    matrices("cholesky", A)
    return apply(prim.cholesky, A.mT).mT if upper else apply(prim.cholesky, A)


@operation
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> Cholesky:
    """`cholesky`, with no error for a matrix that is not positive definite: its factor is NaN."""
    matrices("cholesky_ex", A)
    info = apply(factors.first_bad_minor, (A.mT if upper else A).detach())
    if check_errors:
        return Cholesky(cholesky(A, upper=upper), info)
    is_good = (info == 0)[..., None, None]
    factor = cholesky(A.where(is_good, identity_like(A)), upper=upper)
    return Cholesky(factor.where(is_good, math.nan), info)


def _completed(q: Tensor) -> Tensor:
    """Orthonormal columns, and as many more as make a basis."""
    return q.clone() if q._shape[-1] == q._shape[-2] else cat([q, apply(factors.complement, q)], -1)


@operation
def svd(A: Tensor, full_matrices: bool = True) -> Factors:
    """U (m, m), S (k,) from the largest down, and Vh (n, n), with k the smaller of m and n.

    Without `full_matrices`, U is (m, k) and Vh (k, n).
    """
    rows, columns = matrices("svd", A, square=False)._shape[-2:]
    u, s, v = apply(prim.svd, A).split([rows, 1, columns], -2)
    u, v = (_completed(u), _completed(v)) if full_matrices else (u.clone(), v)
    return Factors(u, s.squeeze(-2).clone(), v.mT.clone())


@operation
def svdvals(A: Tensor) -> Tensor:
    """The singular values, from the largest down."""
    return svd(A, full_matrices=False).S


@operation
def eigh(A: Tensor, UPLO: str = "L") -> Spectrum:
    """The eigenvalues, rising, and the eigenvectors, as columns, of a symmetric matrix.

    It reads only the lower triangle, or with "U" the upper one.
    """
    if UPLO.upper() not in ("L", "U"):
        raise RuntimeError(f"linalg.eigh: got UPLO {UPLO!r}, needs 'L' or 'U'")
    size = matrices("eigh", A)._shape[-1]
    values, vectors = apply(factors.eigh, A.mT if UPLO in "Uu" else A).split([1, size], -2)
    return Spectrum(values.squeeze(-2).clone(), vectors.clone())


@operation
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(A, UPLO).eigenvalues


@operation
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """Q (m, k) and R (k, n), with k the smaller of m and n; or m, if "complete". "r" has no Q."""
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: got mode {mode!r}, needs 'reduced', 'complete' or 'r'")
    rows, columns = matrices("qr", A, square=False)._shape[-2:]
    size = min(rows, columns)
    q, r = apply(factors.qr, A[..., :size]).split([rows, size], -2)
    r = cat([r, q.mT @ A[..., size:]], -1)
    if mode == "complete":
        return QR(_completed(q), cat([r, r.new_zeros(*r._shape[:-2], rows - size, columns)], -2))
    return QR(q.new_empty(0) if mode == "r" else q.clone(), r)


@operation
def lu_factor(A: Tensor, *, pivot: bool = True) -> PackedLU:
    """The compact form of `lu`, for `lu_solve`. The matrix must not be singular."""
    packed = packed_lu("lu_factor", A, pivot)
    diagonal = packed.LU.diagonal(0, -2, -1)
    require(diagonal != 0, "linalg.lu_factor: the matrix is singular", LinAlgError)
    return packed


def packed_lu(name: str, a: Tensor, pivot: bool) -> PackedLU:
    if not pivot:
        raise RuntimeError(f"linalg.{name}: got pivot=False, which PyTorch too has only on a GPU")
    if a.is_floating_point() and a.itemsize < 4:  # it could not hold the pivots
        raise NotImplementedError(f"linalg.{name}: got {a.dtype.name}, needs float32 or float64")
    both = apply(factors.lu, matrices(name, a, square=False))
    return PackedLU(both[..., :-1].clone(), both.detach()[..., : min(a._shape[-2:]), -1].int())


def row_order(name: str, packed: Tensor, pivots: Tensor) -> Tensor:
    """For each row of L·U, the row of the matrix that it is."""
    *batch, rows, columns = matrices(name, packed, square=False)._shape
    shape = (*batch, min(rows, columns))
    if pivots.dtype is not int32 or pivots._shape != shape:
        got = f"{pivots.dtype.name} {pivots._shape}"
        raise RuntimeError(f"linalg.{name}: got pivots of {got}, needs int32 {shape}")
    require((pivots >= 1) & (pivots <= rows), f"linalg.{name}: needs pivots from 1 to {rows}")
    return apply(factors.swapped, pivots, size=rows)


@operation
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> PLU:
    """The factors of `linalg.lu`, from those of `linalg.lu_factor`. Unwanted ones are empty."""
    rows, columns = matrices("lu_unpack", LU_data, square=False)._shape[-2:]
    size = min(rows, columns)
    p = low = up = LU_data.new_empty(0)
    if unpack_pivots:
        p = eye(rows, dtype=LU_data.dtype)[row_order("lu_unpack", LU_data, LU_pivots)].mT.clone()
    if unpack_data:
        low = LU_data[..., :size].tril(-1) + eye(rows, size, dtype=LU_data.dtype)
        up = LU_data[..., :size, :].triu()
    return PLU(p, low, up)


@operation
def lu(A: Tensor, *, pivot: bool = True) -> PLU:
    """P (m, m), L (m, k) with ones on its diagonal, and U (k, n), with k the smaller of m and n."""
    return lu_unpack(*packed_lu("lu", A, pivot))
