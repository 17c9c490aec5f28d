"""The logs that a thread has written, as a tree in which those that begin alike share a stem.

    y = relu(x @ w)       slot 0  x, from outside        log  (kind of x, its memory, its history)
                          slot 1  w, from outside             (kind of w, its memory, its history)
                          slot 2  x @ w, lazy                 (matmul's signature, 0, 1)
                          slot 3  y, lazy                     (relu's signature, 2)

A `Place` stands for a log so far. All that follows from the log alone is worked out once, when the
place is made. So a call that has been made at this place before has next to nothing to do.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from ...core.tensor import Tensor
from ..stretching.lines import Sizes, at
from .kinds import NO_HISTORY, RESULT, Kind
from .signatures import Change, Result, Signature

if TYPE_CHECKING:
    from ..stretching.route import Route
    from .paths import Path
    from .preview import Preview
    from .segment import Segment

MOST_PLACES = 100_000  # of those that have been made since the tree was last pruned
MOST_COMPILED = 256  # paths that are kept then
MOST_ALIKE = 256


class Slot:
    """The part of one tensor in a log. All the segments that come by its place use it in turn."""

    is_lazy = True
    memory: int | None = None  # the external whose memory it looks into
    root: Slot | None = None  # for a lazy view, the tensor whose history it follows
    maker: tuple[Exit, int]  # of a lazy one: the call, and which of its results this is
    has_views = has_aliases = False  # in some log
    bound: int | None = None  # as its `Result` has it, unless the log `changes_integers`

    def __init__(self, trie: Trie, number: int, kind: Kind) -> None:
        self.trie, self.number, self.kind = trie, number, kind

    def realize(self, tensor: Tensor) -> None:
        """Give the tensor that is in this slot its memory and its history."""
        self.trie.segment.flush("a value that is needed")
        slot = tensor._slot
        if slot is self and self.is_lazy:
            raise RuntimeError("this tensor is needed by the code that is computing it")
        if slot is not None and type(slot) is not Slot:
            slot.realize(tensor)


@dataclass(slots=True, eq=False)
class Shortcut:
    """Writes down a call of `function` that leads to `end`: see `shortcuts.py`."""

    function: Callable[..., Any]
    run: Callable[..., Any]  # of the steps, the deferrer, its segment, args, kwargs and sizes
    steps: tuple[Any, ...]
    end: Exit


class Place:
    """The end of a log. `edges` leads on, by the key of a call or of a tensor from outside."""

    __slots__ = ("shortcuts", "__dict__")  # a hot loop reads nothing else
    shortcuts: tuple[Shortcut, ...]  # in the order in which they are tried
    parent: Place | None = None
    entry: tuple[Any, ...] = ()  # the last of the log
    path: Path | None = None  # if a segment has ended here
    route: Route | None = None  # which it is a part of, in place of the trie
    opens: Any = None  # a function that draws here, or whose floats change: its parts are noted
    previews: Mapping[Any, Preview | None] = {}  # by question: see `glimpses.py`
    visits = 0  # without a shortcut, since there has been machine code
    frees = False  # as its signature does
    is_compiled = False  # whether a path that has machine code comes by here
    # Of the whole log:
    length = size = externals = backward_passes = operations = primitives = 0
    recorded_passes = 0  # with `create_graph`, which are not among the `backward_passes`
    structure = 0  # a hash that is the same for logs which differ in sizes and constants only
    held_bytes = largest_held = 0  # of the data from outside
    cache_bytes = 0  # of that data: what came in to have a part of it written to
    seconds = 0.0  # that NumPy would take, by an estimate
    first: Signature | None = None
    first_weights: Sequence[Slot] = ()  # among the operands of that call
    update: Signature | None = None  # an optimizer's, if it has one
    records = begins_with_update = False  # the latter if it wrote before it recorded
    changes_integers = False  # whether it may write to any

    def __init__(self) -> None:
        self.edges: dict[Any, Any] = {}
        self.shortcuts = ()

    def keep_shortcuts(self, is_kept: Callable[[Shortcut], object]) -> None:
        """Those that begin a route stay in any case."""
        self.shortcuts = tuple([x for x in self.shortcuts if x.end.route or is_kept(x)])

    def has_route_for(self, function: Callable[..., Any]) -> bool:
        return any(x.end.route and x.function is function for x in self.shortcuts)

    def follow(self, parent: Place, entry: tuple[Any, ...]) -> None:
        self.edges, self.parent, self.entry, self.length = {}, parent, entry, parent.length + 1
        self.shortcuts = ()
        self.size, self.externals, self.seconds = parent.size, parent.externals, parent.seconds
        self.backward_passes, self.held_bytes = parent.backward_passes, parent.held_bytes
        self.first, self.first_weights = parent.first, parent.first_weights
        self.update = parent.update
        self.records, self.begins_with_update = parent.records, parent.begins_with_update
        self.changes_integers = parent.changes_integers
        self.recorded_passes = parent.recorded_passes
        self.largest_held, self.cache_bytes = parent.largest_held, parent.cache_bytes
        self.operations, self.primitives = parent.operations, parent.primitives

    def stem(self) -> list[Place]:
        """The places that lead here, with this one and without the root."""
        places, place = [], self
        while place.parent is not None:
            places.append(place)
            place = place.parent
        return places[::-1]

    def last_call(self) -> Place:
        """A log goes on after it if operands came in for a call that could not be deferred."""
        place: Any = self
        while type(place) is Entrance or place.frees:
            place = place.parent
        return cast(Place, place)

    def log(self) -> list[tuple[Any, ...]]:
        return [place.entry for place in self.stem()]


class Entrance(Place):
    """A tensor has come in from outside."""

    changes = False  # on a route: whether its kind depends on a size, as its `shape` may
    alike: frozenset[Kind] = frozenset()  # such kinds, which take long to make again

    def __init__(self, trie: Trie, parent: Place, entry: tuple[Any, ...], is_weight: bool) -> None:
        self.follow(parent, entry)
        kind, _, sharer = entry
        self.structure = hash((parent.structure, kind.history, kind.has_hooks, sharer))
        self.slot = Slot(trie, self.size, kind)
        self.shape: Any = kind.shape
        self.slot.is_lazy, self.slot.memory = False, self.externals
        self.size += 1
        self.externals += 1
        self.held = 0 if is_weight else kind.nbytes
        self.is_parameter = is_weight and kind.history != RESULT
        self.held_bytes += self.held
        self.largest_held = max(self.largest_held, self.held)
        trie.size += 1

    @property
    def is_plain(self) -> bool:
        """Whether this external is whole, and the first with its memory and its history."""
        kind, *sharers = self.entry
        is_whole = kind.view is None and not kind.is_shared and sharers == [None, None]
        return is_whole and (not self.changes or kind.order == tuple(range(len(kind.shape))))

    @property
    def is_borrowed(self) -> bool:
        """Whether it is all of a NumPy array that has not come in before, and has no history."""
        kind, *sharers = self.entry
        is_alone = kind.view is None and sharers == [None, None] and kind.history == NO_HISTORY
        return kind.is_shared and is_alone and not self.changes

    def is_view_after(self, start: Place) -> bool:
        """Whether it is a view, of new memory or of that of an external from before `start`."""
        kind, memory, sharer = self.entry
        is_older = memory is None or 0 <= memory < start.externals
        is_simple = sharer is None and not (kind.is_shared or self.changes)
        return kind.view is not None and is_older and is_simple

    def alias_of(self, start: Place) -> int | None:
        """The external from before `start` whose memory it shares, if both are whole."""
        kind, memory, sharer = self.entry
        if memory is None or not 0 <= memory < start.externals or sharer is not None:
            return None
        place = start
        while place.parent is not None and place.parent.externals > memory:
            place = place.parent
        is_whole = kind.view is None and place.entry[0].view is None
        return memory if is_whole and not self.changes else None

    def accepts(self, entry: tuple[Any, ...], sizes: Sizes) -> bool:
        if not self.changes:
            return entry == self.entry
        if (kind := entry[0]) not in self.alike:
            if kind.outline != self.entry[0].outline:
                return False
            self.alike = self.alike | {kind} if len(self.alike) < MOST_ALIKE else frozenset()
        return kind.shape == at(self.shape, sizes) and entry[1:] == self.entry[1:]


class Exit(Place):
    """A call has been made on tensors in these slots."""

    writes: Sequence[int] = ()  # the externals whose memory it changes
    moves: Sequence[tuple[Change, Slot]] = ()  # the lazy operands that it changes, with new slots

    def __init__(self, trie: Trie, parent: Place, signature: Signature, slots: list[Slot]) -> None:
        self.follow(parent, (signature, *[slot.number for slot in slots]))
        self.signature, self.operands = signature, slots
        if self.first is None:
            weights = [x.slot for x in self.entrances(None) if x.is_parameter]
            self.first, self.first_weights = signature, weights
        self.update, self.frees = signature if signature.is_update else self.update, signature.frees
        self.structure = hash((parent.structure, signature.structure, self.entry[1:]))
        scale = parent.seconds / signature.seconds_before if signature.seconds_before else 1
        self.seconds += signature.seconds * scale
        self.operations += signature.operations
        self.primitives += signature.primitives
        self.backward_passes += signature.is_backward and not signature.records
        self.recorded_passes += signature.is_backward and signature.records
        if signature.is_partial:
            self.cache_bytes += sum(x.held for x in self.entrances(None) if x.slot is slots[0])
        # A slot for a new tensor, the position of an operand, or None.
        self.results = [
            x.source if x.kind is None else self._new_slot(trie, x.kind, x, slots)
            for x in signature.results
        ]
        for position, result in enumerate(self.results):
            if type(result) is Slot:
                result.maker = self, position
        self.shapes: Sequence[Any] = signature.shapes
        if signature.changes:
            self._note_changes([(slots[change.position], change) for change in signature.changes])
        self.records |= signature.records
        self.begins_with_update |= bool(self.writes) and not self.records
        trie.size += 1 + len(slots) // 8

    def _note_changes(self, changes: list[tuple[Slot, Change]]) -> None:
        self.changes_integers |= any(_may_hold_integers(slot.kind) for slot, _ in changes)
        self.writes = [slot.memory for slot, _ in changes if slot.memory is not None]
        self.moves = [(x, _as_kind(slot, x.kind)) for slot, x in changes if slot.memory is None]

    def lead_in(self, start: Place | None) -> list[Any]:
        """The places between that where the call began and this: its externals come in at them."""
        found: list[Any] = []
        place: Any = self.parent
        while place is not start and (type(place) is Entrance or place.frees):
            found.append(place)
            place = place.parent
        return found[::-1]

    def entrances(self, start: Place | None) -> list[Entrance]:
        return [x for x in self.lead_in(start) if type(x) is Entrance]

    def given_slots(self, start: Place) -> list[Slot]:
        """Those of the operands, before any of them was made lazy for this call."""
        freed = {x.results[0]: x.operands[0] for x in self.lead_in(start) if x.frees}
        return [freed.get(slot, slot) for slot in self.operands]

    def _new_slot(self, trie: Trie, kind: Kind, result: Result, slots: list[Slot]) -> Slot:
        slot = Slot(trie, self.size, kind)
        self.size += 1
        slot.bound = result.bound
        if result.source is not None:
            source = slots[result.source]
            slot.memory, source.has_aliases = source.memory, True
            slot.bound = source.bound if kind.dtype == source.kind.dtype else None
            if result.follows:
                slot.root = source.root or source
                slot.root.has_views = True
        return slot


def _may_hold_integers(kind: Kind) -> bool:
    """A view may show them as floats."""
    return kind.dtype.kind != "f" or kind.view is not None


def _as_kind(slot: Slot, kind: Kind) -> Slot:
    """The slot of a lazy tensor after a change."""
    if kind is slot.kind:
        return slot
    changed = copy.copy(slot)
    changed.kind = kind
    return changed


class Trie:
    """Each thread has its own, and one `segment` at a time that goes through it."""

    segment: Segment

    def __init__(self) -> None:
        self.roots = defaultdict[Any, Place](Place)  # by the default dtype
        self.compiled: dict[Place, None] = {}  # the ends of paths that have machine code
        self.size = 0
        self.routes = 0  # that have been found so far

    def add_compiled(self, end: Place) -> None:
        self.compiled[end] = None
        for place in end.stem():
            place.is_compiled = True

    def drop_shortcuts(self, signature: Signature) -> None:
        """Have this call looked up again wherever it comes, and any call that begins a log."""
        places = list(self.roots.values())
        for root in places:
            root.keep_shortcuts(lambda _: False)
        for place in places:
            places += place.edges.values()
            place.keep_shortcuts(lambda x: x.end.signature is not signature)

    def prune(self) -> set[Signature]:
        """Keep only what leads to machine code. Returns the signatures that are left."""
        ends: list[Any] = list(self.compiled)
        ends.sort(key=lambda end: end.path.last_visit)
        self.compiled, self.size = dict.fromkeys(ends[-MOST_COMPILED:]), 0
        kept = {place for end in self.compiled for place in end.stem()}
        for place in [*self.roots.values(), *kept]:
            place.edges = {key: x for key, x in place.edges.items() if x in kept}
            place.keep_shortcuts(lambda x: x.end in kept)
            place.path = place.path if place in self.compiled else None
        return {place.signature for place in kept if type(place) is Exit}
