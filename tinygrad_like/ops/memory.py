"""A tensor as a place in memory: its strides and storage, and views that go by those.

A result lies in memory as is fastest, which need not be as PyTorch's does. Its layout tells what
can be promised:

    contiguous, or a NumPy array's      it is shown as it is
    the batch last, or with gaps        a convolution or a pooling chose that, where PyTorch's is
                                        contiguous; it is shown so, and moved when that matters
    any other order of the axes         it is shown as it is, but PyTorch's may differ

`as_strided` refuses the last kind, and any cell that is `turned`, unless the program has asked for
its strides. A cell's marks decide only that, never what is shown.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..core.devices import device
from ..core.dtypes import Array, Shape
from ..core.meta import is_meta
from ..core.modes import state
from ..core.primitive import Value
from ..core.primitives import shape as prim
from ..core.primitives.elementwise import copy
from ..core.primitives.index import put
from ..core.primitives.memory import places, strided
from ..core.storage import Cell, View, steps_between, transposition
from ..core.tape import fills_memory
from ..core.tensor import Tensor, alias, apply, take_view
from ._calls import axis_of, integers, operation, sizes_of
from .views import as_if_in_order, viewed

__all__ = ["as_strided"]


def strides_in_order(shape: Shape) -> Shape:
    """Those of a contiguous tensor."""
    return tuple([math.prod([n or 1 for n in shape[axis + 1 :]]) for axis in range(len(shape))])


def _steps(array: Array) -> Shape:
    return tuple([step // array.itemsize for step in array.strides])


def has_no_gaps(array: Array) -> bool:
    return fills_memory(array.shape, _steps(array))


def _counts_as_contiguous(cell: Cell) -> bool:
    """Whether it is shown as contiguous, though it is not."""
    array = cell.array
    if cell.shared or array.flags.c_contiguous:
        return False
    has_batch_last = array.ndim > 2 and np.moveaxis(array, 0, -1).flags.c_contiguous
    return has_batch_last or not has_no_gaps(array)


def as_shown(x: Tensor) -> Array:
    """An array with the layout that the program is told of. Its values mean nothing."""
    array = x._read()
    return as_if_in_order(x) if _counts_as_contiguous(x._cell) else array


def is_in_order_by_chance(x: Tensor) -> bool:
    """Whether this view is contiguous only by an operation's choice of layout, and not as shown."""
    return x._read().flags.c_contiguous and not as_shown(x).flags.c_contiguous


def _lay_out_as_shown(x: Tensor) -> None:
    """Move the elements, for x and all its aliases, to where `stride()` says that they are."""
    x._read()
    if _counts_as_contiguous(x._cell):
        x._announce_change("layout")
        x._cell.replace(copy(Value(x._cell.array)).array)


def stride(input: Tensor, dim: int | None = None) -> Any:
    """How many elements apart in memory the neighbours are, along each dimension or along one."""
    if is_meta(input):
        strides = strides_in_order(input._shape)
    else:
        strides = _steps(as_shown(input))
        input._cell.strides_shown = True
    return strides if dim is None else strides[axis_of("stride", dim, len(strides))]


def _addressed(x: Tensor, how: str) -> Array:
    """The values, in memory that only aliases share.

    Tensors that are no aliases may hold one array until either is written to.
    """
    x._escape(how)
    _lay_out_as_shown(x)
    cell = x._cell
    if not (cell.shared or state.watchers or (cell.addressed and cell.addressed() is cell.array)):
        cell.addressed = weakref.ref(cell.writable())
    return x._read()


def _owner(x: Tensor) -> tuple[View | None, Array]:
    """The widest view whose memory x lies in: the whole cell, unless NumPy had to copy."""
    x._read()
    owner, array = None, x._cell.array
    for step in steps_between(None, x._view):
        seen = step.read(x._cell)
        if seen.size and not np.may_share_memory(seen, array):
            owner, array = step, seen
    return owner, array


def _offset(part: Array, whole: Array) -> int:
    return max(int(part.ctypes.data) - byte_bounds(whole)[0], 0) // part.itemsize


def data_ptr(input: Tensor) -> int:
    """The address of the first element. A write may move the tensor, along with its aliases."""
    if is_meta(input) or 0 in input._shape:
        return 0
    return int(_addressed(input, "data_ptr()").ctypes.data)


def storage_offset(input: Tensor) -> int:
    """How many elements lie before this tensor's first, in its `untyped_storage()`."""
    if is_meta(input) or (input._view is None and not input._cell.shared):
        return 0
    _lay_out_as_shown(input)
    return _offset(input._read(), _owner(input)[1])


class UntypedStorage:
    """The memory that a tensor shares with its aliases. It tells where that is, and how large."""

    def __init__(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise NotImplementedError("UntypedStorage: only tensor.untyped_storage() makes one")
        self._tensor = tensor.detach()

    @property
    def device(self) -> device:
        """That of the tensor."""
        return self._tensor.device

    def data_ptr(self) -> int:
        """The address of the first byte, or 0 if there is none."""
        if is_meta(self._tensor) or not self.nbytes():
            return 0
        _addressed(self._tensor, "data_ptr()")
        return int(byte_bounds(_owner(self._tensor)[1])[0])

    def nbytes(self) -> int:
        """The number of bytes."""
        whole = self._tensor._cell.array
        if is_meta(self._tensor) or not whole.size:
            return int(whole.size * whole.itemsize)
        _lay_out_as_shown(self._tensor)
        low, high = byte_bounds(_owner(self._tensor)[1])
        return int(high - low)

    size = __len__ = nbytes

    def __sizeof__(self) -> int:
        """torchinfo measures its inputs with `sys.getsizeof`."""
        return super().__sizeof__() + self.nbytes()


def untyped_storage(input: Tensor) -> UntypedStorage:
    """The memory that the tensor shares with its aliases."""
    return UntypedStorage(input)


def _in_memory_order(x: Tensor) -> Tensor:
    """A tensor that fills a run of memory, as a vector."""
    if order := transposition(x._read()):
        x = take_view(prim.permute, x, axes=order)
    return viewed(x, (x.numel(),))


def _prepare_for_strides(x: Tensor) -> None:
    """Lay x out as it is shown, or raise if strides for it can only be a guess."""
    cell, (owner, whole) = x._cell, _owner(x)
    if not (cell.shared or cell.array.flags.c_contiguous):
        x._announce_change("layout")  # so that no replay, which knows no marks, skips this check
    is_unsure = cell.turned or (transposition(whole) and not _counts_as_contiguous(cell))
    if cell.strides_shown or cell.shared or not is_unsure:
        _lay_out_as_shown(x)
    elif owner is None or not whole.flags.c_contiguous:
        raise RuntimeError(
            "as_strided: this result may lie in memory otherwise than PyTorch's; "
            "call contiguous() first, or take the strides from its own stride()"
        )


def _vector_around(x: Tensor, first: int, last: int) -> tuple[Tensor, int]:
    """A vector that has the storage's elements `first` to `last`, and where in that it starts."""
    owner, whole = _owner(x)
    size = (byte_bounds(whole)[1] - byte_bounds(whole)[0]) // x.itemsize if whole.size else 0
    if last >= size:
        raise RuntimeError(f"as_strided: element {last} is beyond a storage of {size} elements")
    x._history()
    base = x._origin.base if x._origin and x._origin.recorded else x
    for each in (x, base):
        array = each._read()
        start = _offset(array, whole)
        is_part = each._dtype == x._dtype and np.may_share_memory(array, whole)
        if is_part and has_no_gaps(array) and start <= first and last < start + array.size:
            return _in_memory_order(each), start
    if not has_no_gaps(whole) or whole.dtype != x._dtype:
        raise NotImplementedError("as_strided: the storage has gaps or another dtype; clone() it")
    outer = alias(x, x._view, None, None)
    outer._move_to(x._cell, owner)
    vector = _in_memory_order(outer)
    if not (state.grad_enabled and x.requires_grad):
        return vector, 0
    array = x._read()  # the elements around x have no history
    return apply(put, vector, x, places(x._shape, _steps(array), _offset(array, whole)), axis=0), 0


@operation
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view whose element (i, j, ...) is the storage's offset + i·stride[0] + j·stride[1] + ...

    The offset is by default that of `input`. A result that may lie in memory otherwise than
    PyTorch's, such as `x.t() * 2`, is refused until its own `stride()` has been called.
    """
    shape, strides = sizes_of("as_strided", (size,)), integers((stride,))
    offset = 0 if storage_offset is None else operator.index(storage_offset)
    if len(shape) != len(strides) or min((offset, *strides)) < 0:
        raise RuntimeError(
            f"as_strided: got size {shape}, stride {strides} and offset {offset}; "
            "needs a stride for each size, and nothing negative"
        )
    if 0 in shape or is_meta(input):
        vector, strides, offset = viewed(input, (input.numel(),)), (0,) * len(shape), 0
    else:
        if input._view is not None:  # the result depends on where it lies, which no guard knows
            input._escape("as_strided() of a view")
        _prepare_for_strides(input)
        if storage_offset is None:
            offset = _offset(input._read(), _owner(input)[1])
        last = offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        vector, start = _vector_around(input, offset, last)
        offset -= start
    return take_view(strided, vector, shape=shape, strides=strides, offset=offset)
