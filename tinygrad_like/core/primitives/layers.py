"""Shortcuts for the layers in which training spends its time.

Each could be a composite. As one primitive it costs one node, and keeps fewer arrays. A forward
that is written in primitives is its own twin: on arrays `t *= x` works in place, and on Values it
is recorded as `t = t * x`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..dtypes import Array
from ..primitive import Kind, Primitive
from .elementwise import absolute, cast, eq, exp, log, log1p, maximum, sigmoid, sign, where
from .kinds import elementwise, product
from .matmul import matmul
from .reduce import max_
from .shape import permute, reshape, sum_

# linear(x, w, b) = x·wᵀ + b, with x (..., in), w (out, in), and b (out,) or None


def _rows(x: Any) -> Any:
    """One large product is faster than one for each item of a batch."""
    return x if x.ndim == 2 else reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


def _transposed(x: Any) -> Any:
    return x.T if type(x) is np.ndarray else permute(x, axes=(1, 0))


def _linear(x: Any, w: Any, b: Any) -> Any:
    y = matmul(_rows(x), _transposed(w))
    if b is not None:
        y += b
    return y if x.ndim == 2 else reshape(y, shape=(*x.shape[:-1], w.shape[0]))


def _linear_by_input(g: Any, _: Any, _x: Any, w: Any, _b: Any) -> Any:
    return matmul(g, w) if g.ndim == 2 else reshape(matmul(_rows(g), w), shape=_x.shape)


linear = product(
    "linear",
    _linear,
    _linear_by_input,
    lambda g, _, x, _w, _b: matmul(_transposed(_rows(g)), _rows(x)),
    lambda g, _, _x, _w, _b: g,
    twin=_linear,
    terms=matmul.terms,
)

# cross_entropy(x, labels, counted): the mean of -log softmax(x)[label] over the rows that count,
# with x (N, C), labels (N, 1) in [0, C), and counted (N, 1) bool. On arrays a label is looked up.
# On Values a mask picks it, which fuses with the operations around it.


def _cross_entropy(x: Array, labels: Array, counted: Array) -> Any:
    x = x - max_.forward(x, axes=(1,))
    picked = x[np.arange(len(x)), labels[:, 0]]
    losses = np.log(sum_.forward(np.exp(x, out=x), axes=(1,))[:, 0]) - picked
    losses = losses[counted[:, 0]]
    return np.add.reduce(losses) / len(losses)


def _cross_entropy_twin(x: Any, labels: Any, counted: Any) -> Any:
    x = x - max_(x, axes=(1,))
    picked = sum_(where(eq(np.arange(x.shape[1]), labels), x, 0), axes=(1,))
    losses = where(counted, log(sum_(exp(x), axes=(1,))) - picked, 0)
    return reshape(sum_(losses, axes=(0,)) / _count(counted, x), shape=())


def _count(counted: Any, like: Any) -> Any:
    return sum_(cast(counted, dtype=like.dtype), axes=(0,))


def _cross_entropy_by_logits(g: Any, _: Any, x: Any, labels: Any, counted: Any) -> Any:
    """(softmax(x) - one_hot(label)) / count, in the rows that count."""
    error = exp(x - max_(x, axes=(1,)))
    error /= sum_(error, axes=(1,))
    if type(error) is np.ndarray and np.count_nonzero(counted) == len(x):
        error[np.arange(len(x)), labels[:, 0]] -= 1
        error *= g / len(x)
        return error
    error -= cast(eq(np.arange(x.shape[1]), labels), dtype=x.dtype)
    error *= g / _count(counted, x)
    return where(counted, error, 0)


cross_entropy = Primitive(
    "cross_entropy",
    _cross_entropy,
    _cross_entropy_by_logits,
    twin=_cross_entropy_twin,
    kind=Kind.REDUCTION,
    cost=24,
)

# nll(x, labels, counted): the same for x that are log-probabilities already


def _nll(x: Array, labels: Array, counted: Array) -> Any:
    picked = x[np.arange(len(x)), labels[:, 0]][counted[:, 0]]
    return -np.add.reduce(picked) / len(picked)


def _chosen(x: Any, labels: Any, counted: Any) -> Any:
    return eq(np.arange(x.shape[1]), labels) & counted


def _nll_twin(x: Any, labels: Any, counted: Any) -> Any:
    picked = sum_(where(_chosen(x, labels, counted), x, 0), axes=(1,))
    return reshape(-sum_(picked, axes=(0,)) / _count(counted, x), shape=())


def _nll_by_input(g: Any, _: Any, _x: Any, labels: Any, counted: Any) -> Any:
    return where(_chosen(_x, labels, counted), -g / _count(counted, _x), 0)


nll = Primitive("nll", _nll, _nll_by_input, twin=_nll_twin, kind=Kind.REDUCTION, cost=2)

# gelu_tanh(x) = x·(1 + tanh u) / 2 = x·sigmoid(2u), with u = √(2/π)·(x + 0.044715·x³)

_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715


def _gate(x: Any) -> Any:
    """sigmoid(2u), which takes half the time of a tanh."""
    u = x * x
    u *= _CUBIC
    u += _LINEAR
    u *= x
    return sigmoid(u)


def _gelu_tanh(x: Any) -> Any:
    y = _gate(x)
    y *= x
    return y


def _gelu_tanh_by_input(g: Any, _: Any, x: Any) -> Any:
    """gate + x·gate′, where gate′ = gate·(1 - gate)·2u′."""
    gate = _gate(x)
    slope = x * x
    slope *= 3 * _CUBIC
    slope += _LINEAR
    slope *= 1 - gate
    slope *= gate
    slope *= x
    slope += gate
    slope *= g
    return slope


gelu_tanh = elementwise("gelu_tanh", _gelu_tanh, _gelu_tanh_by_input, twin=_gelu_tanh, cost=24)

# huber(d, δ) = d²/2 where |d| < δ, and δ·(|d| - δ/2) elsewhere


def _huber(d: Any, delta: Any) -> Any:
    size = absolute(d)
    return where(size < delta, d * d * 0.5, (size - delta / 2) * delta)


huber = elementwise(
    "huber",
    _huber,
    lambda g, _, d, delta: g * where(absolute(d) >= delta, sign(d) * delta, d),
    lambda g, _, d, delta: g * maximum(absolute(d) - delta, 0),
    twin=_huber,
    cost=7,
)

# binary_cross_entropy(p, t) = -t·log p - (1 - t)·log(1 - p). The logarithms are held above -100,
# but a prediction that is certain and wrong must still get a gradient, and a finite one.

_LEAST_VARIANCE = float(np.float32(1e-12))


def _logarithms(p: Any) -> tuple[Any, Any]:
    return maximum(log(p), -100), maximum(log1p(-p), -100)


def _binary_cross_entropy(p: Any, t: Any) -> Any:
    yes, no = _logarithms(p)
    return (t - 1) * no - t * yes


def _binary_cross_entropy_by_target(g: Any, _: Any, p: Any, _t: Any) -> Any:
    yes, no = _logarithms(p)
    return g * (no - yes)


binary_cross_entropy = elementwise(
    "binary_cross_entropy",
    _binary_cross_entropy,
    lambda g, _, p, t: g * (p - t) / maximum(p * (1 - p), _LEAST_VARIANCE),
    _binary_cross_entropy_by_target,
    twin=_binary_cross_entropy,
    cost=40,
)
