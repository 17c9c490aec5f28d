"""Which writes can be deferred: those after which all kinds in the log are still true."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from sys import getrefcount
from typing import Any, cast

import numpy as np

from ...core.tensor import Tensor, wrap
from ...ops import inplace
from ..interrupts import Undisturbed
from .cells import Written
from .kinds import LEAF, Kind, is_dense
from .learning import Repertoire
from .segment import Segment
from .signatures import Offer, Result, Signature
from .trie import Exit, Place, Slot

_probe = wrap(np.empty(0))
_ONE_HOLDER = getrefcount(_probe._cell) + 1  # with a segment


def can_change(segment: Segment, signature: Signature, slots: list[Slot]) -> bool:
    """A program can overwrite dense memory that it has as one input, and build new histories."""
    for position, after, _, rewrites_history in signature.changes:
        slot = slots[position]
        if slot.memory is None:
            if signature.is_partial:  # a program copies what it has made, unless nothing reads it
                return False
            if after.history != slot.kind.history and (slot.root or slot.has_views):
                return False
            continue
        cell = segment.externals[slot.memory]._cell
        if rewrites_history or cell in segment.viewed or not is_dense(cell):
            return False
    return True


def decays_state(offer: Offer, segment: Segment) -> bool:
    """Whether this is `m.mul_(0.9)` after a backward pass, while the last update has yet to read m.

    Made at once, it would flush the gradients, so that the next update was left behind again.
    """
    is_scaling = offer.function is inplace.mul_ and segment.place.backward_passes > 0
    return is_scaling and bool(offer.operands) and offer.operands[0]._slot is not None


def mark_state(segment: Segment, signature: Signature, slots: list[Slot]) -> None:
    """What is written after a backward pass, and has a weight's shape, counts as a weight too.

    So in an optimizer of the user's, `m.mul_(0.9)` is deferred like the `m.add_(g)` after it.
    """
    if not segment.place.backward_passes or signature.is_partial or signature.is_update:
        return
    shapes = {leaf._shape for leaf, _ in segment.leaves}
    for slot in [slots[change.position] for change in signature.changes]:
        if not slot.is_lazy and slot.kind.shape in shapes:
            segment.externals[slot.memory or 0]._cell.is_weight = True


def free_targets(
    segment: Segment, signature: Signature, operands: list[Tensor], repertoire: Repertoire
) -> None:
    """Make lazy the externals that get a new history, as `out` in `out = zeros(9); out[t] = h`."""
    for change in signature.changes:
        x = operands[change.position]
        if change.rewrites_history and change.writes and _is_alone(x):
            before, key = segment.place, (_freeing(x, repertoire), x._slot)
            if key not in before.edges:
                before.edges[key] = Exit(segment.trie, before, key[0], [x._slot])
            segment.make_lazy(x, before.edges[key])


def _freeing(x: Tensor, repertoire: Repertoire) -> Signature:
    if (signature := repertoire.known.get(key := (on_new_memory, x._slot.kind))) is None:
        signature = repertoire.known[key] = Signature(Offer(on_new_memory, (x,), {}, [x], []))
        signature.results, signature.frees = [Result(x._slot.kind, None)], True
    return cast(Signature, signature)


def retrace(
    segment: Segment, start: Place, end: Exit, operands: list[Tensor], numbers: Any, sizes: Any
) -> Any:
    """Write down a call if its operands lead the way that they did before."""
    if segment.place is not start or segment.is_closed:
        return NotImplemented
    segment.sizes, given = sizes, dict(zip(end.given_slots(start), operands, strict=True))
    for place in end.lead_in(start):
        if not place.frees:
            segment.enter(given[place.slot], place)
        elif not segment.is_closed:
            with Undisturbed(), unless_flushed(segment):
                if _is_alone(x := given[place.operands[0]]):
                    segment.make_lazy(x, place)
        if segment.place is not place:
            return NotImplemented
    checks = end.signature.checks
    if (checks and not checks(operands, sizes)) or segment.is_closed:
        return NotImplemented
    return segment.add_call(end, operands, numbers)


@contextlib.contextmanager
def unless_flushed(segment: Segment) -> Iterator[None]:
    """A debugger may flush the segment at any line. What was looking into it then gives up."""
    try:
        yield
    except (AttributeError, LookupError):
        if not segment.is_closed:
            raise


def _is_alone(x: Tensor) -> bool:
    """Whether nothing but this external knows its memory, and nothing waits for its gradient."""
    slot = x._slot
    if slot.is_lazy or slot.has_aliases or type(x) is not Tensor:
        return False
    kind: Kind = slot.kind
    if kind.view or kind.has_hooks or kind.history == LEAF or (x._node and x._node.owner):
        return False
    return type(x._cell) is not Written and getrefcount(x._cell) == _ONE_HOLDER


def on_new_memory(x: Tensor) -> Tensor:
    return wrap(x._read(), x._history())
