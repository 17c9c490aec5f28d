"""Reductions that must be shifted or scaled first, or they would overflow.

`axes` is a sorted tuple of axes that are not empty. Reduced axes stay, with size 1.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..batching import (
    along_axes,
)
from ..dtypes import Array, Shape
from ..primitive import Primitive
from .elementwise import absolute, eq, exp, log, sqrt, where
from .kinds import reduction
from .reduce import max_
from .shape import sum_


def _softmax(x: Any, *, axes: Shape) -> Any:
    y = exp(x - max_(x, axes=axes))
    y /= sum_(y, axes=axes)
    return y


def _softmax_by_input(g: Any, out: Any, _x: Any, *, axes: Shape) -> Any:
    result = g - sum_(g * out, axes=axes)
    result *= out
    return result


def _log_softmax(x: Any, *, axes: Shape) -> Any:
    y = x - max_(x, axes=axes)
    y -= log(sum_(exp(y), axes=axes))
    return y


def _finite_or_zero(x: Any) -> Any:
    return where(absolute(x) < math.inf, x, 0)


def _logsumexp(x: Any, *, axes: Shape) -> Any:
    shift = _finite_or_zero(max_(x, axes=axes))
    return log(sum_(exp(x - shift), axes=axes)) + shift


def shares_of(x: Any, total: Any) -> Any:
    """Of each term in its `logsumexp`. A row that is all -∞ has none, where -∞ - -∞ is NaN."""
    return exp(x - where(total > -math.inf, total, 0))


softmax = Primitive(
    "softmax", _softmax, _softmax_by_input, twin=_softmax, batching=along_axes, cost=24
)
log_softmax = Primitive(
    "log_softmax",
    _log_softmax,
    lambda g, out, _x, *, axes: g - exp(out) * sum_(g, axes=axes),
    twin=_log_softmax,
    batching=along_axes,
    cost=20,
)
logsumexp = reduction(
    "logsumexp",
    _logsumexp,
    lambda g, out, x, *, axes: g * shares_of(x, out),
    twin=_logsumexp,
    cost=20,
)


def _scaled_norm(x: Any, *, axes: Shape) -> Any:
    largest = max_(absolute(x), axes=axes)
    scale = where((largest > 0) & (largest < math.inf), largest, 1)
    x = x / scale
    return sqrt(sum_(x * x, axes=axes)) * scale


def _norm(x: Array, *, axes: Shape) -> Any:
    """√Σx². Scaling takes three more passes, so it waits until the squares have left the range."""
    squares = sum_(x * x, axes=axes)
    limits = np.finfo(x.dtype)
    if ((squares > limits.tiny / limits.eps) & (squares < math.inf)).all():
        return np.sqrt(squares)
    return _scaled_norm(x, axes=axes)


norm = reduction(
    "norm",
    _norm,
    lambda g, out, x, *, axes: g * (x / where(eq(out, 0), math.inf, out)),
    twin=_scaled_norm,
    cost=8,
)
