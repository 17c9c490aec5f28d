"""What the user calls the inputs of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ...autograd.trees import named_leaves

Leaves = Callable[[Any, str], Iterable[tuple[str, Any]]]


class Input(NamedTuple):
    name: str  # such as "params['w']"
    value: Any
    role: str  # such as "argument 1"


def positional_parameters(func: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those of a function, or of the `forward` of a Module or of a Function's `apply`."""
    owner, skipped = getattr(func, "__self__", None), 0
    if isinstance(owner, type) and hasattr(owner, "forward") and func.__name__ == "apply":
        # PyTorch's base classes have a `setup_context` that only raises.
        setup = getattr(owner, "setup_context", None)
        func = owner.forward
        skipped = int(setup is None or setup.__module__ == "torch.autograd.function")
    try:
        parameters = list(inspect.signature(getattr(func, "forward", func)).parameters.values())
    except (ValueError, TypeError):  # some built-in functions have no signature
        return []
    return [each for each in parameters[skipped:] if each.kind <= each.POSITIONAL_OR_KEYWORD]


def parameter_names(func: Callable[..., Any], count: int) -> list[str]:
    """A name for each of so many arguments."""
    names = [each.name for each in positional_parameters(func)]
    return [*names, *[f"inputs[{i}]" for i in range(len(names), count)]][:count]


def function_name(func: Any) -> str:
    """For a report. A `functools.partial` goes by what it wraps."""
    name = getattr(getattr(func, "func", func), "__name__", type(func).__name__)
    if name == "apply" and isinstance(getattr(func, "__self__", None), type):
        name = func.__self__.__name__
    return "the function" if name == "<lambda>" else str(name)


def named_inputs(
    func: Callable[..., Any],
    args: Sequence[Any],
    parameters: Iterable[tuple[str, Any]] = (),
    leaves: Leaves = named_leaves,
) -> list[Input]:
    """All that the arguments hold, and then the function's own parameters."""
    names = parameter_names(func, len(args))
    found = [
        Input(name, x, f"argument {position}")
        for position, arg in enumerate(args)
        for name, x in leaves(arg, names[position])
    ]
    own = [
        Input(f"self.{name}" if name in names else name, x, "parameter") for name, x in parameters
    ]
    return found + own


def requiring_grad(func: Callable[..., Any], args: Sequence[Any], kind: Any) -> list[Input]:
    """The tensors to check, each once, in a library whose tensors have `requires_grad`."""
    chosen: dict[int, Input] = {}
    for each in named_inputs(func, args, getattr(func, "named_parameters", tuple)()):
        if getattr(each.value, "requires_grad", None) is not True:
            continue
        if not isinstance(each.value, kind):
            got = f"{type(each.value).__module__}.{type(each.value).__name__}"
            library = kind.__module__.partition(".")[0]
            raise TypeError(f"gradcheck: {each.name} is a {got}, needs a tensor of {library}")
        if each.value.numel():
            chosen.setdefault(id(each.value), each)
    return list(chosen.values())
