"""Padding."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from ...core.primitives.elementwise import copy
from ...core.primitives.shape import along, concat, slice_, unslice
from ...core.tensor import Tensor, apply, wrap
from ...ops._calls import operation

Borders = Sequence[tuple[int, int]]  # what to add before and after each of the last axes


@operation
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Add `pad = (left, right, top, bottom, ...)`, from the last dimension back. Negative cuts.

    The border is `value` ("constant"), a mirror image ("reflect"), copies of the edge
    ("replicate"), or the other end ("circular").
    """
    amounts = [operator.index(amount) for amount in pad]
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(
            f"pad: got {amounts} for shape {input._shape}, needs a pair for each dim"
        )
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: got mode {mode!r}, needs 'constant', 'reflect', 'replicate' or 'circular'"
        )
    if value and mode != "constant":
        raise RuntimeError(f"pad: got a value, which mode {mode!r} has no use for")
    borders = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    grown = [(max(before, 0), max(after, 0)) for before, after in borders]
    if mode == "circular":  # it wraps round what is left; the others extend the whole
        return apply(copy, _extended(_cropped(input, borders), grown, mode))
    padded = (
        filled(input, grown, value or 0) if mode == "constant" else _extended(input, grown, mode)
    )
    result = _cropped(padded, borders)
    return apply(copy, result) if result is input or result is not padded else result


def filled(x: Tensor, borders: Borders, value: float = 0) -> Tensor:
    """x with borders of one value, or x itself if they are all empty."""
    if not any(map(any, borders)):
        return x
    lead = x.ndim - len(borders)
    axes = list(zip(x._shape[lead:], borders, strict=True))
    shape = tuple(before + size + after for size, (before, after) in axes)
    inside = tuple(slice(before, before + size) for size, (before, _) in axes)
    key = (*[slice(None)] * lead, *inside, ...)
    result = apply(unslice, x, key=key, shape=x._shape[:lead] + shape)
    if value == 0:
        return result
    outside = np.ones(shape, bool)
    outside[inside] = False
    return result.masked_fill(wrap(outside), value)


def _cropped(x: Tensor, borders: Borders) -> Tensor:
    for axis, (before, after) in enumerate(borders, x.ndim - len(borders)):
        start, stop = max(-before, 0), x._shape[axis] + min(after, 0)
        if start > stop:
            raise RuntimeError(f"pad: {(before, after)} cuts more than there is along dim {axis}")
        if before < 0 or after < 0:
            x = apply(slice_, x, key=along(axis, slice(start, stop)))
    return x


def _extended(x: Tensor, borders: Borders, mode: str) -> Tensor:
    for axis, (before, after) in enumerate(borders, x.ndim - len(borders)):
        size = x._shape[axis]
        most = {"reflect": size - 1, "circular": size, "replicate": np.inf if size else 0}[mode]
        if max(before, after) > most:
            raise RuntimeError(
                f"pad: got {(before, after)} for dim {axis} of {x._shape}; "
                f"mode {mode!r} can add at most {most}"
            )
        if before or after:
            first, last = _border_pair(x, axis, before, after, mode)
            x = apply(
                concat, *[piece for piece in (first, x, last) if piece._shape[axis]], axis=axis
            )
    return x


def _border_pair(x: Tensor, axis: int, before: int, after: int, mode: str) -> list[Tensor]:
    size = x._shape[axis]
    if mode == "circular":
        return [x.narrow(axis, size - before, before), x.narrow(axis, 0, after)]
    if mode == "reflect":
        pieces = x.narrow(axis, 1, before), x.narrow(axis, size - 1 - after, after)
        return [piece.flip(axis) for piece in pieces]
    return [
        x.narrow(axis, edge, 1).expand(*x._shape[:axis], count, *x._shape[axis + 1 :])
        for edge, count in ((0, before), (size - 1, after))
    ]
