"""How each primitive runs on a whole batch at once, for `vmap`.

A rule takes the primitive, its operands and its parameters, and gives the results for all the
examples, stacked along a new first axis. A primitive with no rule is replaced by its twin, or
else run once for each example.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import Shape
from ..core.primitive import Primitive, Value
from ..core.primitives.shape import broadcast, concat, permute, reshape, slice_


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
        return reshape(self.value, shape=(self.size, *[1] * (ndim - len(self.shape)), *self.shape))

    def expanded(self, shape: Shape | None = None) -> Any:
        """With a batch axis in any case, and each example broadcast to `shape` if one is given."""
        shape = self.shape if shape is None else shape
        if type(self.value) is not Value or (self.batched and shape == self.shape):
            return self.value
        return broadcast(self.aligned(len(shape)), shape=(self.size, *shape))

    def example(self, index: int) -> Any:
        return slice_(self.value, key=(index, ...)) if self.batched else self.value


Rule = Callable[..., Any]
Operands = Sequence[Operand]


def stacked(values: Sequence[Value]) -> Any:
    return concat(*[reshape(each, shape=(1, *each.shape)) for each in values], axis=0)


def one_by_one(op: Primitive, args: Operands, **params: Any) -> Any:
    if not args[0].size:
        raise RuntimeError(f"vmap: {op.name} cannot run on a batch with no examples")
    return stacked([op(*[arg.example(i) for arg in args], **params) for i in range(args[0].size)])


def _moved(x: Any, source: int, destination: int) -> Any:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return permute(x, axes=tuple(axes))


def _folded(x: Any, axis: int) -> Any:
    """The examples laid end to end along their own `axis`."""
    x = _moved(x, 0, axis)
    return reshape(x, shape=(*x.shape[:axis], math.prod(x.shape[axis:][:2]), *x.shape[axis + 2 :]))


def _unfolded(x: Any, axis: int, size: int, length: int) -> Any:
    return _moved(reshape(x, shape=(*x.shape[:axis], size, length, *x.shape[axis + 1 :])), axis, 0)


def _broadcasting(op: Primitive, args: Operands, **params: Any) -> Any:
    ndim = max(len(arg.shape) for arg in args)
    return op(*[arg.aligned(ndim) for arg in args], **params)


def _shifted(op: Primitive, args: Operands, **params: Any) -> Any:
    """For primitives that leave alone all the axes that their parameters do not name."""
    if "axes" in params:
        params["axes"] = (0,) * (op is permute) + tuple(axis + 1 for axis in params["axes"])
    if "axis" in params:
        params["axis"] += 1
    if "shape" in params:
        params["shape"] = (args[0].size, *params["shape"])
    return op(*[arg.expanded() for arg in args], **params)


def _broadcast(op: Primitive, args: Operands, *, shape: Shape) -> Any:
    return op(args[0].aligned(len(shape)), shape=(args[0].size, *shape))


def _sliced(op: Primitive, args: Operands, *, key: Any, **params: Any) -> Any:
    """`slice`, `unslice` and `put_slice`. The last two broadcast what they write."""
    values = [arg.expanded() for arg in args]
    if op is not slice_:
        whole = params.get("shape", args[0].shape)
        values[-1] = args[-1].expanded(np.broadcast_to(0, whole)[key].shape)
    if params:
        params["shape"] = (args[0].size, *params["shape"])
    return op(*values, key=(slice(None), *key), **params)


def _addresses(index: Operand, length: int) -> Any:
    """Each example's indices, counted from its own start in the examples laid end to end."""
    starts = np.arange(index.size).reshape(index.size, *[1] * len(index.shape)) * length
    return Value(starts) + index.value


def _take(op: Primitive, args: Operands, *, axis: int) -> Any:
    x, index = args
    if not index.batched:
        return op(x.value, index.value, axis=axis + 1)
    if not x.batched:
        return _moved(op(x.value, index.value, axis=axis), axis, 0)
    return _moved(op(_folded(x.value, axis), _addresses(index, x.shape[axis]), axis=axis), axis, 0)


def _put_add(op: Primitive, args: Operands, *, axis: int, size: int) -> Any:
    values, index = args
    spread = _moved(values.expanded(), 0, axis)
    total = op(spread, _addresses(index, size), axis=axis, size=index.size * size)
    return _unfolded(total, axis, index.size, size)


def _put(op: Primitive, args: Operands, *, axis: int) -> Any:
    x, values, index = args
    length, new = x.shape[axis], values.value
    if type(new) is Value:
        shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
        new = _moved(values.expanded(shape), 0, axis)
    result = op(_folded(x.expanded(), axis), new, _addresses(index, length), axis=axis)
    return _unfolded(result, axis, x.size, length)


def _convolution(axes: Shape, op: Primitive, args: Operands, *, groups: int, **layout: Any) -> Any:
    """Each example becomes a group. `axes` has the channel axis of both operands and the result."""
    size = args[0].size
    if not size:
        return one_by_one(op, args)
    folded = [_folded(arg.expanded(), axis) for arg, axis in zip(args, axes, strict=False)]
    result = op(*folded, groups=groups * size, **layout)
    return _unfolded(result, axes[2], size, result.shape[axes[2]] // size)


ELEMENTWISE = frozenset([
    "abs", "acos", "add", "and", "asin", "atan", "atan2", "binary_cross_entropy", "cast", "ceil",
    "check_index", "clamp", "copy", "cos", "cosh", "div", "eq", "erf", "exp", "expm1", "floor",
    "floor_divide", "flush", "gelu_tanh", "invert", "le", "left_shift", "log", "log1p", "logarithm",
    "lt", "maximum", "minimum", "mul", "ne", "neg", "or", "pow", "relu", "remainder", "right_shift",
    "round", "sigmoid", "sign", "sin", "sinh", "sqrt", "sub", "tan", "tanh", "tanh_slope", "where",
    "xor",
])  # fmt: skip
_ALONG_AXES = [
    "argmax", "argmin", "argsort", "concat", "cumsum", "deviation", "log_softmax", "logsumexp",
    "max", "max_pool", "max_unpool", "mean", "min", "norm", "permute", "reshape", "softmax",
    "standardize", "sum", "unwindows", "variance", "windows",
]  # fmt: skip

RULES: dict[str, Rule] = {
    **dict.fromkeys([*ELEMENTWISE, "matmul"], _broadcasting),
    **dict.fromkeys(_ALONG_AXES, _shifted),
    **dict.fromkeys(["slice", "unslice", "put_slice"], _sliced),
    "broadcast": _broadcast,
    "take": _take,
    "put_add": _put_add,
    "put": _put,
    "conv": functools.partial(_convolution, (1, 0, 1)),
    "conv_input_grad": functools.partial(_convolution, (1, 0, 1)),
    "conv_weight_grad": functools.partial(_convolution, (1, 1, 0)),
}
