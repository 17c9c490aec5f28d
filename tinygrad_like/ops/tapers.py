"""The windows that taper a signal's frames."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dtypes import Array, DType, get_default_dtype
from ..core.tensor import Tensor
from .creation import tensor

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window"]


def _window(
    shape: Callable[[int], Array],
    length: int,
    periodic: bool,
    dtype: DType | None = None,
    **options: Any,
) -> Tensor:
    """A periodic window is the symmetric one of one more element, without its last."""
    if length < 0 or not (dtype := dtype or get_default_dtype()).is_floating_point:
        raise RuntimeError(f"window: got length {length} in {dtype}, needs 0 or more floats")
    return tensor(shape(length + (periodic and length > 1))[:length], dtype=dtype, **options)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """sin²(πn/N). The options are those of `tensor`."""
    return _window(np.hanning, window_length, periodic, **options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    """alpha − beta·cos(2πn/N)."""

    def shape(count: int) -> Array:
        return alpha - beta * (1 - 2 * np.hanning(count)) if count > 1 else np.ones(count)

    return _window(shape, window_length, periodic, **options)


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """0.42 − 0.5·cos(2πn/N) + 0.08·cos(4πn/N)."""
    return _window(np.blackman, window_length, periodic, **options)


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """1 − |2n/N − 1|."""
    return _window(np.bartlett, window_length, periodic, **options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any
) -> Tensor:
    """I₀(beta·√(1 − (2n/N − 1)²)) / I₀(beta)."""
    return _window(lambda count: np.kaiser(count, beta), window_length, periodic, **options)
