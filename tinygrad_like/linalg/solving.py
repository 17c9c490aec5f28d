"""Systems of equations, and inverses."""

from __future__ import annotations

from typing import NamedTuple

from ..core.primitives import factors
from ..core.primitives import linalg as prim
from ..core.primitives.linalg import LinAlgError
from ..core.tensor import Tensor, apply
from ..ops._calls import (
    common_shape,
    operation,
    require,
    require_one_dtype,
)
from ..ops.creation import eye
from ..ops.limits import finfo
from ._checks import identity_like, matrices, system
from .factorising import row_order, svdvals

Tolerance = Tensor | float | None


class Fit(NamedTuple):
    """A least-squares solution. Which of the others are not empty depends on the driver."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@operation
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X with A @ X = B, for vectors or matrices B. With `left=False`, X @ A = B."""
    require_one_dtype("linalg.solve", matrices("solve", A), B)
    if not left:
        return solve(A.mT, matrices("solve", B, square=False).mT).mT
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
    return apply(prim.solve, matrices("inv", A), eye(A._shape[-1], dtype=A.dtype))


@operation
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve`, from one triangle of A. With `unitriangular` its diagonal counts as ones."""
    system("solve_triangular", A, B, left)
    if not left:
        return solve_triangular(A.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    options = {"upper": bool(upper), "unit": bool(unitriangular)}
    if A.ndim > 2 or B.ndim == 2:
        return apply(factors.substitute, A, B, **options)
    columns = B.movedim(-2, 0)  # one matrix solves the whole batch in one call
    result = apply(factors.substitute, A, columns.flatten(1), **options)
    return result.reshape(columns._shape).movedim(0, -2).clone()


@operation
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """X with A @ X = input, where `input2` is the Cholesky factor of A."""
    system("cholesky_solve", input2, input)
    low = input2.mT if upper else input2
    return solve_triangular(low.mT, solve_triangular(low, input, upper=False), upper=True)


@operation
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor this is."""
    diagonal = matrices("cholesky_inverse", input).diagonal(0, -2, -1)
    require(diagonal != 0, "cholesky_inverse: the matrix is singular", LinAlgError)
    return cholesky_solve(identity_like(input), input, upper)


@operation
def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`solve`, from the results of `lu_factor`. With `adjoint`, for the transposed matrix."""
    system("lu_solve", LU, B, left)
    if not left:
        return lu_solve(LU, pivots, B.mT, adjoint=not adjoint).mT
    shape = (*common_shape("linalg.lu_solve", LU._shape[:-2], B._shape[:-2]), *B._shape[-2:])
    order = row_order("lu_solve", LU, pivots).unsqueeze(-1)
    if adjoint:
        x = solve_triangular(LU.mT, B, upper=False)
        x = solve_triangular(LU.mT, x, upper=True, unitriangular=True)
        return x.gather(-2, order.argsort(dim=-2).expand(shape))
    x = B.expand(shape).gather(-2, order.expand(shape))
    x = solve_triangular(LU, x, upper=False, unitriangular=True)
    return solve_triangular(LU, x, upper=True)


def _tolerances(a: Tensor, atol: Tolerance, rtol: Tolerance) -> list[Tensor]:
    """Both as (..., 1). By default, rounding errors are relative, unless `atol` says otherwise."""

    def given(x: Tensor | float) -> Tensor:
        return (x.detach().type_as(a) if isinstance(x, Tensor) else a.new_full((), x)).unsqueeze(-1)

    absolute = given(0.0 if atol is None else atol)
    usual = (absolute <= 0).type_as(a) * (finfo(a.dtype).eps * max(a._shape[-2:]))
    return [absolute, usual if rtol is None else given(rtol)]


def _symmetric(name: str, a: Tensor) -> Tensor:
    return matrices(name, a).tril() + a.tril(-1).mT


@operation
def pinv(
    A: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """The pseudo-inverse, in which singular values up to max(atol, rtol·the largest) count as 0.

    `rcond` is another name for `rtol`. With `hermitian` it reads only the lower triangle.
    """
    a = _symmetric("pinv", A) if hermitian else matrices("pinv", A, square=False)
    limits = [x.unsqueeze(-1) for x in _tolerances(a, atol, rtol if rcond is None else rcond)]
    if a._shape[-2] < a._shape[-1]:
        return apply(factors.pinv, a.mT, *limits).mT
    return apply(factors.pinv, a, *limits)


@operation
def matrix_rank(
    A: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """How many singular values `pinv` would keep. `tol` is `atol` with an `rtol` of 0."""
    a = _symmetric("matrix_rank", A) if hermitian else matrices("matrix_rank", A, square=False)
    return _rank(a, svdvals(a.detach()), *((atol, rtol) if tol is None else (tol, 0.0)))


def _rank(a: Tensor, values: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    absolute, relative = _tolerances(a, atol, rtol)
    return (values > absolute.maximum(relative * values[..., :1])).sum(-1)


def _refitted(
    a: Tensor, b: Tensor, x: Tensor, rank: Tensor, rcond: float | None
) -> tuple[Tensor, Tensor]:
    """The solution and the rank that "gelsy" finds, given those of the SVD. The gradient stays.

    It only estimates the condition, and never too high. So at full rank the two agree.
    """
    rcond = finfo(a.dtype).eps * max(a._shape[-2:]) if rcond is None else float(rcond)
    is_short = rank < min(a._shape[-2:])
    wanted = is_short[..., None, None]
    fit = apply(factors.pivoted_fit, a.detach(), b.detach(), wanted, rcond=rcond)
    solution = fit[..., :-1, :-1] + (x - x.detach())
    return solution.where(wanted, x), fit[..., -1, -1].long().where(is_short, rank)


@operation
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Fit:
    """The shortest X that makes ‖A @ X - B‖ least: `pinv(A, rcond) @ B`.

    As in PyTorch, "gels" gives the squared residuals of a tall A, and "gelsy", the default, the
    rank. "gelsd" and "gelss" give both, and the singular values; residuals only at full rank.
    "gels" takes A to have full rank, so it ignores `rcond` and drops no small singular value.
    "gelsy" finds a rank that is not full by QR with column pivoting, which needs SciPy.
    """
    driver = (driver or "gelsy").lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"linalg.lstsq: got driver {driver!r}, needs one of LAPACK's 'gels*'")
    vectors = B.ndim == 1 or B._shape == A._shape[:-1]
    columns = B.unsqueeze(-1) if vectors else B
    system("lstsq", A, columns, square=False)
    rtol = finfo(A.dtype).eps / 2 if rcond is not None and rcond < 0 else rcond
    rtol = 0.0 if driver == "gels" else rtol
    x, nothing = pinv(A, rtol) @ columns, A.new_empty(0)
    values = svdvals(A.detach()).expand(*x._shape[:-2], min(A._shape[-2:])).clone()
    rank, (height, width) = _rank(A, values, None, rtol), A._shape[-2:]
    if driver == "gelsy":
        x, rank = _refitted(A, columns, x, rank, rcond)
    has_residuals = height > width and driver != "gelsy"
    has_residuals = has_residuals and (driver == "gels" or bool((rank == width).all()))
    return Fit(
        x.squeeze(-1) if vectors else x,
        (A @ x - columns).square().sum(-2) if has_residuals else nothing,
        nothing.long() if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else nothing,
    )
