"""Large results that a trace need not compute, as their like has been seen.

A trace needs only the shape, dtype and layout of each result, and those follow from the same of the
arguments. Each call was watched while it was learnt, and a model's blocks repeat. So zeros can
stand in for most of a step's arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.primitive import Kind, Primitive
from ...ops.memory import has_no_gaps
from ..passages import Layout, layout_of

WORTH = 8192  # elements of an argument, from which computing takes longer than looking up
MOST = 4096  # kinds of call that are remembered
_layouts: dict[Any, Layout] = {}


def note(op: Primitive, args: Sequence[Any], params: dict[str, Any], out: Array) -> None:
    """Integers are always computed, as they may be indices that have to be in range."""
    if out.dtype.kind != "f" or (key := _key(op, args, params)) is None or key in _layouts:
        return
    if is_dense(out):
        if len(_layouts) >= MOST:
            _layouts.clear()
        _layouts[key] = layout_of(out)


def foreseen(op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Array | None:
    """Zeros that are laid out as the result would be, if that is known."""
    layout = _layouts.get(_key(op, args, params))
    return None if layout is None else zeros(layout)


def is_dense(array: Array) -> bool:
    return array.size > 0 and has_no_gaps(array)


def zeros(layout: Layout) -> Array:
    """For that of a dense array."""
    shape, dtype, strides = layout
    array = np.zeros(shape, dtype)
    return array if array.strides == strides else np.ndarray(shape, dtype, array, 0, strides)


def _key(op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
    for arg in args:
        if type(arg) is np.ndarray and arg.size >= WORTH:
            break
    else:
        return None
    if op.kind is Kind.VIEW or op.may_raise:
        return None
    kinds = [layout_of(x) if type(x) is np.ndarray else type(x) for x in args]
    return op, repr(params), *kinds
