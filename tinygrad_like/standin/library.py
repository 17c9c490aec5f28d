"""`torch.library.custom_op`: an operation that is written in Python, with its own gradient."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..autograd import Function
from ..autograd.trees import tensors_in
from .left_out.features import unchanged

_DEFINED: dict[str, CustomOp] = {}
Rule = Callable[..., Any]


class CustomOp:
    """It can be called, also as `torch.ops.space.name`."""

    backward: Rule | None = None
    setup_context: Rule | None = None
    register_fake = staticmethod(unchanged)  # a rule for shapes, which nothing here needs

    def __init__(self, name: str, function: Rule) -> None:
        self.name, self.function, self.default = name, function, self
        self.signature = inspect.signature(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        lists = [arg for arg in bound.args if isinstance(arg, list | tuple)]
        if any(x.requires_grad for x in tensors_in(lists)):
            raise NotImplementedError(f"{self.name}: a list of tensors cannot have gradients here")
        return self._as_function(bound.kwargs).apply(*bound.args)

    def _as_function(self, options: dict[str, Any]) -> type[Function]:
        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self.function(*inputs, **options)
            if self.setup_context is not None:
                more = {"keyword_only_inputs": options} if options else {}
                self.setup_context(ctx=ctx, inputs=inputs, output=output, **more)
            return output

        def backward(ctx: Any, *gradients: Any) -> Any:
            if self.backward is None:
                raise RuntimeError(f"{self.name} has no gradient; use register_autograd")
            return self.backward(ctx, *gradients)

        rules = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        return type(self.name, (Function,), rules)

    def register_autograd(self, backward: Rule, /, *, setup_context: Rule | None = None) -> None:
        self.backward, self.setup_context = backward, setup_context


def custom_op(name: str, fn: Rule | None = None, /, *, mutates_args: Any, **hints: Any) -> Any:
    if fn is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args, **hints)
    op = _DEFINED[name] = CustomOp(name, fn)
    space, _, short = name.partition("::")
    spaces = vars(importlib.import_module("torch.ops"))
    setattr(spaces.setdefault(space, SimpleNamespace()), short, op)
    return op


def register_autograd(op: str | CustomOp, backward: Rule, /, **options: Any) -> None:
    (_DEFINED[op] if isinstance(op, str) else op).register_autograd(backward, **options)
