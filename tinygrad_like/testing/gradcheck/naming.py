"""What the user calls the inputs of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ...autograd.function import Function
from ...autograd.trees import named_leaves
from ...core.tensor import Tensor
from .report import NothingToCompare
from .subject import Named


def positional_parameters(func: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those of a function, or of the `forward` of a Module or of a Function's `apply`."""
    owner, skipped = getattr(func, "__self__", None), 0
    if isinstance(owner, type) and issubclass(owner, Function):
        func, skipped = owner.forward, int(not hasattr(owner, "setup_context"))
    try:
        parameters = list(inspect.signature(getattr(func, "forward", func)).parameters.values())
    except ValueError:  # some built-in functions have no signature
        return []
    return [each for each in parameters[skipped:] if each.kind <= each.POSITIONAL_OR_KEYWORD]


def parameter_names(func: Callable[..., Any], count: int) -> list[str]:
    """A name for each of so many arguments."""
    names = [each.name for each in positional_parameters(func)]
    return [*names, *[f"inputs[{i}]" for i in range(len(names), count)]][:count]


def named_inputs(func: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Named, dict[str, str]]:
    """The tensors to check, each once, and for each name a role such as "argument 1"."""
    names = parameter_names(func, len(args))
    found = [
        (name, x, f"argument {position}")
        for position, arg in enumerate(args)
        for name, x in named_leaves(arg, names[position])
    ]
    for name, parameter in getattr(func, "named_parameters", tuple)():
        found.append((f"self.{name}" if name in names else name, parameter, "parameter"))
    tensors: Named = {}
    seen, roles = set(), {}
    for name, x, role in found:
        if not isinstance(x, Tensor) and getattr(x, "requires_grad", None) is True:
            kind = f"{type(x).__module__}.{type(x).__name__}"
            raise TypeError(f"gradcheck: {name} is a {kind}, needs a tensor of tinygrad_like")
        if isinstance(x, Tensor) and x.requires_grad and x.numel() and id(x) not in seen:
            seen.add(id(x))
            tensors[name], roles[name] = x, role
    if not tensors:
        raise NothingToCompare(
            "no input with any elements requires a gradient (requires_grad=True)"
        )
    return tensors, roles
