"""What all operations share: their calling conventions, and the checks of their arguments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from ..core.calls import composite
from ..core.dtypes import FLOATS, HALVES, Array, Shape
from ..core.meta import is_meta
from ..core.modes import state
from ..core.primitive import DETOURS
from ..core.primitives.elementwise import cast
from ..core.primitives.index import check_index
from ..core.tensor import Tensor, apply
from ..core.writes import require_fit, write

P = ParamSpec("P")
R = TypeVar("R")
Dims = int | Sequence[int] | None

_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "split_size_or_sections": "split_size"}
_CONVENTIONS = frozenset([*_SYNONYMS, "out"])


def operation(function: Callable[P, R]) -> Callable[P, R]:
    """A `composite` that takes `axis=`, `keepdims=` and `out=`, as PyTorch's functions do."""

    def with_keywords(*args: Any, **kwargs: Any) -> R:
        if _CONVENTIONS.isdisjoint(kwargs):
            return function(*args, **kwargs)
        return _call_by_conventions(function, args, kwargs)

    return composite(function, with_keywords)


def _call_by_conventions(function: Callable[..., R], args: Any, kwargs: dict[str, Any]) -> R:
    name, out = function.__name__, kwargs.pop("out", None)
    renamed = {_SYNONYMS[key]: kwargs.pop(key) for key in _SYNONYMS if key in kwargs}
    result: Any = function(*args, **kwargs, **renamed)
    if out is not None:
        several = isinstance(result, tuple)
        for target, each in zip(out, result, strict=True) if several else [(out, result)]:
            if target._shape != each._shape and 0 in target._shape:
                target.data = each.detach().to(target.dtype).clone()
            overwrite(name, target, each)
        result = type(result)(*out) if several else out
    returned: R = result
    return returned


def in_place(
    function: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The in-place form of an operation."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def method(input: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        return overwrite(name, input, function(input, *args, **kwargs))

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`{function.__name__}`, in place."
    return composite(method)


def overwrite(name: str, target: Tensor, result: Tensor) -> Tensor:
    """Put the result of an in-place operation into its target, which it must fit."""
    require_fit(target, result._shape, name)
    dtype = target.dtype
    if result.dtype is not dtype:
        if category(result.dtype.numpy) > category(dtype.numpy):
            raise RuntimeError(
                f"{name}: the result is {result.dtype.name}, which {dtype.name} cannot hold"
            )
        result = apply(cast, result, dtype=dtype.numpy)
    write(target, result, name)
    return target


def category(dtype: np.dtype[Any]) -> int:
    """0 for bool, 1 for integers and 2 for floats. Each can hold the ones before it."""
    return {"b": 0, "f": 2, "V": 2}.get(dtype.kind, 1)


def require(condition: Tensor, message: str, error: type[Exception] = RuntimeError) -> None:
    """Raise unless `condition` is true everywhere. Unlike an `if`, this can be compiled."""
    if _is_plainly_true(lambda x: x, condition):
        return
    ones = apply(cast, condition, dtype=np.dtype(np.int64))
    apply(check_index, ones, low=1, high=2, message=message, error=error)


def require_of(
    test: Callable[..., Any], values: Sequence[Tensor], message: str, error: type[Exception]
) -> None:
    """`require(test(*values))` in a tenth of the time, for a test that works on arrays too."""
    if not _is_plainly_true(test, *values):
        require(test(*values), message, error)


def _arrays_to_check(values: Sequence[Tensor]) -> list[Array]:
    """If it can be helped, a check does not have all pending work done."""
    lazy = [x for x in values if x._slot is not None and x._slot.is_lazy]
    glimpsed = state.engine.glimpse(lazy) if lazy and state.engine else None
    arrays = dict(zip(map(id, lazy), glimpsed or (), strict=False))
    return [arrays[id(x)] if id(x) in arrays else x._read() for x in values]


def _is_plainly_true(test: Callable[..., Any], *values: Tensor) -> bool:
    """False also if primitives have to decide: for a watcher, halves or the meta device."""
    if state.watchers or (DETOURS and any(x._dtype in HALVES or is_meta(x) for x in values)):
        return False
    answers = test(*_arrays_to_check(values))
    return bool(np.count_nonzero(answers) == answers.size)


def require_floats(name: str, x: Tensor) -> None:
    if x._dtype.kind not in FLOATS:
        raise RuntimeError(f"{name}: got {x.dtype.name}, needs a floating-point tensor")


def require_one_dtype(name: str, a: Tensor, b: Tensor) -> None:
    if a._dtype != b._dtype:
        raise RuntimeError(f"{name}: got {a.dtype.name} and {b.dtype.name}, needs one dtype")


def axis_of(name: str, dim: int, ndim: int) -> int:
    """`dim` counted from the front. A tensor with no dimensions accepts 0 and -1."""
    dim, count = operator.index(dim), ndim or 1
    if not -count <= dim < count:
        raise IndexError(f"{name}: got dim {dim}, needs one from {-count} to {count - 1}")
    return dim % count


def axes_in_order(name: str, dims: int | Sequence[int], ndim: int) -> Shape:
    """One or several different dims, counted from the front."""
    axes = tuple([axis_of(name, dim, ndim) for dim in integers((dims,))])
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"{name}: got dims {dims}, which name one dimension twice")
    return axes if ndim else ()


def axes_of(name: str, dims: Dims, ndim: int) -> Shape:
    """The sorted axes of a reduction. None, or an empty sequence, means all."""
    if type(dims) is int and ndim:
        return (axis_of(name, dims, ndim),)
    if dims is None:
        return tuple(range(ndim))
    return tuple(sorted(axes_in_order(name, dims, ndim)) or range(ndim))


def integers(given: tuple[Any, ...]) -> Shape:
    """The sizes in `f(2, 3)`, or in `f((2, 3))`, from the arguments of f."""
    if len(given) == 1 and isinstance(given[0], (tuple, list, range)):
        return tuple(map(operator.index, given[0]))
    return tuple(map(operator.index, given))


def sizes_of(name: str, given: tuple[Any, ...]) -> Shape:
    """The same as `integers`, for the shape of a new tensor."""
    shape = integers(given)
    if shape and min(shape) < 0:
        raise RuntimeError(f"{name}: got shape {shape}, needs sizes that are not negative")
    return shape


def common_shape(name: str, *shapes: Shape, error: type[Exception] = RuntimeError) -> Shape:
    """The shape to which all these broadcast."""
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise error(f"{name}: shapes {listed} do not broadcast") from None
