"""Factorisations and what they solve, by LAPACK. Matrices are the last two axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import Array
from ..primitive import Primitive
from .elementwise import eq, where
from .matmul import matmul, transposed
from .shape import along, reshape, slice_

BAND = 96  # rows


class LinAlgError(RuntimeError):
    """A matrix is singular, or is not positive definite."""


def lapack(function: Callable[..., Any]) -> Callable[..., Any]:
    def forward(*arrays: Array) -> Any:
        try:
            return function(*arrays)
        except np.linalg.LinAlgError as error:
            name = function.__name__.strip("_")
            raise LinAlgError(f"linalg.{name} of shape {arrays[0].shape}: {error}") from None

    return forward


def identity(a: Any) -> Array:
    return np.eye(a.shape[-1], dtype=a.dtype)


def _by_determinant(g: Any, a: Any) -> Any:
    """g·A⁻ᵀ, with one g for each matrix."""
    return reshape(g, shape=(*g.shape, 1, 1)) * solve(transposed(a), identity(a))


def _cholesky_by_input(g: Any, low: Any, _a: Any) -> Any:
    """L⁻ᵀ·P·L⁻¹, where P is the lower triangle of Lᵀg, halved and mirrored."""
    up = transposed(low)
    half = matmul(up, g) * (np.tri(low.shape[-1], dtype=low.dtype) / 2 - identity(low) / 4)
    return solve(up, transposed(solve(up, half + transposed(half))))


def _solve(a: Array, b: Array) -> Array:
    """A large upper triangle goes by bands of rows, as LAPACK would do thrice the work."""
    n = a.shape[-1]
    if n < 2 * BAND or b.shape[-1] < BAND or a[..., -1, 0].any() or np.tril(a, -1).any():
        return np.linalg.solve(a, b)
    x = np.empty(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:], b.dtype)
    for start in reversed(range(0, n, BAND)):
        band, below = slice(start, start + BAND), slice(start + BAND, None)
        known = a[..., band, below] @ x[..., below, :]
        x[..., band, :] = np.linalg.solve(a[..., band, band], b[..., band, :] - known)
    return x


solve: Primitive = Primitive(
    "solve",
    lapack(_solve),
    lambda g, out, a, _b: -matmul(solve(transposed(a), g), transposed(out)),
    lambda g, _, a, _b: solve(transposed(a), g),
    may_raise=True,
)
cholesky = Primitive("cholesky", lapack(np.linalg.cholesky), _cholesky_by_input, may_raise=True)
det = Primitive("det", np.linalg.det, lambda g, out, a: _by_determinant(g * out, a))
det_sign = Primitive("det_sign", lambda a: np.linalg.slogdet(a).sign)
log_abs_det = Primitive(
    "log_abs_det", lambda a: np.linalg.slogdet(a).logabsdet, lambda g, _, a: _by_determinant(g, a)
)

# A primitive has one result, so A = U·diag(s)·Vᵀ comes as U (m, k), s (1, k) and V (n, k), stacked.


def _svd(a: Array) -> Array:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, s[..., None, :], vh.mT], -2)


def _unstacked(x: Any, rows: int) -> list[Any]:
    parts = slice(rows), slice(rows, rows + 1), slice(rows + 1, None)
    return [slice_(x, key=along(x.ndim - 2, part)) for part in parts]


def ratio(a: Any, b: Any) -> Any:
    """a / b, where 0 / 0 is 0: singular vectors that nobody used may be ill defined."""
    return a / where(eq(a, 0) & eq(b, 0), 1, b)


def _svd_by_input(g: Any, out: Any, _a: Any) -> Any:
    (u, s, v), (gu, gs, gv) = _unstacked(out, _a.shape[-2]), _unstacked(g, _a.shape[-2])
    turn_u, turn_v, column = matmul(transposed(u), gu), matmul(transposed(v), gv), transposed(s)
    twist = (turn_u - transposed(turn_u)) * s + column * (turn_v - transposed(turn_v))
    inner = ratio(twist, s * s - column * column) + identity(s) * gs
    left = matmul(u, inner) + ratio(gu - matmul(u, turn_u), s)
    right = ratio(gv - matmul(v, turn_v), s)
    return matmul(left, transposed(v)) + matmul(u, transposed(right))


svd = Primitive("svd", lapack(_svd), _svd_by_input, may_raise=True)
