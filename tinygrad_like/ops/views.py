"""Other ways to look at a tensor. The results share its memory, and see writes to it."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.dtypes import Array, DType, Shape, int64
from ..core.meta import is_meta
from ..core.primitives import shape as prim
from ..core.primitives.memory import reinterpret
from ..core.storage import steps_between
from ..core.tensor import Tensor, apply, take_view
from ._calls import Dims, axes_in_order, axis_of, common_shape, integers, operation

__all__ = [
    "atleast_1d", "atleast_2d", "broadcast_tensors", "broadcast_to", "chunk", "dsplit", "flatten",
    "hsplit", "meshgrid", "moveaxis", "movedim", "narrow", "permute", "ravel", "reshape", "select",
    "split", "squeeze", "swapaxes", "t", "tensor_split", "transpose", "unbind", "unflatten",
    "unsqueeze", "vsplit",
]  # fmt: skip


@functools.lru_cache(256)
def _completed(name: str, sizes: Shape, old: Shape) -> Shape:
    """`sizes` with its -1 worked out, so that it holds as many elements as `old`."""
    count, shape = math.prod(old), sizes
    if -1 in sizes and (others := -math.prod(sizes)) > 0:
        place = sizes.index(-1)
        shape = (*sizes[:place], count // others, *sizes[place + 1 :])
    if math.prod(shape) != count or (shape and min(shape) < 0):
        raise RuntimeError(f"{name}: shape {sizes} does not fit the {count} elements of {old}")
    return shape


def shaped(x: Tensor, shape: Shape) -> Tensor:
    """An intermediate result in another shape. It need not be an alias, which saves time."""
    return x if x._shape == shape else apply(prim.reshape, x, shape=shape)


def viewed(x: Tensor, shape: Shape) -> Tensor:
    return take_view(prim.reshape, x, shape=shape)


@operation
def view(
    input: Tensor, *sizes: Any, size: Sequence[int] | None = None, dtype: DType | None = None
) -> Tensor:
    """The same elements in another shape, always as an alias. One size may be -1.

    Given a dtype, the same bytes as elements of that type, without a gradient.
    """
    try:
        given = integers(sizes if size is None else (size,))
    except TypeError:
        if len(sizes) != 1 or not isinstance(sizes[0], DType):
            raise
        dtype = sizes[0]
    if dtype is not None:
        return _reinterpreted(input, dtype)
    return viewed(input, _completed("view", given, input._shape))


def _reinterpreted(x: Tensor, dtype: DType) -> Tensor:
    if dtype.itemsize != x.itemsize:
        if not x._shape or x._shape[-1] * x.itemsize % dtype.itemsize:
            raise RuntimeError(
                f"view: the last dimension of {x.dtype.name} {x._shape} "
                f"does not divide into elements of {dtype.name}"
            )
        if x._shape[-1] > 1 and x.numel() and not is_meta(x):
            array = as_if_in_order(x)
            if array.strides[-1] != array.itemsize:
                raise RuntimeError(f"view: as {dtype.name}, the last dimension needs stride 1")
    return take_view(reinterpret, x.detach(), dtype=dtype.numpy)


@operation
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in another shape: an alias, or of some views a copy."""
    new = _completed("reshape", integers(sizes if shape is None else (shape,)), input._shape)
    if _reshapes_freely(input._read(), new) or _reshapes_freely(as_if_in_order(input), new):
        return viewed(input, new)
    return apply(prim.reshape, input, shape=new)


def _reshapes_freely(array: Array, shape: Shape) -> bool:
    if not array.flags.c_contiguous and type(array) is np.ndarray:
        try:
            array.reshape(shape, copy=False)
        except ValueError:
            return False
    return True


def as_if_in_order(x: Tensor) -> Array:
    """An array laid out as x would be if the tensor that owns its memory were contiguous.

    Operations lay out their results as is fastest, where PyTorch's are contiguous. Whether a write
    reaches a result must not depend on that. The array's values mean nothing.
    """
    if x._cell.shared or x._cell.array.flags.c_contiguous:
        return x._read()
    steps = steps_between(None, x._view)
    has_size = any(step.op is reinterpret for step in steps)
    array: Array = np.empty(x._cell.array.shape, x._cell.array.dtype if has_size else bool)
    for step in steps:
        array = step.op.forward(array, **step.params)
    return array


@operation
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` with the shape of `other`."""
    return view(input, other._shape)


@operation
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` with the shape of `other`."""
    return reshape(input, other._shape)


@operation
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, both included."""
    shape = input._shape
    start, end = axis_of("flatten", start_dim, len(shape)), axis_of("flatten", end_dim, len(shape))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if start == end and shape:
        return input
    return reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@operation
def ravel(input: Tensor) -> Tensor:
    """All the elements in one dimension."""
    return flatten(input.contiguous())


@operation
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several."""
    shape = input._shape
    axis = axis_of("unflatten", dim, len(shape))
    middle = _completed("unflatten", integers((sizes,)), shape[axis : axis + 1])
    return viewed(input, (*shape[:axis], *middle, *shape[axis + 1 :]))


@operation
def squeeze(input: Tensor, dim: Dims = None, *more: int) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those among `dim`."""
    shape = input._shape
    if dim is None:
        axes: Sequence[int] = range(len(shape))
    elif type(dim) is int and not more:
        axes = (axis_of("squeeze", dim, len(shape)),)
    else:
        axes = axes_in_order("squeeze", integers((dim, *more)), len(shape))
    return viewed(input, tuple([n for axis, n in enumerate(shape) if n != 1 or axis not in axes]))


@operation
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
    shape = input._shape
    axis = axis_of("unsqueeze", dim, len(shape) + 1)
    return viewed(input, (*shape[:axis], 1, *shape[axis:]))


@operation
def atleast_1d(input: Tensor) -> Tensor:
    """A scalar as (1,); anything else as it is."""
    return input if input._shape else viewed(input, (1,))


@operation
def atleast_2d(input: Tensor) -> Tensor:
    """A scalar as (1, 1) and a vector as (1, n); anything else as it is."""
    return input if len(input._shape) > 1 else viewed(input, (1, math.prod(input._shape)))


@operation
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """Reorder the dimensions: the i-th of the result is `dims[i]` of the input."""
    given, shape = integers(order if dims is None else (dims,)), input._shape
    if len(given) != len(shape):
        raise RuntimeError(f"permute: got dims {given}, shape {shape} needs {len(shape)}")
    return take_view(prim.permute, input, axes=axes_in_order("permute", given, len(shape)))


@operation
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    axes = list(range(len(input._shape)))
    first, second = axis_of("transpose", dim0, len(axes)), axis_of("transpose", dim1, len(axes))
    if axes:
        axes[first], axes[second] = second, first
    return take_view(prim.permute, input, axes=tuple(axes))


@operation
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. Vectors and scalars stay as they are."""
    if len(input._shape) > 2:
        raise RuntimeError(f"t: got shape {input._shape}, needs at most 2 dimensions")
    return transpose(input, 0, -1)


@operation
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move dimensions to new places. The others keep their order."""
    ndim = len(input._shape)
    moved, places = (axes_in_order("movedim", dims, ndim) for dims in (source, destination))
    if len(moved) != len(places):
        raise RuntimeError(f"movedim: got source {source} and destination {destination}")
    axes = [axis for axis in range(ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        axes.insert(place, axis)
    return take_view(prim.permute, input, axes=tuple(axes))


@operation
def expand(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """Repeat dimensions of size 1, and add leading ones, without copying. -1 keeps a size."""
    given, old = integers(sizes if size is None else (size,)), input._shape
    shape = _expanded(old, given)
    return viewed(input, old) if shape == old else take_view(prim.broadcast, input, shape=shape)


@functools.lru_cache(256)
def _expanded(old: Shape, given: Shape) -> Shape:
    lead = len(given) - len(old)
    pairs = list(zip(given[max(lead, 0) :], old, strict=False))
    shape = (*given[:lead], *[had if new == -1 else new for new, had in pairs])
    is_changed = any(new not in (-1, had) for new, had in pairs if had != 1)
    if lead < 0 or min(shape, default=0) < 0 or is_changed:
        raise RuntimeError(f"expand: shape {old} does not broadcast to {given}")
    return shape


@operation
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return expand(input, other._shape)


@operation
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """The same as `input.expand(size)`."""
    return expand(input, size)


@operation
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Each tensor, expanded to their common shape."""
    shape = common_shape("broadcast_tensors", *[x._shape for x in tensors])
    return tuple(x if x._shape == shape else expand(x, shape) for x in tensors)


@operation
def meshgrid(*tensors: Any, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    """Grids of coordinates from vectors. With "xy" the first two dimensions are swapped."""
    vectors = tensors[0] if isinstance(tensors[0], (list, tuple)) else tensors
    if indexing not in (None, "ij", "xy") or any(len(x._shape) > 1 for x in vectors):
        shapes = [x._shape for x in vectors]
        raise RuntimeError(
            f"meshgrid: got {shapes} and {indexing!r}, needs vectors and 'ij' or 'xy'"
        )
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [
        view(x, [-1 if axis == own else 1 for axis in range(len(axes))])
        for x, own in zip(vectors, axes, strict=True)
    ]
    return broadcast_tensors(*lines)


def _cut_axis(name: str, x: Tensor, dim: int) -> tuple[int, int]:
    """The axis along which x is to be cut, and its size."""
    shape = x._shape
    if not shape:
        error = IndexError if name in ("select", "unbind") else RuntimeError
        raise error(f"{name}: got a tensor without dimensions, needs at least one")
    axis = axis_of(name, dim, len(shape))
    return axis, shape[axis]


def part(x: Tensor, axis: int, item: int | slice) -> Tensor:
    return take_view(prim.slice_, x, key=prim.along(axis, item))


@operation
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements along `dim`, from `start` on."""
    axis, size = _cut_axis("narrow", input, dim)
    start, length = operator.index(start), operator.index(length)
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is out of range for size {size}")
    first = start + size if start < 0 else start
    if not 0 <= length <= size - first:
        raise RuntimeError(f"narrow: {length} elements from {start} do not fit in size {size}")
    return part(input, axis, slice(first, first + length))


@operation
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
    axis, size = _cut_axis("select", input, dim)
    if not -size <= index < size:
        raise IndexError(f"select: index {index} is out of range for size {size}")
    return part(input, axis, operator.index(index) % size)


@operation
def split(tensor: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of `split_size` along `dim` (the last may be shorter), or of the sizes listed."""
    axis, size = _cut_axis("split", tensor, dim)
    sizes = integers((split_size,))
    if not isinstance(split_size, Sequence) and (each := sizes[0]) > 0:
        sizes = tuple([min(each, size - start) for start in range(0, size or 1, each)])
    if sum(sizes) != size or min(sizes, default=0) < 0:
        raise RuntimeError(f"split: pieces of {split_size} do not make up size {size}")
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple([part(tensor, axis, slice(*pair)) for pair in edges])


@operation
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of one size along `dim`. The last may be shorter."""
    _, size = _cut_axis("chunk", input, dim)
    if chunks < 1:
        raise RuntimeError(f"chunk: got {chunks} chunks, needs at least 1")
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@operation
def tensor_split(
    input: Tensor,
    indices_or_sections: Any = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """So many pieces along `dim`, the longer ones first; or the pieces between the indices."""
    axis, size = _cut_axis("tensor_split", input, dim)
    cuts = next((x for x in (indices_or_sections, sections, indices) if x is not None), None)
    if isinstance(cuts, Tensor):
        if cuts.ndim > 1 or cuts.dtype is not int64:
            raise RuntimeError(
                f"tensor_split: got {cuts.dtype.name} {cuts._shape}, needs int64 () or (n,)"
            )
        cuts = cuts.tolist()
    if not isinstance(cuts, Sequence):
        if (count := operator.index(cuts)) < 1:  # type: ignore[arg-type]
            raise RuntimeError(f"tensor_split: got {count} sections, needs at least 1")
        cuts = [i * (size // count) + min(i, size % count) for i in range(1, count)]
    edges = itertools.pairwise([0, *map(operator.index, cuts), size])
    spans = [range(size)[start:stop] for start, stop in edges]
    return tuple([part(input, axis, slice(x.start, x.start + len(x))) for x in spans])


def _split_evenly(name: str, x: Tensor, cuts: Any, axis: int, least: int) -> tuple[Tensor, ...]:
    if x.ndim < least:
        raise RuntimeError(f"{name}: got shape {x._shape}, needs at least {least} dimensions")
    if isinstance(cuts, int) and (cuts < 1 or x._shape[axis] % cuts):
        raise RuntimeError(f"{name}: size {x._shape[axis]} does not divide into {cuts} sections")
    return tensor_split(x, cuts, axis)


@operation
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along the first dimension. A number of sections must divide its size."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, least=2)


@operation
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The same along the second dimension, or along a vector."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1), least=1)


@operation
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The same along the third dimension."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, least=3)


@operation
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """All the slices along `dim`."""
    axis, size = _cut_axis("unbind", input, dim)
    return tuple([part(input, axis, index) for index in range(size)])


moveaxis, swapaxes = movedim, transpose
