"""Dense layers and lookup tables."""

from __future__ import annotations

import numpy as np

from ...core.dtypes import int32, int64
from ...core.handle import apply, wrap
from ...core.modes import composite
from ...core.primitives import layers
from ...core.primitives.index import check_index, take
from ...tensor import Tensor
from ._checks import check_floats, expandable


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input·weightᵀ + bias: (..., in) with a weight (out, in) gives (..., out)."""
    check_floats("linear", input, weight, bias)
    given, shape = input._shape, weight._shape
    if not given or len(shape) not in (1, 2):
        raise RuntimeError(f"linear: got input {given}, weight {shape}; needs (..., in), (out, in)")
    if given[-1] != shape[-1]:
        raise RuntimeError(
            f"linear: input has {given[-1]} features, weight {shape} needs {shape[-1]}"
        )
    if len(shape) == 2 and (bias is None or bias._shape == shape[:1]):
        return apply(layers.linear, input, weight, bias)
    product = input @ weight.t()
    return product if bias is None else product + expandable("linear", "bias", bias, product._shape)


@composite
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1ᵀ·weight[o]·input2 + bias[o]: (..., A) and (..., B) with (O, A, B) give (..., O)."""
    check_floats("bilinear", input1, input2, weight, bias)
    first, second = input1._shape, input2._shape
    if (
        weight.ndim != 3
        or first[:-1] != second[:-1]
        or first[-1:] + second[-1:] != weight._shape[1:]
    ):
        raise RuntimeError(
            f"bilinear: got {first} and {second} with a weight {weight._shape}; "
            "needs (..., A) and (..., B) with (O, A, B)"
        )
    halfway = linear(input2, weight.flatten(0, 1)).unflatten(-1, weight._shape[:2])
    result = (halfway * input1.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias


@composite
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

    The row at `padding_idx` gets no gradient.
    """
    refuse_embedding_options(max_norm, scale_grad_by_freq, sparse)
    if not isinstance(input, Tensor):
        raise TypeError(f"embedding: got {type(input).__name__}, needs a tensor of indices")
    if input.dtype is not int64 and input.dtype is not int32:
        raise RuntimeError(f"embedding: got {input.dtype.name} indices, needs int64 or int32")
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: weight has shape {weight._shape}, needs 2 dimensions")
    size = weight._shape[0]
    message = f"embedding: index {{}} is out of range for {size} rows"
    index = apply(check_index, input.long(), low=0, high=size, message=message)
    rows = apply(take, weight, index, axis=0)
    if padding_idx is None:
        return rows
    return rows.where(index.unsqueeze(-1) != padding_row(padding_idx, size), rows.detach())


def refuse_embedding_options(
    max_norm: float | None, scale_grad_by_freq: bool, sparse: bool
) -> None:
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise NotImplementedError(
            "embedding: max_norm, scale_grad_by_freq and sparse are not in tinygrad_like"
        )


def padding_row(padding_idx: int, size: int) -> int:
    if not -size <= padding_idx < size:
        raise AssertionError(f"embedding: padding_idx {padding_idx} is outside the {size} rows")
    return padding_idx % size


@composite
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """int64 (..., num_classes): 1 at each index. By default the largest index decides the count."""
    if input.dtype is not int64:
        raise RuntimeError(f"one_hot: got {input.dtype.name} indices, needs int64")
    if num_classes == -1:
        num_classes = int(input.max()) + 1
    if num_classes < 1:
        raise RuntimeError(f"one_hot: got {num_classes} classes, needs at least 1")
    message = f"one_hot: class {{}} is out of range for {num_classes} classes"
    index = apply(check_index, input, low=0, high=num_classes, message=message, error=RuntimeError)
    return (index.unsqueeze(-1) == wrap(np.arange(num_classes))).long()
