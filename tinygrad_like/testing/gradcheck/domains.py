"""Sets that an input must stay in. Each turns a free change of the input into one within it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array


class Domain(NamedTuple):
    name: str
    how: str  # what else happens when one element grows
    holds: Callable[[Array], bool]  # up to rounding
    change: Callable[[Array, Array], Array]  # of x and a free change d, and linear in d
    gradient: Callable[[Array, Array], Array]  # of x and a gradient: the transpose of `change`
    allows: Callable[[Array], bool]  # whether such a change has stopped short of the edge


def is_square(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and shape[-1] == shape[-2]


def _mirrored(_x: Array, d: Array) -> Array:
    return np.asarray((d + d.mT) / 2)


def _is_symmetric(x: Array) -> bool:
    return is_square(x.shape) and bool(abs(x - x.mT).max() <= 1e-6 * abs(x).max())


def _is_definite(x: Array) -> bool:
    return bool(np.isfinite(x).all() and np.linalg.eigvalsh(x).min() > 0)


def _is_on_the_simplex(x: Array) -> bool:
    return x.ndim > 0 and bool(x.min() >= 0 and abs(x.sum(-1) - 1).max() < 1e-5)


_MIRROR = "the element and its mirror image each take half of the step"
SYMMETRIC = Domain("symmetric", _MIRROR, _is_symmetric, _mirrored, _mirrored, lambda _: True)
POSITIVE_DEFINITE = SYMMETRIC._replace(
    name="positive_definite",
    holds=lambda x: _is_symmetric(x) and _is_definite(x),
    allows=_is_definite,
)
SIMPLEX = Domain(
    "simplex",
    "the whole row shrinks in proportion, so that its sum stays 1",
    _is_on_the_simplex,
    lambda x, d: d - x * d.sum(-1, keepdims=True),
    lambda x, g: g - (x * g).sum(-1, keepdims=True),
    lambda x: bool(x.min() >= 0),
)
DOMAINS = {each.name: each for each in (POSITIVE_DEFINITE, SYMMETRIC, SIMPLEX)}
