"""Lookup tables."""

from __future__ import annotations

import numpy as np

from ...core.devices import refuse
from ...core.dtypes import int32, int64
from ...core.primitives.index import check_index, put_add, take
from ...core.tensor import Tensor, apply, wrap
from ...ops._calls import operation
from ._checks import check_tensors


@operation
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` (V, D) at the indices: (...) gives (..., D).

    The row at `padding_idx` gets no gradient. With `max_norm`, the rows looked up that are longer
    are first shortened, in `weight` itself. `scale_grad_by_freq` divides a row's gradient by the
    number of times that it is looked up.
    """
    refuse_sparse(sparse)
    check_tensors("embedding", input, weight)
    if input.dtype is not int64 and input.dtype is not int32:
        raise RuntimeError(f"embedding: got {input.dtype.name} indices, needs int64 or int32")
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: weight has shape {weight._shape}, needs 2 dimensions")
    size = weight._shape[0]
    message = f"embedding: index {{}} is out of range for {size} rows"
    index = apply(check_index, input.long(), low=0, high=size, message=message)
    if max_norm is not None:
        _shorten(weight.detach(), index, max_norm, norm_type)
    rows = apply(take, weight, index, axis=0)
    if scale_grad_by_freq:
        counts = apply(put_add, weight.new_ones(index._shape), index, axis=0, size=size)
        rows = rows.detach() + (rows - rows.detach()) / counts[index.unsqueeze(-1)]
    if padding_idx is None:
        return rows
    return rows.where(index.unsqueeze(-1) != padding_row(padding_idx, size), rows.detach())


def _shorten(table: Tensor, index: Tensor, max_norm: float, norm_type: float) -> None:
    index = index.flatten()
    rows = table[index]
    norms = rows.norm(norm_type, -1, keepdim=True)
    table[index] = (rows * (max_norm / (norms + 1e-7))).where(norms > max_norm, rows)


def refuse_sparse(sparse: bool) -> None:
    if sparse:
        refuse("embedding", "sparse gradients are")


def padding_row(padding_idx: int, size: int) -> int:
    if not -size <= padding_idx < size:
        raise AssertionError(f"embedding: padding_idx {padding_idx} is outside the {size} rows")
    return padding_idx % size


@operation
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """int64 (..., num_classes): 1 at each index. By default the largest index decides the count."""
    check_tensors("one_hot", input)
    if input.dtype is not int64:
        raise RuntimeError(f"one_hot: got {input.dtype.name} indices, needs int64")
    if num_classes == -1:
        num_classes = int(input.max()) + 1
    if num_classes < 1:
        raise RuntimeError(f"one_hot: got {num_classes} classes, needs at least 1")
    message = f"one_hot: class {{}} is out of range for {num_classes} classes"
    index = apply(check_index, input, low=0, high=num_classes, message=message, error=RuntimeError)
    return (index.unsqueeze(-1) == wrap(np.arange(num_classes))).long()
