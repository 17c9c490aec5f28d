"""Multi-head attention: the steps that the layer and its functional form share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...core.dtypes import Shape
from ...core.primitives.shape import concat
from ...core.tensor import Tensor, apply
from ...ops._calls import operation
from ._checks import check_floats, check_shape
from .attention import as_bias, attention_weights, causal_bias
from .dropout import dropout
from .linear import linear
from .padding import filled

NAME = "MultiheadAttention"


@operation
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    *,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes from these weights, with the sequence first."""
    sizes = embed_dim_to_check, *key._shape[-1:], *value._shape[-1:]
    check_sequences(query, key, value, sizes, False)
    joint = None if use_separate_proj_weight else in_proj_weight
    separate = q_proj_weight, k_proj_weight, v_proj_weight
    parts = projected(query, key, value, joint, separate, in_proj_bias)
    heads = [split_heads(each, num_heads, False) for each in parts]
    masks = key_padding_mask, attn_mask, is_causal, query.ndim == 3
    mixed, weights = attend(heads, masks, (bias_k, bias_v, add_zero_attn), dropout_p, training)
    output = linear(mixed.permute(2, 0, 1, 3).reshape(query._shape), out_proj_weight, out_proj_bias)
    return output, reported(weights, average_attn_weights, query) if need_weights else None


def check_sequences(
    query: Tensor, key: Tensor, value: Tensor, sizes: Shape, batch_first: bool
) -> None:
    check_floats(NAME, query, key, value)
    q, k, v = query._shape, key._shape, value._shape
    batch = slice(0, -2) if batch_first else slice(1, -1)
    if (
        len(q) not in (2, 3)
        or len(k) != len(q)
        or k[:-1] != v[:-1]
        or q[batch] != k[batch]
        or (q[-1], k[-1], v[-1]) != sizes
    ):
        forms = [
            f"(N, {n}, {size})" if batch_first else f"({n}, N, {size})"
            for n, size in zip("LSS", sizes, strict=False)
        ]
        raise AssertionError(f"{NAME}: got query {q}, key {k}, value {v}; needs {', '.join(forms)}")


def projected(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    joint: Tensor | None,
    separate: Sequence[Any],
    bias: Tensor | None,
) -> Any:
    """Q, K and V, by the three weights stacked as `joint`, or else by the `separate` ones."""
    if joint is not None and query is key is value:
        return linear(query, joint, bias).chunk(3, -1)
    weights = separate if joint is None else joint.chunk(3)
    return map(linear, (query, key, value), weights, [None] * 3 if bias is None else bias.chunk(3))


def split_heads(x: Tensor, count: int, batch_first: bool) -> Tensor:
    """In any of the layouts, to (N, heads, L, head_dim)."""
    x = x.unflatten(-1, (count, x._shape[-1] // count))
    if x.ndim == 3:
        return x.transpose(0, 1).unsqueeze(0)
    return x.permute(0, 2, 1, 3) if batch_first else x.permute(1, 2, 0, 3)


def attend(
    heads: Sequence[Tensor],
    masks: tuple[Tensor | None, Tensor | None, bool, bool],
    extras: tuple[Tensor | None, Tensor | None, bool],
    p: float,
    training: bool,
) -> tuple[Tensor, Tensor]:
    """The heads' results, and their weights. `masks` are for `_bias`, `extras` for `_extended`."""
    (q, k, v), (bias_k, bias_v, add_zero) = heads, extras
    bias = _bias(q, k, *masks)
    k, v = _extended(k, bias_k, add_zero), _extended(v, bias_v, add_zero)
    if bias is not None:
        bias = filled(bias, [(0, k._shape[2] - bias._shape[-1])])
    scores = (q * (1 / math.sqrt(q._shape[-1]))) @ k.transpose(2, 3)
    weights = dropout(attention_weights(scores, bias), p, training)
    return weights @ v, weights


def reported(weights: Tensor, average: bool, query: Tensor) -> Tensor:
    """The weights as the caller gets them."""
    weights = weights.mean(1) if average else weights
    return weights.squeeze(0) if query.ndim == 2 else weights


def _extended(x: Tensor, learned: Tensor | None, add_zero: bool) -> Tensor:
    """Keys or values, with the further positions of `add_bias_kv` and `add_zero_attn`."""
    if learned is not None:
        position = learned.reshape(x._shape[1], 1, -1).expand(len(x), -1, -1, -1)
        x = apply(concat, x, position, axis=2)
    return filled(x, [(0, 1), (0, 0)]) if add_zero else x


def _bias(
    q: Tensor,
    k: Tensor,
    padding: Tensor | None,
    mask: Tensor | None,
    is_causal: bool,
    batched: bool,
) -> Tensor | None:
    """What both masks add to the scores (N, heads, L, S)."""
    (batch, heads, queries, _), keys = q._shape, k._shape[2]
    bias = causal_bias(queries, keys, q.dtype) if is_causal and mask is None else None
    if mask is not None:
        each_head = mask.ndim == 3
        check_shape(NAME, "attn_mask", mask, (batch * heads,) * each_head + (queries, keys))
        bias = as_bias(
            NAME, mask.unflatten(0, (batch, heads)) if each_head else mask, q, blocks=True
        )
    if padding is not None:
        check_shape(NAME, "key_padding_mask", padding, (batch,) * batched + (keys,))
        more = as_bias(NAME, padding.reshape(batch, 1, 1, keys), q, blocks=True)
        bias = more if bias is None else bias + more
    return bias
