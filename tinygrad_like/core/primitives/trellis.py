"""Sums over all the ways through a trellis: in each of T steps, a way moves on by k < K states.

An array over the S states is (S, N), for N examples. The loops over time are inside the primitives,
so that a graph does not grow with T.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..dtypes import Array, Shape
from ..primitive import Primitive
from .shape import along, concat, reshape, slice_, unslice
from .stable import logsumexp, shares_of

EARLIER, LATER = along(0, slice(None, -1)), along(0, slice(1, None))


def _bordered(shape: Shape, count: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Zeros x (steps, S, N), and a view of them (steps, K, S, N) that has x[t, s - k] or 0."""
    steps, size, examples = shape
    memory = np.zeros((steps, count - 1 + size, examples), dtype)
    windows = np.lib.stride_tricks.sliding_window_view(memory, size, 1)
    return memory[:, count - 1 :], windows[:, ::-1].swapaxes(2, 3)


def _sources(x: Any, count: int) -> Any:
    """What that view has, for the steps but the last, in primitives."""
    steps, size, examples = x.shape
    x = reshape(slice_(x, key=EARLIER), shape=(steps - 1, 1, size, examples))
    shape = (steps - 1, 1, count - 1 + size, examples)
    x = unslice(x, key=along(2, slice(count - 1, None)), shape=shape)
    starts = reversed(range(count))
    return concat(*[slice_(x, key=along(2, slice(i, i + size))) for i in starts], axis=1)


def _trellis(emitted: Array, moves: Array) -> Array:
    """α[t + 1, s] = emitted[t, s] + log Σₖ exp(α[t, s - k] + moves[k, s]), as (T + 1, S, N).

    All ways start in state 0. `moves` (K, S, N) has to be -∞ where s < k.
    """
    alpha, sources = _bordered((len(emitted) + 1, *moves.shape[1:]), len(moves), moves.dtype)
    alpha[0, 1:], lowest = -math.inf, np.finfo(moves.dtype).min
    for source, scores, row in zip(sources, emitted, alpha[1:], strict=False):
        ways = source + moves
        ways -= (top := np.maximum.reduce(ways, initial=lowest))  # -∞ - -∞ would be NaN
        np.add(np.log(np.add.reduce(np.exp(ways, ways))) + top, scores, row)
    return np.ascontiguousarray(alpha)


def _trellis_by_emitted(g: Any, out: Any, _emitted: Any, moves: Any) -> Any:
    """The gradient flows back along each move, in proportion to that move's share of the sum."""
    ways = _sources(out, moves.shape[0]) + moves
    shares = shares_of(ways, logsumexp(ways, axes=(1,)))
    return slice_(flow(g, shares, backwards=True), key=LATER)


def _flow(x: Array, shares: Array, *, backwards: bool) -> Array:
    """y[t + 1, s] = x[t + 1, s] + Σₖ shares[t, k, s]·y[t, s - k], or `backwards` its transpose."""
    if backwards:
        return _flow_back(np.array(x, order="C"), shares)
    y, sources = _bordered(x.shape, shares.shape[1], x.dtype)
    y[...] = x
    for source, share, row in zip(sources, shares, y[1:], strict=False):
        row += np.add.reduce(share * source)
    return np.ascontiguousarray(y)


def _flow_back(y: Array, shares: Array) -> Array:
    """y[t, s] += Σₖ shares[t, k, s + k]·y[t + 1, s + k], from the last step to the first."""
    _, count, size, examples = shares.shape
    memory = np.zeros((count * (width := size + count) + count, examples), y.dtype)
    sent = memory[: count * width].reshape(count, width, examples)[:, :size]
    received = memory.reshape(count, width + 1, examples)[:, :size]  # [k, s] is sent[k, s + k]
    for share, later, row in zip(shares[::-1], y[::-1], y[-2::-1], strict=False):
        np.multiply(share, later, sent)
        row += np.add.reduce(received)
    return y


def _flow_by_shares(g: Any, out: Any, _x: Any, shares: Any, *, backwards: bool) -> Any:
    steps, count, size, examples = shares.shape
    other = flow(g, shares, backwards=not backwards)
    start, end = (other, out) if backwards else (out, other)
    end = reshape(slice_(end, key=LATER), shape=(steps, 1, size, examples))
    return _sources(start, count) * end


trellis = Primitive("trellis", _trellis, _trellis_by_emitted, cost=100)
flow: Primitive = Primitive(
    "flow",
    _flow,
    lambda g, _, _x, shares, *, backwards: flow(g, shares, backwards=not backwards),
    _flow_by_shares,
    cost=20,
)
