"""The matrix product."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..batching import (
    broadcasting,
)
from ..dtypes import Array
from ..primitive import Primitive
from .kinds import product
from .shape import permute


def transposed(x: Any) -> Any:
    """x with its last two axes swapped."""
    if type(x) is np.ndarray:
        return x.mT
    return permute(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _matmul(a: Array, b: Array) -> Any:
    """(..., m, k) @ (..., k, n) -> (..., m, n). Leading axes broadcast."""
    if a.ndim == b.ndim == 2:
        if a.size == 1 or b.size == 1:  # `dot` would make 0·NaN a zero
            return np.multiply(a, b, order="C")
        if len(a) * b.shape[1] <= 65536:  # `dot` starts sooner, but clears its result first
            return a.dot(b)
    if a.shape[-1] == 1 and b.shape[-1] >= 16:  # np.matmul does not give this one to BLAS
        return np.einsum("...i,...j->...ij", a[..., 0], b[..., 0, :], order="C")
    return np.matmul(a, b)


matmul: Primitive = product(
    "matmul",
    _matmul,
    lambda g, _, _a, b: matmul(g, transposed(b)),
    lambda g, _, a, _b: matmul(transposed(a), g),
    batching=broadcasting,
    terms=lambda out, a, _: math.prod(out.shape) * a.shape[-1],
)
