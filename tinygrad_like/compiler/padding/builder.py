"""The parts from which a padded graph is made: sizes, masks and more inputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ...core.dtypes import Array, Shape
from ...core.primitives.shape import Key
from ...core.tape import Op, input_like
from . import extras
from .axes import Axes, Factors, Unpaddable, shape_at
from .extras import Extra
from .layouts import Additions, Layout


class Builder:
    """`new` has the padded form of each real operation so far."""

    label = ""

    def __init__(self, axes: Axes, additions: Additions) -> None:
        self.axes = axes
        self.added = additions(x for each in axes.factors.values() for axis in each for x in axis)
        self.known_layouts: dict[tuple[Factors, ...], Layout] = {}
        self.layouts = {op: self._layout(*each) for op, each in axes.factors.items()}
        self.extras: dict[Hashable, Extra] = {}
        self.masked: dict[tuple[Op, int, Any], Op] = {}
        self.new: dict[Op, Op] = {}

    def _extra(self, make: Callable[..., Array], *args: Any, key: Hashable = None) -> Op:
        """An input that gets `make(*args)`. Those of one `key` are the same."""
        key = key or len(self.extras)
        if key not in self.extras:
            array = make(*args)
            self.extras[key] = Extra(input_like(array), array, make, args)
        return self.extras[key].op

    def _without(self, op: Op, axes: Sequence[int], fill: Any = 0) -> Op:
        """The padded `op`, with `fill` in the places that are added along these axes."""
        made = self.new[op]
        for axis in [axis for axis in axes if self._changes(axis, op)]:
            made = self._masked(made, axis, self._factors(op)[axis], fill)
        return made

    def _masked(self, x: Op, axis: int, factors: Factors, fill: Any) -> Op:
        if x.name == "permute":  # so that a product still reads its operand where it lies
            source = self._masked(x.args[0], x.params["axes"][axis], factors, fill)
            return self._op("permute", [source], x.shape, x.dtype, **x.params)
        if (x, axis, fill) not in self.masked:
            is_real = self._extra(extras.is_real, self._layout(factors), key=factors)
            self.masked[x, axis, fill] = self._where(is_real, x, axis, fill)
        return self.masked[x, axis, fill]

    def _where(self, mask: Op, x: Op, axis: int, fill: Any) -> Op:
        mask = self._reshaped(mask, mask.shape + (1,) * (len(x.shape) - axis - 1))
        other = fill if type(fill) is Op else x.dtype.type(fill).item()
        return self._op("where", [mask, x, other], x.shape, x.dtype)

    def _require_one_run(self, op: Op, x: Op, axes: Sequence[int]) -> None:
        """Along these axes of x the real places come first, so their numbers stay the same."""
        if any(len(self._factors(x)[axis]) > 1 for axis in axes):
            raise Unpaddable(f"{op.name} counts along several sizes at once")

    def _fitted(self, x: Op, shape: Shape) -> Op:
        """x, cut short or filled up with zeros at the end of each axis."""
        key = (*map(slice, map(min, x.shape, shape)), ...)
        if (x := self._cut(x, key)).shape == shape:
            return x
        return self._op("unslice", [x], shape, x.dtype, key=key, shape=shape)

    def _cut(self, x: Op, key: Key) -> Op:
        shape = shape_at(x.shape, key)
        is_all = shape == x.shape and all(item.step in (None, 1) for item in key[:-1])
        return x if is_all else self._op("slice", [x], shape, x.dtype, key=key)

    def _take(self, x: Op, axis: int, index: Op) -> Op:
        shape = with_size(x.shape, axis, index.size)
        return self._op("take", [x, index], shape, x.dtype, axis=axis)

    def _reshaped(self, x: Op, shape: Shape) -> Op:
        return x if x.shape == shape else self._op("reshape", [x], shape, x.dtype, shape=shape)

    def _op(self, name: str, args: Sequence[Any], shape: Shape, dtype: Any, /, **params: Any) -> Op:
        return Op(name, tuple(args), params, shape, dtype, self.label)

    # Sizes

    def _factors(self, op: Op) -> list[Factors]:
        return self.axes.factors.get(op) or [(size,) for size in op.shape]

    def _changes(self, axis: int, *ops: Op) -> bool:
        return any(isinstance(self.axes.sizes[op][axis], tuple) for op in ops)

    def _layout(self, *axes: Factors) -> Layout:
        if axes not in self.known_layouts:
            self.known_layouts[axes] = Layout.of(axes, self.added)
        return self.known_layouts[axes]

    def _shape(self, op: Op) -> Shape:
        return self.layouts[op].padded if op in self.layouts else op.shape


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
