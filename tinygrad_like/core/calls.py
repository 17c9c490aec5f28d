"""The one way into a public operation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .deferral import wake
from .modes import Call, state
from .tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")

# Empty, until a subclass of Tensor wants a say in its operations: see `standin/subclasses.py`.
overriders: list[Callable[..., Any]] = []


def composite(
    function: Callable[P, R], with_keywords: Callable[..., R] | None = None
) -> Callable[P, R]:
    """Mark a function made of several primitives, so that diagrams and errors use its name.

    A call with keyword arguments goes to `with_keywords`, if that is given.
    """
    name, with_keywords = function.__name__, with_keywords or function

    @functools.wraps(function)
    def entry(*args: P.args, **kwargs: P.kwargs) -> R:
        if (deferrer := state.deferrer) is not None:
            deferred: R = deferrer.call(entry, args, kwargs)
            if deferred is not NotImplemented:
                return deferred
        outer = state.call
        if outer is None:  # the outermost name is the one that the user wrote
            if overriders and (answer := overriders[0](entry, args, kwargs)) is not NotImplemented:
                return answer  # type: ignore[no-any-return]
            if state.ran > state.alarm:
                wake()
            call = Call()
            call.name, state.call = name, call
        try:
            result = (with_keywords if kwargs else function)(*args, **kwargs)
            for watcher in state.watchers if outer is None else ():
                watcher.on_result(call, (*args, *kwargs.values()), result)
            return result
        except AttributeError as error:  # checking each argument first would slow every call
            if not hasattr(Tensor, error.name or "") or isinstance(error.obj, Tensor):
                raise
            raise TypeError(f"{name}: got {type(error.obj).__name__}, needs a tensor") from None
        finally:
            state.call = outer

    return entry
