"""Primitives that go along an axis one element after the other, as `Scan` kernels."""

from __future__ import annotations

import math

from .expressions import INT64, Lazy, allocate
from .kernels import Scan
from .statements import Statements


def cumsum(out: Statements, x: Lazy, axis: int) -> Lazy:
    """The axes of the kernel are those before `axis`, that one, and those after it."""
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    source, result = _dense(out, x).reshape(shape), allocate(shape, x.dtype)
    out.kernels.append(Scan("cumsum", shape, source.access, result.access, out.label))
    return result.reshape(x.shape)


def argtop(out: Statements, x: Lazy, axis: int, descending: bool, count: int) -> Lazy:
    """The first `count` of an `argsort`. The axes of the kernel are rows, elements and ranks."""
    order = [*range(axis), *range(axis + 1, len(x.shape)), axis]
    x = _dense(out, x.permute(order))
    shape = rows, length, _ = x.size // x.shape[-1], x.shape[-1], count
    result = allocate((*x.shape[:-1], count), INT64)
    source = x.reshape((rows, length, 1)).broadcast(shape).access
    target = result.reshape((rows, 1, count)).broadcast(shape).access
    out.kernels.append(Scan("largest" if descending else "least", shape, source, target, out.label))
    return result.permute([order.index(each) for each in range(len(order))])


def _dense(out: Statements, x: Lazy) -> Lazy:
    """Stored without gaps, with its axes in their own order."""
    if x.is_stored and x.access.strides == allocate(x.shape, x.dtype).access.strides:
        return x
    return out.copy(x, range(len(x.shape)))
