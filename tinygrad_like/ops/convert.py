"""Copies of a tensor: in another dtype or layout, or as NumPy and Python values."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.devices import NAMES_OF_CPU, means_meta, refuse
from ..core.dtypes import Array, DType, bool_, dtype_of
from ..core.meta import is_meta, meta_array, no_values
from ..core.modes import state
from ..core.primitives.elementwise import copy as copied
from ..core.tensor import Tensor, apply, take_view, wrap
from ._calls import operation
from ._promotion import common_type, converted, operand, requested, widest
from .memory import as_shown, is_in_order_by_chance
from .views import as_if_in_order

__all__ = [
    "can_cast", "channels_last", "clone", "contiguous_format", "detach", "is_floating_point",
    "is_tensor", "memory_format", "numel", "preserve_format", "promote_types", "result_type",
]  # fmt: skip


class memory_format(enum.Enum):
    """A hint about layout in memory. It changes no value, and tensors choose their own."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()


contiguous_format, preserve_format, channels_last = memory_format


def is_tensor(obj: object) -> bool:
    """Whether this is a tensor."""
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether the elements are floats."""
    return input.dtype.is_floating_point


def numel(input: Tensor) -> int:
    """The number of elements."""
    return math.prod(input._shape)


def result_type(tensor: Tensor | float, other: Tensor | float) -> DType:
    """The dtype of `tensor + other`."""
    return dtype_of(common_type(operand("result_type", tensor), operand("result_type", other)))


def promote_types(type1: DType, type2: DType) -> DType:
    """The dtype of the sum of two tensors that have these."""
    return dtype_of(widest(type1.numpy, type2.numpy))


def can_cast(from_: DType, to: DType) -> bool:
    """Whether an in-place operation may put a result of one dtype into a tensor of the other."""
    given, held = [(x.is_complex, x.is_floating_point, x is not bool_) for x in (from_, to)]
    return given <= held


def detach(input: Tensor) -> Tensor:
    """The same memory without the history."""
    return input.detach()


@operation
def clone(input: Tensor, *, memory_format: memory_format | None = None) -> Tensor:
    """A copy, through which gradients flow."""
    return apply(copied, input)


def is_contiguous(input: Tensor, memory_format: memory_format | None = None) -> bool:
    """Whether the elements lie in memory in order, without gaps."""
    return is_meta(input) or as_shown(input).flags.c_contiguous


@operation
def contiguous(input: Tensor, memory_format: memory_format | None = None) -> Tensor:
    """The tensor itself if its elements lie in order, and otherwise a copy in which they do.

    If only an operation's choice of layout is the reason, writes to the copy reach the tensor.
    """
    if is_meta(input) or (input._read().flags.c_contiguous and not is_in_order_by_chance(input)):
        return input
    return (take_view if as_if_in_order(input).flags.c_contiguous else apply)(copied, input)


@operation
def to(
    input: Tensor,
    *args: Any,
    dtype: DType | None = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format | None = None,
) -> Tensor:
    """`to(dtype)`, `to("cpu", dtype)` or `to(other)`. If nothing changes, the tensor itself."""
    flags = [each for each in args if isinstance(each, bool)]  # non_blocking, then copy
    for each in args[: len(args) - len(flags)]:
        if isinstance(each, Tensor):
            dtype, device = each.dtype, each.device
        elif isinstance(each, DType) or each in (float, int, bool):
            dtype = each
        else:
            device = each
    result = requested("to", input, dtype) if device is None else _moved(input, device, dtype)
    return apply(copied, input) if result is input and (copy or any(flags[1:])) else result


def _moved(x: Tensor, device: Any, dtype: DType | None) -> Tensor:
    if means_meta("to", device) != is_meta(x):
        if is_meta(x):
            no_values()
        outline = meta_array(x._escape("a move to the meta device").shape, x._dtype)
        x = wrap(*copied.run([outline], [x._history()], {}))
    return requested("to", x, dtype)


def converter(dtype: DType) -> Callable[[Tensor], Tensor]:
    """A method such as `float`."""

    def method(input: Tensor, memory_format: memory_format | None = None) -> Tensor:
        return converted(input, dtype.numpy)

    method.__doc__ = f"The same as `to({dtype.name})`."
    return method


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """In the dtype of `other`, and on the meta device if that is."""
    return to(input, other if is_meta(other) else other.dtype)


def cpu(input: Tensor) -> Tensor:
    """The tensor itself, unless it is on the meta device, which is an error."""
    if is_meta(input):
        no_values()
    return input


def cuda(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Refused: there are no GPU tensors."""
    if "cuda" not in NAMES_OF_CPU:
        refuse("cuda", "GPUs are")
    return input


def item(input: Tensor) -> Any:
    """The one element, as a Python number."""
    return only_element(input, "item()")


def only_element(x: Tensor, how: str, error: type[Exception] = RuntimeError) -> Any:
    deferrer = x._slot and math.prod(x._shape) == 1 and state.deferrer
    if deferrer and (glimpsed := deferrer.glimpse([x])):
        return glimpsed[0].item()
    array = x._escape(how)
    if array.size != 1:
        raise error(f"{how}: the tensor has shape {array.shape}, needs exactly one element")
    if type(array) is not np.ndarray:
        raise RuntimeError(f"{how} cannot be called on meta tensors, which have no values")
    return array.item()


def tolist(input: Tensor) -> Any:
    """The elements, as nested lists of Python numbers."""
    return input._escape("tolist()").tolist()


def numpy(input: Tensor, *, force: bool = False) -> Array:
    """A read-only snapshot as a NumPy array. Nothing is copied until the tensor is written to."""
    if state.grad_enabled and input.requires_grad and not force:
        raise RuntimeError("numpy(): this tensor requires a gradient; use .detach().numpy()")
    if is_meta(input):
        raise TypeError("numpy(): can't convert a meta tensor, which has no values")
    array = input._escape("numpy()")
    snapshot = array.copy() if input._cell.shared else array.view()
    snapshot.flags.writeable = False
    return snapshot
