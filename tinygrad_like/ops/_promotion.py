"""The dtype in which an operation computes, by PyTorch's rules.

Operands have three ranks: tensors with dimensions, tensors without, and Python numbers. A lower
rank counts only if it is of a higher category (bool < integer < float). So float32 times 0.1, or
times a float64 scalar tensor, is float32, and int64 times 0.1 is the default float.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.dtypes import FLOATS, HALVES, Array, DType, dtype_of, get_default_dtype, working_type
from ..core.modes import quiet, state
from ..core.primitive import Primitive
from ..core.primitives.elementwise import cast
from ..core.tensor import Tensor, apply, wrap
from ._calls import category, common_shape

NumpyType = np.dtype[Any]
OPERANDS = (Tensor, float, int, np.ndarray, np.generic)
BOOL, INT64 = np.dtype(np.bool_), np.dtype(np.int64)


def operand(name: str, x: Any) -> Any:
    """A tensor, or a plain Python number."""
    if isinstance(x, Tensor) or type(x) in (float, int, bool):
        return x
    if isinstance(x, np.ndarray):
        return wrap(np.array(x, dtype_of(x.dtype).numpy))
    if isinstance(x, np.generic) and (x.dtype.kind in "biuf" or x.dtype.name == "bfloat16"):
        return x.item()
    if isinstance(x, (int, float)):
        return float(x) if isinstance(x, float) else int(x)
    raise TypeError(f"{name}: got {type(x).__name__}, needs a tensor or a number")


def number_type(x: Any) -> NumpyType:
    """The dtype that a Python number gets."""
    return BOOL if type(x) is bool else INT64 if type(x) is int else get_default_dtype().numpy


def widest(a: NumpyType, b: NumpyType) -> NumpyType:
    """The smallest dtype of the higher category that holds both: int16 for uint8 and int8."""
    first, second = (category(a), a.itemsize), (category(b), b.itemsize)
    if first == second and a != b:
        return np.dtype(np.float32 if a.kind in FLOATS else f"i{min(2 * a.itemsize, 8)}")
    return a if first >= second else b


def common_type(*operands: Any) -> NumpyType:
    """The `widest` of the dtypes that have the highest category, and then rank."""
    best, common = (-1, -1), BOOL
    for x in operands:
        if isinstance(x, Tensor):
            dtype, rank = x._dtype, 2 if x._shape else 1
        else:
            dtype, rank = number_type(x), 0
        if (standing := (category(dtype), rank)) > best:
            best, common = standing, dtype
        elif standing == best and dtype is not common:
            common = widest(common, dtype)
    return common


def converted(x: Tensor, dtype: NumpyType) -> Tensor:
    """x itself if it has this dtype, and otherwise a copy that has."""
    return x if x._dtype == dtype else apply(cast, x, dtype=dtype)


def numpy_type(name: str, dtype: Any) -> np.dtype[Any]:
    """The NumPy dtype for a `dtype=` argument, which may also be Python's float, int or bool."""
    if isinstance(dtype, DType):
        return dtype.numpy
    if not isinstance(dtype, type) or dtype not in (float, int, bool):
        raise TypeError(f"{name}: got dtype {dtype!r}, needs one such as tl.float32")
    return np.dtype({float: np.float64, int: np.int64, bool: np.bool_}[dtype])


def requested(name: str, x: Tensor, dtype: Any) -> Tensor:
    """x in the dtype of a `dtype=` argument, if one was given."""
    return x if dtype is None else converted(x, numpy_type(name, dtype))


def floating(x: Tensor) -> Tensor:
    """x, with integers and bools turned into the default float."""
    return x if x._dtype.kind in FLOATS else converted(x, get_default_dtype().numpy)


def constant(x: Any, dtype: NumpyType) -> Array:
    """A Python number as an array without dimensions. Integers wrap round, as in PyTorch."""
    return quiet().run(np.array(x).astype, dtype)


def _are_alike(operands: tuple[Any, ...], floats: bool) -> bool:
    """Whether these are tensors of one dtype, and perhaps Python numbers that fit it."""
    dtype, kinds = None, FLOATS if floats else FLOATS + "iub"
    for x in operands:
        if isinstance(x, Tensor):
            if dtype is not None and dtype is not x._dtype:
                return False
            dtype = x._dtype
        elif type(x) is int and 0 <= x < 128:
            kinds = kinds.removesuffix("b")
        elif type(x) is float or type(x) is int:
            kinds = FLOATS
        else:
            return False
    return dtype is not None and dtype.kind in kinds


def promote(name: str, *given: Any, floats: bool = False) -> list[Any]:
    """The operands in their common dtype. At least one is a tensor; numbers may stay numbers."""
    if _are_alike(given, floats):
        return list(given)
    operands = [operand(name, x) for x in given]
    dtype = common_type(*operands)
    if floats and dtype.kind not in FLOATS:
        dtype = get_default_dtype().numpy
    if not any(isinstance(x, Tensor) for x in operands):
        operands[0] = wrap(constant(operands[0], dtype))
    if dtype in HALVES and name in ("mul", "div") and _is_scaled(operands[0], operands[1], dtype):
        return [operands[0], converted(operands[1], working_type(dtype))]
    return [converted(x, dtype) if isinstance(x, Tensor) else _fitted(x, dtype) for x in operands]


def _is_scaled(x: Any, factor: Any, half: NumpyType) -> bool:
    """A factor without dimensions keeps its range, as a number does: 65536 scales a float16."""
    is_half = isinstance(x, Tensor) and x._dtype == half
    return is_half and isinstance(factor, Tensor) and not factor._shape


def _fitted(number: Any, dtype: NumpyType) -> Any:
    return float(number) if dtype.kind in FLOATS else constant(number, dtype).item()


def broadcasting(op: Primitive, name: str, *operands: Any) -> Tensor:
    """`apply`, with an error that gives the shapes if they do not broadcast."""
    try:
        return apply(op, *operands)
    except ValueError:
        common_shape(name, *[x._shape for x in operands if isinstance(x, Tensor)])
        raise


def binary(op: Primitive, a: Any, b: Any, floats: bool = False) -> Tensor:
    """`op(a, b)` in the common dtype, which with `floats` is a floating-point one."""
    if (deferrer := state.deferrer) is not None:
        deferred: Tensor = deferrer.call(binary, (op, a, b, floats))
        if deferred is not NotImplemented:
            return deferred
        return broadcasting(op, op.name, *promote(op.name, a, b, floats=floats))
    x, y = (a, b) if isinstance(a, Tensor) else (b, a)
    if (  # as in most calls
        isinstance(x, Tensor)
        and (dtype := x._dtype).kind in FLOATS
        and (type(y) is float or type(y) is int or (isinstance(y, Tensor) and y._dtype is dtype))
    ):
        try:
            return apply(op, a, b)
        except ValueError:
            pass  # the general way gives a better message
    return broadcasting(op, op.name, *promote(op.name, a, b, floats=floats))
