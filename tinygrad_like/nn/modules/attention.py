"""Multi-head attention."""

from __future__ import annotations

import math
from typing import Any

from ...core.dtypes import DType
from ...core.primitives.shape import concat
from ...core.tensor import Tensor, apply
from ...ops.creation import empty
from .. import functional as F
from .. import init
from ..functional._checks import called, check_floats, check_shape
from ..functional.attention import as_bias, attention_weights, causal_bias
from ..functional.padding import filled
from ..parameter import Parameter
from .linear import Linear
from .module import Module

NAME = "MultiheadAttention"


class MultiheadAttention(Module):
    """Each head h gives softmax(Q_h·K_hᵀ / √head_dim + masks)·V_h; `out_proj` mixes the heads.

    Q, K and V are linear in query (L, N, embed_dim), key (S, N, kdim) and value (S, N, vdim).
    `batch_first` puts N first, and N may be absent. A call gives the output, shaped like the
    query, and the weights (N, L, S): for each head without `average_attn_weights`, and None
    without `need_weights`.

    `key_padding_mask` is (N, S), and `attn_mask` is (L, S) or (N·num_heads, L, S). Each is either
    True where a query may not look, or numbers to add. A query that may look nowhere gets zeros.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) < 1:
            raise ValueError(
                f"{NAME}: got embed_dim {embed_dim} and {num_heads} heads, needs at least 1"
            )
        if embed_dim % num_heads:
            raise AssertionError(
                f"{NAME}: embed_dim {embed_dim} does not make {num_heads} equal heads"
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def weight(wanted: bool, *shape: int) -> Any:
            return Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None

        joint = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = weight(joint, 3 * embed_dim, embed_dim)
        self.q_proj_weight = weight(not joint, embed_dim, embed_dim)
        self.k_proj_weight = weight(not joint, embed_dim, self.kdim)
        self.v_proj_weight = weight(not joint, embed_dim, self.vdim)
        self.in_proj_bias = weight(bias, 3 * embed_dim)
        self.bias_k = weight(add_bias_kv, 1, 1, embed_dim)
        self.bias_v = weight(add_bias_kv, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self._parameters.items():
            if name.endswith("weight"):
                init.xavier_uniform_(parameter)
            elif name != "in_proj_bias":
                init.xavier_normal_(parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.in_proj_bias)
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        self._check(query, key, value)
        q, k, v = map(self._heads, self._projected(query, key, value))
        bias = _bias(q, k, key_padding_mask, attn_mask, is_causal, batched=query.ndim == 3)
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        if bias is not None:
            bias = filled(bias, [(0, k._shape[2] - bias._shape[-1])])
        scores = (q * (1 / math.sqrt(self.head_dim))) @ k.transpose(2, 3)
        weights = F.dropout(attention_weights(scores, bias), self.dropout, self.training)
        mixed = (weights @ v).permute((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3))
        output = F.linear(mixed.reshape(query._shape), self.out_proj.weight, self.out_proj.bias)
        if not need_weights:
            return output, None
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights.squeeze(0) if query.ndim == 2 else weights

    forward = called("multi_head_attention", forward)

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        check_floats(NAME, query, key, value)
        q, k, v = query._shape, key._shape, value._shape
        batch = slice(0, -2) if self.batch_first else slice(1, -1)
        sizes = self.embed_dim, self.kdim, self.vdim
        if (
            len(q) not in (2, 3)
            or len(k) != len(q)
            or k[:-1] != v[:-1]
            or q[batch] != k[batch]
            or (q[-1], k[-1], v[-1]) != sizes
        ):
            forms = [
                f"(N, {n}, {size})" if self.batch_first else f"({n}, N, {size})"
                for n, size in zip("LSS", sizes, strict=True)
            ]
            raise AssertionError(
                f"{NAME}: got query {q}, key {k}, value {v}; needs {', '.join(forms)}"
            )

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> Any:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and query is key is value:
            return F.linear(query, weight, bias).chunk(3, -1)
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if weight is None else weight.chunk(3)
        return map(
            F.linear, (query, key, value), weights, [None] * 3 if bias is None else bias.chunk(3)
        )

    def _heads(self, x: Tensor) -> Tensor:
        """In any of the layouts, to (N, num_heads, L, head_dim)."""
        x = x.unflatten(-1, (self.num_heads, self.head_dim))
        if x.ndim == 3:
            return x.transpose(0, 1).unsqueeze(0)
        return x.permute(0, 2, 1, 3) if self.batch_first else x.permute(1, 2, 0, 3)

    def _extended(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Keys or values, with the further positions of `add_bias_kv` and `add_zero_attn`."""
        if learned is not None:
            position = learned.reshape(self.num_heads, 1, -1).expand(len(x), -1, -1, -1)
            x = apply(concat, x, position, axis=2)
        return filled(x, [(0, 1), (0, 0)]) if self.add_zero_attn else x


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
