"""Subclasses of Tensor: results keep their class, or `__torch_function__` decides.

    class Image(tl.Tensor): ...
    type(tl.ones(2).as_subclass(Image) + 1)      # Image

A subclass gets methods that ask its `__torch_function__`. Functions ask too, but only once such a
tensor has been made, so that other programs pay nothing.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any, TypeVar, cast

from ..core.calls import overriders
from ..core.devices import refuse
from ..core.primitives.shape import reshape
from ..core.tensor import Tensor, alias, take_view

F = TypeVar("F", bound=Callable[..., Any])
_NEVER_ASKED = """
    as_subclass backward register_hook retain_grad size dim numel __new__ __getattr__ __repr__
    __format__ __reduce__ __copy__ __deepcopy__ __len__ __iter__ __array__ __array_wrap__
"""


class _Asking(threading.local):
    is_off = False


_asking = _Asking()


class DisableTorchFunctionSubclass:
    """In this block, subclasses are computed with as plain tensors."""

    def __enter__(self) -> None:
        self._was_off, _asking.is_off = _asking.is_off, True

    def __exit__(self, *exception: object) -> None:
        _asking.is_off = self._was_off


def keep_class(
    kind: type[Tensor],
    func: Callable[..., Any],
    types: Iterable[type],
    args: Iterable[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """`Tensor.__torch_function__`: make the call, and give its results this class."""
    if not all(issubclass(kind, each) for each in types):
        return NotImplemented
    with DisableTorchFunctionSubclass():
        return _converted(func(*args, **(kwargs or {})), kind)


def disabled(
    kind: type, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """The `__torch_function__` of a class whose results are plain, as a `Parameter`'s are."""
    return keep_class(Tensor, func, (), args, kwargs)


def _converted(result: Any, kind: type[Tensor]) -> Any:
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))([_converted(x, kind) for x in result])
    is_other = isinstance(result, Tensor) and not isinstance(result, kind)
    return as_subclass(result, kind) if is_other else result


def as_subclass(input: Tensor, cls: type[Tensor]) -> Tensor:
    """A view of the whole tensor, of another class."""
    view = take_view(reshape, input, shape=input._shape)
    return alias(view, view._view, view._history(), view._origin, in_use(cls))


def make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    """A new leaf of this class, on the memory of `data`."""
    leaf = alias(data, data._view, None, None, in_use(cls))
    leaf.requires_grad = require_grad
    return leaf


def in_use(kind: type[Tensor]) -> type[Tensor]:
    """A tensor of this class is about to be made."""
    if hasattr(kind, "__torch_dispatch__"):
        refuse(kind.__name__, "__torch_dispatch__ is")
    if kind._is_asked and not overriders:
        overriders.append(ask)
        for plain in Tensor.__subclasses__():  # in `parameter * x`, Python does not ask x first
            _ask_in_methods(plain, operators_only=True)
    return kind


def _askers(args: Iterable[Any], found: dict[type, Tensor]) -> dict[type, Tensor]:
    for arg in args:
        if isinstance(arg, Tensor):
            if arg._is_asked:
                found.setdefault(type(arg), arg)
        elif type(arg) in (list, tuple):
            _askers(arg, found)
    return found


def has_torch_function(args: Iterable[Any]) -> bool:
    """Whether a call with these arguments would ask one of them."""
    return not _asking.is_off and bool(_askers(args, {}))


def ask(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], may_decline: bool = False
) -> Any:
    """What the arguments' classes make of a call. NotImplemented if none is to be asked."""
    if _asking.is_off or not (types := tuple(_askers((*args, *kwargs.values()), {}))):
        return NotImplemented
    kind: Any
    for kind in sorted(types, key=lambda kind: sum(issubclass(x, kind) for x in types)):
        result = kind.__torch_function__(function, types, args, kwargs)  # subclasses first
        if result is not NotImplemented:
            return result
    if may_decline:
        return NotImplemented
    names = " and ".join(kind.__name__ for kind in types)
    raise TypeError(f"{function.__name__}: the __torch_function__ of {names} declines it")


def _asking_first(function: Callable[..., Any], is_operator: bool = False) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(*args: Any, **kwargs: Any) -> Any:
        if not has_torch_function((*args, *kwargs.values())):
            return function(*args, **kwargs)
        return ask(function, args, kwargs, is_operator)

    return method


def overridable(function: F) -> F:
    """For a function that is no composite, and whose result takes after its argument."""

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        if overriders and (result := ask(entry, args, kwargs)) is not NotImplemented:
            return result
        return function(*args, **kwargs)

    return cast(F, entry)


def _rows(tensor: Tensor) -> Iterator[Tensor]:
    return (tensor[row] for row in range(len(tensor)))


def prepare(kind: Any) -> None:
    """`Tensor.__init_subclass__`."""
    if kind.__module__.startswith("tinygrad_like.") and "__torch_function__" not in vars(kind):
        kind.__torch_function__ = classmethod(disabled)
    decider = kind.__torch_function__
    kind._is_asked = getattr(decider, "__func__", decider) is not disabled
    if kind._is_asked:
        _ask_in_methods(kind)
        if kind.__iter__ is Tensor.__iter__:
            kind.__iter__ = _rows


def _ask_in_methods(kind: type, operators_only: bool = False) -> None:
    for name, member in vars(Tensor).items():
        is_wanted = name.startswith("__") or not (operators_only or name.startswith("_"))
        if not is_wanted or getattr(kind, name, None) is not member:
            continue
        if isinstance(member, FunctionType) and name not in _NEVER_ASKED.split():
            setattr(kind, name, _asking_first(member, name.startswith("__")))
        elif isinstance(member, property) and member.fget and name in ("T", "mT", "data"):
            setattr(kind, name, member.getter(_asking_first(member.fget)))
