"""Where a segment ends though nobody has asked for a value."""

from __future__ import annotations

from ...core.modes import state
from .episodes import SMALL_STEP
from .parts import dropped_bytes
from .segment import Segment
from .signatures import Offer, Signature
from .trie import Exit, Place
from .turns import AFTER_RECORDING, LONGEST, NEXT_TURN, gathers_turns, is_next_turn

# A segment is cut at any of these, or once it is the LONGEST.
LONGEST_SECONDS, MOST_BACKWARD_PASSES = 1.0, 4
MOST_OF_TASKS = 128  # recorded backward passes
MOST_BYTES = 1 << 24  # of the data from outside that it keeps alive, besides a graph's batch


def reason_to_cut(segment: Segment, signature: Signature, offer: Offer) -> str | None:
    """A loop that never reads a value is cut where it comes round, so that its paths repeat."""
    place = segment.place
    if is_next_turn(place, signature, offer.operands):
        return NEXT_TURN
    if gathers_turns(place, offer.operands):
        return "the end of a recurrence"
    if place.backward_passes and place.begins_with_update:
        # That was by hand. A cut before the next would part it from its gradients.
        if signature.records and type(place) is Exit and place.signature.changes:
            return "the loop's next turn"
    elif signature is place.first:
        is_long = place.length > 4096 or (place.seconds > 2e-3 and not state.grad_enabled)
        if is_long or place.backward_passes or place.cache_bytes > MOST_BYTES:
            return "the loop's next turn"
        if place.recorded_passes > MOST_OF_TASKS * signature.begins_task:
            return AFTER_RECORDING
    elif _may_be_a_turn(place) and _is_first_at_other_sizes(place, signature, offer):
        return "the loop's next turn"
    is_full = place.length > LONGEST or place.seconds > LONGEST_SECONDS
    held = place.held_bytes - place.cache_bytes  # caches are likely to live on anyway
    if signature.is_partial and place.cache_bytes > MOST_BYTES:
        held += dropped_bytes(segment)
    is_heavy = held > MOST_BYTES + 2 * place.largest_held * state.grad_enabled
    if place.first and (is_full or is_heavy or place.backward_passes > MOST_BACKWARD_PASSES):
        return "the amount of pending work"
    return None


def _may_be_a_turn(place: Place) -> bool:
    """Of training, or of an evaluation that reads nothing."""
    return bool(place.backward_passes) or (not place.records and place.seconds > SMALL_STEP)


def _is_first_at_other_sizes(place: Place, signature: Signature, offer: Offer) -> bool:
    is_alike = place.first is not None and signature.structure == place.first.structure
    return is_alike and any(x._slot in place.first_weights for x in offer.operands)
