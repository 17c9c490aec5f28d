"""A call of one of PyTorch's functions, in the words that this library has for it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import torch

from ...autograd.trees import leaves

_RENAMED = {"getitem": "index", "truediv": "div", "floordiv": "floor_divide", "T": "t"}
_RENAMED |= {"mT": "transpose", "data": "detach", "rdiv": "rtruediv"}
_ARITHMETIC = {"add", "sub", "mul", "div", "pow", "floor_divide", "mod", "matmul", "and", "or"}
_TAKE_NUMBERS = _ARITHMETIC | {"lt", "le", "gt", "ge", "eq", "ne", "masked_fill", "where"}
# Functions that are written in C do not tell what their arguments are called.
_ARGUMENTS = {
    "conv": "input weight bias stride padding dilation groups",
    "conv_transpose": "input weight bias stride padding output_padding groups dilation",
    "avg_pool": "input kernel_size stride padding ceil_mode count_include_pad",
    "max_pool": "input kernel_size stride padding dilation ceil_mode",
    "transpose": "input dim0 dim1",
    "scaled_dot_product_attention": "query key value attn_mask dropout_p is_causal",
    **dict.fromkeys(("cat", "stack", "sum", "mean", "softmax", "unsqueeze"), "input dim"),
}
_PLAIN = bool, int, float, str, slice, type(...), torch.dtype
_NO_NEWS = "_stacklevel", "inplace"


def name_of(func: Any) -> tuple[str, bool]:
    """Its name, and whether its operands are the other way round, as those of `__rsub__` are."""
    name: str = getattr(func, "__name__", type(func).__name__)
    name = func.__self__.__name__ if name == "__get__" else name  # a property
    is_operator = name.startswith("__")
    name = name.strip("_") if is_operator else name.lstrip("_")
    name = _RENAMED.get(name, name)
    rest = _RENAMED.get(name[1:], name[1:])
    if is_operator and rest in _ARITHMETIC and name[0] in "ri":
        return (rest, True) if name[0] == "r" else (f"{rest}_", False)
    return name, False


def operands_of(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The tensors, and the numbers that stand where a tensor could."""
    if name.startswith("new_") or name.endswith("_like"):  # these take only a shape or a type
        return []
    numbers = (bool, int, float) if name.rstrip("_") in _TAKE_NUMBERS else ()
    given = [each for each in leaves(args) if isinstance(each, (torch.Tensor, *numbers))]
    given += [each for each in leaves(kwargs) if isinstance(each, torch.Tensor)]
    return given[:1] if name.endswith("_as") else given


def settings_of(
    func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The other arguments, by their names where those are known."""
    if name.rstrip("_") in _TAKE_NUMBERS:
        return {key: value for key, value in kwargs.items() if _is_plain(value)}
    family = name[:-2] if name.endswith(("1d", "2d", "3d")) else name
    names = _ARGUMENTS[family].split() if family in _ARGUMENTS else _parameters(func)
    given = dict(zip(names, args, strict=False)) | kwargs
    settings = {k: v for k, v in given.items() if _is_plain(v) and k not in _NO_NEWS}
    if unnamed := [each for each in args[len(names) :] if _is_plain(each)]:
        settings["arguments"] = ", ".join(map(str, unnamed))
    if family in ("conv", "conv_transpose"):
        settings = {"kernel_size": tuple(given["weight"].shape[2:]), "stride": 1} | settings
    elif family != name and "kernel_size" in settings:
        settings.setdefault("stride", settings["kernel_size"])
    return settings


def _parameters(func: Any) -> Sequence[str]:
    return _positional(func) if inspect.isfunction(func) else ()


@functools.lru_cache(1024)
def _positional(func: Any) -> tuple[str, ...]:
    code = func.__code__
    return tuple(code.co_varnames[: code.co_argcount])


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return 0 < len(value) <= 8 and all(each is None or _is_plain(each) for each in value)
    return isinstance(value, _PLAIN)
