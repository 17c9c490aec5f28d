"""Products of vectors and matrices. Operands must have one dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..core.dtypes import FLOATS, Shape
from ..core.primitives import matmul as prim
from ..core.primitives.elementwise import where
from ..core.tensor import Tensor, apply
from ._calls import axes_in_order, common_shape, operation, require_one_dtype
from ._promotion import operand
from .protocols import operator
from .views import shaped

__all__ = ["addmm", "baddbmm", "bmm", "dot", "matmul", "mm", "mv", "outer", "tensordot"]


def _product(name: str, a: Tensor, b: Tensor) -> Tensor:
    require_one_dtype(name, a, b)
    left, right = a._shape, b._shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise RuntimeError(f"{name}: shapes {left} and {right} cannot be multiplied")
    if a._dtype.kind == "b":
        raise RuntimeError(f"{name}: got bool, needs numbers")
    if len(left) == len(right) == 2:
        return apply(prim.matmul, a, b)
    if len(right) <= 2:  # one large product is faster than one for each item of a batch
        rows = shaped(a, (math.prod(left[:-1]), left[-1]))
        columns = shaped(b, (right[0], math.prod(right[1:])))
        return shaped(apply(prim.matmul, rows, columns), left[:-1] + right[1:])
    if len(left) == 1:
        return shaped(apply(prim.matmul, shaped(a, (1, *left)), b), right[:-2] + right[-1:])
    if left[:-2] != right[:-2]:
        common_shape(f"{name} of {left} and {right}", left[:-2], right[:-2])
    return apply(prim.matmul, a, b)


def _strict_product(name: str, a: Tensor, b: Tensor, ndims: Shape) -> Tensor:
    if (len(a._shape), len(b._shape)) != ndims or a._shape[:-2] != b._shape[:-2]:
        raise RuntimeError(
            f"{name}: got shapes {a._shape} and {b._shape}, needs {ndims[0]} and {ndims[1]} "
            "dimensions, and does not broadcast"
        )
    return _product(name, a, b)


@operation
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """(..., m, k) @ (..., k, n) -> (..., m, n). Batches broadcast; either may be a vector."""
    return _product("matmul", operand("matmul", input), operand("matmul", other))


_general = operator(matmul)


def matmul_operator(input: Tensor, other: Any) -> Tensor:
    """`input @ other`. Two matrices of floats that fit need nothing but the primitive."""
    if isinstance(other, Tensor) and other._dtype is input._dtype and input._dtype.kind in FLOATS:
        left, right = input._shape, other._shape
        if len(left) == len(right) == 2 and left[1] == right[0]:
            return apply(prim.matmul, input, other)
    return _general(input, other)


@operation
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """(m, k) @ (k, n) -> (m, n)."""
    return _strict_product("mm", input, mat2, (2, 2))


@operation
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """(b, m, k) @ (b, k, n) -> (b, m, n)."""
    return _strict_product("bmm", input, mat2, (3, 3))


@operation
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """(m, k) @ (k,) -> (m,)."""
    return _strict_product("mv", input, vec, (2, 1))


@operation
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """(k,) @ (k,) -> ()."""
    return _strict_product("dot", input, tensor, (1, 1))


@operation
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """(m,) and (n,) -> (m, n): the product of every pair."""
    if len(input._shape) != 1 or len(vec2._shape) != 1:
        raise RuntimeError(f"outer: got shapes {input._shape} and {vec2._shape}, needs vectors")
    return input.unsqueeze(1) * vec2


def _accumulated(name: str, x: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    """With beta = 0, not even a NaN in x counts."""
    require_one_dtype(name, x, product)
    if isinstance(beta * alpha, float) and not x.is_floating_point():
        raise RuntimeError(
            f"{name}: got beta={beta} and alpha={alpha}, needs integers for integers"
        )
    x = x.expand(product._shape)
    start = x if beta == 1 else x * beta if beta else apply(where, False, x, 0)
    return start.add(product, alpha=alpha)


@operation
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta·input + alpha·mm(mat1, mat2)."""
    return _accumulated("addmm", input, mm(mat1, mat2), beta, alpha)


@operation
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta·input + alpha·bmm(batch1, batch2)."""
    return _accumulated("baddbmm", input, bmm(batch1, batch2), beta, alpha)


@operation
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Sum products over the last `dims` of a and the first of b, or over two lists of dims."""
    mine, theirs = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    mine, theirs = (
        axes_in_order("tensordot", mine, a.ndim),
        axes_in_order("tensordot", theirs, b.ndim),
    )
    sizes = [a._shape[axis] for axis in mine]
    if sizes != [b._shape[axis] for axis in theirs]:
        raise RuntimeError(f"tensordot: dims {dims} of {a._shape} and {b._shape} differ in size")
    count, inner = len(sizes), math.prod(sizes)
    a, b = a.movedim(mine, range(-count, 0)), b.movedim(theirs, range(count))
    left, right = a._shape[: a.ndim - count], b._shape[count:]
    a, b = shaped(a, (*left, inner)), shaped(b, (inner, math.prod(right)))
    return shaped(_product("tensordot", a, b), left + right)
