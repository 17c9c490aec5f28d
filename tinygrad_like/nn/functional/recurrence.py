"""Recurrent layers, over a batch of sequences.

The batch is (T, N, features). If it is packed, it is one matrix whose rows go by time: those of
step 0, then those of step 1, of which there may be fewer.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.calls import composite
from ...core.modes import state
from ...core.primitives import recurrence as loops
from ...core.primitives.cells import CELLS
from ...core.primitives.elementwise import copy
from ...core.primitives.shape import along, concat, permute, reshape, slice_
from ...core.tensor import Tensor, apply, wrap
from .dropout import dropout
from .linear import linear
from .recurrent import KINDS, State, check_weights

Packing = tuple[Tensor, Tensor]  # the rows of each step (T,), and each sequence's last row (N,)
Weights = Sequence[Any]  # of one layer and direction


def packing_of(name: str, data: Tensor, batch_sizes: Tensor) -> Packing:
    """Machine code goes to the rows that these name, with no check of its own."""
    counts = np.array(batch_sizes.tolist(), np.int64)
    is_sorted = counts.ndim == 1 and counts.size and (np.diff(counts, append=1) <= 0).all()
    if not (is_sorted and data.ndim == 2 and counts.sum() == len(data)):
        raise RuntimeError(
            f"{name}: got packed data {data._shape} with batch_sizes {counts.tolist()}; needs "
            "(rows, features), and sizes above 0 that never rise and add up to the rows"
        )
    sequences = np.arange(counts[0])
    lengths = np.searchsorted(-counts, -sequences)
    return wrap(counts), wrap((counts.cumsum() - counts)[lengths - 1] + sequences)


@composite
def recurrent_layers(
    mode: str,
    data: Tensor,
    packing: Packing | None,
    first: State,
    weights: Sequence[Weights],
    directions: int,
    chance: float,
) -> tuple[Tensor, ...]:
    """The outputs, laid out like `data`, then the last state. It is deferred as one call.

    A state is (layers·directions, N, H). `chance` is that of dropout between the layers.
    """
    lasts: list[Sequence[Tensor]] = []
    for start in range(0, len(weights), directions):
        inputs, outputs = dropout(data, chance, start > 0), []
        for way, own in enumerate(weights[start : start + directions]):
            output, *last = _one_way(mode, inputs, packing, first, start + way, own, way == 1)
            outputs.append(output)
            lasts.append(last)
        data = apply(concat, *outputs, axis=data.ndim - 1) if directions > 1 else output
    stacked = (apply(concat, *parts, axis=0) for parts in zip(*lasts, strict=True))
    return data, *[apply(reshape, x, shape=y._shape) for x, y in zip(stacked, first, strict=True)]


@composite
def _one_way(
    mode: str,
    data: Tensor,
    packing: Packing | None,
    firsts: State,
    position: int,
    weights: Weights,
    reverse: bool,
) -> tuple[Tensor, ...]:
    """One direction of one layer. A loop of one step would only be a detour."""
    first = tuple([apply(slice_, each, key=(position, ...)) for each in firsts])
    is_projected, is_one_step = len(weights) > 4, packing is None and len(data) == 1
    run = _step_by_step if is_projected or is_one_step or not len(first[0]) else _as_loop
    check_weights(mode, data, first, weights)
    return run(mode, data, packing, first, weights, reverse)


def _as_loop(
    mode: str, data: Tensor, packing: Packing | None, first: State, weights: Weights, reverse: bool
) -> tuple[Tensor, ...]:
    (weight_ih, weight, bias_ih, bias), (count, size) = weights, first[0]._shape
    counts, ends = packing or (np.full(len(data), count), None)
    x = linear(data, weight_ih, bias_ih)
    x = apply(reshape, x, shape=(*x._shape[:-1], KINDS[mode][1], size))
    start = apply(reshape, apply(concat, *first, axis=1), shape=(count, len(first), size))
    args = x, apply(permute, weight, axes=(1, 0)), bias, start
    is_recorded = state.grad_enabled and any(y is not None and y.requires_grad for y in args)
    kept = CELLS[mode].results if is_recorded else len(first)
    values = [y if y is None else wrap(y._read()) for y in args]  # `states` has the history
    states = apply(loops.recur, *values, counts, None, cell=mode, reverse=reverse, kept=kept)
    if is_recorded:
        others = counts, ends, states, data, weight_ih, bias_ih
        states = apply(loops.states, *args, *others, cell=mode, reverse=reverse)
    last = loops.at_edge(states, ends, not reverse, apply)
    return _plane(states, 0), *[_plane(last, i) for i in range(len(first))]


def _plane(x: Tensor, position: int) -> Tensor:
    return apply(copy, apply(slice_, x, key=along(x.ndim - 2, position)))


def _rows(x: Tensor, start: int, stop: int | None) -> Tensor:
    return apply(slice_, x, key=(slice(start, stop), ...))


def _step_by_step(
    mode: str, data: Tensor, packing: Packing | None, last: State, weights: Weights, reverse: bool
) -> tuple[Tensor, ...]:
    """A fifth weight projects an LSTM's output."""
    (step, _), (weight_ih, weight, bias_ih, bias, *projection) = KINDS[mode], weights
    shape = (x := linear(data, weight_ih, bias_ih))._shape
    sizes = [shape[1]] * shape[0] if packing is None else packing[0].tolist()
    spans = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
    x, outputs = apply(reshape, x, shape=(sum(sizes), shape[-1])), []
    for start, stop in reversed(spans) if reverse else spans:
        count = stop - start
        old = last if count == sizes[0] else tuple(_rows(each, 0, count) for each in last)
        h, *others = step(_rows(x, start, stop), old, weight, bias)
        new = linear(h, *projection) if projection else h, *others
        outputs.append(new[0])
        if count < sizes[0]:  # the shorter sequences sit this step out
            pairs = zip(new, last, strict=True)
            new = tuple(apply(concat, a, _rows(b, count, None), axis=0) for a, b in pairs)
        last = new
    rows = apply(concat, *(outputs[::-1] if reverse else outputs), axis=0)
    return apply(reshape, rows, shape=(*shape[:-1], rows._shape[1])), *last
