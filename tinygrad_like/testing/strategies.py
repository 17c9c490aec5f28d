"""Hypothesis strategies for tensors, shapes, dimensions and indices.

Values are short decimals, so that zeros, ties and round thresholds come up often, and so that a
failing example shrinks to one that is easy to read.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes
from hypothesis.strategies import DrawFn, SearchStrategy

from ..core.dtypes import Array, Shape
from ..core.tensor import Tensor, wrap
from .gradcheck import libraries
from .gradcheck.domains import POSITIVE_DEFINITE, SIMPLEX, SYMMETRIC, Domain

ShapeLike = int | Sequence[int] | SearchStrategy[Any] | None

_EXPONENTS = st.sampled_from([0, 0, 0, 0, -1, 1, 1, 2, -3, 3, -6])
_FAMILIES = [  # in hundredths; the first is full of ties
    st.sampled_from([0, 100, -100, 200, -200, 50, -50]),
    st.integers(-300, 300),
]
_HUNDREDTHS = st.sampled_from([*_FAMILIES, st.one_of(_FAMILIES)])
_VARIED = st.sampled_from([False, *[True] * 11])  # lets a failure shrink all its elements at once
_SIGNS = st.sampled_from([0, 0, 0, 1, 1, -1])  # 0 mixes them; log and its kin need one sign

FAR_RANGING: weakref.WeakSet[SearchStrategy[Any]] = weakref.WeakSet()  # a function may refuse these


class Group(tuple[Tensor, ...]):
    """Tensors that are drawn together, and that `check_gradients` passes as several arguments."""


def shapes(*, min_dims: int = 0, max_dims: int = 3, max_side: int = 4) -> SearchStrategy[Shape]:
    """Shapes with sides from 1 to `max_side`."""
    return array_shapes(min_dims=min_dims, max_dims=max(min_dims, max_dims), max_side=max_side)


def default_shapes() -> SearchStrategy[Shape]:
    """Up to four dimensions, of which the last kind has short sides to stay quick to check."""
    kinds = [*[shapes()] * 3, shapes(min_dims=4, max_dims=4, max_side=3)]
    return st.integers(0, 3).flatmap(kinds.__getitem__)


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


def like(
    example: Any, *, min_value: float | None = None, max_value: float | None = None
) -> SearchStrategy[Any]:
    """Arrays of the example's shape, dtype and library, with values that range far beyond its own.

    The example may be a dict, list or pytree. What is no floating-point array stays as it is.
    """
    found = list(libraries.libraries_in(example))
    if not found:
        raise TypeError(f"like: got {type(example).__name__}, needs an array or a tree of arrays")
    mapped = libraries.named("jax" if "jax" in found else found[0]).mapped

    def drawn(draw: DrawFn, x: Any) -> Any:
        if not (name := libraries.library_of(x)) or "float" not in str(x.dtype):
            return x
        library = libraries.named(name)
        values = _beyond(draw, library.to_numpy(x).astype(float), min_value, max_value)
        return library.from_numpy(values, True, like=x)

    strategy = st.composite(lambda draw: mapped(lambda x: drawn(draw, x), example))()
    FAR_RANGING.add(strategy)
    return strategy


def _beyond(draw: DrawFn, example: Array, low: float | None, high: float | None) -> Array:
    """Mostly any values. But only the example may show what a function accepts, such as signs."""
    kind = draw(st.integers(0, 4))
    if kind == 4:
        values = example * draw(st.sampled_from([1, 0.1, 10, -1, 0.001, 100]))
    else:
        values = draw(tensors(example.shape, min_value=low, max_value=high))._read()
        size = abs(example[np.isfinite(example)]).max(initial=0)
        if kind == 3 and size:
            values = values * 10.0 ** round(math.log10(size))
    return np.asarray(np.clip(values, low, high))


def domain_of(x: Any) -> str | None:
    """The name of the domain that a strategy drew this tensor from."""
    return vars(x).get("_drawn_within") if isinstance(x, Tensor) else None


def _within(domain: Domain, array: Array) -> Tensor:
    tensor = wrap(array).requires_grad_()
    vars(tensor)["_drawn_within"] = domain.name
    return tensor


def _side(draw: DrawFn, n: int | SearchStrategy[int]) -> int:
    side = draw(n) if isinstance(n, SearchStrategy) else n
    if side < 1:
        raise ValueError(f"got n {side}, needs 1 or more")
    return side


@st.composite
def symmetric(draw: DrawFn, n: int | SearchStrategy[int], *, batch: ShapeLike = ()) -> Tensor:
    """Symmetric matrices, (*batch, n, n). `check_gradients` moves mirror images together."""
    side = _side(draw, n)
    a = draw(tensors((*_shape(draw, batch), side, side)))._read()
    return _within(SYMMETRIC, np.triu(a) + np.triu(a, 1).mT)


@st.composite
def positive_definite(
    draw: DrawFn, n: int | SearchStrategy[int], *, batch: ShapeLike = ()
) -> Tensor:
    """Symmetric matrices with eigenvalues above 0, (*batch, n, n). A check stays within them.

    Each is s·(b·bᵀ + c·I), with a condition number below 100·n² and a scale s from 1e-3 to 100.
    """
    side = _side(draw, n)
    b = draw(tensors((*_shape(draw, batch), side, side)))._read()
    b = np.round(10 * b / (abs(b).max() or 1))  # whole numbers, so that the product is exact
    a = b @ b.mT + draw(st.sampled_from([100, 10, 1])) * np.eye(side)
    return _within(POSITIVE_DEFINITE, a / 10.0 ** draw(st.sampled_from([2, 2, 2, 1, 0, 3, 5])))


@st.composite
def simplex(draw: DrawFn, n: int | SearchStrategy[int], *, batch: ShapeLike = ()) -> Tensor:
    """Probabilities, (*batch, n): each above 0, with a sum of 1. A check keeps them so."""
    shape = (*_shape(draw, batch), _side(draw, n))
    weights = abs(draw(tensors(shape))._read())
    weights = (weights / (weights.max() or 1)) ** draw(st.sampled_from([1, 4])) + 1e-9
    # Multiples of a power of two add up to exactly 1, in float32 too.
    whole = 2 ** (shape[-1].bit_length() + draw(st.sampled_from([2, 6, 14])))
    counts = 1 + np.floor(weights / weights.sum(-1, keepdims=True) * (whole - shape[-1]))
    counts[..., 0] += whole - counts.sum(-1)
    return _within(SIMPLEX, counts / whole)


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
