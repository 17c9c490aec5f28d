"""Writing at the positions that a tensor of integers gives.

Each operation says only what goes where, as a `Placement`. Its two forms come from that: one gives
a copy, and one works in place, at the cost of the elements that it touches.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, cast

import numpy as np

from ..core.calls import composite
from ..core.dtypes import HALVES, Array, Shape
from ..core.modes import quiet
from ..core.primitive import SMALL, Primitive, Value, outline_of
from ..core.primitives import index as prim
from ..core.primitives.elementwise import add
from ..core.primitives.shape import reshape
from ..core.tensor import Tensor, apply, wrap
from ..core.writes import is_observed, needs_recording, open_for_writing, write, write_history
from ._calls import operation, require_one_dtype
from ._promotion import converted
from .arithmetic import filling, scaled
from .inplace import unaliased
from .positions import checked_along, flat, masked_select, slices_at
from .views import atleast_1d, broadcast_tensors

__all__ = [
    "bincount", "index_add", "index_copy", "index_fill", "masked_scatter", "scatter", "scatter_add",
]  # fmt: skip

P = ParamSpec("P")


class Placement(NamedTuple):
    """`x[:, places] = values`, or `+=`, where `places` count through some axes as if through one.

    Values that are added have the whole shape (*before, *places.shape, *after). Others broadcast.
    """

    values: Any
    places: Tensor
    axes: range
    adds: bool = False

    def _merged(self, shape: Shape) -> Shape:
        start, stop = self.axes.start, self.axes.stop
        return (*shape[:start], math.prod(shape[start:stop]), *shape[stop:])

    def _steps(self, run: Callable[..., Any], x: Any, values: Any, index: Any, shape: Shape) -> Any:
        merged, axis = self._merged(shape), self.axes.start
        x = x if merged == shape else run(reshape, x, shape=merged)
        if self.adds:
            x = run(add, x, run(prim.put_add, values, index, axis=axis, size=merged[axis]))
        else:
            x = run(prim.put, x, values, index, axis=axis)
        return x if merged == shape else run(reshape, x, shape=shape)

    def on(self, x: Tensor) -> Tensor:
        """A copy of x, with the values in their places."""
        result: Tensor = self._steps(apply, x, self.values, self.places, x._shape)
        return result

    def into(self, name: str, x: Tensor) -> Tensor:
        """The same in place."""
        has_history = needs_recording(x, self.values)
        rounds = self.adds and x._dtype in HALVES  # each sum, where `put_add` rounds only the last
        if not (rounds or is_observed(x, self.values) or (has_history and x.numel() <= SMALL)):
            values, index = unaliased(x, self.values), self.places._read()
            if (memory := open_for_writing(x, name)) is not None:
                if has_history:
                    write_history(x, self._history(x, index), name)
                quiet().run(self._change, memory, values, index)
                return x
        write(x, self.on(x), name)
        return x

    def _change(self, memory: Array, values: Any, index: Array) -> None:
        start, stop = self.axes.start, self.axes.stop
        picks: Any = (index,)
        if memory.flags.c_contiguous:
            memory = memory.reshape(self._merged(memory.shape))
        else:
            picks = np.unravel_index(index, memory.shape[start:stop])
        key: Any = (*[slice(None)] * start, *picks)
        if not self.adds:
            memory[key] = values
        elif memory.flags.c_contiguous:
            prim.add_into(memory, values, index, start)
        else:
            np.add.at(memory, key, values)

    def _history(self, x: Tensor, index: Array) -> Value:
        """That of `on(x)`, without its values, which no rule reads."""
        whole = outline_of(x._read())

        def record(op: Primitive, *args: Any, **params: Any) -> Value:
            out = whole.reshape(params.get("shape", self._merged(x._shape)))
            arrays = [arg.array if type(arg) is Value else arg for arg in args]
            parents = [arg.node if type(arg) is Value else None for arg in args]
            return Value(out, op.record(arrays, parents, params, out))

        values = self.values._value() if isinstance(self.values, Tensor) else self.values
        result: Value = self._steps(record, Value(whole, x._history()), values, index, x._shape)
        return result


def both_forms(
    plan: Callable[Concatenate[Tensor, P], Placement],
) -> tuple[Callable[Concatenate[Tensor, P], Tensor], Callable[Concatenate[Tensor, P], Tensor]]:
    """The operation that gives a copy, and the one that works in place."""
    name = plan.__name__.removeprefix("_")

    @functools.wraps(plan)
    def copying(input: Tensor, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        return plan(input, *args, **kwargs).on(input)

    @functools.wraps(plan)
    def in_place(input: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        return plan(input, *args, **kwargs).into(f"{name}_", input)

    copying.__name__ = copying.__qualname__ = name
    in_place.__name__ = in_place.__qualname__ = f"{name}_"
    in_place.__doc__ = f"`{name}`, in place."
    return cast(Any, operation(copying)), composite(in_place)


def elements_at(name: str, x: Tensor, dim: int, index: Tensor, src: Any, adds: bool) -> Placement:
    shape, axis, index = checked_along(name, x, dim, index)
    if not isinstance(src, Tensor):
        values = x.new_full((), filling(name, x, src)).expand(index._shape)
    else:
        values = atleast_1d(src)
        require_one_dtype(name, x, values)
        if 0 in index._shape:
            values = flat(values)[:0].view(index._shape)
        elif values.ndim != index.ndim or any(np.greater(index._shape, values._shape)):
            raise RuntimeError(f"{name}: src {values._shape} does not cover index {index._shape}")
        values = values[tuple(map(slice, index._shape))]
    places = prim.addresses(shape, axis, index._value())
    return Placement(values, wrap(places.array), range(len(shape)), adds)


def _scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | float | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Placement:
    """A copy in which out[i, index[i, j]] = src[i, j] for dim=1. Of repeats, the last stays."""
    if reduce not in (None, "add"):
        raise NotImplementedError(f"scatter: got reduce={reduce!r}, needs None or 'add'")
    return elements_at("scatter", input, dim, index, value if src is None else src, reduce == "add")


def _scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Placement:
    """A copy in which out[i, index[i, j]] += src[i, j] for dim=1."""
    return elements_at("scatter_add", input, dim, index, src, adds=True)


def _slices(name: str, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Placement:
    x, axis, index = slices_at(name, x, dim, index)
    require_one_dtype(name, x, source)
    source, shape = atleast_1d(source), (*x._shape[:axis], *index._shape, *x._shape[axis + 1 :])
    if source._shape != shape:
        raise RuntimeError(f"{name}: the source has shape {source._shape}, needs {shape}")
    return Placement(source, index, range(axis, axis + 1))


def _index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Placement:
    """A copy with alpha times the i-th slice of `source` added to the slice at index[i]."""
    placement = _slices("index_add", input, dim, index, source)
    terms = converted(scaled("index_add", input, placement.values, alpha), input._dtype)
    return placement._replace(values=terms, adds=True)


def _index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Placement:
    """A copy with the i-th slice of `source` in place of the slice at index[i]."""
    return _slices("index_copy", input, dim, index, source)


def _index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Placement:
    """A copy with `value` all over the slices at `index`."""
    x, axis, index = slices_at("index_fill", input, dim, index)
    return Placement(filling("index_fill", x, value), index, range(axis, axis + 1))


scatter, scatter_ = both_forms(_scatter)
scatter_add, scatter_add_ = both_forms(_scatter_add)
index_add, index_add_ = both_forms(_index_add)
index_copy, index_copy_ = both_forms(_index_copy)
index_fill, index_fill_ = both_forms(_index_fill)


@operation
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source`, in order, where the mask is true."""
    x, mask = broadcast_tensors(input, mask)
    places = masked_select(wrap(np.arange(x.numel()).reshape(x._shape)), mask)
    return scatter(flat(x), 0, places, flat(source)).view(x._shape)


@operation
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector, or the sum of its weights."""
    values = input._escape("bincount()")
    if values.ndim != 1 or values.dtype.kind not in "iu" or (values < 0).any() or minlength < 0:
        raise RuntimeError("bincount: needs a vector of integers and a minlength, none negative")
    index, size = input.long(), max(int(values.max()) + 1 if values.size else 0, minlength)
    if weights is None:
        weights = index.new_ones(values.shape)
    elif weights.dtype.name != "float32":
        weights = weights.double()
    return index_add(weights.new_zeros(size), 0, index, weights)
