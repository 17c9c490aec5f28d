"""A recurrence that is stepped by hand may go another way in each pass, and then no path gets hot.

    for t in range(length):                  `length` changes, and so may a branch inside
        h = cell(embed(token), h)

So the call that comes round to the same weight is made to start a segment. Each turn is then one of
a few paths, and their backward passes are chained by their histories. Calls that have the
turn's number in them, as `inputs[t]` and `outputs[t] = h` do, are left to NumPy, or each t would
have paths of its own.
"""

from __future__ import annotations

from collections import deque

from ...core.modes import state
from ...core.tensor import Tensor
from ...ops import indexing
from .episodes import SMALL_STEP
from .kinds import LEAF
from .signatures import Offer, Signature
from .trie import Exit, Place, Slot, Trie

NEW_WAYS, WITHIN = 8, 1024  # so many logs of a new structure, within so many flushes


class Turns:
    is_inside = False  # whether the last segment was a turn, or came between two

    def __init__(self) -> None:
        # Which call comes round first depends on where a log begins, so all count together.
        self.ways: deque[tuple[int, Signature]] = deque(maxlen=NEW_WAYS)

    def note(self, end: Place, flush: int, trie: Trie) -> None:
        """A whole log has come whose structure is new."""
        if (signature := _coming_round(end)) is None or signature.starts_turn:
            return
        self.ways.append((flush, signature))
        if len(self.ways) == NEW_WAYS and flush - self.ways[0][0] < WITHIN:
            for signature in {signature for _, signature in self.ways}:
                signature.starts_turn = True
                trie.drop_shortcuts(signature)
            self.ways.clear()

    def may_count(self, offer: Offer, first: Signature | None) -> bool:
        """Whether this call picks a part of an older tensor by a number, within a recurrence."""
        if offer.function not in (indexing.index, indexing.setitem) or not state.grad_enabled:
            return False
        if not (self.is_inside if first is None else first.starts_turn):
            return False
        slot, key = offer.operands[0]._slot, offer.args[1]
        items = key if type(key) is tuple else (key,)
        return not (slot and slot.is_lazy) and any(map(_has_number, items))

    def is_choice(self, signature: Signature, first: Signature | None) -> bool:
        """Whether this call comes between two turns, and gives only indices, as `argmax` does."""
        kinds = [each.kind for each in signature.results]
        is_between = self.is_inside and first is None and not signature.changes
        return is_between and all(kind and kind.dtype.kind == "i" for kind in kinds)


def _has_number(item: object) -> bool:
    return type(item) is int or (type(item) is slice and type(item.start) is int)


def is_next_turn(signature: Signature, operands: list[Tensor]) -> bool:
    return signature.starts_turn and any(_is_weight(x._slot) for x in operands)


def _is_weight(slot: Slot | None) -> bool:
    return slot is not None and not slot.is_lazy and slot.kind.history == LEAF


def _coming_round(end: Place) -> Signature | None:
    """The first call to be made again on one weight, if a turn is worth a program of its own."""
    began: dict[tuple[Signature, Slot], float] = {}
    for place in end.stem():
        if type(place) is not Exit or not place.signature.grad_enabled:
            continue
        if place.signature.is_backward:
            break
        for slot in {*filter(_is_weight, place.operands)}:
            if (place.signature, slot) in began:
                is_worth = place.seconds - began[place.signature, slot] > SMALL_STEP
                return place.signature if is_worth else None
            began[place.signature, slot] = place.seconds
    return None
