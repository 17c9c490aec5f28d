"""A write to a part of a large tensor, such as a cache of keys, costs what it touches.

That has to hold while it is learnt and traced, too. A watcher sees it as a new array that is a copy
of the old one but for the part. Its values decide nothing there, so zeros stand in for the copy.

A program writes only to whole tensors, so a call on a view from outside becomes one on its base.
"""

from __future__ import annotations

import functools
import math
import mmap
import weakref
from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.primitive import Primitive
from ...core.primitives.elementwise import copy
from ...core.primitives.index import put
from ...core.primitives.shape import put_slice
from ...core.storage import steps_between
from ...core.tensor import Tensor, take_view
from ...core.writes import write
from ...ops import indexing, inplace, scattering, views
from .cells import Written
from .segment import Segment
from .signatures import TENSORS, Offer

LARGE = 1 << 16  # elements, beyond which a copy of the whole would be felt
_IN_ONE_LIST = next(map(getrefcount, [object()]))
Steps = tuple[tuple[Any, ...], ...]  # of a view: each primitive, and its settings by name


def _on_base(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, for a first argument that is given as its base and the steps from there."""

    @functools.wraps(function)
    def on_base(base: Tensor, steps: Steps, /, *args: Any, **kwargs: Any) -> Any:
        for op, *params in steps:
            base = take_view(op, base, **dict(params))
        given = function(base, *args, **kwargs)
        return None if given is base and function in _PLACING else given

    return on_base


_PLACING: set[Any] = {inplace.copy_, indexing.setitem, scattering.index_copy_, scattering.scatter_}
ON_BASE = {function: _on_base(function) for function in (*_PLACING, indexing.index, views.narrow)}
_SCATTERING = {indexing.setitem, indexing.index_put_, scattering.scatter_, scattering.scatter_add_}
_SCATTERING |= {scattering.index_add_, scattering.index_copy_, scattering.index_fill_}
_SCATTERING |= {ON_BASE[function] for function in _PLACING}


def writes_to_part(offer: Offer) -> bool:
    """For operands that are not lazy."""
    function, target = offer.function, offer.operands[0]
    is_in_place = function is write or function.__name__.endswith("_")
    is_partial = function in _SCATTERING or (is_in_place and target._view is not None)
    given = sum(x.numel() for x in offer.operands[1:])
    return is_partial and target._cell.array.size > max(LARGE, 8 * given)


def dropped_bytes(segment: Segment) -> int:
    """Of the tensors that it writes to, and that nothing else keeps alive."""
    tensors = segment.externals
    dropped = [i for i, count in enumerate(map(getrefcount, tensors)) if count == _IN_ONE_LIST]
    return sum(tensors[i].nbytes for i in dropped if type(tensors[i]._cell) is Written)


def call_on_base(call: Callable[..., Any], function: Any, args: Any, kwargs: Any) -> Any:
    """Offer a call on a view from outside as one on its base, which a program can write to.

    In `keys[:, t].copy_(k)` the view is taken eagerly, as nothing shows yet that it is for a model.
    Gradients are off.
    """
    view: Any = args[0] if args else None
    if type(view) not in TENSORS or not _has_plain_base(view):
        return NotImplemented
    is_for_model = function in _PLACING and any(map(_is_lazy, (*args[1:], *kwargs.values())))
    if not (is_for_model or type(view._cell) is Written):
        return NotImplemented
    steps = tuple([(x.op, *x.params.items()) for x in steps_between(None, view._view)])
    given = call(ON_BASE[function], (view._origin.base, steps, *args[1:]), kwargs)
    return view if given is None and function is not indexing.setitem else given


def _has_plain_base(x: Any) -> bool:
    if x._slot is not None or x._view is None or x._origin is None or x._node is not None:
        return False
    base, cell = x._origin.base, x._cell
    if type(base) not in TENSORS or _is_lazy(base) or cell.shared:
        return False
    return base._cell is cell and base._view is None and base._node is None


def _is_lazy(x: Any) -> bool:
    return type(x) in TENSORS and x._slot is not None and x._slot.is_lazy


def untouched(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Zeros. Large ones are fresh pages, which take neither time nor memory until they are used."""
    if (size := math.prod(shape)) <= LARGE:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY))


class Blanks:
    """Gives the zeros that stand in for copies."""

    def __init__(self) -> None:
        self.last: Callable[[], Array | None] = lambda: None

    def for_copy(self, op: Primitive, args: Sequence[Any]) -> Array | None:
        """None for all but a write to a large array whose axes lie in order, or a copy of that."""
        if op not in (put, put_slice, copy) or np.size(x := args[0]) <= LARGE:
            return None
        if op is copy:
            is_blank = (last := self.last()) is not None and (last is x or last is x.base)
            return x.view() if is_blank and x.flags.c_contiguous else None
        strides = [step for step, size in zip(x.strides, x.shape, strict=True) if size > 1]
        if strides != sorted(strides, reverse=True):
            return None
        self.last = weakref.ref(blank := untouched(x.shape, x.dtype))
        return blank
