"""One direction of one recurrent layer, over a batch of sequences.

The batch is one matrix whose rows go by time: `sizes[0]` rows of step 0, then those of step 1.
Machine code has each step written out. So sequences that are long, or whose lengths keep changing,
go through one short program again and again: a chunk of a few steps.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ...core.calls import composite
from ...core.deferral import eager
from ...core.modes import settle, state
from ...core.primitives.elementwise import copy, where
from ...core.primitives.index import put_add, take
from ...core.primitives.shape import concat, slice_
from ...core.tensor import Tensor, apply, wrap
from .linear import linear
from .recurrent import KINDS, State, Step

CHUNK, LONG, LONG_CHUNK = 8, 128, 32  # steps; a longer chunk is worth compiling for long sequences
# After so many calls at one length, chunks have lost what it takes to compile all its steps.
STEADY, LONGEST = 256, 1024
NARROWER, WORTH = 4, 1 << 19  # a chunk has a quarter of the rows, if a step saves so many products


def recurrence(
    mode: str, data: Tensor, sizes: list[int], first: State, weights: Sequence[Any], reverse: bool
) -> tuple[Tensor, ...]:
    """The outputs, in rows like those of `data`, then the last state."""
    deferrer = None if state.watchers or not sizes[0] else state.deferrer
    fewest = 0 if len(sizes) <= LONG else STEADY if len(sizes) <= LONGEST else math.inf
    is_rare = deferrer and len(sizes) > 2 and deferrer.shapes.are_rare(tuple(sizes), fewest)
    return (_in_chunks if is_rare else _at_once)(mode, data, sizes, first, weights, reverse)


def after_recurrence(rows: Tensor) -> AbstractContextManager[None]:
    """Packed rows that chunks have computed stay eager, as their number keeps changing."""
    return nullcontext() if state.deferrer is None or rows._slot is not None else eager()


def _step_of(mode: str, weights: Sequence[Any]) -> Step:
    """A fifth weight projects an LSTM's output."""
    step, _ = KINDS[mode]

    def projecting(x: Tensor, last: State, weight: Tensor, bias: Tensor | None) -> State:
        h, c = step(x, last, weight, bias)
        return linear(h, weights[4]), c

    return projecting if len(weights) > 4 else step


def _rows(x: Tensor, start: int, stop: int | None) -> Tensor:
    return apply(slice_, x, key=(slice(start, stop), ...))


def joined(pieces: Sequence[Tensor], axis: int = 0) -> Tensor:
    return pieces[0] if len(pieces) == 1 else apply(concat, *pieces, axis=axis)


@composite
def _at_once(
    mode: str, data: Tensor, sizes: list[int], last: State, weights: Sequence[Any], reverse: bool
) -> tuple[Tensor, ...]:
    """As a composite, it is deferred as one call."""
    step, (weight_ih, weight_hh, bias_ih, bias_hh) = _step_of(mode, weights), weights[:4]
    projected = linear(data, weight_ih, bias_ih)
    spans = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
    outputs = []
    for start, stop in reversed(spans) if reverse else spans:
        x, count = _rows(projected, start, stop), stop - start
        if count == sizes[0]:
            last = step(x, last, weight_hh, bias_hh)
            outputs.append(last[0])
        else:  # the shorter sequences sit this step out
            new = step(x, tuple(_rows(each, 0, count) for each in last), weight_hh, bias_hh)
            last = tuple(joined([a, _rows(b, count, None)]) for a, b in zip(new, last, strict=True))
            outputs.append(new[0])
    return apply(concat, *(outputs[::-1] if reverse else outputs), axis=0), *last


def _in_chunks(
    mode: str, data: Tensor, sizes: list[int], first: State, weights: Sequence[Any], reverse: bool
) -> tuple[Tensor, ...]:
    """Rows of zeros fill up each step to its chunk's width. Only the chunks are deferred."""
    are_most_long = len(sizes) > LONG and 2 * sizes[LONG] > sizes[0]
    steps = LONG_CHUNK if are_most_long else CHUNK
    counts = np.array([*(sizes[::-1] if reverse else sizes), *[0] * (-len(sizes) % steps)])
    chunks, cost = counts.reshape(-1, steps, 1), weights[1].numel()
    masks = [np.arange(_width(each.max(), sizes[0], cost)) < each for each in chunks]
    edges = list(itertools.accumulate([mask.size for mask in masks], initial=0))
    places = np.flatnonzero(np.concatenate(masks, axis=None))
    if reverse:
        places = np.concatenate(np.split(places, counts.cumsum()[:-1])[::-1])
    with eager():
        padded = apply(put_add, data, places, axis=0, size=edges[-1])
        pieces = [_rows(padded, start, stop) for start, stop in itertools.pairwise(edges)]
        last = [apply(copy, each) for each in first]
    outputs = []
    for x, mask in zip(pieces, masks, strict=True):
        output, *last = _first_rows(mode, x, wrap(mask[..., None].copy()), last, weights)
        outputs.append(output)
    with eager():
        return apply(take, joined(outputs), places, axis=0), *last


def _width(needed: int, width: int, cost: int) -> int:
    """Once most sequences have ended, a narrower program may be worth its compilation."""
    while (narrower := -(-width // NARROWER)) >= needed and (width - narrower) * cost >= WORTH:
        width = narrower
    return width


def _first_rows(
    mode: str, data: Tensor, is_real: Tensor, last: Sequence[Tensor], weights: Sequence[Any]
) -> Sequence[Tensor]:
    """A chunk, for as many of the sequences as `is_real` has. The others keep their state."""
    width, rest = is_real._shape[1], []
    if width < last[0]._shape[0]:
        with eager():
            rest = [_rows(each, width, None) for each in last]
            last = [_rows(each, 0, width) for each in last]
    output, *last = _chunk(mode, data, is_real, tuple(last), weights)
    settle("a chunk of a recurrent layer")
    if rest:
        with eager():
            last = [joined(pair) for pair in zip(last, rest, strict=True)]
    return output, *last


@composite
def _chunk(
    mode: str, data: Tensor, is_real: Tensor, last: State, weights: Sequence[Any]
) -> tuple[Tensor, ...]:
    """`is_real` (steps, N, 1) says which sequences take part in each step."""
    step, (weight_ih, weight_hh, bias_ih, bias_hh) = _step_of(mode, weights), weights[:4]
    projected, (steps, count, _) = linear(data, weight_ih, bias_ih), is_real._shape
    outputs = []
    for t in range(steps):
        goes_on = apply(slice_, is_real, key=(t, ...))
        new = step(_rows(projected, t * count, (t + 1) * count), last, weight_hh, bias_hh)
        last = tuple(apply(where, goes_on, a, b) for a, b in zip(new, last, strict=True))
        outputs.append(last[0])
    return joined(outputs), *last
