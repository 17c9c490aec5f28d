"""`assert_close`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.dtypes import Array
from ..core.tensor import Tensor

_TOLERANCES = {
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}
_NUMBERS = (bool, int, float, np.generic)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless |actual - expected| ≤ atol + rtol·|expected| everywhere.

    Both are tensors, NumPy arrays, numbers or None, or like sequences or mappings of them. By
    default (rtol, atol) is (1.3e-6, 1e-5) for float32, (1e-7, 1e-7) for float64, and (0, 0) for
    integers. `msg` replaces the message, or is a function of it. There is one device and one
    layout, so those checks always hold.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    for path, a, b in _pairs(actual, expected, ""):
        if a is None and b is None:
            continue
        x, y = _arrays(a, b, allow_subclasses)
        problem = _unlike(x, y, check_dtype, check_stride)
        if problem := problem or _far(x, y, rtol, atol, equal_nan):
            problem += f"\n\nThe failure occurred for item {path}" if path else ""
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)


def _pairs(a: Any, b: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        if a.keys() != b.keys():
            raise AssertionError(f"The keys of the mappings{path} differ: {[*a]} != {[*b]}")
        for key in a:
            yield from _pairs(a[key], b[key], f"{path}[{key!r}]")
    elif all(isinstance(each, Sequence) and not isinstance(each, str) for each in (a, b)):
        if len(a) != len(b):
            raise AssertionError(f"The lengths of the sequences{path} differ: {len(a)} != {len(b)}")
        for index, pair in enumerate(zip(a, b, strict=True)):
            yield from _pairs(*pair, f"{path}[{index}]")
    else:
        yield path, a, b


def _arrays(a: Any, b: Any, allow_subclasses: bool) -> list[Array]:
    for kind in (Tensor, np.ndarray, _NUMBERS):
        if isinstance(a, kind) and isinstance(b, kind) and (allow_subclasses or type(a) is type(b)):
            return [
                x._escape("assert_close()") if isinstance(x, Tensor) else np.asarray(x)
                for x in (a, b)
            ]
    if a is None or b is None:
        raise AssertionError(f"None mismatch: {a} is not {b}")
    raise TypeError(f"assert_close: cannot compare {type(a).__name__} with {type(b).__name__}")


def _unlike(x: Array, y: Array, check_dtype: bool, check_stride: bool) -> str:
    attributes: dict[str, Any] = {"shape": (x.shape, y.shape)}
    if check_dtype:
        attributes["dtype"] = x.dtype, y.dtype
    if check_stride:
        attributes["stride()"] = tuple(
            tuple(step // each.itemsize for step in each.strides) for each in (x, y)
        )
    for name, (first, second) in attributes.items():
        if first != second:
            return f"The values for attribute '{name}' do not match: {first} != {second}."
    return ""


def _far(x: Array, y: Array, rtol: float | None, atol: float | None, equal_nan: bool) -> str:
    if rtol is None or atol is None:
        rtol, atol = max(_TOLERANCES.get(each.dtype.name, (0, 0)) for each in (x, y))
    with np.errstate(all="ignore"):
        gap = abs(x.astype(np.float64) - y)
        relative = gap / abs(y.astype(np.float64))
        # Large integers that differ may be the same float.
        wrong = (x != y) & ~(np.isfinite(gap) & (gap > 0) & (gap <= atol + rtol * abs(y * 1.0)))
        if equal_nan:
            wrong &= ~(np.isnan(x) & np.isnan(y))
    if not wrong.any():
        return ""
    count, subject = int(wrong.sum()), "Tensor-likes" if x.ndim else "Scalars"
    lines = [
        f"{subject} are not {'close' if rtol or atol else 'equal'}!\n",
        f"Mismatched elements: {count} / {x.size} ({count / x.size:.1%})",
    ]
    for kind, sizes, allowed in (("absolute", gap, atol), ("relative", relative, rtol)):
        index = tuple(map(int, np.unravel_index(np.where(wrong, sizes, -1).argmax(), x.shape)))
        lines.append(
            f"Greatest {kind} difference: {sizes[index]} at index {index}, where {x[index]} "
            f"should be {y[index]} (up to {allowed} allowed)"
        )
    return "\n".join(lines)
