"""A recurrent layer's loop over time as one primitive, so that a graph does not grow with it.

    for each step t:
        y = state · weight + bias
        results[t] = cell(x[t], y, state, saved[t])        which begin with the next state

Backpropagation through time is the same loop, run the other way with another cell (`cells.py`).

For N sequences, x is (T, N, planes, H). If they are packed, it is (rows, planes, H), and step t has
the next `counts[t]` rows: those of the first so many sequences. The others keep their state.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backward import backpropagate
from ..batching import Operands, folded, one_by_one, unfolded
from ..deferral import run_loop
from ..dtypes import Array
from ..grad_mode import GradMode
from ..modes import state as modes
from ..node import Node
from ..primitive import Joint, Primitive, Rule, Value
from .cells import CELLS, Cell, Planes
from .elementwise import copy, lt, where
from .index import take
from .layers import linear
from .matmul import matmul, transposed
from .scan import cumsum
from .shape import along, concat, part, reshape, slice_, sum_, unslice


def _planes(x: Any) -> Planes:
    """Of (N, planes, H)."""
    if type(x) is Value:
        return [slice_(x, key=along(1, i)) for i in range(x.shape[1])]
    return () if x is None else [*x.swapaxes(0, 1)]


def _rows(x: Any) -> Any:
    return x if x is None else reshape(x, shape=(math.prod(x.shape[:-2]), *x.shape[-2:]))


def _step(cell: Cell, x: Any, weight: Any, bias: Any, state: Planes, saved: Any) -> Planes:
    y = matmul(concat(*state[: cell.fed], axis=1) if cell.fed > 1 else state[0], weight)
    if bias is not None:
        y += bias
    y = reshape(y, shape=(y.shape[0], y.shape[1] // x.shape[2], x.shape[2]))
    return cell.step(_planes(x), _planes(y), state, _planes(saved))


def _recur(
    x: Array, weight: Array, bias: Any, first: Array, counts: Array, saved: Any,
    *, cell: str, reverse: bool, kept: int,
) -> Array:  # fmt: skip
    """The first `kept` results of each step, shaped like x. `first` (N, planes, H) is the state."""
    own, shape = CELLS[cell], (*x.shape[:-2], kept, x.shape[-1])
    starts = np.arange(len(x)) * len(first) if x.ndim == 4 else counts.cumsum() - counts
    x, saved, settings = _rows(x), _rows(saved), {"cell": cell, "reverse": reverse, "kept": kept}
    args, is_dense = (x, weight, bias, first, counts, saved), counts.sum() == len(x)
    if is_dense and (out := run_loop(args, settings, len(counts))) is not None:
        return out.reshape(shape)
    steps = [pair for pair in zip(starts.tolist(), counts.tolist(), strict=True) if pair[1]]
    out, state = np.zeros((len(x), *shape[-2:]), x.dtype), _planes(first[:0])
    for start, count in steps[::-1] if reverse else steps:
        if count != (known := len(state[0])):  # some sequences have ended, or begin
            pairs = zip(state, _planes(first[known:count]), strict=True)
            state = [np.concatenate([old[:count], new]) for old, new in pairs]
        here = slice(start, start + count)
        results = _step(own, x[here], weight, bias, state, saved if saved is None else saved[here])
        for target, result in zip(_planes(out[here]), results, strict=False):
            target[...] = result
        state = results[: own.states]
    return out.reshape(shape)


# Any derivative of `recur`, from the loop written out. A layer's first has a quicker way, below.


def _written_out(
    args: Sequence[Any], g: Any, *, cell: str, reverse: bool, kept: int
) -> list[tuple[Value, Value]]:
    """Each step's results, with their part of g. Masks pick the rows, as a tape cannot branch."""
    x, weight, bias, first, counts, saved = args
    own, state, pairs = CELLS[cell], _planes(first), list[tuple[Value, Value]]()
    counts, sequences = reshape(counts, shape=(counts.shape[0], 1)), np.arange(first.shape[0])
    is_in = lt(sequences, counts)
    places = where(is_in, cumsum(counts, axis=0) - counts + sequences, 0)
    is_in = reshape(is_in, shape=(*places.shape, 1, 1))
    padded = [y and where(is_in, take(_rows(y), places, axis=0), 0) for y in (x, saved, g)]
    for t in range(counts.shape[0])[:: -1 if reverse else 1]:
        x, saved, g, goes_on = (y and slice_(y, key=(t, ...)) for y in (*padded, is_in))
        results, (goes_on,) = _step(own, x, weight, bias, state, saved), _planes(goes_on)
        pairs += zip(results[:kept], _planes(g), strict=True)
        state = [where(goes_on, new, old) for new, old in zip(results, state, strict=False)]
    return pairs


def _through_all_steps(
    g: Any, _: Any, x: Any, weight: Any, bias: Any, first: Any, counts: Any, saved: Any,
    *, wanted: Sequence[object], **params: Any,
) -> list[Any]:  # fmt: skip
    is_lifted, is_recorded = type(g) is Value, modes.grad_enabled
    given = g, x, weight, bias, first, counts, saved
    g, *args = [y if is_lifted or y is None else Value(np.asarray(y)) for y in given]
    with GradMode(True):
        apart = {i: _apart(args[i], is_recorded) for i, each in enumerate(wanted) if each}
        pairs = _written_out([apart.get(i, y) for i, y in enumerate(args)], g, **params)
    roots = [(result.node, seed) for result, seed in pairs if result.node is not None]
    nodes = {i: y.node for i, y in apart.items()}
    found = backpropagate(roots, nodes.values(), create_graph=is_recorded, retain_graph=is_recorded)
    gradients = [found.get(nodes[i]) if i in nodes else None for i in range(len(wanted))]
    return [y and (y if is_lifted else y.array) for y in gradients]


def _apart(x: Any, keeps_history: bool) -> Any:
    """With a node of its own, at which the ways from the other arguments do not arrive."""
    return copy(x) if keeps_history else Value(x.array, Node(None, (), (), {}, x.array))


def _as_more_sequences(*axes: int | None) -> Rule:
    """The rule for `vmap`. Each argument has the sequences along that axis, or is shared by all."""

    def rule(op: Primitive, args: Operands, **params: Any) -> Any:
        x, pairs = args[0], list(zip(args, axes, strict=True))
        if len(x.shape) == 3 or not x.size or any(y.batched and i is None for y, i in pairs):
            return one_by_one(op, args, **params)
        values = [y.value if i is None else y.value and folded(y.expanded(), i) for y, i in pairs]
        values[4] = values[4] * x.size  # the counts
        return unfolded(op(*values, **params), 1, x.size, x.shape[1])

    return rule


recur: Primitive = Joint(
    "recur",
    _recur,
    _through_all_steps,
    batching=_as_more_sequences(1, None, None, 0, None, 1),
    terms=lambda out, _x, weight: math.prod(out.shape[:-2]) * math.prod(weight.shape),
)


# Backpropagation through time


def at_edge(x: Any, ends: Any, is_end: bool, call: Any = Primitive.__call__) -> Any:
    """Each sequence's first or last row. `ends` (N,) has the last ones, if they are packed."""
    if ends is None:
        return call(slice_, x, key=(-1 if is_end else 0, ...))
    if is_end:
        return call(take, x, ends, axis=0)
    return call(slice_, x, key=(slice(ends.shape[0]), ...))


def _states(*args: Any, cell: str, reverse: bool) -> Any:
    """A layer's states, with their history. `_through_time` names the arguments.

    `results` is what `recur` has given for the first five, so this only picks from it. The graph
    keeps the last three in place of x = linear(data, weight_ih, bias_ih), which is larger.
    """
    return copy(part(results := args[6], results.ndim - 2, 0, CELLS[cell].states))


def _through_time(
    g: Any, _: Any, _x: Any, weight: Any, bias: Any, first: Any, counts: Any, ends: Any,
    results: Any, data: Any, weight_ih: Any, bias_ih: Any,
    *, wanted: Sequence[object], cell: str, reverse: bool,
) -> list[Any]:  # fmt: skip
    back, axis, (count, states, size) = CELLS[f"{cell} back"], g.ndim - 2, first.shape
    if modes.grad_enabled:  # a higher derivative needs the results with their history
        x, kept = reshape(linear(data, weight_ih, bias_ih), shape=_x.shape), results.shape[-2]
        results = recur(x, weight, bias, first, counts, None, cell=cell, reverse=reverse, kept=kept)
    zeros = np.broadcast_to(np.zeros((), g.dtype), (count, back.states, size))
    settings = {"cell": f"{cell} back", "reverse": not reverse, "kept": back.results}
    rows = recur(g, transposed(weight), None, zeros, counts, results, **settings)
    of_x = of_y = part(rows, axis, 0, back.fed)
    if back.results > back.states:  # as in a GRU, the last plane of x has a gradient of its own
        of_x = concat(part(rows, axis, 0, back.fed - 1), part(rows, axis, -1, None), axis=axis)
    of_y, before = _matrix(of_y), _matrix(part(results, axis, states, states + 1))
    return [
        of_x,
        transposed(matmul(transposed(of_y), before)) if wanted[1] else None,
        sum_(of_y, axes=(0,)) if wanted[2] else None,
        _to_first(at_edge(rows, ends, reverse), weight, back, states) if wanted[3] else None,
    ]


def _matrix(x: Any) -> Any:
    return reshape(x, shape=(math.prod(x.shape[:-2]), math.prod(x.shape[-2:])))


def _to_first(rows: Any, weight: Any, back: Cell, states: int) -> Any:
    """The gradient of the first state, from the last results of the backward steps."""
    count, _, size = rows.shape
    shape, direct = (count, states, size), back.states - back.fed
    of_h = matmul(_matrix(part(rows, 1, 0, back.fed)), transposed(weight))
    total = unslice(of_h, key=along(1, 0), shape=shape)
    if not direct:
        return total
    key = along(1, slice(states - direct, None))
    return total + unslice(part(rows, 1, back.fed, back.states), key=key, shape=shape)


states = Joint(
    "states",
    _states,
    _through_time,
    twin=_states,
    batching=_as_more_sequences(1, None, None, 0, None, None, 1, 1, None, None),
)
