"""Hypothesis strategies for tensors, shapes, dimensions and indices.

Values are short decimals, so that zeros, ties and round thresholds come up often, and so that a
failing example shrinks to one that is easy to read.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes
from hypothesis.strategies import DrawFn, SearchStrategy

from ..core.dtypes import Shape
from ..core.tensor import Tensor, wrap

ShapeLike = int | Sequence[int] | SearchStrategy[Any] | None

_EXPONENTS = st.sampled_from([0, 0, 0, 0, -1, 1, 1, 2, -3, 3, -6])
_FAMILIES = [  # in hundredths; the first is full of ties
    st.sampled_from([0, 100, -100, 200, -200, 50, -50]),
    st.integers(-300, 300),
]
_HUNDREDTHS = st.sampled_from([*_FAMILIES, st.one_of(_FAMILIES)])
_VARIED = st.sampled_from([False, *[True] * 11])  # lets a failure shrink all its elements at once
_SIGNS = st.sampled_from([0, 0, 0, 1, 1, -1])  # 0 mixes them; log and its kin need one sign


class Group(tuple[Tensor, ...]):
    """Tensors that are drawn together, and that `check_gradients` passes as several arguments."""


def shapes(*, min_dims: int = 0, max_dims: int = 3, max_side: int = 4) -> SearchStrategy[Shape]:
    """Shapes with sides from 1 to `max_side`."""
    return array_shapes(min_dims=min_dims, max_dims=max(min_dims, max_dims), max_side=max_side)


def _shape(draw: DrawFn, shape: ShapeLike) -> Shape:
    given = shapes() if shape is None else shape
    drawn = draw(given) if isinstance(given, SearchStrategy) else given
    return (drawn,) if isinstance(drawn, int) else tuple(drawn)


@st.composite
def tensors(
    draw: DrawFn,
    shape: ShapeLike = None,
    *,
    min_value: float | None = None,
    max_value: float | None = None,
) -> Tensor:
    """float64 tensors that require a gradient, with elements in [min_value, max_value].

    `shape` is a shape or a strategy for one; by default it has up to three dimensions. Elements
    have both signs, zeros and ties, and sizes from 1e-8 to 3e3.
    """
    low = -math.inf if min_value is None else min_value
    high = math.inf if max_value is None else max_value
    if not low <= high:
        raise ValueError(f"tensors: got min_value {min_value}, needs at most max_value {max_value}")
    sizes = _shape(draw, shape)
    count, exponent, sign = math.prod(sizes), draw(_EXPONENTS), draw(_SIGNS)
    varied = draw(_VARIED)
    # Hypothesis draws few numbers at a time, so a large tensor is filled from a pool.
    pool = draw(st.lists(draw(_HUNDREDTHS), min_size=min(count, 32), max_size=min(count, 32)))
    if not varied:
        pool = pool[:1] * len(pool)
    if count > len(pool):
        pool = np.random.default_rng(draw(st.integers(0, 99))).choice(pool, count).tolist()
    if sign:
        pool = [sign * (abs(number) or 100) for number in pool]
    values = np.array([float(f"{number}e{exponent - 2}") for number in pool])
    inside = (low <= values) & (values <= high)
    if math.isfinite(high - low):
        others = low + (high - low) * (np.array(pool, float) % 301 / 300)
    else:
        others = low + abs(values) if math.isfinite(low) else high - abs(values)
    array = np.where(inside, values, others.clip(low, high)).reshape(sizes)
    return wrap(array).requires_grad_()


@st.composite
def broadcastable(
    draw: DrawFn,
    count: int = 2,
    *,
    shape: ShapeLike = None,
    min_value: float | None = None,
    max_value: float | None = None,
) -> Group:
    """`count` tensors whose shapes broadcast to `shape`, those with no dimensions included."""
    whole = _shape(draw, shape)

    def crossed() -> list[Shape]:
        """Each dimension is whole in just one tensor, as in a column times a row."""
        first = draw(st.integers(0, count - 1))
        return [
            tuple(side if (first + dim) % count == i else 1 for dim, side in enumerate(whole))
            for i in range(count)
        ]

    def part() -> Shape:
        if count == 1 or not draw(st.integers(0, 2)):
            return whole
        kept = whole[draw(st.integers(0, len(whole))) :]
        return tuple(1 if draw(st.booleans()) else side for side in kept)

    crosses = count > 1 and draw(st.integers(0, 3)) == 3
    sizes = crossed() if crosses else [part() for _ in range(count)]
    return Group(draw(tensors(each, min_value=min_value, max_value=max_value)) for each in sizes)


@st.composite
def matmul_operands(
    draw: DrawFn, *, min_value: float | None = None, max_value: float | None = None
) -> Group:
    """Two tensors for `a @ b`: vectors, matrices, and batches of matrices that broadcast."""
    pair = mutually_broadcastable_shapes(signature="(m?,k),(k,n?)->(m?,n?)", max_dims=2, max_side=3)
    sizes = draw(pair).input_shapes
    return Group(draw(tensors(each, min_value=min_value, max_value=max_value)) for each in sizes)


def dims(ndim: int) -> SearchStrategy[int]:
    """A dimension of a tensor that has `ndim`, counted from the front or from the back."""
    return st.integers(-max(ndim, 1), max(ndim, 1) - 1)


@st.composite
def indices(draw: DrawFn, size: int, shape: ShapeLike = None) -> Tensor:
    """int64 tensors with elements in [0, size), often repeated. By default they are vectors."""
    if size < 1:
        raise ValueError(f"indices: got size {size}, needs 1 or more")
    sizes = _shape(draw, shapes(min_dims=1, max_dims=1, max_side=6) if shape is None else shape)
    count = math.prod(sizes)
    places = st.integers(0, size - 1)
    if draw(st.booleans()):  # a long axis would seldom give a repeat by chance
        places = st.sampled_from([draw(places), draw(places)])
    drawn = draw(st.lists(places, min_size=count, max_size=count))
    return wrap(np.array(drawn, np.int64).reshape(sizes))
