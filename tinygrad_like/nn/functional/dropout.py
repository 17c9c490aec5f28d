"""Dropout. What is kept is divided by 1 - p, so that evaluation needs no scaling."""

from __future__ import annotations

from ...core.dtypes import Shape
from ...core.tensor import Tensor
from ...ops._calls import operation
from ...ops.random import uniform_noise
from ._checks import check_floats, delivered


def check_probability(name: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: got probability {p}, needs one between 0 and 1")


def _drop(name: str, x: Tensor, draws: Shape, p: float, training: bool, inplace: bool) -> Tensor:
    check_probability(name, p)
    if p == 0 or not training:
        return x
    check_floats(name, x)
    scale = (uniform_noise(draws) >= p).to(x.dtype) * (1 / (1 - p) if p < 1 else 0.0)
    return delivered(name, x * scale, x, inplace)


@operation
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability p."""
    return _drop("dropout", input, input._shape, p, training, inplace)


@operation
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zero each whole channel of (N, C, L) or (C, L) with probability p."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: got shape {input._shape}, needs (N, C, L) or (C, L)")
    return _drop("dropout1d", input, (*input._shape[:-1], 1), p, training, inplace)


@operation
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zero each whole channel of (N, C, ...) with probability p."""
    if input.ndim < 2:
        raise RuntimeError(f"dropout2d: got shape {input._shape}, needs (N, C, H, W)")
    draws = input._shape[:2] + (1,) * (input.ndim - 2)
    return _drop("dropout2d", input, draws, p, training, inplace)
