"""Triangular systems, and the factorisations whose derivatives are such systems.

A primitive has one result, so factors come stacked. Matrices are the last two axes.
"""

from __future__ import annotations

import bisect
import math
from typing import Any

import numpy as np

from ..batching import along_axes, broadcasting
from ..dtypes import Array
from ..primitive import Primitive
from .borrowed import scipy
from .elementwise import cast, flat, where
from .index import put_add
from .linalg import identity, lapack, ratio
from .matmul import matmul, transposed
from .shape import concat, reshape, slice_

_INT32 = np.dtype(np.int32)


def _block(x: Any, rows: slice, columns: slice = slice(None)) -> Any:
    return slice_(x, key=(*[slice(None)] * (x.ndim - 2), rows, columns, ...))


def _triangle(x: Any, upper: bool, strict: bool = False) -> Any:
    mask = np.tri(x.shape[-1], k=-strict, dtype=bool)
    return where(mask.T if upper else mask, x, 0)


# Triangular systems


def _substitute(a: Array, b: Array, *, upper: bool, unit: bool = False) -> Array:
    """A⁻¹·B, from one triangle of A. With `unit` its diagonal counts as ones."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    out = np.empty(b.shape, b.dtype)
    trsm, trsv = scipy("linalg").get_blas_funcs(("trsm", "trsv"), (a, b))
    # As Xᵀ·Aᵀ = Bᵀ, since the transposes are in the order of memory that BLAS wants.
    for i in np.ndindex(batch) if out.size else ():
        if b.shape[-1] == 1:  # `trsm` would wake SciPy's threads, which then spin beside NumPy's
            out[i][:, 0] = trsv(a[i].T, b[i][:, 0], lower=upper, trans=1, diag=unit)
        else:
            out[i] = trsm(1, a[i].T, b[i].T, side=1, lower=upper, diag=unit).T
    return out


def _by_right_side(g: Any, a: Any, upper: bool, unit: bool = False) -> Any:
    return substitute(transposed(a), g, upper=not upper, unit=unit)


def _substitute_by_matrix(g: Any, out: Any, a: Any, _b: Any, *, upper: bool, unit: bool) -> Any:
    return _triangle(-matmul(_by_right_side(g, a, upper, unit), transposed(out)), upper, unit)


substitute: Primitive = Primitive(
    "substitute",
    _substitute,
    _substitute_by_matrix,
    lambda g, _, a, _b, *, upper, unit: _by_right_side(g, a, upper, unit),
    batching=broadcasting,
)


def _over_transposed(x: Any, u: Any) -> Any:
    """X·U⁻ᵀ, for an upper triangle."""
    return transposed(substitute(u, transposed(x), upper=True, unit=False))


def _first_bad_minor(a: Array) -> Array:
    """The order of each matrix's first leading block that is not positive definite, or 0."""

    def fails(block: Array) -> bool:
        try:
            return bool(np.isnan(np.linalg.cholesky(block)).any())
        except np.linalg.LinAlgError:
            return True

    out, orders = np.zeros(a.shape[:-2], _INT32), range(a.shape[-1] + 1)
    for i in np.ndindex(out.shape) if fails(a) else ():
        if fails(one := a[i]):
            out[i] = bisect.bisect(orders, False, key=lambda n: fails(one[:n, :n]))  # noqa: B023
    return out


first_bad_minor = Primitive("first_bad_minor", _first_bad_minor, batching=along_axes)

# A = V·diag(w)·Vᵀ, from the lower triangle, comes as w (1, n) above V (n, n).


def _eigh(a: Array) -> Array:
    w, v = np.linalg.eigh(a)
    return np.concatenate([w[..., None, :], v], -2)


def _eigh_by_input(g: Any, out: Any, _a: Any) -> Any:
    (w, gw), (v, gv) = ([_block(x, rows) for x in (out, g)] for rows in (slice(1), slice(1, None)))
    turn = matmul(transposed(v), gv)
    inner = ratio((turn - transposed(turn)) / 2, w - transposed(w)) + identity(v) * gw
    return matmul(matmul(v, inner), transposed(v))


eigh = Primitive("eigh", lapack(_eigh), _eigh_by_input, batching=along_axes, may_raise=True)

# A = Q·R, of no more columns than rows, comes as Q (m, n) above R (n, n).


def _qr_by_input(g: Any, out: Any, _a: Any) -> Any:
    parts = slice(_a.shape[-2]), slice(_a.shape[-2], None)
    (q, gq), (r, gr) = ([_block(x, rows) for x in (out, g)] for rows in parts)
    inner = matmul(gr, transposed(r)) - matmul(transposed(q), gq)
    mirrored = _triangle(inner, True) + transposed(_triangle(inner, True, strict=True))
    return _over_transposed(gq + matmul(q, mirrored), r)


qr = Primitive(
    "qr", lambda a: np.concatenate(np.linalg.qr(a), -2), _qr_by_input, batching=along_axes
)

# The columns that make orthonormal ones a basis. Any turn of them would do, so the rule holds for
# what depends only on the space that they span.
complement = Primitive(
    "complement",
    lambda q: np.linalg.qr(q, "complete").Q[..., q.shape[-1] :].copy(),
    lambda g, out, q: -matmul(out, matmul(transposed(g), q)),
    batching=along_axes,
)

# P·A = L·U comes as LAPACK has it, in one matrix, with a further column: the rows, from 1, that
# each row was swapped with.


def _lu(a: Array) -> Array:
    out = np.zeros((*a.shape[:-1], a.shape[-1] + 1), a.dtype)
    getrf = scipy("linalg").get_lapack_funcs("getrf", (a,))
    for i in np.ndindex(a.shape[:-2]) if a.size else ():
        out[i][:, :-1], pivots, _ = getrf(a[i])
        out[i][: len(pivots), -1] = pivots + 1
    return out


def _swapped(pivots: Array, *, size: int) -> Array:
    """The order (..., size) in which these swaps leave the rows."""
    order = np.broadcast_to(np.arange(size), (*pivots.shape[:-1], size)).copy()
    for row in range(pivots.shape[-1]):
        other = pivots[..., row, None].clip(1, size) - 1
        moved = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, order[..., row, None].copy(), -1)
        order[..., row, None] = moved
    return order


swapped = Primitive("swapped", _swapped, batching=along_axes)


def _lu_by_input(g: Any, out: Any, _a: Any) -> Any:
    """For a square, L⁻ᵀ·(the lower part of Lᵀg + the upper part of gUᵀ)·U⁻ᵀ, rows swapped back.

    What lies below or beside the square is a triangular solve, and adds to the square's gradient.
    """
    m, n = _a.shape[-2:]
    head, rows, columns = slice(min(m, n)), slice(min(m, n), m), slice(min(m, n), n)
    square = _block(out, head, head)
    low, up = _triangle(square, False, strict=True) + identity(square), _triangle(square, True)
    beside = _by_right_side(_block(g, head, columns), low, False, True)
    below = _over_transposed(_block(g, rows, head), up)
    of_low = _block(g, head, head) - matmul(beside, transposed(_block(out, head, columns)))
    of_up = _block(g, head, head) - matmul(transposed(_block(out, rows, head)), below)
    inner = _triangle(matmul(transposed(low), of_low), False, strict=True)
    inner = inner + _triangle(matmul(of_up, transposed(up)), True)
    inner = _over_transposed(_by_right_side(inner, low, False, True), up)
    whole = concat(inner, below if m > n else beside, axis=g.ndim - 1 - (m > n))
    pivots = reshape(_block(out, head, slice(n, None)), shape=square.shape[:-1])
    order, count = swapped(cast(pivots, dtype=_INT32), size=m), math.prod(out.shape[:-2])
    places = reshape(order, shape=(count, m)) + np.arange(count)[:, None] * m
    back = put_add(reshape(whole, shape=(count, m, n)), places, axis=0, size=count * m)
    return reshape(back, shape=_a.shape)


lu = Primitive("lu", _lu, _lu_by_input, batching=along_axes)

# Functions of a matrix


def _pinv(a: Array, atol: Array, rtol: Array) -> Any:
    """Singular values up to max(atol, rtol·the largest) count as 0. Both are (..., 1, 1)."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    s = s[..., None, :]
    return (vh.mT * np.where(s > np.maximum(atol, rtol * s[..., :1]), 1 / s, 0)) @ u.mT


def _pinv_by_input(g: Any, out: Any, a: Any, _atol: Any, _rtol: Any) -> Any:
    """At a constant rank. No product is larger than A, if that has no more columns than rows."""
    p, pt = out, transposed(out)
    outside = matmul(transposed(g), matmul(p, pt))
    unseen = matmul(matmul(p, transposed(g)), identity(a) - matmul(p, a))
    return outside - matmul(a, matmul(p, outside)) + matmul(pt, unseen - matmul(g, pt))


pinv = Primitive("pinv", lapack(_pinv), _pinv_by_input, batching=broadcasting, may_raise=True)


def _pivoted_fit(a: Array, b: Array, wanted: Array, *, rcond: float) -> Array:
    """Least squares by QR with column pivoting, where `wanted` (..., 1, 1) is true.

    X (n, k) comes with a further row and column, in whose corner is the rank.
    """
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2], wanted.shape[:-2])
    a, b, wanted = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b, wanted))
    out = np.zeros((*batch, a.shape[-1] + 1, b.shape[-1] + 1), a.dtype)
    for i in filter(lambda i: wanted[i].all(), np.ndindex(batch)):
        padded = np.pad(b[i], ((0, 0), (0, 1)))  # LAPACK finds no rank without a right side
        out[i][:-1], _, out[i][-1, -1], _ = scipy("linalg").lstsq(
            a[i], padded, rcond, check_finite=False, lapack_driver="gelsy"
        )
    return out


pivoted_fit = Primitive("pivoted_fit", _pivoted_fit, batching=broadcasting)


def _matrix_exp_by_input(g: Any, _: Any, a: Any) -> Any:
    """The upper right block of the exponential of [[Aᵀ, g], [0, Aᵀ]]."""
    turned, n = transposed(a), a.shape[-1]
    rows = [concat(*pair, axis=a.ndim - 1) for pair in ((turned, g), (flat(turned), turned))]
    return _block(matrix_exp(concat(*rows, axis=a.ndim - 2)), slice(n), slice(n, None))


def _matrix_exp(a: Array) -> Any:
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    return np.where(is_finite, scipy("linalg").expm(np.where(is_finite, a, 0)), np.nan).astype(
        a.dtype
    )


matrix_exp: Primitive = Primitive(
    "matrix_exp", _matrix_exp, _matrix_exp_by_input, batching=along_axes
)
