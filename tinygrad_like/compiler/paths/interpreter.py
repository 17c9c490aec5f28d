"""Makes the calls of a log after all, with NumPy."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ...core.modes import Call, state
from ...core.primitives.shape import reshape
from ...core.tensor import Tensor, take_view
from .kinds import Kind

if TYPE_CHECKING:
    from .segment import Segment


@contextmanager
def switches_kept() -> Iterator[None]:
    """For making calls on stand-ins, which may fail with the thread's switches set their way."""
    outer = state.watchers, state.grad_enabled, state.call, state.ran
    try:
        yield
    finally:
        state.watchers, state.grad_enabled, state.call, state.ran = outer


def run_eagerly(segment: Segment, alive: dict[int, Tensor]) -> None:
    """Make the calls that were put off, and move the results into their tensors."""
    segment.arrays, numbers = [], segment.numbers  # holding arrays would make a write copy them
    values = interpret(
        segment.log(), segment.externals, alive, lambda i, _: numbers[i], segment.calls
    )
    heirs = {id(value): alive[number] for number, value in values.items()}
    for value in values.values():
        origin, node = value._origin, value._node
        if origin is not None:
            origin.base = heirs.get(id(origin.base), origin.base)
        if node is not None and node.owner is not None and node.owner() is value:
            node.owner = weakref.ref(heirs[id(value)])
    for number in sorted(values, key=lambda number: values[number]._view is not None):
        move(values[number], alive[number])


def interpret(
    log: list[tuple[Any, ...]],
    externals: Sequence[Tensor],
    wanted: Collection[int],
    number: Callable[[int, Any], Any],
    calls: dict[int, Call],
    look: Callable[[int, Tensor], None] | None = None,
) -> dict[int, Tensor]:
    """Make the calls of a log, on these externals. Returns the `wanted` slots' tensors.

    `number(position, dtype)` gives each number that a signature leaves open, and
    `look(slot, tensor)` sees each external and each result.
    """
    last_use = {slot: i for i, x in enumerate(log) if type(x[0]) is not Kind for slot in x[1:]}
    values: list[Any] = []
    outside, used = iter(externals), 0
    for i, (head, *slots) in enumerate(log):
        if type(head) is Kind:
            values.append(next(outside))
            if look is not None:
                look(len(values) - 1, values[-1])
            continue
        state.call, count = calls.get(i), head.number_count
        numbers = [number(used + n, head.number_dtype) for n in range(count)] if count else ()
        for result in head.run([values[slot] for slot in slots], numbers):
            if look is not None:
                look(len(values), result)
            is_needed = len(values) in last_use or len(values) in wanted
            values.append(result if is_needed else None)
        used, result = used + count, None
        for slot in slots:  # let go as early as eager code could have
            if last_use[slot] == i and slot not in wanted:
                values[slot] = None
    state.call = None
    return _distinct({i: values[i] for i in wanted}, externals)


def _distinct(values: dict[int, Tensor], externals: Sequence[Tensor]) -> dict[int, Tensor]:
    """`contiguous()` may give its operand itself, if that is laid out otherwise than was learnt."""
    seen = set(map(id, externals))
    state.grad_enabled = True
    for number, value in values.items():
        if id(value) in seen:
            values[number] = take_view(reshape, value, shape=value._shape)
        seen.add(id(value))
    return values


def move(value: Tensor, tensor: Tensor) -> None:
    """Make a lazy tensor what `value` is."""
    tensor._origin, tensor._node, tensor._view = value._origin, value._node, value._view
    tensor._cell = value._cell
    tensor._slot = None
