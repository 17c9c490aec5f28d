"""Determinants, powers and products."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from .. import ops
from ..core.primitives import factors
from ..core.primitives import linalg as prim
from ..core.tensor import Tensor, apply
from ..ops._calls import (
    operation,
)
from ._checks import identity_like, matrices
from .solving import inv


class SignedLog(NamedTuple):
    """A determinant, as sign·exp(logabsdet)."""

    sign: Tensor
    logabsdet: Tensor


@operation
def det(A: Tensor) -> Tensor:
    """The determinant. Its gradient needs a matrix that is not singular."""
    return apply(prim.det, matrices("det", A))


@operation
def slogdet(A: Tensor) -> SignedLog:
    """The sign of the determinant, and the logarithm of its size."""
    return SignedLog(apply(prim.det_sign, matrices("slogdet", A)), apply(prim.log_abs_det, A))


@operation
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant: NaN if that is negative."""
    sign, size = slogdet(input)
    return size + sign.log()


@operation
def matrix_exp(A: Tensor) -> Tensor:
    """Σ Aᵏ / k!."""
    return apply(factors.matrix_exp, A) if matrices("matrix_exp", A).numel() else A.clone()


@operation
def matrix_power(A: Tensor, n: int) -> Tensor:
    """A multiplied by itself n times, by repeated squaring. A negative n inverts it first."""
    if A.ndim < 2 or A._shape[-1] != A._shape[-2]:
        raise RuntimeError(f"linalg.matrix_power: got {A._shape}, needs square matrices")
    if operator.index(n) == 0:
        return identity_like(A).expand(A._shape).clone()
    result = base = inv(A) if n < 0 else A.clone()
    for digit in bin(abs(n))[3:]:
        result = result @ result @ base if digit == "1" else result @ result
    return result


@operation
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of several matrices, in the cheapest order. Those at the ends may be vectors."""
    if (
        len(tensors) < 2
        or any(x.ndim != 2 for x in tensors[1:-1])
        or {tensors[0].ndim, tensors[-1].ndim} - {1, 2}
    ):
        shapes = [x._shape for x in tensors]
        raise RuntimeError(f"linalg.multi_dot: got shapes {shapes}, needs two or more matrices")
    last = tensors[-1]._shape[1] if tensors[-1].ndim == 2 else 1
    sizes = [math.prod(tensors[0]._shape[:-1]), *[len(x) for x in tensors[1:]], last]
    best = {(i, i + 1): (0, i) for i in range(len(tensors))}  # a run's cost, and where it splits
    for length in range(2, len(sizes)):
        for i, j in enumerate(range(length, len(sizes))):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Tensor:
        return tensors[i] if j == i + 1 else product(i, best[i, j][1]) @ product(best[i, j][1], j)

    return product(0, len(tensors))


@operation
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Σ x·y along `dim`."""
    return (x * y).sum(dim)


@operation
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product along `dim`."""
    return ops.cross(input, other, dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of each matrix's diagonal."""
    return A.diagonal(offset, dim1, dim2)
