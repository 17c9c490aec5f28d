"""The small private functions of PyTorch that libraries have come to rely on."""

from __future__ import annotations

import copy
import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from multiprocessing import cpu_count, freeze_support, get_start_method, set_start_method  # noqa: F401
from typing import Any, NoReturn

from .. import nn
from ..core.dtypes import DType, bfloat16, float16
from ..core.grad_mode import GradMode
from ..core.tensor import Tensor
from ..ops._calls import require
from ..ops.creation import tensor, zeros

Message = Callable[[], str] | None
layout = str  # the class of `strided`
sym_float, sym_int, sym_max, sym_min = float, int, max, min  # no size is ever symbolic
required = object()  # the default of an optimizer's setting that has none


class OutOfMemoryError(RuntimeError):
    """Of a GPU. Here, running out of memory raises `MemoryError`."""


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _assert_async(condition: Tensor, message: str = "a condition does not hold") -> None:
    require(condition.bool(), message.replace("{", "{{").replace("}", "}}"))


def _check_with(error: type[Exception], condition: Any, message: Message = None) -> None:
    if not condition:
        raise error(message() if message else "a condition does not hold")


def _check_tensor_all_with(error: type[Exception], holds: Tensor, message: Message = None) -> None:
    _check_with(error, holds.all(), message)


_check = functools.partial(_check_with, RuntimeError)
_check_tensor_all = functools.partial(_check_tensor_all_with, RuntimeError)


def _sample_dirichlet(input: Tensor) -> Tensor:
    from ..distributions import Dirichlet

    return Dirichlet(input).sample()


def _shape_as_tensor(input: Tensor) -> Tensor:
    return tensor(input.shape).long()


def scalar_tensor(s: float, dtype: Any = None, **options: Any) -> Tensor:
    return zeros((), dtype=dtype, **options).fill_(s)


def expand_copy(input: Tensor, size: Iterable[int]) -> Tensor:
    return input.expand(*size).clone()


def _softmax_backward_data(grad: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
    return (output * (grad - (grad * output).sum(dim, keepdim=True))).to(input_dtype)


def get_autocast_dtype(device_type: str) -> DType:
    return bfloat16 if device_type == "cpu" else float16


def get_device_module(device: Any = "cpu") -> Any:
    return getattr(sys.modules["torch"], str(device or "cpu").partition(":")[0])


def get_cpu_capability() -> str:
    """torchvision chooses by this how to round a resized image."""
    has = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return "AVX512" if has["AVX512_SKX"] else "AVX2" if has["AVX2"] else "DEFAULT"


def load_library(path: str) -> NoReturn:
    raise OSError(f"{path} is compiled for PyTorch, and cannot be loaded into tinygrad_like")


def _ntuple(n: int, name: str = "") -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, range(1, 5))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)


def _get_activation_fn(activation: str) -> Any:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation: got {activation!r}, needs 'relu' or 'gelu'")
    return getattr(nn.functional, activation)


@GradMode(False)
def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """One convolution that gives `bn(conv(x))`, for both in `eval()`."""
    _assert(not (conv.training or bn.training), "fuse_conv_bn_eval: needs both in eval()")
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    shift = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale
    shape = [-1 if axis == transpose else 1 for axis in range(conv.weight.ndim)]
    fused, is_learned = copy.deepcopy(conv), conv.weight.requires_grad
    weight, bias = conv.weight * scale.view(shape), shift if bn.bias is None else shift + bn.bias
    fused.weight = nn.Parameter(weight.type_as(conv.weight), is_learned)
    fused.bias = nn.Parameter(bias.type_as(conv.weight), is_learned)
    return fused


def _use_grad_for_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def in_its_mode(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        with GradMode(optimizer.defaults["differentiable"]):
            return step(optimizer, *args, **kwargs)

    return in_its_mode
