"""A backward pass as one call. The log before it fixes what it does, so the log is in its key.

It takes the segment's leaves, and gives a lazy gradient for each that it reaches. Putting those
into `.grad` is plain Python, so the log knows nothing of `.grad`.

A pass that reaches a hook, or a graph from before the segment, is an ordinary one. Where that graph
came from machine code it still runs as machine code: see `history/past.py`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...core import gradients
from ...core.backward import backpropagate
from ...core.modes import state
from ...core.primitive import Value
from ...core.primitives.elementwise import copy
from ...core.tensor import Tensor, wrap
from ...core.writes import accumulate, add_to_gradient
from .segment import Late
from .signatures import Offer
from .trie import Place, Slot

if TYPE_CHECKING:
    from .deferrer import Deferrer


def backward(deferrer: Deferrer, outputs: Any, seeds: Any, retain: bool, create: bool) -> bool:
    """`autograd.backward`. False if that is left to the caller."""
    segment = deferrer.segment
    if deferrer.skip is not None and deferrer.skip.ends_with(_leaf_gradients):
        deferrer.skip = None
    deferrer.paths.backward_passes += 1
    deferrer.paths.note_backward(segment, is_lazy := _are_lazy(deferrer, outputs))
    if create or not is_lazy:
        return False
    pairs = list(segment.leaves)  # read once, as a flush from elsewhere may empty them
    leaves, owners = [x for x, _ in pairs], [x and x() for _, x in pairs]
    args = outputs, seeds, bool(retain), leaves
    found = deferrer.call(_leaf_gradients, args, is_backward=True)
    if found is NotImplemented:
        return False
    if segment.rehearses or deferrer.paths.passes_to_cut or segment.place.route is not None:
        _end_if_accumulating(deferrer, owners)
    for owner, gradient in zip(owners, found, strict=True):
        if owner is None or gradient is None:
            continue
        if owner._grad is None:
            owner._grad = gradient
        else:
            _add_later(deferrer, owner, gradient)
    return True


def _end_if_accumulating(deferrer: Deferrer, owners: list[Tensor | None]) -> None:
    """Batches of changing sizes then have logs that are alike, however many share one update."""
    paths, place = deferrer.paths, deferrer.segment.place
    adds = any(x is not None and x._grad is not None for x in owners)
    paths.passes_to_cut = 2 if adds else max(paths.passes_to_cut - 1, 0)  # a first batch adds none
    if paths.passes_to_cut and (place.route is None or place is place.route.end):
        deferrer.segment.flush("the end of a loop's turn")


def grad(deferrer: Deferrer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`autograd.grad`."""
    deferrer.paths.backward_passes += 1
    if not _are_lazy(deferrer, args[0]):
        return NotImplemented
    return deferrer.call(gradients.grad, args, kwargs, is_backward=True)


def key_of(offer: Offer, place: Place) -> tuple[Any, ...]:
    """`backward` gives the same for logs of one structure, as `.grad` is always contiguous."""
    if offer.function is _leaf_gradients:
        return (*[x._slot and x._slot.number for x in offer.operands], place.structure)
    return (*[x._slot for x in offer.operands], place)


def _are_lazy(deferrer: Deferrer, outputs: Any) -> bool:
    trie = deferrer.trie
    for x in outputs if type(outputs) in (tuple, list) and outputs else [outputs]:
        slot = x._slot if isinstance(x, Tensor) else None
        if not (type(slot) is Slot and slot.trie is trie and slot.is_lazy):
            return False
    return True


def _leaf_gradients(outputs: Any, seeds: Any, retain: bool, leaves: list[Tensor]) -> Any:
    found = backpropagate(gradients.roots_of("backward", outputs, seeds), retain_graph=retain)
    results = []
    for leaf in leaves:
        gradient = found.pop(leaf._node, None) if leaf._node else None
        if gradient is not None and not gradient.array.flags.c_contiguous:
            gradient = copy(gradient)
        results.append(gradient and wrap(gradient.array))
    for node, gradient in found.items():  # there are others only in a pass that is not deferred
        if node.owner is not None and (owner := node.owner()) is not None:
            accumulate(owner, gradient)
    return results


def _add_later(deferrer: Deferrer, owner: Tensor, gradient: Tensor) -> None:
    held = owner.grad  # another thread may clear it
    if held is None:
        owner._grad = gradient
        return
    if type(held._slot) is Late:  # which no shortcut knows
        held._slot.realize(held)
    is_whole = (held._slot.kind.view if held._slot else held._view) is None
    can_wait = is_whole and gradient._slot is not None and state.deferrer is not None
    if not can_wait or deferrer.call(_add, (held, gradient)) is not None:
        accumulate(owner, gradient._value())


def _add(held: Tensor, gradient: Tensor) -> None:
    add_to_gradient(held, Value(gradient._read()))
