"""The names that these functions have in `tl` itself, and as methods of Tensor."""

from __future__ import annotations

from typing import NamedTuple

from ..core.tensor import Tensor
from . import factorising, solving
from .factorising import QR, lu_unpack
from .functions import det, logdet, matrix_exp, matrix_power, slogdet
from .solving import cholesky_inverse, cholesky_solve
from .solving import inv as inverse

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "det", "inverse", "logdet", "lu", "lu_solve",
    "lu_unpack", "matrix_exp", "matrix_power", "pinverse", "qr", "slogdet", "svd",
    "triangular_solve",
]  # fmt: skip


class OlderFactors(NamedTuple):
    """A matrix, as U·diag(S)·Vᵀ."""

    U: Tensor
    S: Tensor
    V: Tensor


class Solved(NamedTuple):
    """A solution, and a copy of the matrix."""

    solution: Tensor
    cloned_coefficient: Tensor


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`."""
    return factorising.cholesky(input, upper=upper)


def qr(input: Tensor, some: bool = True) -> QR:
    """`linalg.qr`, which is "complete" without `some`."""
    return factorising.qr(input, "reduced" if some else "complete")


def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> OlderFactors:
    """`linalg.svd`, with V in place of its transpose. Without `compute_uv`, U and V are zeros."""
    u, s, vh = factorising.svd(input, full_matrices=compute_uv and not some)
    if compute_uv:
        return OlderFactors(u, s, vh.mT)
    u, v = (input.new_zeros(*input._shape[:-2], n, n) for n in input._shape[-2:])
    return OlderFactors(u, s, v)


def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor`, also if singular. The infos count from 1 to U's first 0, or are 0."""
    packed, pivots = factorising.packed_lu("lu", A, pivot)
    if not get_infos:
        return packed, pivots
    nonzero = (packed.diagonal(0, -2, -1) != 0).long().cumprod(-1).sum(-1)
    return packed, pivots, ((nonzero + 1) % (pivots._shape[-1] + 1)).int()


def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right side first."""
    return solving.lu_solve(LU_data, LU_pivots, input)


def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Solved:
    """`linalg.solve_triangular`, with the right side first."""
    matrix = A.mT if transpose else A
    x = solving.solve_triangular(
        matrix, input, upper=upper != transpose, unitriangular=unitriangular
    )
    return Solved(x, A.expand(*x._shape[:-2], *A._shape[-2:]).clone())


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`."""
    return solving.pinv(input, rcond)


class MatrixMethods:
    """These functions as methods of Tensor, for type checkers: see `ops/matrix_methods.py`."""

    cholesky, cholesky_inverse, cholesky_solve = cholesky, cholesky_inverse, cholesky_solve
    det, logdet, slogdet, inverse, pinverse = det, logdet, slogdet, inverse, pinverse
    lu, lu_solve, qr, svd, triangular_solve = lu, lu_solve, qr, svd, triangular_solve
    matrix_exp, matrix_power = matrix_exp, matrix_power
