"""How tensors print: as in PyTorch, with the name of the operation that made them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dtypes import FLOATS, Array, bool_, get_default_dtype, int64, working_type
from ..core.meta import is_meta
from ..core.tensor import Tensor

_options: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    *,
    sci_mode: bool | None = None,
) -> None:
    """Set the decimals; the size above which only `edgeitems` show at each end; and the width."""
    given = zip(_options, (precision, threshold, edgeitems, linewidth), strict=False)
    _options.update({name: value for name, value in given if value is not None}, sci_mode=sci_mode)


def _visible(array: Array) -> Array:
    """The elements that will be shown, which alone decide the format."""
    edge = _options["edgeitems"]
    if array.size > _options["threshold"]:
        for axis, size in enumerate(array.shape):
            if size > 2 * edge:
                key: Any = (*[slice(None)] * axis, [*range(edge), *range(-edge, 0)])
                array = array[key]
    return array


def _style(array: Array) -> Callable[[Any], str]:
    """One format for all the numbers."""
    if array.dtype.kind not in FLOATS:
        return str
    sizes = np.abs(array[np.isfinite(array) & (array != 0)]).astype(float)
    whole = bool((sizes == np.floor(sizes)).all())
    scientific = _options.get("sci_mode")
    if scientific is None and sizes.size:
        scientific = sizes.max() > min(1000 * float(sizes.min()), 1e8) or sizes.min() < 1e-4
    if whole and not scientific:
        return lambda x: f"{x:#.0f}"
    return lambda x: f"{x:.{_options['precision']}{'e' if scientific else 'f'}}"


def _numbers(array: Array) -> str:
    visible = _visible(array)
    style = _style(visible)
    measured = (
        visible[np.isfinite(visible) & (visible != 0)] if array.dtype.kind in FLOATS else visible
    )
    width = max((len(style(x)) for x in measured.flat), default=0)
    return np.array2string(
        array,
        max_line_width=_options["linewidth"],
        separator=", ",
        prefix="tensor(",
        formatter={"all": lambda x: style(x).rjust(width)},
        threshold=_options["threshold"],
        edgeitems=_options["edgeitems"],
    )


def describe(x: Tensor) -> str:
    """The values, then whatever else cannot be told from them."""
    array, node = x._escape("printing a tensor"), x._history()
    if is_meta(x):
        parts = ["...", "device='meta'"]
    else:
        parts = [_numbers(array.astype(working_type(array.dtype), copy=False))]
    if is_meta(x) or (array.size == 0 and array.ndim != 1):
        parts.append(f"size={array.shape}")
    if x.dtype is not get_default_dtype() and (
        x.dtype not in (int64, bool_) or array.size == 0 or is_meta(x)
    ):
        parts.append(f"dtype={x.dtype}")
    if node is not None:
        parts.append("requires_grad=True" if node.op is None else f"grad_fn={node}")
    return f"tensor({', '.join(parts)})"
