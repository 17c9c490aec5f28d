"""Less common ways to turn, join and combine tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..core.size import Size
from ..core.tensor import Tensor, wrap
from ._calls import axes_in_order, axis_of, common_shape, integers, operation
from .positions import checked
from .rearrange import cat, stack
from .views import atleast_2d, meshgrid

__all__ = [
    "atleast_3d", "block_diag", "broadcast_shapes", "cartesian_prod", "combinations", "diagflat",
    "dstack", "fliplr", "flipud", "rot90", "select_scatter", "slice_scatter", "unravel_index",
]  # fmt: skip


@operation
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return input.flip(1)


@operation
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    return input.flip(0)


@operation
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy, turned k times by a right angle from the first of `dims` towards the second."""
    if len(axes := axes_in_order("rot90", dims, input.ndim)) != 2:
        raise RuntimeError(f"rot90: got dims {dims}, needs two")
    flipped = input.flip([(), axes[1:], axes, axes[:1]][k % 4]) if k % 4 else input.clone()
    return flipped.transpose(*axes) if k % 2 else flipped


@operation
def atleast_3d(input: Tensor) -> Tensor:
    """A view with three dimensions or more: (n,) becomes (1, n, 1), and (m, n) is (m, n, 1)."""
    return input if input.ndim > 2 else atleast_2d(input).unsqueeze(-1)


@operation
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the third dimension."""
    return cat([atleast_3d(x) for x in tensors], 2)


@operation
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the elements on one diagonal."""
    return input.flatten().diag(offset)


@operation
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these along its diagonal, and zeros elsewhere."""
    blocks = [atleast_2d(x) for x in tensors]
    if not blocks or any(x.ndim > 2 for x in blocks):
        raise RuntimeError("block_diag: needs one tensor or more, of two dimensions at most")
    edges = [0, *itertools.accumulate(x._shape[1] for x in blocks)]
    return cat(
        [
            cat([x.new_zeros(len(x), start), x, x.new_zeros(len(x), edges[-1] - stop)], 1)
            for x, (start, stop) in zip(blocks, itertools.pairwise(edges), strict=True)
        ]
    )


@operation
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector. One vector gives itself."""
    if len(tensors) == 1:
        return tensors[0]
    return stack([grid.flatten() for grid in meshgrid(*tensors, indexing="ij")], 1)


@operation
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose r elements of a vector."""
    if input.ndim != 1 or r < 1:
        raise RuntimeError(f"combinations: got shape {input._shape}, r={r}; needs a vector, r > 0")
    ways = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return input[wrap(np.array(list(ways(range(len(input)), r)), np.int64).reshape(-1, r))]


@operation
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in place of a slice along `dim`."""
    key = *[slice(None)] * axis_of("slice_scatter", dim, input.ndim), slice(start, end, step)
    result = input.clone()
    if result[key]._shape != src._shape:
        raise RuntimeError(f"slice_scatter: src is {src._shape}, needs {result[key]._shape}")
    result[key] = src
    return result


@operation
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of `select(dim, index)`."""
    input.select(dim, index)  # which checks both
    return slice_scatter(input, src.unsqueeze(dim), dim, index, index + 1 or None)


@operation
def sum_to_size(input: Tensor, *size: int | Sequence[int]) -> Tensor:
    """Undo broadcasting from this shape, by adding up."""
    shape = integers(size)
    if common_shape("sum_to_size", shape, input._shape) != input._shape:
        raise RuntimeError(f"sum_to_size: {shape} does not broadcast to {input._shape}")
    padded = (1,) * (input.ndim - len(shape)) + shape
    axes = [axis for axis, count in enumerate(padded) if count != input._shape[axis]]
    return (input.sum(axes) if axes or not shape else input).reshape(shape)


@operation
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Positions in a flattened tensor of this shape, as an index for each of its dimensions."""
    sizes = integers((shape,))
    flat = checked(
        "unravel_index",
        indices.long() if indices._dtype.kind in "iu" else indices,
        math.prod(sizes),
        ValueError,
    )
    return tuple(flat // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape to which tensors of these shapes broadcast."""
    return Size(common_shape("broadcast_shapes", (), *[integers((shape,)) for shape in shapes]))
