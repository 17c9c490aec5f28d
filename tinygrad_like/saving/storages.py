"""PyTorch's tensors: runs of elements, and sizes and strides that look into them."""

from __future__ import annotations

import math
from typing import IO, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..core import dtypes
from ..core.dtypes import Array, Shape
from ..core.meta import meta_array
from ..core.primitives.shape import broadcast, inverse_permutation, permute, reshape, slice_
from ..core.tensor import Tensor, take_view, wrap
from . import elements

KINDS = {
    "BoolStorage": dtypes.bool_,
    "ByteStorage": dtypes.uint8,
    "CharStorage": dtypes.int8,
    "ShortStorage": dtypes.int16,
    "IntStorage": dtypes.int32,
    "LongStorage": dtypes.int64,
    "HalfStorage": dtypes.float16,
    "BFloat16Storage": dtypes.bfloat16,
    "FloatStorage": dtypes.float32,
    "DoubleStorage": dtypes.float64,
}
MOST_COPIED = 64  # times its storage, for a tensor whose elements overlap


class Storage:
    """Its tensors may be made before it is filled, as the old format has the values last."""

    def __init__(self, dtype: dtypes.DType, count: int, is_meta: bool) -> None:
        self.array = (meta_array if is_meta else np.empty)((count,), dtype.numpy)
        self.is_meta, self.nbytes = is_meta, count * dtype.itemsize
        self.flat: Tensor | None = None
        self.made: dict[tuple[Any, ...], Tensor] = {}
        self.copies: list[tuple[Array, Array]] = []

    def fill(self, file: IO[bytes], order: str = "<") -> None:
        elements.fill(self.array, file, order)
        elements.make_valid(self.array)
        for copy, source in self.copies:
            copy[...] = source

    def tensor(self, offset: int, shape: Shape, strides: Shape) -> Tensor:
        """Tensors of one storage share their memory, as they did when they were saved."""
        if not all(isinstance(x, tuple | list) and len(x) <= 64 for x in (shape, strides)):
            raise ValueError("a tensor's sizes or strides are no short list")
        if not all(type(n) is int and 0 <= n < 1 << 62 for n in (offset, *shape, *strides)):
            raise ValueError("a tensor has a size, stride or offset that is no count")
        shape, pairs = tuple(shape), list(zip(shape, strides, strict=True))
        if 0 in shape and not self.is_meta:
            return wrap(np.empty(shape, self.array.dtype))
        if 0 not in shape and offset + sum((n - 1) * step for n, step in pairs) >= self.array.size:
            raise ValueError(
                f"a tensor of shape {shape} reaches beyond its {self.array.size} values"
            )
        key = offset, shape, tuple([step * (n > 1) for n, step in pairs])
        if key not in self.made:
            self.made[key] = self._made(*key)
        return self.made[key].detach()

    def _made(self, offset: int, shape: Shape, strides: Shape) -> Tensor:
        if self.is_meta:
            return wrap(meta_array(shape, self.array.dtype))
        order = tuple(sorted(range(len(shape)), key=lambda i: -strides[i]))
        axes = [(shape[i], strides[i]) for i in order if strides[i]]
        runs = [math.prod([n for n, _ in axes[i:]]) for i in range(len(axes) + 1)]
        is_all = runs == [self.array.size, *[step for _, step in axes]]
        if self.flat is None and is_all and runs[0] == math.prod(shape):  # as nearly always
            laid_out = self.array.reshape([shape[i] for i in order])
            whole = wrap(laid_out.transpose(inverse_permutation(order)))
            self.flat = take_view(reshape, take_view(permute, whole, axes=order), shape=(runs[0],))
            return whole
        self.flat = wrap(self.array) if self.flat is None else self.flat
        if (part := _carved(self.flat, offset, axes)) is None:
            return self._copied(offset, shape, strides)
        part = take_view(reshape, part, shape=tuple([shape[i] if strides[i] else 1 for i in order]))
        part = take_view(permute, part, axes=inverse_permutation(order))
        return part if part._shape == shape else take_view(broadcast, part, shape=shape)

    def _copied(self, offset: int, shape: Shape, strides: Shape) -> Tensor:
        copied = math.prod(shape) + sum(copy.size for copy, _ in self.copies)
        if copied > MOST_COPIED * self.array.size:
            raise ValueError(f"a tensor of shape {shape} repeats its {self.array.size} values")
        steps = [step * self.array.itemsize for step in strides]
        source = as_strided(self.array[offset:], shape, steps)
        self.copies.append((copy := np.empty(shape, source.dtype), source))
        return wrap(copy)


def _carved(x: Tensor, offset: int, axes: list[tuple[int, int]]) -> Tensor | None:
    """A view with these sizes and falling strides, by cutting up the last axis again and again."""
    *outer, (last, last_step) = axes or [(1, 1)]
    for size, step in outer:
        *before, length = x._shape
        if (start := min(offset, length - size * step)) >= 0:
            x, offset = _cut(x, slice(start, start + size * step)), offset - start
            x = take_view(reshape, x, shape=(*before, size, step))
            continue
        row = math.gcd(step, length)  # every so many rows, of which the last is near the end
        (first, offset), every = divmod(offset, row), step // row
        x = take_view(reshape, x, shape=(*before, length // row, row))
        x = _cut(x, slice(first, first + size * every, every), slice(None))
        if x._shape[-2] < size:
            return None
    stop = offset + (last - 1) * last_step + 1
    return _cut(x, slice(offset, stop, last_step)) if stop <= x._shape[-1] else None


def _cut(x: Tensor, *last: slice) -> Tensor:
    return take_view(slice_, x, key=(*[slice(None)] * (x.ndim - len(last)), *last, ...))
