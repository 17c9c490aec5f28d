"""A recurrence that is stepped by hand may go another way in each pass, and then no path gets hot.

    for t in range(length):                  `length` changes, and so may a branch inside
        h = cell(embed(token), h)

So the call that comes round to the same weight is made to start a segment. Each turn is then one of
a few paths, and their backward passes are chained by their histories.
"""

from __future__ import annotations

from collections import deque
from weakref import WeakKeyDictionary

from ...core.tensor import Tensor
from .episodes import SMALL_STEP
from .kinds import LEAF
from .signatures import Signature
from .trie import Exit, Place, Slot, Trie

NEW_WAYS, WITHIN = 8, 1024  # so many logs of a new structure, within so many flushes


class Turns:
    def __init__(self) -> None:
        self.flushes: WeakKeyDictionary[Signature, deque[int]] = WeakKeyDictionary()

    def note(self, end: Place, flush: int, trie: Trie) -> None:
        """A whole log has come whose structure is new."""
        if (signature := _coming_round(end)) is None or signature.starts_turn:
            return
        flushes = self.flushes.setdefault(signature, deque(maxlen=NEW_WAYS))
        flushes.append(flush)
        if len(flushes) == NEW_WAYS and flush - flushes[0] < WITHIN:
            signature.starts_turn = True
            trie.drop_shortcuts(signature)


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
