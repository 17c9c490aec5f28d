"""How a primitive runs on a whole batch at once, for `vmap`: the rules that many of them share.

`rule(op, operands, **params)` gives the results for all the examples, stacked along a new first
axis. A rule that serves one family stands beside its declarations. The primitives that are used
here are declared with these rules themselves, so they are looked up when they are called.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .dtypes import Shape
from .primitive import PRIMITIVES, Primitive, Value


class Operand(NamedTuple):
    """An argument of a primitive, in a batch of `size` examples."""

    value: Any  # a Value, with the batch axis first if it is `batched`; or a number, or None
    batched: bool
    size: int

    @property
    def shape(self) -> Shape:
        """That of one example."""
        return self.value.shape[self.batched :] if type(self.value) is Value else ()

    def aligned(self, ndim: int) -> Any:
        """Ready to broadcast against a batch of examples of `ndim` dimensions."""
        if not self.batched or len(self.shape) == ndim:
            return self.value
        return _reshaped(self.value, self.size, *[1] * (ndim - len(self.shape)), *self.shape)

    def expanded(self, shape: Shape | None = None) -> Any:
        """With a batch axis in any case, and each example broadcast to `shape` if one is given."""
        shape = self.shape if shape is None else shape
        if type(self.value) is not Value or (self.batched and shape == self.shape):
            return self.value
        return PRIMITIVES["broadcast"](self.aligned(len(shape)), shape=(self.size, *shape))

    def example(self, index: int) -> Any:
        return PRIMITIVES["slice"](self.value, key=(index, ...)) if self.batched else self.value


Operands = Sequence[Operand]


def broadcasting(op: Primitive, args: Operands, **params: Any) -> Any:
    """For a primitive whose arguments broadcast over their leading axes."""
    ndim = max(len(arg.shape) for arg in args)
    return op(*[arg.aligned(ndim) for arg in args], **params)


def along_axes(op: Primitive, args: Operands, **params: Any) -> Any:
    """For a primitive that leaves alone all the axes that its parameters do not name."""
    if "axes" in params:
        params["axes"] = tuple(axis + 1 for axis in params["axes"])
    if "axis" in params:
        params["axis"] += 1
    if "shape" in params:
        params["shape"] = (args[0].size, *params["shape"])
    return op(*[arg.expanded() for arg in args], **params)


def one_by_one(op: Primitive, args: Operands, **params: Any) -> Any:
    """For a primitive that has neither a rule nor a twin."""
    if not args[0].size:
        raise RuntimeError(f"vmap: {op.name} cannot run on a batch with no examples")
    return stacked([op(*[arg.example(i) for arg in args], **params) for i in range(args[0].size)])


def stacked(values: Sequence[Value]) -> Any:
    return PRIMITIVES["concat"](*[_reshaped(each, 1, *each.shape) for each in values], axis=0)


def moved(x: Any, source: int, destination: int) -> Any:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return PRIMITIVES["permute"](x, axes=tuple(axes))


def folded(x: Any, axis: int) -> Any:
    """The examples laid end to end along their own `axis`."""
    x = moved(x, 0, axis)
    return _reshaped(x, *x.shape[:axis], math.prod(x.shape[axis:][:2]), *x.shape[axis + 2 :])


def unfolded(x: Any, axis: int, size: int, length: int) -> Any:
    """The inverse of `folded`, for `size` examples of this `length`."""
    return moved(_reshaped(x, *x.shape[:axis], size, length, *x.shape[axis + 1 :]), axis, 0)


def _reshaped(x: Any, *shape: int) -> Any:
    return PRIMITIVES["reshape"](x, shape=shape)
