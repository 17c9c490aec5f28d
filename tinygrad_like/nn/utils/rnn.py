"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array, dtype_of
from ...core.primitives.index import put, take
from ...core.primitives.shape import concat
from ...core.tensor import Tensor, apply, wrap
from ...ops._promotion import converted
from ...ops.creation import full, plain_arrays
from ..functional.padding import filled


class PackedSequence(NamedTuple):
    """Sequences without their padding, longest first, for a recurrent layer.

    `data` has the rows of step 0, then those of step 1, and `batch_sizes` counts each step's rows.
    The indices lead from the batch's own order to this one, and back.
    """

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """The same, with `data` converted."""
        return self._replace(data=self.data.to(*args, **kwargs))


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """N tensors (length, ...) as one (longest, N, ...), or (N, longest, ...) if `batch_first`."""
    given = list(sequences)
    if not given or len({each._shape[1:] for each in given}) > 1:
        shapes = [each._shape for each in given]
        raise RuntimeError(
            f"pad_sequence: got shapes {shapes}, needs some that differ in dim 0 only"
        )
    if padding_side not in ("left", "right"):
        raise ValueError(
            f"pad_sequence: got padding_side {padding_side!r}, needs 'left' or 'right'"
        )
    arrays = None if isinstance(padding_value, Tensor) else plain_arrays(given)
    if arrays and len({each.dtype for each in arrays}) == 1:
        return _padded_data(arrays, batch_first, padding_value, padding_side == "left")
    lengths = np.array([*map(len, given)])
    rows = apply(concat, *[converted(each, given[0]._dtype) for each in given], axis=0)
    # Each place picks its row, or one more at the end.
    rows = filled(rows, [(0, 1), *[(0, 0)] * (rows.ndim - 1)], padding_value)
    steps = np.arange(lengths.max())[:, None] - (lengths.max() - lengths) * (padding_side == "left")
    is_real = (steps >= 0) & (steps < lengths)
    places = np.where(is_real, lengths.cumsum() - lengths + steps, lengths.sum())
    return apply(take, rows, np.ascontiguousarray(places.T) if batch_first else places, axis=0)


def _padded_data(rows: list[Array], batch_first: bool, value: float, left: bool) -> Tensor:
    """`pad_sequence` for rows of one dtype that need no gradient, such as tokens."""
    first, lengths = rows[0], [len(row) for row in rows]
    longest = max(lengths)
    sides = (len(rows), longest) if batch_first else (longest, len(rows))
    padded = np.empty(sides + first.shape[1:], first.dtype)
    if min(lengths) < longest:
        padded[...] = full((), value, dtype=dtype_of(first.dtype))._read()
    for line, row in zip(padded if batch_first else padded.swapaxes(0, 1), rows, strict=True):
        line[slice(longest - len(row), None) if left else slice(len(row))] = row
    return wrap(padded)


def _places(present: Array, order: Array) -> Array:
    """Where each packed row is among the T·N padded ones. `present` (T, N) is in packed order."""
    steps, columns = np.nonzero(present)
    places: Array = steps * len(order) + order[columns]
    return places


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Drop the padding of (T, N, ...). With `enforce_sorted` the lengths must not increase."""
    name, x = "pack_padded_sequence", input.transpose(0, 1) if batch_first else input
    counts = np.array(lengths.tolist() if isinstance(lengths, Tensor) else lengths, np.int64)
    if (
        counts.shape != x._shape[1:2]
        or not counts.size
        or counts.min() < 1
        or counts.max() > len(x)
    ):
        raise RuntimeError(
            f"{name}: got lengths {counts.tolist()} for input {input._shape}; "
            f"needs one for each sequence, from 1 to {len(x)}"
        )
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(
            f"{name}: the lengths need to be longest first, or pass enforce_sorted=False"
        )
    order = np.argsort(-counts, kind="stable")
    present = np.arange(counts.max())[:, None] < counts[order]
    data = apply(take, x.flatten(0, 1), _places(present, order), axis=0)
    indices = () if enforce_sorted else (wrap(order), wrap(np.argsort(order)))
    return PackedSequence(data, wrap(present.sum(1)), *indices)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`: the padded tensor (T, N, ...), and the lengths (N,)."""
    data, sizes = sequence.data, np.array(sequence.batch_sizes.tolist())
    length, count = len(sizes) if total_length is None else total_length, int(sizes[0])
    if length < len(sizes):
        raise ValueError(
            f"pad_packed_sequence: got total_length {length}, needs at least {len(sizes)}"
        )
    order = np.array(
        range(count) if sequence.sorted_indices is None else sequence.sorted_indices.tolist()
    )
    present = np.arange(count) < sizes[:, None]
    blank = data.new_full((length * count, *data._shape[1:]), padding_value)
    rows = apply(put, blank, data, _places(present, order), axis=0)
    padded, lengths = rows.unflatten(0, (length, count)), present.sum(0)[np.argsort(order)]
    return padded.transpose(0, 1) if batch_first else padded, wrap(lengths)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of tensors (length, ...)."""
    lengths = [len(each) for each in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)
