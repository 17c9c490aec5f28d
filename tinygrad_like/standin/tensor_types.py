"""`FloatTensor` and its kin, by which older scripts name dtypes."""

from __future__ import annotations

from typing import Any

from ..core import dtypes
from ..core.tensor import Tensor
from ..ops import creation

TYPE_NAMES = {
    dtypes.float32: "FloatTensor",
    dtypes.float64: "DoubleTensor",
    dtypes.int32: "IntTensor",
    dtypes.int64: "LongTensor",
    dtypes.uint8: "ByteTensor",
    dtypes.bool_: "BoolTensor",
    dtypes.float16: "HalfTensor",
    dtypes.bfloat16: "BFloat16Tensor",
    dtypes.int8: "CharTensor",
    dtypes.int16: "ShortTensor",
}


def _dtype_of_type(kind: Any) -> Any:
    """The dtype that `LongTensor` or "torch.LongTensor" stands for. Anything else is kept."""
    named = {f"torch.{name}": dtype for dtype, name in TYPE_NAMES.items()}
    return named.get(kind, getattr(kind, "dtype", kind))


def convert_type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Convert to a dtype, or a type such as `LongTensor`. With no argument, name the type."""
    if dtype is None:
        return f"torch.{TYPE_NAMES[input.dtype]}"
    return input.to(dtype=_dtype_of_type(dtype))


def set_default_tensor_type(t: TensorType | str) -> None:
    """`set_default_dtype` as older scripts spell it, with a type such as `DoubleTensor`."""
    dtypes.set_default_dtype(_dtype_of_type(t))


class TensorType(type):
    """The class of `FloatTensor` and its kin, each of which stands for the tensors of one dtype."""

    dtype: dtypes.DType

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        return creation.from_legacy_arguments(cls.dtype, *args, device=device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


(
    FloatTensor, DoubleTensor, IntTensor, LongTensor, ByteTensor, BoolTensor,
    HalfTensor, BFloat16Tensor, CharTensor, ShortTensor,
) = (
    TensorType(name, (), {"dtype": dtype, "__doc__": f"`Tensor(...)` in {dtype.name}."})
    for dtype, name in TYPE_NAMES.items()
)  # fmt: skip
