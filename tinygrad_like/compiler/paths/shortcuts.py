"""For a call that keeps coming at one place of the trie: steps that do only what it needs.

They test that the call is the same as before, and write it down. For `relu(y)` they amount to:

    if not (state.grad_enabled and state.call is None and not kwargs): return NotImplemented
    [y] = args
    if not (type(y) in TENSORS and y._slot is its_slot): return NotImplemented
    r = new(Tensor); r._shape, r._dtype, r._grad, r._slot = shape, dtype, None, new_slot
    if segment.place is not start or segment.is_closed: return NotImplemented
    segment.place = end; segment.lazies[number] = weakref.ref(r)
    return r

Machine code takes them (`runtime/stepper.py`), as they are most of a small step. It runs no Python
between its last test and its last change, so no signal, debugger or other thread comes between.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.modes import state
from ...core.node import Node
from ...core.storage import Cell
from ...core.tensor import Tensor
from ..interrupts import THREADS_TAKE_TURNS, lock
from ..quick.writer import TensorSteps
from ..runtime.stepper import stepper
from ..runtime.steps import EQUAL, GREATER, LESS, Register, Steps
from ..stretching.lines import Line, Made, parts_of
from .cells import Computed, Updated, Written
from .changes import retrace
from .kinds import LEAF, NO_HISTORY, Kind
from .segment import Segment
from .signatures import EXACT, SEQUENCES, TENSORS, Blank, Signature, is_same
from .trie import Entrance, Exit, Place, Shortcut, Slot

_LOCKING = lock.acquire, lock.release
DEFERRER, SEGMENT, ARGS, KWARGS, SIZES = Steps.arguments[:5]  # the last for a route's gate


def shortcut_for(start: Place, end: Exit, is_gate: bool = False) -> Shortcut:
    """For the call that leads from `start` to `end`, by way of the externals that it brings in.

    It is for this thread alone, as the trie is.
    """
    writer = _Writer(start, end, is_gate)
    if not THREADS_TAKE_TURNS:
        writer.hold(*_LOCKING)
    writer.match_call(end.signature)
    new = writer.match_slots()
    written = [end.operands[change.position] for change in end.signature.changes]
    through_views = any(slot.is_lazy and slot.memory is not None for slot in written)
    frees = any(place.frees for place in end.lead_in(start))
    if end.signature.does_nothing:
        writer.give(writer.tensors[0])
    elif through_views or frees or not all(_is_simple(x, start) for x in new.values()):
        writer.retrace()
    else:
        writer.enter(new)
        writer.add_call()
    return Shortcut(end.signature.function, stepper(), writer.finished(), end)


def _is_simple(entrance: Entrance, start: Place) -> bool:
    is_alias = entrance.alias_of(start) is not None
    return entrance.is_plain or entrance.is_borrowed or is_alias or entrance.is_view_after(start)


class _Writer(TensorSteps):
    def __init__(self, start: Place, end: Exit, is_gate: bool) -> None:
        super().__init__()
        self.start, self.end, self.is_gate = start, end, is_gate
        self.tensors: list[Register] = []
        self.numbers: list[Register] = []
        self.sizes = SIZES if is_gate or start.route is None else self.of_segment("sizes")

    def of_segment(self, name: str) -> Register:
        return self.field(SEGMENT, Segment, name)

    def value(self, item: Any) -> Any:
        """An int or a shape, which on a route may depend on its sizes."""
        if type(item) is Line:
            return self._line(item)
        return self.tuple_of([*map(self.value, item.parts)]) if type(item) is Made else item

    def _line(self, line: Line) -> Any:
        total: Any = line.offset or None
        for i, slope in enumerate(line.slopes):
            if slope:
                size = self.make("PySequence_GetItem", self.sizes, raw=i)
                term = size if slope == 1 else self.make("PyNumber_Multiply", slope, size)
                total = term if total is None else self.make("PyNumber_Add", term, total)
        return total

    # Is it the same call?

    def match_call(self, signature: Signature) -> None:
        grad_enabled = self.make("PyObject_GetItem", vars(state), "grad_enabled")
        self.require_identical(grad_enabled, signature.grad_enabled)
        self.within = self.make("PyObject_GetItem", vars(state), "call")
        if signature.within:
            self.require_distinct(self.within, None)
            self.require_relation(self.attribute(self.within, "name"), EQUAL, signature.within)
        else:
            self.require_identical(self.within, None)
        self.require_size(KWARGS, len(signature.names))
        self._match_all(ARGS, parts_of(signature.args)[1], is_tuple=True)
        if signature.names:
            self.require_relation(self.make("PySequence_List", KWARGS), EQUAL, signature.names)
            self._match_all(self.make("PyDict_Values", KWARGS), parts_of(signature.values)[1])

    def _match_all(self, sequence: Register, items: Sequence[Any], is_tuple: bool = False) -> None:
        args = (self.tuple_items if is_tuple else self.items)(sequence, len(items))
        for arg, item in zip(args, items, strict=True):
            self._match(arg, item)

    def _match(self, arg: Register, item: Any) -> None:
        """Test an argument as `describe` would tell it apart."""
        if item is Blank.TENSOR:
            self.require_type_among(arg, TENSORS)
            self.tensors.append(arg)
            return
        kind, parts = parts_of(item)
        if kind is Blank:
            self.require_type(arg, item.value)
            if item is Blank.INT:
                self.require_relation(arg, GREATER, -EXACT)
                self.require_relation(arg, LESS, EXACT)
            self.numbers.append(arg)
        elif kind is tuple:
            self._match_all(arg, parts, is_tuple=True)
        elif kind in SEQUENCES:
            self.require_type(arg, kind)
            self._match_all(arg, parts)
        elif kind is slice:
            self.require_type(arg, slice)
            for name, part in zip(("start", "stop", "step"), parts, strict=True):
                self._match(self.attribute(arg, name), part)
        elif kind in (int, Line, str) or (kind is float and abs(item) > 0):
            self.require_type(arg, int if kind is Line else kind)
            self.require_relation(arg, EQUAL, self.value(item))
        else:
            with self.unless_identical(arg, item):
                self.require_truth(self.call(is_same, arg, item))

    def match_slots(self) -> dict[Register, Entrance]:
        """Each tensor is in the slot that it was in. Returns those that come in from outside."""
        entrances = {x.slot: x for x in self.end.entrances(self.start)}
        if entrances and THREADS_TAKE_TURNS:  # another may want the same externals
            self.hold(*_LOCKING)
        firsts: dict[Slot, Register] = {}
        for x, slot in zip(self.tensors, self.end.given_slots(self.start), strict=True):
            if slot in entrances and firsts.setdefault(slot, x) != x:
                self.require_identical(x, firsts[slot])
            else:
                self.require_field(x, Tensor, "_slot", None if slot in entrances else slot)
        return {x: entrances[slot] for slot, x in firsts.items()}

    def _match_cell(self, x: Register, entrance: Entrance) -> Register:
        kind, memory, _ = entrance.entry
        cell = self.field(x, Tensor, "_cell")
        if memory is None:
            self.require_field(cell, Cell, "pending", None)
            self.require_field(cell, Cell, "shared", kind.is_shared)
        else:
            self.require_answer(True, "PyDict_Contains", cells := self.of_segment("cells"), cell)
            self.require_relation(self.make("PyObject_GetItem", cells, cell), EQUAL, memory)
        if kind.view is None:
            self.require_field(x, Tensor, "_view", None)
        else:
            self.require_type_among(cell, (Cell, Computed, Updated))  # reading others would flush
            kind_of = self.attribute(self.attribute(SEGMENT, "kinds"), "of")
            self.require_identical(self.call(kind_of, x), kind)
        return cell

    def _match_array(self, x: Register, cell: Register, entrance: Entrance) -> Register:
        kind = entrance.slot.kind
        if kind.view is not None:
            return self.call(Tensor._read, x)
        self.require_dtype(array := self.field(cell, Cell, "array"), kind.dtype)
        if entrance.changes:
            self.require_relation(self.attribute(array, "shape"), EQUAL, self.value(entrance.shape))
            self.require_truth(self.attribute(self.attribute(array, "flags"), "c_contiguous"))
        else:
            self.require_layout(array, kind.shape, kind.strides)
        return array

    def _memory_of(self, x: Register) -> list[tuple[Register, type, str, Register]]:
        """Fields, with what they are now. A write replaces an array that a register holds."""
        cell = self.field(x, Tensor, "_cell")
        return [
            (x, Tensor, "_cell", cell),
            (x, Tensor, "_view", self.field(x, Tensor, "_view")),
            (cell, Cell, "array", self.field(cell, Cell, "array")),
        ]

    def _match_history(self, x: Register, kind: Kind, nodes: Register) -> Register:
        self.require_distinct(node := self.field(x, Tensor, "_node"), None)
        if kind.history == LEAF:
            self.require_field(node, Node, "op", None)
        else:
            self.require_distinct(self.field(node, Node, "op"), None)
        self.require_truth(self.field(node, Node, "hooks"), kind.has_hooks)
        self.require_answer(False, "PyDict_Contains", nodes, node)
        return node

    # Writing it down

    def _move(self, start: Any, end: Any) -> None:
        """Unless something else has happened to the segment in the meantime.

        Python may run whenever an object is made, so the changes that follow must make none.
        """
        self.require_field(SEGMENT, Segment, "place", start)
        self.require_field(SEGMENT, Segment, "is_closed", False)
        self.set_field(SEGMENT, Segment, "place", end)
        if self.is_gate:
            self.set_field(SEGMENT, Segment, "sizes", SIZES)

    def _extend(self, name: str, items: Sequence[Any]) -> None:
        """A list of the segment."""
        if items:
            held = self.of_segment(name)
            for item in items:
                self.do("PyList_Append", held, item)

    def _update(self, name: str, pairs: Sequence[tuple[Any, Any]]) -> None:
        """A dict of the segment."""
        if pairs:
            held = self.of_segment(name)
            for key, value in pairs:
                self.do("PyDict_SetItem", held, key, value)

    def enter(self, new: dict[Register, Entrance]) -> None:
        """What `Segment.enter` does, for externals that are simple."""
        if not new:
            return
        cells: list[tuple[Register, int | None]] = []
        arrays, nodes, leaves, viewed = [], [], [], []
        known_nodes = self.of_segment("nodes")
        kinds = [entrance.slot.kind for entrance in new.values()]
        runs_python = any(x.view is not None or x.is_shared for x in kinds)  # or lets go of the GIL
        memories = [field for x in new for field in self._memory_of(x)] if runs_python else []
        copies = dict[Register, Register]()  # of those that the user may refill
        for x, entrance in new.items():
            cell, kind, memory = self._match_cell(x, entrance), *entrance.entry[:2]
            if entrance.alias_of(self.start) is None:
                arrays.append(self._match_array(x, cell, entrance))
            if kind.is_shared:
                cells.append((cell, -1))
                arrays[-1] = self.call(np.ndarray.copy, arrays[-1], "K")
                cell = self.cell(arrays[-1])
                copies[x] = self.tensor(kind.shape, kind.dtype, cell, None, None, None)
            cells += [(cell, entrance.slot.memory)] * (memory is None)
            viewed += [cell] * (kind.view is not None)
        for field in memories:  # which a signal handler or another thread may have changed since
            self.require_field(*field)
        for x, entrance in new.items():
            if (kind := entrance.slot.kind).history == NO_HISTORY:
                self.require_field(x, Tensor, "_node", None)
                continue
            nodes.append((node := self._match_history(x, kind, known_nodes), entrance.slot.memory))
            if kind.history == LEAF:
                leaves.append(self.tuple_of([x, self.field(node, Node, "owner")]))
        self.require_distinct(*[cell for cell, _ in cells])
        self.require_distinct(*[node for node, _ in nodes])
        self._move(self.start, self.end.parent)
        self._extend("externals", [copies.get(x, x) for x in new])
        self._extend("arrays", arrays)
        self._extend("leaves", leaves)
        self._update("cells", cells)
        self._update("nodes", nodes)
        for cell in viewed:
            self.do("PySet_Add", self.of_segment("viewed"), cell)
        for cell, _ in cells:
            self.set_field(cell, Cell, "pending", SEGMENT)
        for x, entrance in new.items():
            self.set_field(copies.get(x, x), Tensor, "_slot", entrance.slot)

    def add_call(self) -> None:
        """What `Segment.add_call` does, for a call that writes through no lazy view."""
        end, signature = self.end, self.end.signature
        if signature.checks is not None:
            self.require_truth(self.call(signature.checks, self.list_of(self.tensors), self.sizes))
        items = [*map(self._result, end.results, end.shapes)]
        pairs = zip(end.results, items, strict=True)
        lazies = [(slot.number, self._reference(x)) for slot, x in pairs if type(slot) is Slot]
        tracked = [self.tensors[change.position] for change, _ in end.moves if not change.writes]
        leaves = [self.tuple_of([x, self._reference(x)]) for x in tracked]
        written = self._released_cells()
        self._move(end.parent, end)
        self._update("lazies", lazies)
        self._extend("leaves", leaves)
        self._extend("numbers", self.numbers)
        self._update("calls", [(end.length - 1, self.within)] * bool(signature.within))
        for change, slot in end.moves:
            self.set_field(self.tensors[change.position], Tensor, "_slot", slot)
        for cell in written:
            self.do("PyObject_SetAttr", cell, "__class__", Written)
        self.give(items[0] if signature.pack is None else self._packed(signature.pack, items))

    def _result(self, slot: Slot | int | None, shape: Any) -> Register | None:
        if not isinstance(slot, Slot):
            return None if slot is None else self.tensors[slot]
        shape, result = self.value(shape), self.make("PyType_GenericAlloc", Tensor)
        self.set_field(result, Tensor, "_shape", shape)
        self.set_field(result, Tensor, "_dtype", slot.kind.dtype)
        self.set_field(result, Tensor, "_grad", None)
        self.set_field(result, Tensor, "_slot", slot)
        return result

    def _reference(self, tensor: Any) -> Register:
        return self.make("PyWeakref_NewRef", tensor)

    def _packed(self, pack: Any, items: Sequence[Any]) -> Register:
        if pack is tuple:
            return self.tuple_of(items)
        return self.list_of(items) if pack is list else self.call(pack, self.list_of(items))

    def _released_cells(self) -> list[Register]:
        """Those of the externals that the call writes to. No view of them holds an array."""
        positions = [change.position for change in self.end.signature.changes]
        targets = [self.tensors[i] for i in positions if not self.end.operands[i].is_lazy]
        cells = [self.field(x, Tensor, "_cell") for x in targets]
        for cell in cells:
            with self.unless_identical(self.field(cell, Cell, "views"), None):
                self.call(Cell.release_views, cell)
        for cell in cells:
            self.require_field(cell, Cell, "views", None)
        return cells

    def retrace(self) -> None:
        """Leave the rest to Python."""
        lists = self.list_of(self.tensors), self.list_of(self.numbers)
        args = SEGMENT, self.start, self.end, *lists, self.sizes
        self.give(self.call(self.attribute(DEFERRER, "carefully"), retrace, *args))
