"""Lengths and distances."""

from __future__ import annotations

import math

from ..core.dtypes import DType
from ..core.tensor import Tensor
from ._calls import Dims, axes_of, operation, require_floats
from ._promotion import requested
from .rearrange import cat
from .reduce import amax, amin, count_of, dropped, length

__all__ = ["cdist", "dist", "norm"]


@operation
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """(Σ|x|ᵖ)^(1/p) for p = `ord`, without overflow. The gradient at 0 is 0.

    ±∞ give the largest and smallest |x|, and 0 counts the elements that are not 0.
    """
    require_floats("norm", x)
    x = requested("norm", x, dtype)
    axes = axes_of("norm", dim, len(x._shape))
    if ord == 2 or (0 <= ord < math.inf and count_of(x, axes) == 0):
        return dropped(length(x, axes), axes, keepdim)
    sizes = x.abs()
    if ord in (0, 1):
        return (sizes if ord else sizes.nan_to_num(1).sign()).sum(axes, keepdim)
    leader = (amax if ord > 0 else amin)(sizes, axes, True)
    if math.isinf(ord):
        return dropped(leader, axes, keepdim)
    # Scale by the element that dominates the sum, and keep zeros away from the powers.
    usual = (leader != 0) & (leader != math.inf)
    counted = usual & (sizes != 0)
    scale = leader.detach().where(usual, 1)
    total = ((sizes / scale).where(counted, 1) ** ord).where(counted, 0).sum(axes, True)
    return dropped((total.where(usual, 1) ** (1 / ord) * scale).where(usual, leader), axes, keepdim)


@operation
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The p-norm of the elements along `dim`: `linalg.vector_norm`. "fro" means 2."""
    if p == "nuc":
        raise NotImplementedError("norm: for p='nuc' use linalg.matrix_norm")
    if isinstance(p, str) and p not in ("fro", "inf"):
        raise RuntimeError(f"norm: got p={p!r}, needs a number or 'fro'")
    return vector_norm(input, 2 if p is None or p == "fro" else float(p), dim, keepdim, dtype=dtype)


@operation
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of input - other."""
    return vector_norm(input - other, p)


@operation
def cdist(x1: Tensor, x2: Tensor, p: float = 2, compute_mode: str | None = None) -> Tensor:
    """The distances between all rows of (..., m, d) and of (..., n, d), as (..., m, n).

    They always come from differences: `compute_mode` only permits a less accurate way.
    """
    if min(len(x1._shape), len(x2._shape)) < 2 or x1._shape[-1] != x2._shape[-1] or p < 0:
        raise RuntimeError(
            f"cdist: got {x1._shape}, {x2._shape} and p={p}, needs rows of one length and p >= 0"
        )
    # Rows go in blocks, or the differences would take d times the memory of the result.
    rows = max(2**22 // max(x2.numel(), 1), 1)
    blocks = [block.unsqueeze(-2) for block in x1.split(rows, -2)]
    return cat([vector_norm(block - x2.unsqueeze(-3), p, -1) for block in blocks], -2)
