"""Less common products, mostly of vectors."""

from __future__ import annotations

from ..core.tensor import Tensor
from ._calls import axis_of, in_place, operation
from .products import addmm, tensordot
from .views import broadcast_tensors

__all__ = ["addbmm", "addmv", "addr", "cross", "inner", "kron", "renorm"]


@operation
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The sums of products over the last dimensions: (*a, n) and (*b, n) give (*a, *b)."""
    return tensordot(input, other, ([-1], [-1])) if input.ndim and other.ndim else input * other


@operation
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product along `dim`, by default the first of size 3."""
    a, b = broadcast_tensors(input, other)
    axis = axis_of("cross", (*a._shape, 3).index(3) % (a.ndim or 1) if dim is None else dim, a.ndim)
    if input.ndim != other.ndim or {input._shape[axis:][:1], other._shape[axis:][:1]} != {(3,)}:
        raise RuntimeError(f"cross: got {input._shape} and {other._shape}, needs size 3 along dim")
    return a.roll(-1, axis) * b.roll(1, axis) - a.roll(1, axis) * b.roll(-1, axis)


@operation
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta·input + alpha·(mat @ vec)."""
    return addmm(input.unsqueeze(-1), mat, vec.unsqueeze(-1), beta=beta, alpha=alpha).squeeze(-1)


@operation
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta·input + alpha·outer(vec1, vec2)."""
    return addmm(input, vec1.unsqueeze(1), vec2.unsqueeze(0), beta=beta, alpha=alpha)


@operation
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta·input + alpha·Σᵢ batch1[i] @ batch2[i]."""
    if batch1.ndim != 3 or batch1._shape[::2] != batch2._shape[:-1]:
        raise RuntimeError(f"addbmm: got {batch1._shape}, {batch2._shape}; needs (b,m,k), (b,k,n)")
    left, right = batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1)
    return addmm(input, left, right, beta=beta, alpha=alpha)


@operation
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose p-norm is above `maxnorm`."""
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise RuntimeError("renorm: needs two dimensions or more, p > 0 and maxnorm ≥ 0")
    others = [axis for axis in range(input.ndim) if axis != axis_of("renorm", dim, input.ndim)]
    norms = input.norm(p, others, keepdim=True)
    return input * (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1)


renorm_ = in_place(renorm)


@operation
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block for each element of `input`, which is it times `other`."""
    ndim = max(input.ndim, other.ndim)
    first, second = ((1,) * (ndim - x.ndim) + x._shape for x in (input, other))
    blocks = input.reshape([n for size in first for n in (size, 1)])
    blocks = blocks * other.reshape([n for size in second for n in (1, size)])
    return blocks.reshape([a * b for a, b in zip(first, second, strict=True)])
