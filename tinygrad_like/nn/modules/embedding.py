"""Lookup tables."""

from __future__ import annotations

from typing import Any, TypeVar

from ...core.dtypes import DType
from ...core.modes import state
from ...core.tensor import Tensor, wrap
from ...ops.creation import empty
from .. import functional as F
from .. import init
from ..functional.embedding import padding_row, refuse_sparse
from ..parameter import Parameter
from .module import Module

T = TypeVar("T", bound="_Table")


class _Table(Module):
    sparse = False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        refuse_sparse(sparse)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, num_embeddings)
        table = empty(shape, device=device, dtype=dtype) if _weight is None else _weight
        if table.shape != shape:
            raise AssertionError(f"Embedding: the weight has shape {table._shape}, needs {shape}")
        self.weight = Parameter(table, requires_grad=not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls: type[T], embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> T:
        """A layer on the memory of this matrix. Further arguments follow the sizes."""
        if embeddings.ndim != 2:
            raise AssertionError(f"from_pretrained: got shape {embeddings._shape}, needs a matrix")
        rows, columns = embeddings._shape
        kwargs.update(_weight=embeddings, _freeze=freeze)
        return cls(rows, columns, *args, **kwargs)

    def reset_parameters(self) -> None:
        """Draw the weight afresh."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"


class Embedding(_Table):
    """Rows of a weight (num_embeddings, embedding_dim): indices (...) give (..., embedding_dim).

    The weight starts standard normal. The row at `padding_idx` starts at 0, and gets no gradient.
    `functional.embedding` describes the other options.
    """

    def forward(self, input: Tensor) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        deferrer = None if state.watchers else state.deferrer
        if deferrer and type(input) is Tensor and deferrer.will_read_view(input, self.weight):
            input = wrap(input._read().copy())  # `tokens[:, -1:]` has new strides at each token
        return F.embedding(input, self.weight, *options)


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of the rows in each bag. See `functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: DType | None = None,
        _freeze: bool = False,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, _freeze, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        rows = self.max_norm, self.norm_type, self.scale_grad_by_freq
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *rows, self.mode, self.sparse, *bags)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
