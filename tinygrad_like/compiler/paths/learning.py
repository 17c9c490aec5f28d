"""Learns what a call gives by watching it once.

A call that raises is never learnt, so eager code raises the error, at its line. Nor is one whose
outcome may depend on values.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.modes import Undo, Watcher, watched_by
from ...core.node import Node, history, next_sequence_number
from ...core.primitive import Kind as PrimitiveKind
from ...core.primitive import Primitive
from ...core.storage import Cell
from ...core.tensor import Tensor, apply
from . import foresight
from .checks import Bounds, Checks, IndexTape
from .economy import IN_PLACE, LEARNING, MISS, PRIMITIVE, Economy, eager_seconds
from .kinds import LEAF, NO_HISTORY, Kind, Kinds
from .parts import writes_to_part
from .paths import LEARN, MEET
from .segment import Segment
from .signatures import Change, Offer, Refusal, Result, Signature, describe

Key = tuple[Any, ...]
SEEN, LITERAL = object(), object()  # in place of a signature: seen once; its numbers are in its key
MOST_FLOATS = 4  # values of a composite's floats, beyond which they count as changing
DRAWS = Refusal("draws random numbers")
CHECKS = Refusal("may raise an error for some values, and has to do so at its line", False)
WHOLE = Refusal("writes to a part of a large tensor, all of which machine code would copy", False)
NEEDS_VALUES = "needs values in Python, for {}"
_OLD_GRAPH = "remove the hook, read or check values after backward, or detach what is carried over"


class Repertoire:
    """What is known of each key: a Signature, a Refusal, SEEN or LITERAL."""

    def __init__(self, economy: Economy) -> None:
        self.economy = economy
        self.known: dict[Key, Any] = {}
        self.kinds = Kinds()
        self.float_versions: Counter[Key] = Counter()
        self.size = 0

    def meet(self, key: Key, offer: Offer, segment: Segment) -> Any:
        """Make a call that has no signature, and learn one: at once, or when it comes again."""
        key, dtype = self.with_numbers(key, offer)
        if key not in self.known:
            if self.has_changing_floats(key, offer):
                return NotImplemented  # the primitives inside it leave their numbers open
            self.known[key], self.size = SEEN, self.size + 1
            if not self.economy.can_spare():
                self.economy.add_work(PRIMITIVE, 1, -MISS)
                return offer.make()
        return self.learn(key, offer, segment, dtype)

    def with_numbers(self, key: Key, offer: Offer) -> tuple[Key, Any]:
        """The dtype in which a call's numbers are left open; or else they are added to its key."""
        if not offer.numbers or type(key[-1]) is not Kind:
            return key, None
        if (dtype := number_dtype(offer)) is None:
            self.known[key] = LITERAL
            return self.find(key, offer.numbers)[1], None
        return key, dtype

    def find(self, key: Key, numbers: list[float]) -> tuple[Any, Key]:
        """What is known of a call, and its whole key."""
        if (known := self.known.get(key)) is not LITERAL:
            return known, key
        describe(numbers, literals := list(key), [])
        return self.known.get(key := tuple(literals)), key

    def keep_only(self, signatures: set[Signature]) -> None:
        known = self.known.items()
        self.known = {key: x for key, x in known if type(x) is Signature and x in signatures}
        self.size, self.float_versions = 0, Counter()

    def has_changing_floats(self, key: Key, offer: Offer) -> bool:
        if offer.is_backward or bytes not in map(type, key):
            return False
        blind = tuple([float if type(each) is bytes else each for each in key])
        self.float_versions[blind] += 1
        return self.float_versions[blind] > MOST_FLOATS

    def learn(self, key: Key, offer: Offer, segment: Segment, dtype: Any) -> Any:
        seconds_before = segment.place.seconds * offer.is_backward
        refusal = _leaves_segment(segment, offer.operands) if offer.is_backward else None
        segment.flush(MEET)
        signature = Signature(offer, dtype)
        if refusal or writes_to_part(offer):  # which would copy the whole if it were watched
            from .rehearsal import rehearse

            self.known[key] = refusal or rehearse(self, offer, segment, signature) or WHOLE
            return offer.make()
        signature.seconds_before = seconds_before
        learner = Learner(signature, offer.operands, self.kinds)
        with watched_by((learner,)):
            given = offer.make()
        self.known[key] = learner.conclude(given) or SEEN
        waste = LEARNING * (signature.primitives + 2)
        self.economy.add_work(signature.seconds, signature.operations, -waste)
        return given


def number_dtype(offer: Offer) -> np.dtype[Any] | None:
    """float32 or float64, if all the call's numbers are used in that. A half would round them."""
    found = {x._dtype for x in offer.operands}
    if offer.function is apply:
        found = (
            found - {np.dtype(bool)} if offer.args[0].kind is PrimitiveKind.ELEMENTWISE else set()
        )
    return found.pop() if [each.char for each in found] in (["f"], ["d"]) else None


def _leaves_segment(segment: Segment, operands: list[Tensor]) -> Refusal | None:
    """Build the graph, and see whether a backward pass from these tensors stays in the segment."""
    start = next_sequence_number()
    leaves = {node for node in segment.nodes if node.op is None}
    segment.flush(LEARN)
    roots = [node for x in operands if (node := x._history())]
    nodes = history([node for node in roots if node.seq >= start], since=start)
    parents = [parent for each in nodes for parent in each.parents if parent]
    for node in {*roots, *parents}:
        if node.hooks or (node.seq < start and node not in leaves):
            return Refusal("reaches a hook, or a graph that is already computed", False, _OLD_GRAPH)
    return None


class Learner(Watcher):
    """Watches one real call, and completes its signature or gives the reason why it cannot."""

    def __init__(self, signature: Signature, operands: list[Tensor], kinds: Kinds) -> None:
        self.signature, self.operands, self.kinds = signature, operands, kinds
        self.before = [kinds.of(x) for x in operands]
        self.cells = [x._cell for x in operands]
        self.known = {id(x): weakref.ref(x) for x in operands}
        self.written: set[Cell] = set()
        # Each node goes by a number, and is known by its `seq`, so that it is not kept alive.
        self.numbers = {node.seq: i for i, x in enumerate(operands) if (node := x._history())}
        self.graph: list[Any] = []
        self.has_new_history = False
        self.needs_values = False  # midway, so that little would be gained by deferring its parts
        self.backward_nodes = 0
        self.indices, self.bounds = IndexTape(operands), Bounds()
        self.refusal: Refusal | None = None

    def refuse(self, reason: str, opens: bool = True) -> None:
        self.refusal = self.refusal or Refusal(reason, opens)

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        self.signature.primitives += 1
        foresight.note(op, args, params, out)
        self.bounds.note(op, args, params, out)
        self.signature.seconds += self.seconds_of(op, args, out)
        may_raise = op.may_raise and not self.bounds.rule_out(op, args, params)
        if not self.indices.takes(op, args, params, out) and may_raise:
            self.refuse(CHECKS.reason)
            self.needs_values = True

    def seconds_of(self, op: Primitive, args: Sequence[Any], out: Array) -> float:
        return eager_seconds(op, args, out)

    def on_node(self, node: Node) -> None:
        self.numbers[node.seq] = len(self.operands) + len(self.graph)
        self.graph.append((node.op, *map(self._number, node.parents)))

    def _number(self, node: Node | None) -> int | None:
        return None if node is None else self.numbers.get(node.seq, -1)

    def on_backward(self, node: Node, gradient: Any) -> None:
        self.backward_nodes += node.op is not None

    def on_new(self, tensor: Tensor) -> None:
        self.known[id(tensor)] = weakref.ref(tensor)

    def on_read(self, tensor: Tensor) -> None:
        reference = self.known.get(id(tensor))
        if reference is None or reference() is not tensor:
            self.refuse("uses a tensor that is not among its arguments")

    def on_write(self, cell: Cell, array: Array) -> None:
        self.written.add(cell)

    def on_grad(self, tensor: Tensor, *, write: bool) -> None:
        self.refuse("uses .grad")

    def on_change(self, tensor: Tensor, what: str) -> None:
        if what in ("history", "requires_grad"):
            self.has_new_history |= tensor._cell in self.cells
        else:
            self.refuse(f"changes the {what} of a tensor")

    def on_escape(self, tensor: Tensor, how: str) -> None:
        self.refuse(NEEDS_VALUES.format(how))

    def before_host(self, checkpoint: Callable[[], Undo] | None) -> None:
        self.refusal = self.refusal or DRAWS

    def conclude(self, given: Any) -> Signature | Refusal | None:
        """None if operands that share memory leave it open which of them the call meant."""
        signature = self.signature
        items = list(given) if isinstance(given, (tuple, list)) else [given]
        if not all(item is None or isinstance(item, Tensor) for item in items):
            self.refuse("returns something other than tensors")
        if self.refusal:
            is_small = signature.seconds < 2 * PRIMITIVE * signature.primitives
            stays_shut = self.needs_values and is_small and signature.function is not apply
            return self.refusal._replace(opens=False) if stays_shut else self.refusal
        touched = {*self.written, *[item._cell for item in items if item is not None]}
        if any(self.cells.count(cell) > 1 for cell in touched):
            return None
        if isinstance(given, (tuple, list)):
            signature.pack = getattr(type(given), "_make", type(given))
        signature.results = [self._result(item, items) for item in items]
        signature.changes = [x for x in map(self._change, range(len(self.cells))) if x is not None]
        signature.checks = Checks(self.indices) if self.indices.checks else None
        signature.structure = self._structure(items)
        signature.seconds *= IN_PLACE if signature.is_update else 1
        does_something = signature.primitives or signature.changes
        signature.does_nothing = not does_something and given is self.operands[0]
        writes = sum(change.writes for change in signature.changes)
        signature.operations = (
            self.backward_nodes or (writes > 2 and writes) or signature.primitives
        )
        copied = sum(kind.nbytes for kind in self.before if kind.is_shared)
        if copied > 1 << 20 and copied * 3e-10 > signature.seconds:
            self.refuse(
                "does little with a large NumPy array, which would have to be copied", opens=False
            )
        return self.refusal or signature

    def _structure(self, items: list[Tensor | None]) -> int:
        signature = self.signature
        call = signature.function, signature.primitives, signature.number_count
        freed = signature.is_backward and repr(signature.args)  # `retain_graph` is among them
        histories = [self._number(x._node) for x in (*self.operands, *items) if x is not None]
        changes = [(x.position, x.kind.history, x.writes) for x in signature.changes]
        aliases = [(x.source, x.follows) for x in signature.results]
        return hash((call, freed, *self.graph, *histories, *changes, *aliases))

    def _result(self, item: Tensor | None, items: list[Any]) -> Result:
        if item is None:
            return Result(None, None)
        source = self.cells.index(item._cell) if item._cell in self.cells else None
        if source is not None and item is self.operands[source]:
            return Result(None, source)
        kind = self.kinds.of(item)
        sharers = sum(each is not None and each._cell is item._cell for each in items)
        if kind.is_shared:
            self.refuse("gives a view of a NumPy array", opens=False)
        elif kind.history == LEAF or type(item) is not Tensor or (source is None and sharers > 1):
            self.refuse("gives a new leaf, or results that share new memory")
        return Result(kind, source, item._origin is not None, self.bounds.of(item._read()))

    def _change(self, position: int) -> Change | None:
        operand, before = self.operands[position], self.before[position]
        writes, after = self.cells[position] in self.written, self.kinds.of(operand)
        if not writes and after.history == before.history:
            return None
        if before.is_shared:
            self.refuse("changes a tensor that shares a NumPy array", opens=False)
        elif after.history == NO_HISTORY != before.history:
            self.refuse("takes a tensor's history away", opens=False)
        return Change(position, after, writes, self.has_new_history)
