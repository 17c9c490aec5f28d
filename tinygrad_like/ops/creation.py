"""New tensors, from data or from a shape.

Each function also takes the options `dtype=`, `requires_grad=` and `device=` ("cpu" or "meta").
"""

from __future__ import annotations

import functools
import itertools
import math
import mmap
from array import array as python_array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..core.devices import CPU, META, means_meta
from ..core.dtypes import FLOATS, Array, DType, Shape, dtype_of, get_default_dtype, int64
from ..core.meta import is_meta, meta_array
from ..core.modes import quiet, state
from ..core.primitive import DETOURS
from ..core.size import Size
from ..core.storage import LARGE, keep_freed_memory
from ..core.tensor import Tensor, wrap
from ..standin.subclasses import overridable
from ._calls import sizes_of
from ._promotion import (
    NumpyType,
    constant,
    number_type,
    numpy_type,
    operand,
    widest,
)
from .arithmetic import storable

__all__ = [
    "arange", "as_tensor", "asarray", "empty", "empty_like", "eye", "from_numpy", "frombuffer",
    "full", "full_like", "linspace", "logspace", "ones", "ones_like", "tensor", "tril_indices",
    "triu_indices", "zeros", "zeros_like",
]  # fmt: skip

strided = "strided"  # the one layout
_NUMBERS = {bool, int, float, *[np.dtype(code).type for code in "?bhilqBHILQefd"]}
_USUAL = {np.dtype(each) for each in (np.float32, np.float64, np.int64, np.bool_)}
_NUMPYS = {np.ndarray, *[each.type for each in _USUAL]}


def made(
    name: str,
    make: Callable[[NumpyType], Array],
    default: DType | None = None,
    shape: Shape | None = None,
    /,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
    layout: str = strided,
    pin_memory: bool = False,
    memory_format: object = None,
    **unknown: Any,
) -> Tensor:
    """The tensor of `make(dtype)`, with the options that every factory takes.

    If its `shape` is given, nothing is made for the meta device.
    """
    if unknown:  # Python's own message would name this function, and not the one that was called
        raise TypeError(f"{name}: got {', '.join(unknown)}=, which it does not take")
    if layout != strided:
        raise NotImplementedError(f"{name}: got layout {layout}, and only dense tensors exist")
    kind = numpy_type(name, dtype or default or get_default_dtype())
    if means_meta(name, device):
        array = meta_array(make(kind).shape if shape is None else shape, kind)
    elif (array := make(kind)).nbytes >= LARGE:
        keep_freed_memory()
    result = wrap(array)
    if requires_grad:
        result.requires_grad = True
    return result


def _is_real(dtype: NumpyType) -> bool:
    return dtype.kind in "biuf" or dtype.name == "bfloat16"


def _gathered(data: Any, dtypes: set[NumpyType]) -> Any:
    """Nested data, with arrays in place of tensors. The dtypes of its leaves go in `dtypes`."""
    if isinstance(data, Tensor):
        data = data._escape("a tensor made from others")
    if isinstance(data, (np.ndarray, np.generic)) and _is_real(data.dtype):
        dtypes.add(data.dtype if data.dtype.isnative else data.dtype.newbyteorder("="))
    elif isinstance(data, (bool, int, float)):
        dtypes.add(number_type(operand("tensor", data)))
    elif isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        if (examples := _examples(data)) is None:
            return [_gathered(each, dtypes) for each in map(_as_number, data)]
        for each in examples:
            _gathered(each, dtypes)
    elif hasattr(data, "__array__") and not isinstance(data, (np.ndarray, np.generic)):
        return _gathered(np.asarray(data), dtypes)
    else:
        kind = getattr(data, "dtype", type(data).__name__)
        raise TypeError(f"tensor: got {kind}, needs real numbers, arrays, or lists of them")
    return data


def _examples(data: Sequence[Any]) -> Iterable[Any] | None:
    """One item of each dtype, if this is a list or a table that NumPy can read as it is."""
    if len(data) and type(data[0]) in (list, tuple) and set(map(type, data)) <= {list, tuple}:
        data = list(itertools.chain.from_iterable(data))
    examples = dict(zip(map(type, data), data, strict=True))
    if examples.keys() == {np.ndarray}:
        return {each.dtype: each for each in data}.values()
    return examples.values() if examples.keys() <= _NUMBERS else None


def _as_number(item: Any) -> Any:
    """In a list, a tensor of one element counts as a number, as it does in PyTorch."""
    if isinstance(item, Tensor) and math.prod(item._shape) == 1:
        return item._escape("a tensor made from others").reshape(())
    return item


def _array(data: Any, dtype: NumpyType) -> Array:
    try:
        array: Array = quiet().run(np.array, data, dtype, order="C")
        return array
    except OverflowError as error:
        raise RuntimeError(f"tensor: {error}") from None
    except ValueError as error:
        raise ValueError(f"tensor: the data does not make a grid of {dtype}: {error}") from None


def _type_of_small(data: Any) -> NumpyType | None:
    """For a sample or a label, of which a data set makes thousands: the dtype that it gets."""
    if type(data) is list and data:
        are_numbers = len(data) < 1024 and {*map(type, data)} in ({int}, {float})
        data = data[0] if are_numbers or len(data) == 1 else data
    if type(data) in (int, float):
        return number_type(data)
    is_small = type(data) in _NUMPYS and data.nbytes < LARGE
    return data.dtype if is_small and data.dtype in _USUAL else None


def tensor(data: Any, dtype: DType | None = None, **options: Any) -> Tensor:
    """A copy of a number, nested lists, an array or a tensor. Python floats become float32."""
    if isinstance(data, Tensor):
        source = data.detach()
        if is_meta(source):
            options["device"] = options.get("device") or META
        result = source.to(dtype or source.dtype, copy=True)
        return made("tensor", lambda _: result._read(), **options)
    if not (options or state.makes_meta) and (found := _type_of_small(data)):
        return wrap(_array(data, found if dtype is None else numpy_type("tensor", dtype)))
    dtypes: set[NumpyType] = set()
    plain = _gathered(data, dtypes)
    if dtype is None and dtypes:
        dtype = dtype_of(functools.reduce(widest, dtypes))
    return made("tensor", lambda dtype: _array(plain, dtype), dtype=dtype, **options)


def from_numpy(array: Array) -> Tensor:
    """A tensor on the array's own memory: a write to either is seen in both."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: got {type(array).__name__}, needs a NumPy array")
    dtype_of(array.dtype)
    if array.nbytes >= LARGE:
        keep_freed_memory()
    return wrap(np.asarray(array).view(), shared=True)  # as its owner may set its shape or dtype


def as_tensor(data: Any, dtype: DType | None = None, device: Any = None) -> Tensor:
    """Like `tensor`, but keeps a tensor's history and shares an array's memory where it can."""
    if means_meta("as_tensor", device):
        device = META
    if isinstance(data, Tensor):
        return data.to(dtype=dtype, device=device)
    if isinstance(data, np.ndarray) and (
        dtype is None or data.dtype == numpy_type("as_tensor", dtype)
    ):
        return from_numpy(data).to(META) if device is META else from_numpy(data)
    return tensor(data, dtype, device=device)


def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector on the memory of a `bytearray` or the like: `count` elements from byte `offset`."""
    size, kind = memoryview(buffer).nbytes, numpy_type("frombuffer", dtype)
    room, spare = divmod(size - offset, kind.itemsize)
    if not 0 <= offset < size or not (0 < count <= room or (count < 0 and not spare)):
        wanted = "whole elements" if count < 0 else f"{count} elements"
        raise ValueError(f"frombuffer: {size} bytes do not hold {wanted} of {kind} from {offset}")
    return from_numpy(np.frombuffer(buffer, kind, count, offset)).requires_grad_(requires_grad)


def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`as_tensor`, or for raw memory `frombuffer`. `copy` demands a copy, or forbids one."""
    if isinstance(obj, np.ndarray):
        obj = from_numpy(obj)
    elif isinstance(obj, (bytes, bytearray, memoryview, mmap.mmap, python_array)):
        obj = frombuffer(obj, dtype=dtype or get_default_dtype())
    result = as_tensor(obj, dtype, device)
    if copy and result is obj:
        result = result.clone()
    elif copy is False and result is not obj:
        raise ValueError(f"asarray: copy=False, but this {type(obj).__name__} has to be converted")
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.detach().requires_grad_(requires_grad)


def plain_arrays(tensors: Sequence[Any]) -> list[Array] | None:
    """The values of tensors that are mere data: no gradient is needed, and nobody is watching.

    NumPy can then put many small ones together, without an operation for each.
    """
    arrays: list[Any] = [
        x._cell.array if x._view is None else x._view.array  # `_read`, without its calls
        for x in (() if state.watchers else tensors)
        if isinstance(x, Tensor) and x._slot is None and x._node is None
        if x._origin is None or x._origin.base._node is None  # or it may yet follow that
    ]
    if len(arrays) < len(tensors) or (DETOURS and any(map(is_meta, tensors))):
        return None
    return [x._read() for x in tensors] if type(None) in map(type, arrays) else arrays


def shape_of(name: str, sizes: tuple[Any, ...], size: Sequence[int] | None) -> Shape:
    """The shape in `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if (size is None) != bool(sizes):
        raise TypeError(
            f"{name}: needs one shape, such as {name}(2, 3), or {name}(()) for a scalar"
        )
    return sizes_of(name, sizes or (size,))


def zeros(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """A tensor of zeros: `zeros(2, 3)` or `zeros((2, 3))`."""
    shape = shape_of("zeros", sizes, size)
    return made("zeros", functools.partial(np.zeros, shape), None, shape, **options)


def ones(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """A tensor of ones."""
    shape = shape_of("ones", sizes, size)
    return made("ones", functools.partial(np.ones, shape), None, shape, **options)


def empty(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """A tensor that is about to be filled. It holds zeros, so that programs repeat."""
    shape = shape_of("empty", sizes, size)
    return made("empty", functools.partial(np.zeros, shape), None, shape, **options)


def _number(name: str, x: Any) -> Any:
    return x.item() if isinstance(x, Tensor) else operand(name, x)


def full(size: Sequence[int], fill_value: float, **options: Any) -> Tensor:
    """A tensor with one value all over, by default in that value's dtype."""
    shape, value = sizes_of("full", (size,)), _number("full", fill_value)

    def make(dtype: NumpyType) -> Array:
        return np.full(shape, constant(storable("full", value, dtype), dtype))

    return made("full", make, dtype_of(number_type(value)), shape, **options)


def like(input: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with the dtype and device of `input` as defaults."""
    if not isinstance(input, Tensor):
        raise TypeError(f"got {type(input).__name__}, needs a tensor to be like")
    device = input.device if options.get("device") is None else options["device"]
    return {**options, "dtype": options.get("dtype") or input.dtype, "device": device}


@overridable
def zeros_like(input: Tensor, **options: Any) -> Tensor:
    """Zeros with the shape and dtype of `input`."""
    options = like(input, options)
    return zeros(input._shape, **options)


@overridable
def ones_like(input: Tensor, **options: Any) -> Tensor:
    """Ones with the shape and dtype of `input`."""
    return full_like(input, 1, **options)


@overridable
def empty_like(input: Tensor, **options: Any) -> Tensor:
    """`empty`, with the shape and dtype of `input`."""
    return zeros_like(input, **options)


@overridable
def full_like(input: Tensor, fill_value: float, **options: Any) -> Tensor:
    """`full`, with the shape and dtype of `input`."""
    options = like(input, options)
    return full(input._shape, fill_value, **options)


def inheriting(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A factory as a method such as `new_zeros`, whose default dtype is the tensor's."""

    def method(input: Tensor, /, *args: Any, **options: Any) -> Tensor:
        return factory(*args, **like(input, options))

    method.__name__ = method.__qualname__ = f"new_{factory.__name__}"
    method.__doc__ = f"`{factory.__name__}`, by default in this tensor's dtype."
    return method


def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Any) -> Tensor:
    """start, start + step, ..., short of `end`. `arange(n)` counts from 0."""
    bounds = (0, start, step) if end is None else (start, end, step)
    first, last, gap = [_number("arange", each) for each in bounds]
    if not math.isfinite(last - first) or gap == 0 or not (last - first) / gap >= 0:
        raise RuntimeError(f"arange: steps of {gap} do not lead from {first} to {last}")
    whole = float not in (type(first), type(last), type(gap))
    count = len(range(first, last, gap)) if whole else math.ceil((last - first) / gap)

    def make(dtype: NumpyType) -> Array:
        if dtype.kind not in FLOATS and (first % 1 or last % 1 or gap % 1):
            raise RuntimeError(
                f"arange: got {first}, {last} and {gap}; {dtype} needs whole numbers"
            )
        return np.asarray(first + gap * np.arange(count, dtype=np.int64), dtype)

    return made("arange", make, int64 if whole else None, (count,), **options)


def _evenly(name: str, start: Any, end: Any, steps: int, dtype: NumpyType) -> Array:
    if steps < 0:
        raise RuntimeError(f"{name}: got {steps} steps, needs at least 0")
    kind = float if dtype.kind in FLOATS else int
    return np.linspace(kind(start), kind(end), steps)


def linspace(start: Any, end: Any, steps: int, **options: Any) -> Tensor:
    """`steps` evenly spaced numbers, from `start` to `end` itself."""
    return made(
        "linspace",
        lambda dtype: _evenly("linspace", start, end, steps, dtype).astype(dtype),
        **options,
    )


def logspace(start: Any, end: Any, steps: int, base: float = 10.0, **options: Any) -> Tensor:
    """`base` to the powers `linspace(start, end, steps)`."""

    def make(dtype: NumpyType) -> Array:
        return (base ** _evenly("logspace", start, end, steps, dtype)).astype(dtype)

    return made("logspace", make, **options)


def eye(n: int, m: int | None = None, **options: Any) -> Tensor:
    """An (n, m) matrix with ones on its diagonal. By default it is square."""
    rows, columns = sizes_of("eye", (n, n if m is None else m))
    return made(
        "eye", lambda dtype: np.eye(rows, columns, dtype=dtype), None, (rows, columns), **options
    )


def _triangle(name: str, indices: Callable[..., Any], *args: int, **options: Any) -> Tensor:
    rows, columns, offset = args
    return made(name, functools.partial(np.array, indices(rows, offset, columns)), int64, **options)


def tril_indices(row: int, col: int, offset: int = 0, **options: Any) -> Tensor:
    """(2, count): the rows and columns of what `tril` keeps."""
    return _triangle("tril_indices", np.tril_indices, row, col, offset, **options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Any) -> Tensor:
    """(2, count): the rows and columns of what `triu` keeps."""
    return _triangle("triu_indices", np.triu_indices, row, col, offset, **options)


def from_legacy_arguments(dtype: DType, *args: Any, device: Any = None) -> Tensor:
    """What `Tensor(...)` and `LongTensor(...)` make: integers are sizes, anything else is data."""
    if len(args) == 1 and isinstance(args[0], Tensor):
        return args[0].to(dtype, device=device)
    device = CPU if device is None else device  # whatever the default is, as in PyTorch
    if len(args) == 1 and not isinstance(args[0], (int, np.integer, Size)):
        if isinstance(args[0], float):
            raise TypeError("Tensor: got a float, needs sizes or a sequence; use tl.tensor()")
        return as_tensor(args[0], dtype, device)
    return empty(*args or (0,), dtype=dtype, device=device)
