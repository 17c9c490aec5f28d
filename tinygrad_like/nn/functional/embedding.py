"""Lookup tables."""

from __future__ import annotations

import numpy as np

from ...core.devices import refuse
from ...core.dtypes import int32, int64
from ...core.primitives.index import check_index, put_add, take
from ...core.tensor import Tensor, apply, wrap
from ...ops._calls import operation, require
from ._checks import check_floats, check_shape, check_tensors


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


@operation
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the rows of `weight` (V, D) in each bag of indices: (B, D).

    The bags are the rows of an input (B, L), or the runs of an input (L,) that start at `offsets`.
    `padding_idx` counts for nothing, and an empty bag gives zeros. See `embedding` for the rest.
    """
    _check_bags(input, weight, offsets, mode, per_sample_weights)
    index = input.flatten()
    if offsets is None:
        starts, count = wrap(np.arange(len(input)) * input._shape[1]), len(input)
    else:
        starts, count = offsets.long(), len(offsets) - include_last_offset
        in_order = (starts[:1] == 0).all() & (starts.diff() >= 0).all() & (starts <= len(index))
        require(in_order, f"embedding_bag: needs offsets that rise from 0 to at most {len(index)}")
    rows = embedding(index, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if count < 1 or not len(index):
        return rows.sum(0) + rows.new_zeros(max(count, 0), 1)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    ones = wrap(np.ones(len(starts), np.int64))
    bags = apply(put_add, ones, starts, axis=0, size=len(index) + 1)[:-1].cumsum(0) - 1
    counts = bags < count  # what follows an offset that marks the end is in no bag
    if padding_idx is not None:
        counts = counts & (index != padding_row(padding_idx, len(weight)))
    bags, counts = bags.clamp(0, count - 1), counts.unsqueeze(1)
    sizes = apply(put_add, counts.type_as(rows), bags, axis=0, size=count)
    if mode == "max":
        return _largest(rows.where(counts, -np.inf), bags, starts[:count]).where(sizes > 0, 0)
    sums = apply(put_add, rows.where(counts, 0), bags, axis=0, size=count)
    return sums if mode == "sum" else sums / sizes.clamp(min=1)


def _check_bags(
    x: Tensor, weight: Tensor, offsets: Tensor | None, mode: str, factors: Tensor | None
) -> None:
    name = "embedding_bag"
    check_floats(name, weight, factors)
    check_shape(name, "per_sample_weights", factors, x._shape)
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{name}: got mode {mode!r}, needs 'sum', 'mean' or 'max'")
    if factors is not None and mode != "sum":
        raise NotImplementedError(f"{name}: per_sample_weights need mode 'sum', got {mode!r}")
    if (x.ndim, None if offsets is None else offsets.ndim) not in ((2, None), (1, 1)):
        raise ValueError(f"{name}: got indices {x._shape}; needs (B, L), or (L,) with offsets (B,)")
    if offsets is not None and offsets.is_floating_point():
        raise RuntimeError(f"{name}: got {offsets.dtype.name} offsets, needs integers")


def _largest(rows: Tensor, bags: Tensor, starts: Tensor) -> Tensor:
    """With each column sorted by value and then by bag, a bag's maximum stands at its start."""
    by_value = rows.detach().argsort(dim=0, descending=True, stable=True)
    order = by_value.gather(0, bags[by_value].argsort(dim=0, stable=True))
    return rows.gather(0, order[starts.clamp(max=len(rows) - 1)])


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
