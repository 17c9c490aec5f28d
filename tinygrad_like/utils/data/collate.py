"""Putting examples together into batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array, dtype_of
from ...core.tensor import Tensor, wrap
from ...ops import stack
from ...ops.creation import as_tensor, plain_arrays


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays or numbers along a new first dimension, inside dicts and tuples too."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor):
        arrays = plain_arrays(batch)
        return fresh(np.array(arrays)) if arrays and _are_alike(arrays) else stack(list(batch))
    if isinstance(first, np.ndarray):
        if _are_alike(batch):
            return fresh(np.array(batch, first.dtype))
        return stack([as_tensor(each) for each in batch])
    if isinstance(first, int | float | np.generic):
        return fresh(np.array(batch))
    if isinstance(first, Mapping):
        return {key: default_collate([each[key] for each in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(
            f"default_collate: got {type(first).__name__}, needs tensors, arrays, numbers, "
            "strings, or dicts, lists and tuples of those"
        )
    lengths = sorted({len(each) for each in batch})
    if len(lengths) > 1:
        raise RuntimeError(f"default_collate: got examples of lengths {lengths}, needs one length")
    return _sequence_like(first, [default_collate(field) for field in zip(*batch, strict=True)])


def _are_alike(arrays: Sequence[Any]) -> bool:
    """Whether NumPy can stack these with nothing to convert, and nothing to refuse."""
    if set(map(type, arrays)) != {np.ndarray}:
        return False
    return len({(each.shape, each.dtype) for each in arrays}) == 1


def fresh(array: Array) -> Tensor:
    """A tensor of an array that nobody else has."""
    dtype_of(array.dtype)
    return wrap(array)


def default_convert(example: Any) -> Any:
    """One example, with tensors in place of its NumPy arrays."""
    if isinstance(example, np.ndarray | np.generic) and example.dtype.kind in "biuf":
        return as_tensor(example)
    if isinstance(example, Mapping):
        return {key: default_convert(value) for key, value in example.items()}
    if isinstance(example, list | tuple):
        return _sequence_like(example, [default_convert(each) for each in example])
    return example


def _sequence_like(model: Any, fields: list[Any]) -> Any:
    """A named tuple stays one; other sequences become lists."""
    return model._make(fields) if hasattr(model, "_make") else fields
