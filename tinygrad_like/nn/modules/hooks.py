"""Calling a module: its `forward`, and the hooks around it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

from ...autograd.function import Function
from ...core.gradients import RemovableHandle
from ...core.modes import state
from ...core.tensor import Tensor, with_detour

Values = tuple[Any, ...]


class _Hook(NamedTuple):
    function: Callable[..., Any]
    when: str  # "before", "instead" of or "after" forward; "before backward" or in "backward"
    with_kwargs: bool = False


class _PreHooks(MutableMapping[int, Callable[..., Any]]):
    """A module's forward pre-hooks by number, as programs for PyTorch list and remove them."""

    def __init__(self, module: Hooked) -> None:
        self.module = module

    def _by_number(self) -> dict[int, _Hook]:
        return {id(x): x for x in self.module._forward_hooks or () if x.when == "before"}

    def __iter__(self) -> Iterator[int]:
        return iter(self._by_number())

    def __len__(self) -> int:
        return len(self._by_number())

    def __getitem__(self, number: int) -> Callable[..., Any]:
        return self._by_number()[number].function

    def __delitem__(self, number: int) -> None:
        unwanted, hooks = self._by_number()[number], self.module._forward_hooks or []
        hooks[:] = [each for each in hooks if each is not unwanted]

    def __setitem__(self, number: int, hook: Callable[..., Any]) -> None:
        raise TypeError("_forward_pre_hooks takes no new item; use register_forward_pre_hook")


class _CompiledForward:
    """Calls `forward` as a compiled function. A copy of it starts afresh."""

    def __init__(self, options: dict[str, Any]) -> None:
        from ...compiler import compile

        self.options, self.run = options, compile(_call_forward, **options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _CompiledForward, (self.options,)


def _call_forward(module: Hooked, /, *args: Any, **kwargs: Any) -> Any:
    return module.forward(*args, **kwargs)


class Hooked:
    """The part of Module that is called."""

    _forward_hooks: list[_Hook] | None

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and the hooks around it."""
        watchers = state.watchers
        if self._forward_hooks is None and not watchers:
            return self.forward(*args, **kwargs)
        for watcher in watchers:
            watcher.on_module(self, entering=True)
        try:
            return self._forward_with_hooks(args, kwargs)
        finally:
            for watcher in watchers:
                watcher.on_module(self, entering=False)

    def _forward_with_hooks(self, args: Values, kwargs: dict[str, Any]) -> Any:
        hooks, forward = tuple(self._forward_hooks or ()), self.forward  # a hook may remove itself
        for function, when, with_kwargs in hooks:
            if when == "instead":
                forward = functools.partial(function, self)
            elif when == "backward":
                forward = _observed(forward, function, self)
            elif when == "before" and with_kwargs:
                args, kwargs = function(self, args, kwargs) or (args, kwargs)
            elif when == "before" and (new := function(self, args)) is not None:
                args = new if isinstance(new, tuple) else (new,)
        output = forward(*args, **kwargs)
        for function, when, with_kwargs in hooks:
            if when == "after":
                new = function(self, args, *([kwargs] if with_kwargs else []), output)
                output = output if new is None else new
        for function, when, _ in reversed(hooks):  # a gradient meets the last tap first
            if when == "before backward":
                tapped = _tapped(_as_tuple(output), functools.partial(function, self))
                output = _packed_like(output, tapped)
        return output

    @property
    def _forward_pre_hooks(self) -> _PreHooks:
        return _PreHooks(self)

    @_forward_pre_hooks.setter
    def _forward_pre_hooks(self, hooks: Mapping[int, Callable[..., Any]]) -> None:
        if hooks:
            raise TypeError("_forward_pre_hooks can only be emptied; use register_forward_pre_hook")
        _PreHooks(self).clear()

    def _add_hook(self, hook: _Hook, prepend: bool) -> RemovableHandle:
        hooks = self._forward_hooks = self._forward_hooks or []
        handle = RemovableHandle(hooks, hook)
        if prepend:
            hooks.insert(hooks[0].when == "instead", hooks.pop())
        return handle

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before each forward pass. It may return other arguments."""
        return self._add_hook(_Hook(hook, "before", with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after each forward pass. It may return an output."""
        return self._add_hook(_Hook(hook, "after", with_kwargs), prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when a backward pass has gone through.

        Both are tuples, with None for what has no gradient. It may return another `grad_input`.
        """
        return self._add_hook(_Hook(hook, "backward"), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_output)` when a backward pass arrives. It may return another."""
        return self._add_hook(_Hook(hook, "before backward"), prepend)

    def compile(self, **options: Any) -> None:
        """From now on, call `forward` through `tl.compile` with these options."""
        compiled = _Hook(_CompiledForward(options), "instead")
        hooks = self._forward_hooks = self._forward_hooks or []
        hooks[:] = compiled, *[hook for hook in hooks if hook.when != "instead"]


class BackwardHook(Function):
    """The identity, with a function to call on its gradients."""

    @staticmethod
    def forward(ctx: Any, on_gradients: Callable[[Values], Values], *tensors: Tensor) -> Values:
        ctx.on_gradients = on_gradients
        ctx.set_materialize_grads(False)
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Values:
        return None, *ctx.on_gradients(gradients)


def _tapped(values: Values, on_gradients: Callable[[Values], Values | None]) -> Values:
    """The values, with `on_gradients` called on a gradient or None for each.

    Tensors become views, not copies, so that writes reach what they would without the hook.
    """
    places = [n for n, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    count = len(values)  # the graph must not hold the values themselves

    def on_tensors(gradients: Values) -> Values:
        spread = tuple(map(dict(zip(places, gradients, strict=True)).get, range(count)))
        new = on_gradients(spread) or spread
        return tuple(new[n] for n in places)

    if not (places and state.grad_enabled):
        return values
    copies = BackwardHook.apply(on_tensors, *[values[n] for n in places])
    nodes = {n: copy._node for n, copy in zip(places, copies, strict=True)}
    return tuple(with_detour(x, nodes[n]) if n in nodes else x for n, x in enumerate(values))


def _observed(
    forward: Callable[..., Any], hook: Callable[..., Any], module: Hooked
) -> Callable[..., Any]:
    """`forward`, with taps on its inputs and outputs that call a backward hook."""

    def run(*args: Any, **kwargs: Any) -> Any:
        seen: list[Values] = []
        inputs = _tapped(
            args, lambda gradients: hook(module, gradients, seen.pop()) if seen else None
        )
        blanks = (None,) * len(args) if inputs is args else None

        def on_outputs(gradients: Values) -> None:
            if blanks is None:
                seen.append(gradients)
            else:  # no gradient will reach the inputs
                hook(module, blanks, gradients)

        taps = {id(x): (arg, x._node) for arg, x in zip(args, inputs, strict=True) if x is not arg}

        def handed_back(result: Any, tapped: Any) -> Any:
            """An in-place module returns its argument, whose later uses the hook must see."""
            arg, before = taps.get(id(result), (None, None))
            if arg is None or result._history() is before:
                return tapped
            return arg.copy_(tapped)

        output = forward(*inputs, **kwargs)
        results = _as_tuple(output)
        return _packed_like(output, tuple(map(handed_back, results, _tapped(results, on_outputs))))

    return run


def _as_tuple(output: Any) -> Values:
    return output if isinstance(output, tuple) else (output,)


def _packed_like(output: Any, results: Values) -> Any:
    if not isinstance(output, tuple):
        return results[0]
    return getattr(output, "_make", tuple)(results)  # a namedtuple stays one
