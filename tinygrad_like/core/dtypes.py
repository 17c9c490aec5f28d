"""Element types, under PyTorch's names."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .modes import settle

Array = NDArray[Any]
Shape = tuple[int, ...]


class DType:
    """The type of a tensor's elements. There is one object for each, such as `tl.float32`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.is_floating_point = self.numpy.kind == "f"
        self.itemsize = self.numpy.itemsize

    def __repr__(self) -> str:
        return f"tinygrad_like.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_of, (self.numpy,)


bool_ = DType("bool")
uint8 = DType("uint8")
int32 = DType("int32")
int64 = DType("int64")
float32 = DType("float32")
float64 = DType("float64")

_BY_NUMPY = {each.numpy: each for each in (bool_, uint8, int32, int64, float32, float64)}
_default = float32


def dtype_of(numpy_dtype: np.dtype[Any]) -> DType:
    """Our name for a NumPy dtype."""
    try:
        return _BY_NUMPY[numpy_dtype]
    except KeyError:
        names = ", ".join(each.name for each in _BY_NUMPY.values())
        raise TypeError(f"a tensor cannot hold {numpy_dtype}: convert to one of {names}") from None


def get_default_dtype() -> DType:
    """The dtype that Python floats and new layers get."""
    return _default


def set_default_dtype(dtype: DType) -> None:
    """Make `dtype`, float32 or float64, the one that Python floats and new layers get."""
    global _default
    if dtype is not float32 and dtype is not float64:
        raise TypeError(f"set_default_dtype: got {dtype}, needs float32 or float64")
    settle("set_default_dtype()")
    _default = dtype
