"""`torch._foreach_add_` and its kin, by which optimizers work on a list of tensors at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..core.tensor import Tensor


def _with_value(name: str) -> Callable[..., Any]:
    return lambda x, a, b, value=1: getattr(x, name)(a, b, value=value)


# Those whose arguments are not the method's.
_METHODS: dict[str, Callable[..., Any]] = {
    **{name: _with_value(name) for name in ("addcmul", "addcmul_", "addcdiv", "addcdiv_")},
    "maximum": Tensor.clamp_min,
    "maximum_": Tensor.clamp_min_,
    "minimum": Tensor.clamp_max,
    "minimum_": Tensor.clamp_max_,
    "norm": lambda x, ord=2, dtype=None: x.norm(ord, dtype=dtype),
    "pow": pow,
}


def __getattr__(name: str) -> Callable[..., Any]:
    """An argument that is a list has an item for each tensor. Any other holds for all."""
    short = name.removeprefix("_foreach_")
    if short == name:
        raise AttributeError(name)
    method = _METHODS.get(short) or getattr(Tensor, short)

    def for_each(*args: Any, **kwargs: Any) -> Sequence[Tensor]:
        given = [*args, *kwargs.values()]
        lengths = {len(x) for x in given if isinstance(x, list | tuple)}
        if len(lengths) != 1:
            raise RuntimeError(f"{name}: got lists of {sorted(lengths)} items, needs one length")
        if short.startswith("addc") and isinstance(scale := given[-1], Tensor) and scale.ndim:
            given[-1] = scale.tolist()
        columns = [x if isinstance(x, list | tuple) else [x] * max(lengths) for x in given]
        return tuple(
            method(*row[: len(args)], **dict(zip(kwargs, row[len(args) :], strict=True)))
            for row in zip(*columns, strict=True)
        )

    return for_each
