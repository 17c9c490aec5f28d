"""Optimizers that update each element by a formula. The formula is written once.

It runs on pieces of plain arrays in eager code, where `w -= step` works in place and
temporaries stay in the cache, and on Values in a compiled step, where it is recorded.
"""

from __future__ import annotations

import array
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.calls import composite
from ..core.deferral import Ranks, updating
from ..core.dtypes import FLOATS, HALVES, Array, working_type
from ..core.grad_mode import GradMode
from ..core.modes import consult, host, repeat, state
from ..core.primitive import Primitive, Value
from ..core.primitives.elementwise import cast, flush
from ..core.primitives.shape import slice_
from ..core.tensor import Tensor, wrap
from ..core.writes import open_for_writing, write
from .optimizer import SCHEDULED, Group, Optimizer

PIECE = 32768  # elements updated at a time: a few arrays of this size fit in a core's own cache


class Formula(NamedTuple):
    """An optimizer's `_update` for one group, apart from the optimizer and its tensors."""

    optimizer: type[RuleOptimizer]
    settings: tuple[tuple[str, Any], ...]
    firsts: tuple[bool, ...]  # for each parameter, whether its buffers were made just now


class RuleOptimizer(Optimizer):
    """A subclass gives `_buffers`, `_numbers` and `_update`."""

    _counts_steps = False  # whether `_numbers` needs the step, which is then kept in the state
    _counters: tuple[str, ...] = ("step",)  # the numbers in the state that each step changes

    def _buffers(self, group: Group) -> dict[str, float]:
        """The names of the tensors kept for each parameter, and what they start at."""
        return {}

    def _numbers(self, group: Group, step: int) -> tuple[float, ...]:
        """All that the step or a scheduler changes. A compiled step asks for these at each call."""
        return float(group["lr"]), float(group.get("momentum", 0))

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        """The new weight and buffers. It may change the old ones in place, but never g.

        `first` says that the buffers were made just now.
        """
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. Returns what `closure` returns, if given."""
        loss = None
        if closure is not None:
            with GradMode(True):
                loss = closure()
        with updating(self):
            for group in self._consulted_groups():
                self._step_group(group)
        return loss

    def _step_group(self, group: Group) -> None:
        params: list[Tensor] = []
        pairs: list[Tensor] = []
        watched = state.watchers
        for p in group["params"]:
            if watched or type(g := p._grad) is tuple:  # the property takes a small step too long
                g = p.grad
            if g is not None:
                params.append(p)
                pairs += p, g
        if not params:
            return
        names = self._buffers(group)
        states = self._states_of(params) if names or self._counts_steps else []
        firsts = (False,) * len(params)
        buffers: list[Any] = [held.get(name) for held in states for name in names]
        if type(None) in map(type, buffers):
            firsts = tuple([_add_missing(p, x, names) for p, x in zip(params, states, strict=True)])
            buffers = [held[name] for held in states for name in names]
        table = wrap(self._draw_numbers(group, states))
        update_tensors(self._formula(group, firsts), table, pairs, buffers)

    def _formula(self, group: Group, firsts: tuple[bool, ...]) -> Formula:
        """`_update` asks of the settings that `_numbers` reads only whether they are zero."""
        settings = [
            (key, bool(group[key]) if key in SCHEDULED else group[key]) for key in self.defaults
        ]
        return Formula(type(self), tuple(settings), firsts)

    def _states_of(self, params: list[Tensor]) -> list[dict[str, Any]]:
        if state.watchers:
            consult(self.state)
        states = [self.state[p] for p in params]
        for held in states if state.watchers else ():
            consult(held, ignore=self._counters)
        for held in states if self._counts_steps else ():
            held.setdefault("step", 0)
        return states

    def _restored(self, group: Group, p: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        held = super()._restored(group, p, saved)
        if "step" in held:
            held["step"] = int(saved["step"])  # PyTorch keeps it in a tensor
        for name in self._buffers(group):
            if held.get(name) is not None and held[name]._shape != p._shape:
                raise ValueError(
                    f"{self._name}.load_state_dict: {name} has shape {held[name]._shape}, "
                    f"its parameter needs {p._shape}"
                )
        return held

    def _draw_numbers(self, group: Group, states: list[dict[str, Any]]) -> Array:
        """A row of `_numbers` for each parameter, or one for all if their steps are equal."""
        numbers, is_recorded = self._numbers, bool(state.watchers)  # then they may come to differ
        if not self._counts_steps:
            return host(lambda: np.array(numbers(group, 0), float, ndmin=2))

        def advance() -> Array:
            # A list would take NumPy a twentieth of a small compiled step to read.
            rows, runs, step, row = array.array("d"), 0, 0, array.array("d")
            for held in states:
                held["step"] = count = held["step"] + 1
                if count != step:
                    step, runs, row = count, runs + 1, array.array("d", numbers(group, count))
                rows += row
            height = 1 if runs == 1 and not is_recorded else len(states)
            return np.ndarray((height, len(row)), float, rows)

        def go_back(steps: list[int]) -> None:
            for held, step in zip(states, steps, strict=True):
                held["step"] = step

        return host(advance, lambda: functools.partial(go_back, [x["step"] for x in states]))


def _add_missing(p: Tensor, held: dict[str, Any], names: dict[str, float]) -> bool:
    """Make the buffers that a parameter's state lacks, and say whether it lacked any."""
    missing = [name for name in names if held.get(name) is None]
    for name in missing:
        held[name] = wrap(np.full(p._shape, names[name], p.dtype.numpy))
    return bool(missing)


def in_place(op: Primitive, x: Any, *others: Any) -> Any:
    """`op(x, *others)` for an `_update`: what `+=` is to `+`."""
    if type(x) is Value:
        return op(x, *others)
    if op is flush and not Ranks.are_many:  # `_update_piece` does that, if it is needed
        return x
    return op.forward(x, *others, out=x)


def update_tensors(
    formula: Formula, table: Tensor, pairs: list[Tensor], buffers: list[Tensor]
) -> None:
    """Step a group. `pairs` has each parameter and its gradient, and `table` a row of numbers each.

    A table of one row serves them all.
    """
    args = formula, table, pairs, buffers
    if state.deferrer and state.deferrer.call(update_tensors, args) is not NotImplemented:
        return
    group, numbers, each = dict(formula.settings), table._read(), len(buffers) * 2 // len(pairs)
    underflows: dict[str, int] = {}  # NumPy reports each here
    is_plain = not (_check_fit(pairs, buffers, each) or state.watchers)
    rows: dict[Any, Any] = {}  # as watchers see them, for the weights that share them
    updates = [functools.partial(formula.optimizer._update, group, first=x) for x in (False, True)]
    with np.errstate(all="ignore", under="call", call=underflows.__setitem__):
        for i, first in enumerate(formula.firsts):
            (p, g), row = pairs[2 * i : 2 * i + 2], i % len(numbers)
            tensors = [p, *buffers[i * each : (i + 1) * each]]
            update = updates[first]
            if not (is_plain and _update_in_place(update, numbers[row], tensors, g, underflows)):
                optimizer_step(update, functools.partial(_row_of, numbers, rows, row), tensors, g)


def _check_fit(pairs: list[Tensor], buffers: list[Tensor], each: int) -> bool:
    """A parameter may have been converted or pruned since its gradient or state was made.

    Returns whether an update has to convert any of them: a half, or one of another dtype.
    """
    weights, converts = pairs[::2], False
    for i, others in enumerate([pairs[1::2], *[buffers[i::each] for i in range(each)]]):
        for p, x in zip(weights, others, strict=True):
            if x._shape != p._shape or x._dtype.kind not in FLOATS:
                raise RuntimeError(
                    f"step: a parameter of shape {p._shape} has {'state' if i else 'a gradient'} "
                    f"of {x.dtype.name} {x._shape}; it needs floats of that shape"
                )
            converts = converts or x._dtype != p._dtype
    return converts or any(p._dtype in HALVES for p in weights if HALVES)


def _update_in_place(
    update: Callable[..., Sequence[Any]],
    numbers: Array,
    tensors: list[Tensor],
    gradient: Tensor,
    underflows: dict[str, int],
) -> bool:
    """Update the tensors' own memory, or return False if one of them has none to offer."""
    g = gradient._read()
    floats = list(numbers.astype(g.dtype)) if Ranks.are_many else numbers.tolist()
    arrays: list[Any] = [open_for_writing(tensor, "step") for tensor in tensors]
    if type(None) in map(type, arrays):
        return False
    state.ran += len(tensors)
    if g.size <= PIECE or not all(x.flags.c_contiguous for x in (g, *arrays)):
        _update_piece(update, floats, underflows, g, *arrays)
        return True
    flat = [x.reshape(-1) for x in (g, *arrays)]
    for start in range(0, g.size, PIECE):
        _update_piece(update, floats, underflows, *[a[start : start + PIECE] for a in flat])
    return True


def _update_piece(
    update: Callable[..., Sequence[Any]],
    numbers: list[float],
    underflows: dict[str, int],
    g: Array,
    w: Array,
    *buffers: Array,
) -> None:
    """A flush costs as much as the update, so it waits for the processor to report an underflow."""
    for old, new in zip((w, *buffers), update(numbers, w, g, *buffers), strict=True):
        if new is not old:
            old[...] = new
    if underflows and not Ranks.are_many:
        for buffer in buffers:
            flush.forward(buffer, out=buffer)
        underflows.clear()


@composite
def optimizer_step(
    update: Callable[..., Sequence[Any]],
    numbers: Callable[[np.dtype[Any]], list[Value]],
    tensors: list[Tensor],
    gradient: Tensor,
) -> None:
    """The update in primitives, for watchers to see: in the widest dtype, and halves in float32."""
    dtype = np.result_type(*{working_type(x._dtype) for x in (gradient, *tensors)})
    g, w, *buffers = (_as(Value(x._read()), dtype) for x in (gradient, *tensors))
    row = numbers(w.dtype)
    results = repeat(update, lambda: update(row, w, g, *buffers), [*row, w, g, *buffers])
    for tensor, result in zip(tensors, results, strict=True):
        write(tensor, wrap(_as(result, tensor._dtype).array), "step")


def _row_of(table: Array, rows: dict[Any, Any], row: int, dtype: np.dtype[Any]) -> Any:
    if dtype not in rows:
        rows[dtype] = cast(Value(table), dtype=dtype)
    if (row, dtype) not in rows:
        numbers = slice_(rows[dtype], key=(row, ...))
        rows[row, dtype] = repeat(_items, lambda: _items(numbers), [numbers])
    return rows[row, dtype]


def _items(vector: Value) -> list[Value]:
    return [slice_(vector, key=(i, ...)) for i in range(vector.shape[0])]


def _as(x: Value, dtype: np.dtype[Any]) -> Any:
    return x if x.dtype == dtype else cast(x, dtype=dtype)
