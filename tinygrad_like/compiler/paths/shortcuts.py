"""For a call that keeps coming at one place of the trie: a function that does only what it needs.

It tests that the call is the same as before, and writes it down. For `relu(y)`:

    def shortcut(deferrer, segment, args, kwargs):
        if not (state.grad_enabled is k0 and state.call is None and not kwargs): return MISS
        if not (len(args) == 1): return MISS
        [a0] = args
        if not (type(a0) is k1 and a0._slot is k2): return MISS
        r0 = new(Tensor); r0._shape = k3; r0._dtype = k4; r0._grad = None; r0._slot = k5
        r0w = reference(r0)
        if segment.place is k6 and not segment.is_closed: segment.lazies[k7] = r0w; ...; return r0
        return MISS

Calls of one form share the text, and differ in the constants k. All that a shortcut changes is on
one line without a call, so no signal, debugger or other thread can come between the changes.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from ...core.modes import state
from ...core.tensor import Tensor, apply
from ..interrupts import lock
from .segment import Segment, Written
from .signatures import EXACT, SEQUENCES, TENSORS, Offer, is_same
from .trie import Exit, Place, Slot

Shortcut = Callable[[Any, Segment, Any, Any], Any]
_THREADS_TAKE_TURNS = getattr(sys, "_is_gil_enabled", lambda: True)()
_SCOPE = {"state": state, "is_same": is_same, "MISS": NotImplemented, "lock": lock}
_SCOPE |= {"new": object.__new__, "reference": weakref.ref}
_SCOPE |= {"Tensor": Tensor, "Segment": Segment, "Written": Written}


def shortcut_for(offer: Offer, start: Place, end: Exit, segment: Segment) -> Shortcut:
    """The call has just led from `start` to `end`, by way of the externals that it brought in."""
    text = _Text(takes_numbers=end.signature.number_count > 0)
    text.match_call(offer)
    new = text.match_slots(offer.operands, start, end)
    are_plain = all(x._slot is slot and _is_plain(x, segment) for slot, (_, x) in new.items())
    written = [end.operands[change.position] for change in end.signature.changes]
    if are_plain and not any(slot.is_lazy and slot.memory is not None for slot in written):
        text.enter([*new.values()], start, end)
        text.add_call(end)
    else:
        text.retrace(start, end)
    lines = text.lines
    if new or not _THREADS_TAKE_TURNS:  # another thread may want the same externals
        lines = ["with lock:", *[f"    {line}" for line in lines]]
    shortcut = _maker(len(text.constants), "\n        ".join(lines))(*text.constants)
    vars(shortcut)["end"] = end
    return shortcut


@functools.lru_cache(maxsize=1024)
def _maker(constants: int, body: str) -> Callable[..., Shortcut]:
    names = ", ".join(f"k{i}" for i in range(constants))
    head = f"def make({names}):\n    def shortcut(deferrer, segment, args, kwargs):\n        "
    scope: dict[str, Any] = dict(_SCOPE)
    exec(compile(f"{head}{body}\n    return shortcut", __file__ + " (written)", "exec"), scope)
    maker: Callable[..., Shortcut] = scope["make"]
    return maker


class _Text:
    """The body of a shortcut. It has names for the arguments, and nothing else of the user's."""

    def __init__(self, takes_numbers: bool) -> None:
        self.takes_numbers = takes_numbers
        self.lines: list[str] = []
        self.constants: list[Any] = []
        self.tensors: list[str] = []
        self.numbers: list[str] = []
        self.count = 0
        self.within = False  # whether the call is a part of a composite

    def k(self, constant: Any) -> str:
        self.constants.append(constant)
        return f"k{len(self.constants) - 1}"

    def require(self, *tests: str) -> None:
        if tests:
            self.lines.append(f"if not ({' and '.join(tests)}): return MISS")

    # Is it the same call?

    def match_call(self, offer: Offer) -> None:
        call, self.within = state.call, state.call is not None
        within = "is None" if call is None else f"and state.call.name == {self.k(call.name)}"
        names = f"[*kwargs] == {self.k([*offer.kwargs])}" if offer.kwargs else "not kwargs"
        mode = f"state.grad_enabled is {self.k(state.grad_enabled)}"
        self.require(mode, f"state.call {within}", names)
        self._unpack("args", offer.args, is_top=True)
        if offer.kwargs:
            is_top = offer.function is not apply
            self._unpack("kwargs.values()", offer.kwargs.values(), is_top)

    def _unpack(self, source: str, items: Any, is_top: bool) -> None:
        """Give each item a name, and test it as `describe` would tell it apart."""
        names = [f"a{self.count + i}" for i in range(len(items))]
        self.count += len(items)
        self.require(f"len({source}) == {len(items)}")
        self.lines.append(f"[{', '.join(names)}] = {source}")
        for name, item in zip(names, items, strict=True):
            kind = type(item)
            if kind in TENSORS:
                self.require(f"type({name}) is {self.k(kind)}")
                self.tensors.append(name)
            elif kind in SEQUENCES:
                self.require(f"type({name}) is {self.k(kind)}")
                self._unpack(name, item, is_top=False)
            elif kind is slice:
                self.require(f"type({name}) is slice")
                for part in ("start", "stop", "step"):
                    self._match_constant(f"{name}.{part}", getattr(item, part))
            elif is_top and self.takes_numbers and kind is float:
                self.require(f"type({name}) is float")
                self.numbers.append(name)
            elif is_top and self.takes_numbers and kind is int and abs(item) < EXACT:
                self.require(f"type({name}) is int", f"-{EXACT} < {name} < {EXACT}")
                self.numbers.append(name)
            else:
                self._match_constant(name, item)

    def _match_constant(self, name: str, item: Any) -> None:
        k = self.k(item)
        if type(item) is int or (type(item) is float and abs(item) > 0):
            self.require(f"type({name}) is {type(item).__name__}", f"{name} == {k}")
        else:
            self.require(f"({name} is {k} or is_same({name}, {k}))")

    def match_slots(
        self, operands: list[Tensor], start: Place, end: Exit
    ) -> dict[Slot, tuple[str, Tensor]]:
        """Each is in the slot that it was in. Returns those that come in from outside."""
        new: dict[Slot, tuple[str, Tensor]] = {}
        for name, x, slot in zip(self.tensors, operands, end.operands, strict=True):
            if slot.number < start.size:
                self.require(f"{name}._slot is {self.k(slot)}")
            elif slot in new:
                self.require(f"{name} is {new[slot][0]}")
            else:
                self.require(f"{name}._slot is None")
                new[slot] = name, x
        return new

    def _match_kind(self, a: str, x: Tensor) -> None:
        kind, node = x._slot.kind, x._node
        self.lines.append(f"{a}c, {a}n = {a}._cell, {a}._node")
        self.require(f"{a}._view is None", f"{a}c.pending is None", f"not {a}c.shared")
        self.lines.append(f"{a}a = {a}c.array")
        self.require(
            *(f"{a}a.shape == {self.k(kind.shape)}", f"{a}a.strides == {self.k(kind.strides)}"),
            f"({a}a.dtype is {(dtype := self.k(kind.dtype))} or {a}a.dtype == {dtype})",
        )
        if node is None:
            self.require(f"{a}n is None")
        else:
            is_leaf = f"{a}n.op is {'' if node.op is None else 'not '}None"
            hooks = f"{'' if node.hooks else 'not '}{a}n.hooks"
            self.require(f"{a}n is not None", is_leaf, hooks, f"{a}n not in segment.nodes")

    # Writing it down

    def _change(self, start: Any, end: Any, changes: list[str], *tests: str) -> None:
        """All at once, unless something else has happened to the segment in the meantime."""
        still = [f"segment.place is {self.k(start)}", "not segment.is_closed", *tests]
        moved = [f"segment.place = {self.k(end)}", *changes]
        self.lines += [f"if {' and '.join(still)}: {'; '.join(moved)}", "else: return MISS"]

    def enter(self, new: list[tuple[str, Tensor]], start: Place, end: Exit) -> None:
        """What `Segment.enter` does, for whole tensors that share nothing with any external."""
        if not new:
            return
        for name, x in new:
            self._match_kind(name, x)
        names, recorded = [name for name, _ in new], [(a, x) for a, x in new if x._node]
        leaves = [name for name, x in recorded if x._node and x._node.op is None]
        cells = ", ".join(f"{name}c: {self.k(x._slot.memory)}" for name, x in new)
        nodes = ", ".join(f"{name}n: {self.k(x._slot.memory)}" for name, x in recorded)
        self.lines.append(f"cells, nodes = {{{cells}}}, {{{nodes}}}")
        self.require(f"len(cells) == {len(new)}", f"len(nodes) == {len(recorded)}")
        changes = [
            f"segment.externals += {_listed('{}', names)}",
            f"segment.arrays += {_listed('{}a', names)}",
            "segment.cells |= cells",
            *["segment.nodes |= nodes"] * bool(recorded),
            *[f"segment.leaves += {_listed('({0}, {0}n.owner)', leaves)}"] * bool(leaves),
            *[f"{name}c.pending = segment; {name}._slot = {self.k(x._slot)}" for name, x in new],
        ]
        self._change(start, end.parent, changes)

    def add_call(self, end: Exit) -> None:
        """What `Segment.add_call` does, for a call that writes through no lazy view."""
        if end.signature.checks is not None:
            self.require(f"{self.k(end.signature.checks)}([{', '.join(self.tensors)}])")
        changes: list[str] = []
        items = [self._result(f"r{i}", slot, changes) for i, slot in enumerate(end.results)]
        tests = self._note_changes(end, changes)
        if self.numbers:
            changes.append(f"segment.numbers += {_listed('{}', self.numbers)}")
        if self.within:
            changes.append(f"segment.calls[{self.k(end.length - 1)}] = state.call")
        self._change(end.parent, end, changes, *tests)
        pack = end.signature.pack
        given = items[0] if pack is None else f"{self.k(pack)}([{', '.join(items)}])"
        self.lines.append(f"return {given}")

    def _result(self, r: str, slot: Slot | int | None, changes: list[str]) -> str:
        if not isinstance(slot, Slot):
            return "None" if slot is None else self.tensors[slot]
        shape, dtype = self.k(slot.kind.shape), self.k(slot.kind.dtype)
        self.lines.append(f"{r} = new(Tensor); {r}._shape = {shape}; {r}._dtype = {dtype}")
        self.lines.append(f"{r}._grad = None; {r}._slot = {self.k(slot)}; {r}w = reference({r})")
        changes.append(f"segment.lazies[{self.k(slot.number)}] = {r}w")
        return r

    def _note_changes(self, end: Exit, changes: list[str]) -> list[str]:
        """Adds to `changes` what the call does to its operands. Returns the tests for that."""
        tests = []
        for change in end.signature.changes:
            if not end.operands[change.position].is_lazy:
                a = self.tensors[change.position]
                self.lines += [f"{a}c = {a}._cell", f"if {a}c.views: {a}c.release_views()"]
                tests.append(f"not {a}c.views")
                changes.append(f"{a}c.__class__ = Written")
        for change, slot in end.moves:
            changes.append(f"{(a := self.tensors[change.position])}._slot = {self.k(slot)}")
            if not change.writes:
                self.lines.append(f"{a}w = reference({a})")
                changes.append(f"segment.leaves += (({a}, {a}w),)")
        return tests

    def retrace(self, start: Place, end: Exit) -> None:
        operands, numbers = ", ".join(self.tensors), ", ".join(self.numbers)
        way = f"segment, {self.k(start)}, {self.k(end)}, [{operands}], [{numbers}]"
        self.lines.append(f"return deferrer.carefully(Segment.retrace, {way})")


def _is_plain(x: Tensor, segment: Segment) -> bool:
    """Whether this external is whole, and the first with its memory and its history."""
    position = x._slot.memory
    is_first = segment.cells[x._cell] == position and x._cell not in segment.viewed
    return is_first and (x._node is None or segment.nodes[x._node] == position)


def _listed(form: str, names: list[str]) -> str:
    return f"({''.join(form.format(name) + ', ' for name in names)})"
