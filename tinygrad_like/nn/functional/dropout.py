"""Dropout. What is kept is divided by 1 - p, so that evaluation needs no scaling."""

from __future__ import annotations

from ...core.dtypes import Shape
from ...core.tensor import Tensor
from ...ops._calls import operation
from ...ops.random import uniform_noise
from ._checks import check_floats, delivered
from .activation import SELU_ALPHA, SELU_SCALE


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


@operation
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zero each whole channel of (N, C, D, H, W) or (C, D, H, W) with probability p."""
    if input.ndim not in (4, 5):
        raise RuntimeError(f"dropout3d: got shape {input._shape}, needs (N, C, D, H, W)")
    return _drop("dropout3d", input, (*input._shape[:-3], 1, 1, 1), p, training, inplace)


def _saturate(
    name: str, x: Tensor, draws: Shape, p: float, training: bool, inplace: bool
) -> Tensor:
    if p in (0, 1) or not training:
        return _drop(name, x, draws, p, training, inplace)
    check_probability(name, p)
    check_floats(name, x)
    lowest = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * lowest**2)) ** -0.5
    result = (x.where(uniform_noise(draws) >= p, lowest) - p * lowest) * scale
    return delivered(name, result, x, inplace)


@operation
def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout to the lowest value of `selu`, rescaled to keep a mean of 0 and a variance of 1."""
    return _saturate("alpha_dropout", input, input._shape, p, training, inplace)


@operation
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    draws = input._shape[:2] + (1,) * (input.ndim - 2)
    return _saturate("feature_alpha_dropout", input, draws, p, training, inplace)
