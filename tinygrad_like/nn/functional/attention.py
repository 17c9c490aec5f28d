"""Attention."""

from __future__ import annotations

import math

import numpy as np

from ...core.calls import composite
from ...core.dtypes import DType, bool_
from ...core.tensor import Tensor, wrap
from ...ops._calls import operation
from ._checks import check_floats, expandable
from .dropout import dropout


@composite
def attention_weights(scores: Tensor, bias: Tensor | None) -> Tensor:
    """softmax(scores + bias), in which a row whose bias is all -∞ gives zeros, not NaN."""
    if bias is None or scores.shape[-1] == 0:
        return scores.softmax(-1)
    blind = (bias == -math.inf).all(-1, keepdim=True)
    return (scores + bias.where(~blind, 0)).softmax(-1).where(~blind, 0)


def as_bias(name: str, mask: Tensor, like: Tensor, blocks: bool) -> Tensor:
    """What to add to the scores. A boolean mask gives -∞ wherever it equals `blocks`."""
    if mask.dtype is bool_:
        return like.new_zeros(()).where(~mask if blocks else mask, -math.inf)
    if not mask.dtype.is_floating_point:
        raise RuntimeError(f"{name}: got a mask of {mask.dtype.name}, needs bool or floating point")
    return mask.to(like.dtype)


def causal_bias(queries: int, keys: int, dtype: DType) -> Tensor:
    """0 where key j ≤ query i, and -∞ elsewhere."""
    return wrap(np.where(np.tri(queries, keys, dtype=bool), 0, -math.inf).astype(dtype.numpy))


@operation
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query·keyᵀ·scale + mask)·value: (..., L, E), (..., S, E), (..., S, V) -> (..., L, V).

    `scale` defaults to 1/√E. A boolean mask is True where a query may look, and `is_causal` lets
    query i see keys 0 to i. With `enable_gqa`, groups of query heads share a key and a value.
    """
    name = "scaled_dot_product_attention"
    check_floats(name, query, key, value)
    q, k, v = query._shape, key._shape, value._shape
    if min(len(q), len(k), len(v)) < 2 + enable_gqa or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(
            f"{name}: got query {q}, key {k}, value {v}; "
            "needs (..., L, E), (..., S, E), (..., S, V)"
        )
    if enable_gqa:
        key, value = (x.repeat_interleave(q[-3] // x.shape[-3], -3) for x in (key, value))
    scale = 1 / math.sqrt(max(q[-1], 1)) if scale is None else scale
    scores = (query * scale) @ key.transpose(-2, -1)
    bias = None if attn_mask is None else as_bias(name, attn_mask, scores, blocks=False)
    if bias is not None:
        expandable(name, "attn_mask", bias, scores._shape)
    if is_causal and bias is None:  # every query sees the first key, so no row is blind
        scores = scores + causal_bias(q[-2], k[-2], scores.dtype)
    elif is_causal and bias is not None:
        bias = bias + causal_bias(q[-2], k[-2], scores.dtype)
    return dropout(attention_weights(scores, bias), dropout_p) @ value
