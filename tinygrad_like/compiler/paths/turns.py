"""A recurrence that is stepped by hand may be long to compile, or go another way in each pass.

    for t in range(length):                  `length` changes, and so may a branch inside
        h = cell(embed(token), h)

So the call that comes round to the same weight is made to start a segment: at each turn if the way
keeps changing, and after a piece of several if it is long. Each segment is then one of a few paths,
and their backward passes are chained by their histories. Calls that have the turn's number in them,
as `inputs[t]`, `h[:alive]` and `outputs[t] = h` do, are left to NumPy, or each t would have paths
of its own. Turns whose sizes change take a route: see `stretching/backward.py`.

A segment costs about what a small turn does, so turns that keep to one way later run a few at a
time. Pieces are ready sooner than the whole, which is quicker. So they give way to it, once they
have lost what compiling it takes.
"""

from __future__ import annotations

from collections import defaultdict, deque
from weakref import WeakKeyDictionary

from ...core.modes import state
from ...core.tensor import Tensor
from ...ops import indexing
from .episodes import SMALL_STEP
from .families import FEWEST_MEMBERS, Family
from .kinds import LEAF
from .segment import Segment
from .signatures import Offer, Signature
from .trie import Exit, Place, Slot, Trie

NEW_WAYS, WITHIN = 8, 1024  # so many logs of a new structure, within so many flushes
# A whole way needs many programs if its sizes change. So once OTHER_SIZES logs have differed in
# those alone, there may be EASE times fewer ways, and smaller turns.
OTHER_SIZES, EASE = 2, 2
LONG, PIECE = 1536, 256  # operations: a recurrence that spans more is cut into pieces
FEWEST_TURNS = 16  # of a long one; weights are also used again by a second pass through a model
AFTER_RECORDING = "the next turn after a recorded backward pass"
NEXT_TURN = "the next turn of a recurrence"
TOGETHER, LEAD = 4, 256  # turns share a segment, once so many more have gone one way than not
GATHERED = 6  # results of earlier segments in one call, which are more than a turn takes in
CALLS_PER_OPERATION = 16  # that are left to NumPy in the time that it takes to compile one
STEADY = 64  # steps of one length, in which its pieces lose about that time for each operation
LONGEST = 16_384  # entries of any log


class Turns:
    is_inside = False  # whether the last segment began with a turn
    usual: Place | None = None  # where most turns have ended of late, with this `lead`
    lead = 0
    parted: Signature | None = None  # began a segment that ended AFTER_RECORDING, in this step

    def __init__(self) -> None:
        # Which call comes round first depends on where a log begins, so all count together.
        self.ways: dict[Exit, tuple[int, Exit]] = {}  # by the last turn: the flush, and the first
        self.layers: set[tuple[object, ...]] = set()  # at which turns are cut
        # How many more calls pieces may leave to NumPy, before the whole is the better choice.
        self.calls_left: WeakKeyDictionary[Signature, int] = WeakKeyDictionary()
        self.likely: deque[Exit] = deque(maxlen=NEW_WAYS)  # to begin turns, if a pass joins those
        self.pieces: dict[Signature, int] = {}  # their entries, since the last backward pass
        self.last_pieces, self.steady = dict[Signature, int](), 0

    @property
    def are_cut(self) -> bool:
        return bool(self.layers)

    def note_flush(self, end: Place, why: str) -> None:
        first = end.first
        self.is_inside = first is not None and first.piece is not None
        self.parted = first if why is AFTER_RECORDING else self.parted
        if first is not None and first.piece:
            self.pieces[first] = self.pieces.get(first, 0) + end.length
        elif first is not None and first.piece == 0 and not first.together:
            self._note_turn(end, first, why)

    def _note_turn(self, end: Place, first: Signature, why: str) -> None:
        """Where they go several ways, each order of those would be a path."""
        self.lead += 1 if end is self.usual and why is NEXT_TURN else -TOGETHER
        if self.lead < 0:
            self.usual, self.lead = end, 0
        elif self.lead > LEAD:
            first.together, self.lead = min(TOGETHER * end.operations, PIECE), 0

    def _note_way(self, end: Place, flush: int, trie: Trie) -> None:
        if not (calls := _coming_round(end)) or calls[0].signature.piece == 0:
            return
        self.ways = {last: x for last, x in self.ways.items() if flush - x[0] < WITHIN}
        self.ways.setdefault(calls[-1], (flush, calls[0]))
        count = len({last.structure for last in self.ways})
        ease = EASE if len(self.ways) >= count + OTHER_SIZES else 1
        is_worth_a_program = ease * (calls[1].seconds - calls[0].seconds) > SMALL_STEP
        if is_worth_a_program and ease * count >= NEW_WAYS:
            while self.ways:
                self._cut_at(self.ways.popitem()[1][1], trie)

    def note_visit(self, family: Family, end: Place, step: int) -> None:
        """Reads or writes may part the turns already. Then they are a family's members."""
        family.step, family.turns = step, family.turns * (family.step == step) + 1
        if family.turns == FEWEST_MEMBERS <= family.members and _may_be_turn(end):
            self.likely.append(_first_call(end))

    def _cut_at(self, call: Exit, trie: Trie) -> None:
        if call.signature.piece != 0:
            call.signature.piece = 0
            self.layers.add(_layer(call.signature, call.operands))
            trie.drop_shortcuts(call.signature)

    def note_call(self, signature: Signature, operands: list[Tensor]) -> None:
        """A turn on data of another size or layout is a turn as well."""
        may_be_turn = self.layers and signature.piece is None and signature.grad_enabled
        if may_be_turn and _layer(signature, [x._slot for x in operands]) in self.layers:
            signature.piece = 0

    def note_log(self, segment: Segment, flush: int) -> None:
        """It has come for the first time."""
        end, trie = segment.end, segment.trie
        if segment.begins_well:
            self._note_way(end, flush, trie)
        self._note_beginning(end, trie)
        self._note_length(end, trie)

    def _note_beginning(self, end: Place, trie: Trie) -> None:
        """A turn that begins on other data is a turn as well."""
        if self.layers and not end.backward_passes and end.records:
            first = _first_call(end)
            is_known = _layer(first.signature, first.operands) in self.layers
            if is_known and first.signature.grad_enabled:
                self._cut_at(first, trie)

    def _note_length(self, end: Place, trie: Trie) -> None:
        if end.operations <= LONG or len(calls := _coming_round(end)) < FEWEST_TURNS:
            return
        signature, length = calls[0].signature, calls[-1].operations - calls[0].operations
        if length > LONG and signature.piece is None and signature not in self.calls_left:
            signature.piece, self.calls_left[signature] = PIECE, CALLS_PER_OPERATION * length
            trie.drop_shortcuts(signature)

    def note_backward(self, reaches_older_graph: bool, trie: Trie) -> None:
        """Tasks that each take a recorded pass and share this one, as in MAML, stay together."""
        if self.parted is not None and reaches_older_graph:
            self.parted.begins_task = True
        for call in [*self.likely] if reaches_older_graph else ():
            self._cut_at(call, trie)
        self.parted = None
        self.likely.clear()
        if self.pieces:
            self._note_pieces()

    def _note_pieces(self) -> None:
        """Of one step. A short last batch must not undo the count."""
        self.steady = max(0, self.steady + (1 if self.pieces == self.last_pieces else -1))
        self.last_pieces, self.pieces = self.pieces, {}
        if self.steady >= STEADY and sum(self.last_pieces.values()) < LONGEST:
            for signature in self.last_pieces:
                signature.piece = None
            self.steady = 0

    def leaves_out(self, offer: Offer, first: Signature | None) -> bool:
        """Whether this call picks a part of an older tensor by a number, within a recurrence."""
        if offer.function not in (indexing.index, indexing.setitem) or not state.grad_enabled:
            return False
        if not (self.is_inside if first is None else first.piece is not None):
            return False
        slot, key = offer.operands[0]._slot, offer.args[1]
        items = key if type(key) is tuple else (key,)
        if (slot and slot.is_lazy) or not any(map(_has_number, items)):
            return False
        if first is not None and first.piece:
            self.calls_left[first] -= 1
            first.piece = first.piece if self.calls_left[first] else None
        return True

    def is_choice(self, signature: Signature, first: Signature | None) -> bool:
        """Whether this call comes between two turns, and gives only indices, as `argmax` does."""
        if not (self.is_inside or self.are_cut) or first is not None or signature.changes:
            return False
        return all(each.kind and each.kind.dtype.kind == "i" for each in signature.results)


def is_next_turn(place: Place, signature: Signature, operands: list[Tensor]) -> bool:
    if signature.piece is None or place.operations < (signature.piece or signature.together):
        return False
    return any(_is_weight(x._slot) for x in operands)


def gathers_turns(place: Place, operands: list[Tensor]) -> bool:
    """As `stack(outputs)` does. The last turn would have a path for each number of them."""
    if place.first is None or place.first.piece != 0:
        return False
    return sum(x._slot is None and x.grad_fn is not None for x in operands) >= GATHERED


def _may_be_turn(end: Place) -> bool:
    return end.records and not end.backward_passes and EASE * end.seconds > SMALL_STEP


def _first_call(end: Place) -> Exit:
    return next(x for x in end.stem() if type(x) is Exit)


def _has_number(item: object) -> bool:
    return type(item) is int or (type(item) is slice and int in (type(item.start), type(item.stop)))


def _is_weight(slot: Slot | None) -> bool:
    return slot is not None and not slot.is_lazy and slot.kind.history == LEAF


def _layer(signature: Signature, slots: list[Slot]) -> tuple[object, ...]:
    """What is the same when the call comes on data of another size or layout."""
    return signature.function, *[slot.kind for slot in slots if _is_weight(slot)]


def _coming_round(end: Place) -> list[Exit]:
    """Each time of the first call that is made again on one weight, before any backward pass.

    The first turn's may have another signature, as its state has no history yet.
    """
    times: defaultdict[tuple[object, ...], list[Exit]] = defaultdict(list)
    again: list[list[Exit]] = []
    for place in end.stem():
        if type(place) is not Exit or not place.signature.grad_enabled:
            continue
        if place.signature.is_backward:
            break
        for slot in {*filter(_is_weight, place.operands)}:
            shapes = [x.kind.shape for x in place.operands]
            (calls := times[(place.signature.function, slot, *shapes)]).append(place)
            again += [calls] * (len(calls) == 2)
    alike = ([x for x in calls if x.signature is calls[-1].signature] for calls in again)
    return next((calls for calls in alike if len(calls) > 1), [])
