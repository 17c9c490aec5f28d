"""The calls that a thread has written down since it last needed a value.

Its `place` in the trie says what the calls are, and the segment holds their tensors and numbers.
A lazy tensor has a shape and a dtype, and asking it for more flushes its segment. So does changing
a tensor from outside that the segment reads, or reading one that it writes.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.modes import Call, finish_running, running, state
from ...core.node import Node
from ...core.storage import Cell
from ...core.tensor import Tensor, alias, wrap
from ...nn.parameter import Parameter
from ..interrupts import Undisturbed, lock
from ..stretching.lines import Sizes, at
from .cells import Updated, Written
from .interpreter import move, run_eagerly
from .kinds import Kind, Kinds, stored
from .trie import Entrance, Exit, Place, Slot, Trie

Asked = tuple[Place, tuple[int, ...], set[int]]  # where, of which slots, and which were alive
_new, _reference = object.__new__, weakref.ref
ROOM = 500  # frames, so that a flush near the limit of recursion does not lose its work


class Late:
    """The slot of a tensor that even the flush has left lazy. `make` computes it, or raises."""

    __slots__ = ("make", "number", "kind")
    is_lazy, bound = True, None

    def __init__(self, make: Callable[[int], Tensor], slot: Slot) -> None:
        self.make, self.number, self.kind = make, slot.number, slot.kind

    def realize(self, tensor: Tensor) -> None:
        with lock:
            if tensor._slot is self:
                move(self.make(self.number), tensor)


class Segment:
    """`finish(segment, alive, why)` computes it, and fills in the lazy tensors that are alive."""

    __slots__ = (  # which shortcuts read and write
        *("place", "is_closed", "sizes", "numbers", "calls", "lazies", "externals", "arrays"),
        *("cells", "nodes", "viewed", "leaves", "__dict__", "__weakref__"),
    )
    lookups = 0  # of calls that had no shortcut
    is_turned_away = False  # by a route, for its sizes
    rehearses = False  # see `rehearsal.py`
    # See `glimpses.py`: the questions that were answered, and the last one that was not.
    glimpsed: tuple[Asked, ...] = ()
    asked: Asked | None = None
    begins_well = False  # and is not what was left after a call that had to be learnt
    is_whole: bool  # nor did it end at one
    end: Place  # where it was when it was flushed
    # These complete some of its arrays, if those outlive it. Its program does without.
    sequels: Sequence[Callable[[], object]] = ()
    late: Callable[[int], Tensor]  # makes a tensor that `finish` has left lazy

    def __init__(self, trie: Trie, root: Place, kinds: Kinds, finish: Callable[..., None]) -> None:
        self.trie, self.place, self.kinds, self.finish = trie, root, kinds, finish
        self.is_closed = self.is_finished = False
        self.is_adding = False  # if it is flushed meanwhile, a call has been interrupted
        self.sizes: Sizes = ()  # on a route, the free ones that have shown so far
        self.numbers: list[float] = []  # those that signatures leave open, in order
        self.calls: dict[int, Call] = {}  # for entries that are a part of a composite
        self.lazies: dict[int, weakref.ref[Tensor]] = {}  # by slot
        self.externals: list[Tensor] = []
        self.arrays: list[Any] = []  # those of the externals, each once: a program's inputs
        self.cells: dict[Cell, int] = {}  # with an external that looks into each, if any whole
        self.nodes: dict[Node, int] = {}  # with the first external that has each
        self.viewed: set[Cell] = set()  # the cells that an external is a view of
        self.leaves: list[tuple[Tensor, Any]] = []  # with a reference to the owner of each `.grad`

    def enter(self, tensor: Tensor, expected: Entrance | None = None) -> Slot | None:
        """Take in a tensor from outside, unless one of another kind is `expected`."""
        cell, view = tensor._cell, tensor._view
        array = stored(cell)  # held, so that a write replaces it
        kind, node = self.kind_of(tensor), tensor._node
        entry = kind, self.cells.get(cell), node and self.nodes.get(node)
        if expected is not None and not expected.accepts(entry, self.sizes):
            return None
        if (place := expected or self.place.edges.get(entry)) is None:
            is_weight = node is not None or type(tensor) is Parameter
            place = self.place.edges[entry] = Entrance(self.trie, self.place, entry, is_weight)
        self.is_adding = True
        if kind.is_shared:  # the user may refill the array before the work is done
            self._hold(cell, -1)
            self._add_external(wrap(np.array(tensor._read(), order="K"), node), place.slot)
        else:
            self._add_external(tensor, place.slot)
        has_moved = tensor._cell is not cell or tensor._view is not view
        if has_moved or stored(cell) is not array or not kind.fits_history(tensor._node):
            self.flush("an interruption")  # which came before the cell knew of this segment
        self.place, self.is_adding = place, False
        slot: Slot = place.slot
        return slot

    def _add_external(self, tensor: Tensor, slot: Slot) -> None:
        cell, node, position = tensor._cell, tensor._node, len(self.externals)
        if tensor._view is not None:
            self.viewed.add(cell)
            self.arrays.append(tensor._read())
        elif cell not in self.cells or not self._has_whole(cell):
            self.cells[cell] = position
            self.arrays.append(stored(cell))
        self.externals.append(tensor)
        tensor._slot = slot
        if self.is_closed:
            tensor._slot = None
        self._hold(cell, position)
        if node is not None and self.nodes.setdefault(node, position) == position:
            self.leaves += [(tensor, node.owner)] * (node.op is None)

    def _has_whole(self, cell: Cell) -> bool:
        others = _at(self.externals, [self.cells.get(cell, len(self.externals))])
        return bool(others) and others[0]._view is None

    def _hold(self, cell: Cell, position: int) -> None:
        self.cells.setdefault(cell, position)
        cell.pending = self
        if self.is_closed:
            cell.pending = None

    def make_lazy(self, tensor: Tensor, place: Exit) -> None:
        """An external becomes the result of a call. A hidden alias takes its place."""
        slot, hidden = tensor._slot, alias(tensor, None, tensor._node, None)
        self.externals[slot.memory], hidden._slot = hidden, slot
        self.place, tensor._slot = place, place.results[0]
        self.lazies[tensor._slot.number] = _reference(tensor)
        del tensor._cell, tensor._view, tensor._node, tensor._origin

    def kind_of(self, tensor: Tensor) -> Kind:
        """Whatever another segment has to do with the tensor is done first."""
        slot = tensor._slot
        if slot is not None:
            if type(slot) is Slot and slot.trie is self.trie:
                return slot.kind
            slot.realize(tensor)
        pending = tensor._cell.pending
        if pending is not None and pending is not self:
            pending.flush("another thread")
        return self.kinds.of(tensor)

    def add_call(self, place: Exit, operands: list[Tensor], numbers: Any) -> Any:
        """Write down the call that leads to this place, and return what it would."""
        self.is_adding = True
        given = self._add_results(place, operands)
        if numbers:
            self.numbers += numbers
        if (within := state.call) is not None:
            self.calls[place.length - 1] = within
        self.place, self.is_adding = place, False
        if self.is_closed:  # by a signal handler or a debugger, with this call or without it
            return given if self.end is place else NotImplemented
        return given

    def _add_results(self, place: Exit, operands: list[Tensor]) -> Any:
        items: list[Any] = []
        for slot, shape in zip(place.results, place.shapes, strict=True):
            if type(slot) is Slot:
                item = _new(Tensor)
                item._shape, item._dtype = at(shape, self.sizes), slot.kind.dtype
                item._grad, item._slot = None, slot
                self.lazies[slot.number] = _reference(item)
                items.append(item)
            else:
                items.append(None if slot is None else operands[slot])  # type: ignore[index]
        for tensor in _at(self.externals, place.writes) if place.writes else ():
            cell = tensor._cell
            if cell.views:
                cell.release_views()
            cell.__class__ = Written
            if self.is_closed:
                cell.__class__ = Updated
        for change, slot in place.moves:
            tensor = operands[change.position]
            tensor._slot = tensor._slot and slot
            if not change.writes:
                self.leaves.append((tensor, _reference(tensor)))
        pack = place.signature.pack
        return items[0] if pack is None else pack(items)

    def alive(self) -> dict[int, Tensor]:
        """The lazy tensors that somebody still holds, by slot."""
        return {i: x for i, reference in self.lazies.items() if (x := reference()) is not None}

    def log(self) -> list[tuple[Any, ...]]:
        """Of a segment that is closed."""
        route = self.end.route
        return self.end.log() if route is None else route.log(self.end, self.sizes)

    def flush(self, why: str) -> None:
        """Do the work. Any thread may ask for that, at any point and more than once."""
        if self.is_finished:
            return
        with lock:
            if self.place.parent is None and not self.is_adding:
                self.end, self.is_closed, self.is_finished = self.place, True, True
            elif not self.is_closed:
                sys.setrecursionlimit(limit := sys.getrecursionlimit())  # fails now, or not at all
                try:
                    sys.setrecursionlimit(limit + ROOM)
                    with Undisturbed():
                        self._close(why)
                finally:
                    sys.setrecursionlimit(limit)

    def _close(self, why: str) -> None:
        was_closed, self.is_closed = self.is_closed, True  # at once, as a debugger may flush too
        if was_closed:
            return
        self.end, self.leaves = self.place, []  # leaves would count as alive
        alive = self.alive()
        outer = state.deferrer, state.alarm, state.watchers, state.grad_enabled, state.call
        state.deferrer, state.alarm, state.watchers, state.call = None, np.inf, (), None
        self.late = _never
        try:
            if running and (self.is_adding or self.end.route is None):  # a route sees to that
                finish_running()
            if self.is_adding:
                run_eagerly(self, {i: x for i, x in alive.items() if i < self.end.size})
            elif self.end.first is not None:
                self.finish(self, alive, why)
        finally:
            state.deferrer, state.alarm, state.watchers, state.grad_enabled, state.call = outer
            for tensor in alive.values():
                if tensor._slot is not None:
                    tensor._slot = Late(self.late, tensor._slot)
            self.late = _never
            self.let_go()
            for sequel in self.sequels:
                sequel()
            self.sequels, self.is_finished = (), True

    def let_go(self) -> None:
        """Also of what has been added since the flush, by a call that it interrupted."""
        for tensor in self.externals:
            tensor._slot = None
        after = Updated if running else Cell
        for cell in self.cells:
            cell.pending = None
            if type(cell) is Written:
                cell.__class__ = after  # type: ignore[assignment]
        self.externals, self.arrays, self.leaves = [], [], []
        self.lazies, self.cells, self.nodes, self.calls, self.viewed = {}, {}, {}, {}, set()


def _at(items: list[Tensor], positions: Sequence[int]) -> list[Tensor]:
    """None of them, if a flush has emptied the list."""
    return [items[i] for i in positions if i < len(items)]


def _never(_: int) -> Tensor:
    raise RuntimeError("this tensor was never computed, because of an earlier error")
