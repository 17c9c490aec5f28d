"""New tensors made of the elements of others."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.dtypes import HALVES
from ..core.modes import state
from ..core.primitives import elementwise, index
from ..core.primitives import shape as prim
from ..core.tensor import Tensor, apply, take_view, wrap
from ._calls import Dims, axes_in_order, axis_of, integers, operation, sizes_of
from ._promotion import constant, converted, widest
from .creation import plain_arrays
from .views import atleast_1d, atleast_2d, part

__all__ = [
    "cat", "column_stack", "concat", "concatenate", "diag", "diag_embed", "diagonal", "diff",
    "flip", "hstack", "repeat_interleave", "roll", "stack", "tile", "trace", "tril", "triu",
    "vstack",
]  # fmt: skip

BATCH = 16  # pieces


def _pieces(name: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The tensors in one dtype."""
    if not isinstance(tensors, (list, tuple, Sequence)):  # the last alone is slow to test
        raise TypeError(f"{name}: got {type(tensors).__name__}, needs a list or tuple of tensors")
    dtypes = {x._dtype for x in tensors}
    if not dtypes:
        raise (ValueError if name == "cat" else RuntimeError)(f"{name}: got no tensors")
    if len(dtypes) == 1:
        return tensors
    dtype = functools.reduce(widest, dtypes)
    return [converted(x, dtype) for x in tensors]


def _batch(samples: Any, dim: int) -> Tensor | None:
    """Many samples, as from a replay buffer, in one pass over them. None if they are not alike."""
    if type(samples) in (list, tuple) and len(samples) >= BATCH and type(dim) is int:
        with contextlib.suppress(TypeError, ValueError):
            if (arrays := plain_arrays(samples)) and arrays[0].dtype not in HALVES:
                joined = np.concatenate(arrays, dim, dtype=arrays[0].dtype, casting="no")
                return wrap(joined) if joined.flags.c_contiguous else None  # or it may be turned
    return None


@operation
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dimension. Those of shape (0,) are skipped."""
    if (batch := _batch(tensors, dim)) is not None:
        return batch
    given = _pieces("cat", tensors)
    pieces = [x for x in given if x._shape != (0,)]
    if not pieces:
        pieces, dim = list(given), 0
    axis = axis_of("cat", dim, len(pieces[0]._shape))
    try:
        return apply(prim.concat, *pieces, axis=axis)
    except ValueError:
        shapes = list(dict.fromkeys(x._shape for x in pieces))
        raise RuntimeError(f"cat: shapes {shapes} cannot be joined along dim {dim}") from None


@operation
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    pieces = _pieces("stack", tensors)
    shape, *others = dict.fromkeys([x._shape for x in pieces])
    if others:
        raise RuntimeError(f"stack: got shapes {shape} and {others[0]}, needs one shape")
    axis = axis_of("stack", dim, len(shape) + 1)
    if axis == len(shape):
        return apply(
            prim.concat, *[apply(prim.reshape, x, shape=(*shape, 1)) for x in pieces], axis=axis
        )
    # Joined end to end, the pieces already lie in the right order.
    if (joined := _batch(pieces, axis)) is None:
        joined = apply(prim.concat, *pieces, axis=axis)
    return apply(prim.reshape, joined, shape=(*shape[:axis], len(pieces), *shape[axis:]))


@operation
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, and other tensors along dimension 1."""
    pieces = [atleast_1d(x) for x in _pieces("hstack", tensors)]
    return cat(pieces, 0 if pieces[0].ndim == 1 else 1)


@operation
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along dimension 0, with vectors as rows."""
    return cat([atleast_2d(x) for x in _pieces("vstack", tensors)])


@operation
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along dimension 1, with vectors as columns."""
    return cat([x if len(x._shape) > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)


@operation
def repeat(input: Tensor, *repeats: Any) -> Tensor:
    """Copy the whole tensor so many times along each dimension, and along new leading ones."""
    counts = sizes_of("repeat", repeats)
    if len(counts) < len(input._shape):
        raise RuntimeError(f"repeat: got {counts}, shape {input._shape} needs a count for each")
    shape = (1,) * (len(counts) - len(input._shape)) + input._shape
    pairs = list(zip(counts, shape, strict=True))
    spaced = input.reshape([n for size in shape for n in (1, size)])
    copies = apply(elementwise.copy, spaced.expand([n for pair in pairs for n in pair]))
    return apply(prim.reshape, copies, shape=tuple([count * size for count, size in pairs]))


@operation
def tile(input: Tensor, *repeats: Any, dims: Sequence[int] | None = None) -> Tensor:
    """`repeat`, with missing leading counts taken as 1."""
    counts = integers(repeats if dims is None else (dims,))
    return repeat(input, (1,) * (len(input._shape) - len(counts)) + counts)


@operation
def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each slice along `dim` (each element, by default): [a, b] becomes [a, a, b, b]."""
    if repeats is None:
        input, repeats = input.new_tensor(np.arange(input.numel())), input
    x = input.flatten() if dim is None else atleast_1d(input)
    axis = axis_of("repeat_interleave", dim or 0, x.ndim)
    before, size, after = x._shape[:axis], x._shape[axis], x._shape[axis + 1 :]
    if isinstance(repeats, Tensor):
        counts = repeats._escape("repeat_interleave()")
        if (
            counts.dtype.kind != "i"
            or counts.shape not in ((), (1,), (size,))
            or (counts < 0).any()
        ):
            raise RuntimeError(f"repeat_interleave: needs 1 or {size} integers, none negative")
        result = apply(index.take, x, np.arange(size).repeat(counts), axis=axis)
    else:
        copies = repeat(x.unsqueeze(axis + 1), (*[1] * (axis + 1), repeats, *[1] * len(after)))
        result = apply(
            prim.reshape, copies, shape=(*before, copies._shape[axis + 1] * size, *after)
        )
    if output_size not in (None, result._shape[axis]):
        raise RuntimeError(f"repeat_interleave: got output_size {output_size} for {result._shape}")
    return result


@operation
def flip(input: Tensor, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the order of elements reversed along `dims`."""
    ndim = len(input._shape)
    flipped = axes_in_order("flip", integers(axes if dims is None else (dims,)), ndim)
    key = [slice(None, None, -1 if axis in flipped else None) for axis in range(ndim)]
    return apply(elementwise.copy, apply(prim.slice_, input, key=(*key, ...)))


@operation
def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    """Shift elements along `dims` (along all in a row, by default), round from end to start."""
    steps, axes = integers((shifts,)), () if dims is None else integers((dims,))
    if not axes or not input._shape:
        return roll(input.flatten(), shifts, 0).reshape(input._shape)
    if len(steps) != len(axes):
        raise RuntimeError(f"roll: got shifts {shifts} and dims {dims}, needs as many of each")
    for step, dim in zip(steps, axes, strict=True):
        axis = axis_of("roll", dim, input.ndim)
        for watcher in state.watchers if abs(step) > input._shape[axis] else ():
            watcher.on_wrapping()
        cut = -step % (input._shape[axis] or 1)
        halves = part(input, axis, slice(cut, None)), part(input, axis, slice(cut))
        input = apply(prim.concat, *halves, axis=axis)
    return input


@operation
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """x[i + 1] - x[i] along `dim`, n times over, after joining `prepend` and `append` to x."""
    axis = axis_of("diff", dim, len(input._shape))
    if n < 0:
        raise RuntimeError(f"diff: got n={n}, needs at least 0")
    x = cat([each for each in (prepend, input, append) if each is not None] if n else [input], axis)
    for _ in range(n):
        later, earlier = part(x, axis, slice(1, None)), part(x, axis, slice(-1))
        x = later != earlier if x.dtype.name == "bool" else later - earlier
    return x


def _triangle(name: str, x: Tensor, diagonal: int, upper: bool) -> Tensor:
    if len(x._shape) < 2:
        raise RuntimeError(f"{name}: got shape {x._shape}, needs at least 2 dimensions")
    rows, columns = x._shape[-2:]
    kept = (
        ~np.tri(rows, columns, diagonal - 1, bool)
        if upper
        else np.tri(rows, columns, diagonal, bool)
    )
    return apply(elementwise.where, kept, x, constant(0, x.dtype.numpy).item())


@operation
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above the given diagonal."""
    return _triangle("tril", input, diagonal, upper=False)


@operation
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below the given diagonal."""
    return _triangle("triu", input, diagonal, upper=True)


def _diagonal_places(rows: int, columns: int, offset: int) -> slice:
    """Where a diagonal lies in a flattened matrix."""
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    start = row * columns + column
    return slice(start, start + count * (columns + 1), columns + 1)


@operation
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the elements [i, i + offset] of two dimensions, as a new last dimension."""
    matrices = input.movedim(axes_in_order("diagonal", (dim1, dim2), len(input._shape)), (-2, -1))
    *batch, rows, columns = matrices._shape
    flat = matrices.view(*batch, rows * columns)
    return part(flat, len(batch), _diagonal_places(rows, columns, offset))


@operation
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices of zeros, with the last dimension of the input on a diagonal."""
    *batch, count = atleast_1d(input)._shape
    size = count + abs(offset)
    key = prim.along(len(batch), _diagonal_places(size, size, offset))
    flat = apply(prim.unslice, atleast_1d(input), key=key, shape=(*batch, size * size))
    return flat.view(*batch, size, size).movedim((-2, -1), (dim1, dim2)).contiguous()


@operation
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """From a vector, a diagonal matrix. From a matrix, a copy of its diagonal."""
    if len(input._shape) not in (1, 2):
        raise RuntimeError(f"diag: got shape {input._shape}, needs a vector or a matrix")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@operation
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if len(input._shape) != 2:
        raise RuntimeError(f"trace: got shape {input._shape}, needs a matrix")
    return diagonal(input).sum()


@operation
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` along a dimension, `step` apart, as a new last dimension."""
    axis = axis_of("unfold", dimension, len(input._shape))
    if not input._shape or not 0 < size <= input._shape[axis] or step < 1:
        raise RuntimeError(f"unfold: windows of {size}, {step} apart, do not fit {input._shape}")
    steps = {"size": (size,), "stride": (step,), "dilation": (1,)}
    return take_view(prim.windows, input.movedim(axis, -1), **steps).movedim(-2, axis)


concat = concatenate = cat
