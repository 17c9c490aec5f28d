"""Element types, under PyTorch's names."""

from __future__ import annotations

import functools
import importlib
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .modes import all_settled

Array = NDArray[Any]
Shape = tuple[int, ...]

FLOATS = "fV"  # NumPy's kinds of them: bfloat16 is none of its own types, and so a "V"
HALVES: set[np.dtype[Any]] = set()  # float16 and bfloat16, each from its first use on


class DType:
    """The type of a tensor's elements. There is one object for each, such as `tl.float32`."""

    is_complex = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.is_floating_point = self.numpy.kind == "f"
        self.is_signed = self.numpy.kind in "if"
        self.itemsize = self.numpy.itemsize

    def __repr__(self) -> str:
        return f"tinygrad_like.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_of, (self.numpy,)


class HalfType(DType):
    """A float of 16 bits. All that it takes is loaded on first use: see `halves.py`."""

    def __init__(self, name: str) -> None:
        self.name, self.itemsize = name, 2
        self.is_floating_point = self.is_signed = True

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:  # type: ignore[override]
        if self.name == "bfloat16":
            importlib.import_module("ml_dtypes")  # which tells NumPy the name
        importlib.import_module(".halves", __package__)
        HALVES.add(dtype := np.dtype(self.name))
        _BY_NUMPY[dtype] = self
        return dtype


bool_ = DType("bool")
uint8 = DType("uint8")
int8 = DType("int8")
int16 = DType("int16")
int32 = DType("int32")
int64 = DType("int64")
float16 = HalfType("float16")
bfloat16 = HalfType("bfloat16")
float32 = DType("float32")
float64 = DType("float64")

ALL = bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64
_BY_NUMPY = {each.numpy: each for each in ALL if type(each) is DType}


class _Default(threading.local):
    dtype = float32  # for all threads, but for one that traces earlier work again


default = _Default()


def dtype_of(numpy_dtype: np.dtype[Any]) -> DType:
    """Our name for a NumPy dtype."""
    try:
        return _BY_NUMPY[numpy_dtype]
    except KeyError:
        for half in (float16, bfloat16):
            if numpy_dtype.name == half.name and numpy_dtype == half.numpy:
                return half
        names = ", ".join(each.name for each in ALL)
        raise TypeError(f"a tensor cannot hold {numpy_dtype}: convert to one of {names}") from None


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which to compute with this one: float32 for a half, and otherwise itself."""
    return float32.numpy if dtype in HALVES else dtype


def get_default_dtype() -> DType:
    """The dtype that Python floats and new layers get."""
    return default.dtype


def set_default_dtype(dtype: DType) -> None:
    """Make a floating-point dtype the one that Python floats and new layers get."""
    if dtype not in (float16, bfloat16, float32, float64):
        raise TypeError(
            f"set_default_dtype: got {dtype}, needs float16, bfloat16, float32 or float64"
        )
    with all_settled("set_default_dtype()"):
        _Default.dtype = dtype
