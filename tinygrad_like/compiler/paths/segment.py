"""The calls that a thread has written down since it last needed a value.

    y = relu(x @ w)       slot 0  x, from outside        log  (kind of x, its memory, its history)
                          slot 1  w, from outside             (kind of w, its memory, its history)
                          slot 2  x @ w, lazy                 (matmul's signature, 0, 1)
                          slot 3  y, lazy                     (relu's signature, 2)

A lazy tensor has a shape and a dtype, and asking it for more flushes its segment. So does changing
a tensor from outside that the segment reads, or reading one that it writes. Two segments with
equal logs do the same to their inputs, so the log is the key of a path.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.modes import Call, state
from ...core.node import Node
from ...core.primitives.shape import reshape
from ...core.storage import Cell
from ...core.tensor import Tensor, take_view, wrap
from ...nn.parameter import Parameter
from .interrupts import Undisturbed, lock
from .kinds import LEAF, Kind, Kinds
from .signatures import Signature

LONGEST = 16_384  # entries in a log
MOST_BYTES = 1 << 24  # of the data from outside that a segment keeps alive, weights apart


class Slot:
    """A tensor's place in a segment."""

    segment: Segment
    number: int
    kind: Kind
    is_lazy = True
    attracts = True  # whether an operation on it is worth deferring
    memory: Cell | None = None  # the cell from outside that it looks into
    root: Slot | None = None  # for a lazy view, the tensor whose history it follows
    has_views = False

    def realize(self, tensor: Tensor) -> None:
        """Give this slot's tensor its memory and its history."""
        self.segment.flush("a value is needed")
        if tensor._slot is self and self.is_lazy:
            self.segment.give_late(self.number, tensor)


class Written(Cell):
    """What a cell turns into while a write to it is pending."""

    @property
    def array(self) -> Array:
        if self.pending is not None:
            self.pending.flush("a tensor that it writes to is needed")
        array: Array = vars(self)["array"]
        return array

    @array.setter
    def array(self, array: Array) -> None:
        vars(self)["array"] = array


class Segment:
    """`finish(segment, why)` has to compute it, and to fill in its lazy tensors."""

    is_closed = is_finished = False
    is_adding = False  # if it is flushed meanwhile, the call has been interrupted
    first: Signature | None = None
    update: Signature | None = None  # an optimizer's, if it has one
    seconds = 0.0  # that NumPy would take, by an estimate
    backward_passes = held_bytes = size = done = 0
    limit = LONGEST
    # Makes a tensor that was left lazy even by the flush, or raises what has kept it from one.
    late: Callable[[int], Tensor] | None = None

    def __init__(self, finish: Callable[[Segment, str], None], kinds: Kinds) -> None:
        self.finish, self.kinds = finish, kinds
        self.log: list[tuple[Any, ...]] = []
        self.numbers: list[float] = []  # those that signatures leave open, in order
        self.calls: dict[int, Call] = {}  # for entries that are a part of a composite
        self.lazies: dict[int, weakref.ref[Tensor]] = {}
        self.externals: list[Tensor] = []
        self.arrays: list[Any] = []  # those of the externals, each once: a program's inputs
        self.cells: dict[Cell, int] = {}  # numbered
        self.nodes: dict[Node | None, int] = {None: 0}
        self.viewed: set[Cell] = set()  # the cells that an external is a view of
        self.touched: list[Cell] = []
        self.leaves: list[tuple[Tensor, Tensor | None]] = []  # with the owner of each `.grad`

    def add_external(self, tensor: Tensor, kind: Kind) -> Slot:
        cell = tensor._cell
        cell.pending = self
        self.touched.append(cell)
        if kind.is_shared:  # the user may refill the array before the work is done
            tensor = wrap(np.array(tensor._read(), order="K"), tensor._node)
            return self.add_external(tensor, self.kinds.of(tensor))
        node, nodes = tensor._node, self.nodes
        slot = Slot()
        slot.segment, slot.number, slot.kind = self, self.size, kind
        slot.is_lazy, slot.memory = False, cell
        slot.attracts = node is not None or type(tensor) is Parameter
        if kind.view is not None:
            memory = -1
            self.viewed.add(cell)
            self.arrays.append(tensor._read())
        elif (memory := self.cells.setdefault(cell, self.size)) == self.size:
            self.arrays.append(cell.array)
        if node not in nodes:
            nodes[node] = len(nodes)
            if kind.history == LEAF:
                self.leaves.append((tensor, node and node.owner and node.owner()))
        if not slot.attracts:
            self.held_bytes += kind.nbytes
            if self.held_bytes > MOST_BYTES and not state.grad_enabled:  # so no graph would hold it
                self.limit = 0
        self.externals.append(tensor)
        self.log.append((kind, memory, nodes[node]))
        self.size += 1
        tensor._slot = slot
        return slot

    def add_lazy(self, kind: Kind, tensor: Tensor | None = None) -> Tensor:
        if tensor is None:
            tensor = object.__new__(Tensor)
            tensor._shape, tensor._dtype, tensor._grad = kind.shape, kind.dtype, None
        tensor._slot = slot = Slot()
        slot.segment, slot.number, slot.kind = self, self.size, kind
        self.lazies[self.size] = weakref.ref(tensor)
        self.size += 1
        return tensor

    def add_call(
        self, signature: Signature, operands: list[Tensor], kinds: list[Kind], numbers: Any
    ) -> Any:
        """Write a call down, and return what it would."""
        self.is_adding = True
        slots: list[Slot] = []
        entry: list[Any] = [signature]
        for x in operands:
            slot = x._slot or self.add_external(x, kinds[len(slots)])
            slots.append(slot)
            entry.append(slot.number)
        items = []
        for kind, source, follows in signature.results:
            if kind is None:
                items.append(None if source is None else operands[source])
                continue
            items.append(tensor := self.add_lazy(kind))
            if source is not None:
                tensor._slot.memory = slots[source].memory
                if follows:
                    root = tensor._slot.root = slots[source].root or slots[source]
                    root.has_views = True
        for position, after, writes, _ in signature.changes:
            slot = slots[position]
            if (cell := slot.memory) is not None:
                cell.release_views()
                cell.__class__ = Written
            else:
                slot.kind = after
                if not writes:
                    self.leaves.append((operands[position], operands[position]))
        if numbers:
            self.numbers += numbers
        if (within := state.call) is not None:
            self.calls[len(self.log)] = within
        self.seconds += signature.seconds
        self.first = self.first or signature
        whole = tuple(entry)
        self.log.append(whole)
        self.is_adding = False
        return items[0] if signature.pack is None else signature.pack(items)

    def place_of(self, tensor: Tensor) -> Any:
        """A backward pass depends on which tensors it is given, and not only on their kinds."""
        return tensor._slot.number if tensor._slot else (self.nodes.get(tensor._node),)

    def flush(self, why: str) -> None:
        """Do the work. Any thread may ask for that, at any point and more than once."""
        if not self.log:
            return
        with lock:
            if self.is_finished:
                self._let_go()  # of what was added by a call that a signal handler interrupted
            elif not self.is_closed:
                with Undisturbed():
                    self._close(why)

    def _close(self, why: str) -> None:
        if self.is_closed:
            return
        self.is_closed, self.done = True, len(self.log)
        self.leaves = []  # or they would count as alive
        outer = state.deferrer, state.alarm, state.watchers, state.grad_enabled, state.call
        state.deferrer, state.alarm, state.watchers, state.call = None, np.inf, (), None
        try:
            if self.is_adding:
                self.run_eagerly(self.alive())
            else:
                self.finish(self, why)
        except BaseException as error:
            self.late = _lost(repr(error))
            raise
        finally:
            state.deferrer, state.alarm, state.watchers, state.grad_enabled, state.call = outer
            self._let_go()
            self.is_finished = True

    def _let_go(self) -> None:
        for tensor in self.externals:
            if tensor._slot is not None and tensor._slot.segment is self:
                tensor._slot = None
        for cell in self.touched:
            if cell.pending is self:
                if type(cell) is Written:
                    cell.__class__ = Cell
                cell.pending = None
        self.log, self.externals, self.touched, self.arrays, self.leaves = [], [], [], [], []
        self.lazies, self.cells, self.nodes, self.viewed, self.calls = {}, {}, {}, set(), {}

    def alive(self) -> dict[int, Tensor]:
        """The lazy tensors that somebody still holds, by slot."""
        return {i: x for i, reference in self.lazies.items() if (x := reference()) is not None}

    def give_late(self, number: int, tensor: Tensor) -> None:
        with lock:
            if tensor._slot is None:
                return
            if self.late is None:
                raise RuntimeError("this tensor is needed by the code that is computing it")
            move(self.late(number), tensor)

    def run_eagerly(self, alive: dict[int, Tensor]) -> None:
        """Make the calls that were put off, and move the results into their tensors."""
        self.arrays = []  # or a write would have to copy
        values = self.run_on(self.externals, alive, lambda position, _: self.numbers[position])
        heirs = {id(value): alive[number] for number, value in values.items()}
        for value in values.values():
            origin, node = value._origin, value._node
            if origin is not None:
                origin.base = heirs.get(id(origin.base), origin.base)
            if node is not None and node.owner is not None and node.owner() is value:
                node.owner = weakref.ref(heirs[id(value)])
        for number in sorted(values, key=lambda number: values[number]._view is not None):
            move(values[number], alive[number])

    def run_on(
        self,
        externals: Sequence[Tensor],
        wanted: Collection[int],
        number: Callable[[int, Any], Any],
    ) -> dict[int, Tensor]:
        """Make the calls on these externals. Returns the tensors of the `wanted` slots.

        `number(position, dtype)` gives each number that a signature leaves open.
        """
        log = self.log[: self.done]
        last_use = {
            slot: i
            for i, entry in enumerate(log)
            if type(entry[0]) is not Kind
            for slot in entry[1:]
        }
        values: list[Any] = []
        outside, used_numbers = iter(externals), 0
        for i, (head, *slots) in enumerate(log):
            if type(head) is Kind:
                values.append(next(outside))
                continue
            state.call = self.calls.get(i)
            operands = [values[slot] for slot in slots]
            count = head.number_count
            numbers = count and [number(used_numbers + n, head.number_dtype) for n in range(count)]
            for result in head.run(operands, numbers or ()):
                is_needed = len(values) in last_use or len(values) in wanted
                values.append(result if is_needed else None)
            used_numbers += count
            for slot in slots:  # let go as early as eager code could have
                if last_use[slot] == i and slot not in wanted:
                    values[slot] = None
            operands = result = None
        state.call = None
        return _distinct({i: values[i] for i in wanted if i < len(values)}, externals)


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


def _lost(cause: str) -> Callable[[int], Tensor]:
    def complain(_: int) -> Tensor:
        raise RuntimeError(f"this tensor was never computed, because of {cause}")

    return complain
