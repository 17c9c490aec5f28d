"""What the functions of matrices ask of their arguments."""

from __future__ import annotations

from ..core.tensor import Tensor
from ..ops._calls import (
    common_shape,
    require_floats,
    require_one_dtype,
)
from ..ops.creation import eye


def matrices(name: str, a: Tensor, square: bool = True) -> Tensor:
    require_floats(f"linalg.{name}", a)
    if len(a._shape) < 2 or (square and a._shape[-1] != a._shape[-2]):
        raise RuntimeError(f"linalg.{name}: got {a._shape}, needs {'square ' * square}matrices")
    return a


def system(name: str, a: Tensor, b: Tensor, left: bool = True, square: bool = True) -> None:
    """A and B must fit A @ X = B, or without `left` X @ A = B."""
    require_one_dtype(f"linalg.{name}", matrices(name, a, square), matrices(name, b, False))
    if a._shape[-2 if left else -1] != b._shape[-2 if left else -1]:
        raise RuntimeError(f"linalg.{name}: B {b._shape} does not fit A {a._shape}")
    common_shape(f"linalg.{name}", a._shape[:-2], b._shape[:-2])


def identity_like(a: Tensor) -> Tensor:
    return eye(a._shape[-1], dtype=a.dtype)
