"""Large results that a trace need not compute, as their like has been seen.

A trace needs only the shape, dtype and layout of each result, and those follow from the same of the
arguments. Each call was watched while it was learnt, and a model's blocks repeat. So zeros can
stand in for most of a step's arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.primitive import Kind, Primitive
from ...core.tape import fills_memory

WORTH = 8192  # elements of an argument, from which computing takes longer than looking up
MOST = 4096  # kinds of call that are remembered
_layouts: dict[Any, tuple[Shape, np.dtype[Any], Shape]] = {}


def note(op: Primitive, args: Sequence[Any], params: dict[str, Any], out: Array) -> None:
    """Integers are always computed, as they may be indices that have to be in range."""
    if out.dtype.kind != "f" or (key := _key(op, args, params)) is None or key in _layouts:
        return
    if out.size and fills_memory(out.shape, tuple([x // out.itemsize for x in out.strides])):
        if len(_layouts) >= MOST:
            _layouts.clear()
        _layouts[key] = out.shape, out.dtype, out.strides


def foreseen(op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Array | None:
    """Zeros that are laid out as the result would be, if that is known."""
    if (layout := _layouts.get(_key(op, args, params))) is None:
        return None
    shape, dtype, strides = layout
    zeros = np.zeros(shape, dtype)
    return zeros if zeros.strides == strides else np.ndarray(shape, dtype, zeros, 0, strides)


def _key(op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
    for arg in args:
        if type(arg) is np.ndarray and arg.size >= WORTH:
            break
    else:
        return None
    if op.kind is Kind.VIEW or op.may_raise:
        return None
    kinds = [(x.shape, x.dtype, x.strides) if type(x) is np.ndarray else type(x) for x in args]
    return op, repr(params), *kinds
