"""What several families need: checks of arguments, the `inplace` option, and names."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ...core.calls import composite
from ...core.dtypes import FLOATS, Shape
from ...core.tensor import Tensor
from ...core.writes import write

Sizes = int | Sequence[int]


def check_tensors(name: str, *given: object) -> None:
    for each in given:
        if not isinstance(each, Tensor):
            raise TypeError(f"{name}: got {type(each).__name__}, needs a tensor")


def check_floats(name: str, input: Tensor, *others: Tensor | None) -> None:
    """All that are given must be tensors of one floating-point dtype."""
    check_tensors(name, input)
    dtype = input._dtype
    for each in others:
        if each is not None and not (isinstance(each, Tensor) and each._dtype == dtype):
            check_tensors(name, each)
            raise RuntimeError(
                f"{name}: got {each.dtype.name} and {input.dtype.name}, needs one dtype; "
                "convert with .float() or .double()"
            )
    if dtype.kind not in FLOATS:
        raise RuntimeError(f"{name}: got {input.dtype.name}, needs a floating-point tensor")


def check_shape(name: str, role: str, tensor: Tensor | None, shape: Shape) -> None:
    if tensor is not None and tensor._shape != shape:
        raise RuntimeError(f"{name}: {role} has shape {tensor._shape}, needs {shape}")


def expandable(name: str, role: str, tensor: Tensor, shape: Shape) -> Tensor:
    """The tensor, if it broadcasts to `shape`."""
    pairs = zip(reversed(tensor._shape), reversed(shape), strict=False)
    if tensor.ndim > len(shape) or any(size not in (1, full) for size, full in pairs):
        raise RuntimeError(f"{name}: {role} has shape {tensor._shape}, needs to expand to {shape}")
    return tensor


def per_axis(name: str, role: str, sizes: Sizes, count: int, least: int = 1) -> Shape:
    """`count` integers, each at least `least`, from one or from a sequence."""
    several = isinstance(sizes, Sequence) or getattr(sizes, "ndim", 0) > 0
    listed: Any = sizes if several else [sizes]
    given = tuple(map(operator.index, listed))
    if len(given) not in (1, count) or min(given) < least:
        raise RuntimeError(f"{name}: got {role} {sizes}, needs {count} of at least {least}")
    return given * (count // len(given))


def delivered(name: str, result: Tensor, input: Tensor, inplace: bool) -> Tensor:
    """The result itself, or with `inplace` the input, overwritten by it."""
    if not inplace:
        return result
    write(input, result, name)
    return input


def called(name: str, forward: Callable[..., Any]) -> Callable[..., Any]:
    """A layer's `forward` as a composite, which diagrams and errors call by this name."""

    @functools.wraps(forward)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    renamed.__name__ = name
    return composite(renamed)
