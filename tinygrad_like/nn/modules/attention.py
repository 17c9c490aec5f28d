"""Multi-head attention."""

from __future__ import annotations

from typing import Any

from ...core.dtypes import DType
from ...core.tensor import Tensor
from ...ops.creation import empty
from .. import functional as F
from .. import init
from ..functional._checks import called
from ..functional.multihead import NAME, attend, check_sequences, projected, reported, split_heads
from ..parameter import Parameter
from .linear import Linear
from .module import Module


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
        sizes = self.embed_dim, self.kdim, self.vdim
        check_sequences(query, key, value, sizes, self.batch_first)
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        parts = projected(query, key, value, self.in_proj_weight, separate, self.in_proj_bias)
        heads = [split_heads(each, self.num_heads, self.batch_first) for each in parts]
        masks = key_padding_mask, attn_mask, is_causal, query.ndim == 3
        extras = self.bias_k, self.bias_v, self.add_zero_attn
        mixed, weights = attend(heads, masks, extras, self.dropout, self.training)
        mixed = mixed.permute((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3))
        output = F.linear(mixed.reshape(query._shape), self.out_proj.weight, self.out_proj.bias)
        return output, reported(weights, average_attn_weights, query) if need_weights else None

    forward = called("multi_head_attention", forward)
