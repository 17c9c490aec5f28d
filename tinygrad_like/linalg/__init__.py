"""Linear algebra on floats. Matrices are the last two dimensions; those before are a batch.

Triangular solves, LU and the exponential need SciPy.
"""

from typing import NoReturn

from ..core.devices import refuse
from ..core.primitives.linalg import LinAlgError
from ..ops import matmul
from ..ops.norms import vector_norm
from .factorising import cholesky, cholesky_ex, eigh, eigvalsh, lu, lu_factor, qr, svd, svdvals
from .functions import cross, det, diagonal, matrix_exp, matrix_power, multi_dot, slogdet, vecdot
from .norms import cond, matrix_norm, norm
from .solving import inv, lstsq, lu_solve, matrix_rank, pinv, solve, solve_triangular

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eigh",
    "eigvalsh", "inv", "lstsq", "lu", "lu_factor", "lu_solve", "matmul", "matrix_exp",
    "matrix_norm", "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet",
    "solve", "solve_triangular", "svd", "svdvals", "vecdot", "vector_norm",
]  # fmt: skip


def eig(A: object) -> NoReturn:
    refuse("linalg.eig", "complex tensors, which all but `eigh` and `eigvalsh` give, are")


eigvals = eig
