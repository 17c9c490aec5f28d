"""For a call that keeps coming at one place of the trie: a function that does only what it needs.

It tests that the call is the same as before, and writes it down. For `relu(y)`:

    def run(deferrer, segment, args, kwargs, constants):
        [k0, k1, k2, k3, k4, k5, k6] = constants; modes = deferrer.modes
        if not (modes["grad_enabled"] is True and ... and len(args) == 1): return MISS
        [a0] = args
        if not (type(a0) in TENSORS and a0._slot is k0): return MISS
        r0 = new(Tensor); r0._shape = k1; r0._dtype = k2; r0._grad = None; r0._slot = k3
        r0w = reference(r0)
        if segment.place is k5 and not segment.is_closed: segment.lazies[k4] = r0w; ...; return r0
        return MISS

Calls of one form share the function, and differ in the constants k. Those are one tuple: a closure
takes a cache line for each, and a step of thousands of calls would no longer fit in the cache.

All that a shortcut changes is on one line without a call, so no signal, debugger or other thread
can come between the changes.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from ...core.tensor import Tensor
from ..interrupts import lock
from ..stretching.lines import Line, Made, parts_of
from .crowds import MANY, Crowd
from .kinds import LEAF, NO_HISTORY, Kind
from .segment import Segment, Written
from .signatures import EXACT, SEQUENCES, TENSORS, Blank, Signature, is_same
from .trie import Entrance, Exit, Place, Shortcut, Slot

_THREADS_TAKE_TURNS = getattr(sys, "_is_gil_enabled", lambda: True)()
_OR_MISS = "): return MISS"
_SCOPE = {"is_same": is_same, "MISS": NotImplemented, "lock": lock}
_SCOPE |= {"new": object.__new__, "reference": weakref.ref, "TENSORS": TENSORS}
_SCOPE |= {"Tensor": Tensor, "Written": Written}


def shortcut_for(start: Place, end: Exit) -> Shortcut:
    """For the call that leads from `start` to `end`, by way of the externals that it brings in."""
    text = _Text(is_crowded=len(end.operands) > MANY)
    text.lines += ["n = segment.size"] * (start.route is not None)
    text.match_call(end.signature)
    new = {} if text.is_crowded else text.match_slots(start, end)
    written = [end.operands[change.position] for change in end.signature.changes]
    through_views = any(slot.is_lazy and slot.memory is not None for slot in written)
    if text.is_crowded:
        text.hand_over(Crowd(start, end).write_down)
    elif not through_views and all(_is_simple(x, start) for x in new.values()):
        text.enter(new, start, end)
        text.add_call(end)
    else:
        text.hand_over(Segment.retrace, start, end)
    lines = text.lines
    if new or not _THREADS_TAKE_TURNS:  # another thread may want the same externals
        lines = ["with lock:", *[f"    {line}" for line in lines]]
    run = _function(len(text.constants), "\n    ".join(lines))
    return Shortcut(end.signature.function, run, tuple(text.constants), end)


def _is_simple(entrance: Entrance, start: Place) -> bool:
    is_alias = entrance.alias_of(start) is not None
    return entrance.is_plain or is_alias or entrance.is_view_after(start)


@functools.lru_cache(maxsize=1024)
def _function(constants: int, body: str) -> Callable[..., Any]:
    names = ", ".join(f"k{i}" for i in range(constants))
    head = "def run(deferrer, segment, args, kwargs, constants, n=None):"
    text = f"{head}\n    [{names}] = constants; modes = deferrer.modes\n    {body}"
    made: dict[str, Callable[..., Any]] = {}
    exec(compile(text, __file__ + " (written)", "exec"), _SCOPE, made)
    return made["run"]


class _Text:
    """The body of a shortcut. It has names for the arguments, and nothing else of the user's."""

    def __init__(self, is_crowded: bool) -> None:
        self.is_crowded = is_crowded
        self.lines: list[str] = []
        self.constants: list[Any] = []
        self.tensors: list[str] = []
        self.numbers: list[str] = []
        self.count = 0

    def k(self, constant: Any) -> str:
        if constant is None or type(constant) is bool:
            return repr(constant)
        self.constants.append(constant)
        return f"k{len(self.constants) - 1}"

    def value(self, item: Any) -> str:
        """An int or a shape, which on a route may depend on its size n."""
        if type(item) is Line:
            return f"{self.k(item.slope)} * n + {self.k(item.offset)}"
        if type(item) is Made:
            return _listed("{}", [*map(self.value, item.parts)])
        return self.k(item)

    def require(self, *tests: str) -> None:
        """Tests that follow each other share a line, which Python compiles in less memory."""
        if self.lines and self.lines[-1].endswith(_OR_MISS):
            tests = (self.lines.pop().removeprefix("if not (").removesuffix(_OR_MISS), *tests)
        if tests:
            self.lines.append(f"if not ({' and '.join(tests)}{_OR_MISS}")

    # Is it the same call?

    def match_call(self, signature: Signature) -> None:
        name, names = signature.within, signature.names
        call = 'modes["call"]'
        self.require(
            f'modes["grad_enabled"] is {self.k(signature.grad_enabled)}',
            f"{call} and {call}.name == {self.k(name)}" if name else f"{call} is None",
            f"[*kwargs] == {self.k(names)}" if names else "not kwargs",
        )
        self._unpack("args", parts_of(signature.args)[1])
        if names:
            self._unpack("kwargs.values()", parts_of(signature.values)[1])

    def _unpack(self, source: str, items: Any) -> None:
        self.require(f"len({source}) == {len(items)}")
        if self.is_crowded and all(item is Blank.TENSOR for item in items):
            self.require(f"TENSORS.issuperset(map(type, {source}))")
            self.tensors.append(f"*{source}")
            return
        names = [f"a{self.count + i}" for i in range(len(items))]
        self.count += len(items)
        self.lines.append(f"[{', '.join(names)}] = {source}")
        for name, item in zip(names, items, strict=True):
            self._match(name, item)

    def _match(self, name: str, item: Any) -> None:
        """Test an argument as `describe` would tell it apart."""
        kind, parts = parts_of(item)
        if item is Blank.TENSOR:
            self.require(f"type({name}) in TENSORS")
            self.tensors.append(name)
        elif kind is Blank:
            self.require(f"type({name}) is {item.value.__name__}")
            self.require(*[f"-{EXACT} < {name} < {EXACT}"] * (item is Blank.INT))
            self.numbers.append(name)
        elif kind in SEQUENCES:
            self.require(f"type({name}) is {self.k(kind)}")
            self._unpack(name, parts)
        elif kind is slice:
            self.require(f"type({name}) is slice")
            for field, part in zip(("start", "stop", "step"), parts, strict=True):
                self._match(f"{name}.{field}", part)
        elif kind in (int, Line) or (kind is float and abs(item) > 0):
            exact = "float" if kind is float else "int"
            self.require(f"type({name}) is {exact}", f"{name} == {self.value(item)}")
        else:
            self.require(f"({name} is {(k := self.k(item))} or is_same({name}, {k}))")

    def match_slots(self, start: Place, end: Exit) -> dict[str, Entrance]:
        """Each tensor is in the slot that it was in. Returns those that come in from outside."""
        entrances, names = {x.slot: x for x in end.entrances(start)}, dict[Slot, str]()
        for name, slot in zip(self.tensors, end.operands, strict=True):
            if slot not in entrances:
                self.require(f"{name}._slot is {self.k(slot)}")
            elif names.setdefault(slot, name) != name:
                self.require(f"{name} is {names[slot]}")
            else:
                self.require(f"{name}._slot is None")
        return {name: entrances[slot] for slot, name in names.items()}

    def _match_external(self, a: str, entrance: Entrance) -> None:
        kind, memory, _ = entrance.entry
        self.lines.append(f"{a}c = {a}._cell")
        if memory is None:
            self.require(f"{a}c.pending is None", f"not {a}c.shared")
        else:
            self.require(f"segment.cells.get({a}c) == {self.k(memory)}")
        if kind.view is not None:  # to read it while a write is pending would flush
            self.require(f"type({a}c) is not Written", f"segment.kinds.of({a}) is {self.k(kind)}")
            self.lines.append(f"{a}a = {a}._read()")
        else:
            self.require(f"{a}._view is None")
        if entrance.is_plain:
            self._match_layout(a, entrance)
        self.lines.append(f"{a}n = {a}._node")
        self._match_history(a, kind)

    def _match_layout(self, a: str, entrance: Entrance) -> None:
        kind = entrance.slot.kind
        self.lines.append(f"{a}a = {a}c.array")
        layout = "flags.c_contiguous" if entrance.changes else f"strides == {self.k(kind.strides)}"
        self.require(
            *(f"{a}a.shape == {self.value(entrance.shape)}", f"{a}a.{layout}"),
            f"({a}a.dtype is {(dtype := self.k(kind.dtype))} or {a}a.dtype == {dtype})",
        )

    def _match_history(self, a: str, kind: Kind) -> None:
        if kind.history == NO_HISTORY:
            self.require(f"{a}n is None")
        else:
            is_leaf = f"{a}n.op is {'' if kind.history == LEAF else 'not '}None"
            hooks = f"{'' if kind.has_hooks else 'not '}{a}n.hooks"
            self.require(f"{a}n is not None", is_leaf, hooks, f"{a}n not in segment.nodes")

    # Writing it down

    def _change(self, start: Any, end: Any, changes: list[str], *tests: str) -> None:
        """All at once, unless something else has happened to the segment in the meantime."""
        still = [f"segment.place is {self.k(start)}", "not segment.is_closed", *tests]
        moved = [f"segment.place = {self.k(end)}", *changes]
        moved += ["segment.size = n"] * (end.route is not start.route)
        self.lines += [f"if {' and '.join(still)}: {'; '.join(moved)}", "else: return MISS"]

    def enter(self, new: dict[str, Entrance], start: Place, end: Exit) -> None:
        """What `Segment.enter` does, for externals that are simple."""
        if not new:
            return
        for name, entrance in new.items():
            self._match_external(name, entrance)
        slots = {name: entrance.slot for name, entrance in new.items()}
        owners = [name for name, entrance in new.items() if entrance.entry[1] is None]
        inputs = [name for name, entrance in new.items() if entrance.alias_of(start) is None]
        views = [name for name in new if slots[name].kind.view is not None]
        recorded = [name for name in new if slots[name].kind.history != NO_HISTORY]
        leaves = [name for name in new if slots[name].kind.history == LEAF]
        self._require_distinct([f"{a}c" for a in owners])
        self._require_distinct([f"{a}n" for a in recorded])
        changes = [
            f"segment.externals += {_listed('{}', list(new))}",
            *[f"segment.arrays += {_listed('{}a', inputs)}"] * bool(inputs),
            *[f"segment.leaves += {_listed('({0}, {0}n.owner)', leaves)}"] * bool(leaves),
            *[f"segment.cells[{a}c] = {self.k(slots[a].memory)}" for a in owners],
            *[f"segment.nodes[{a}n] = {self.k(slots[a].memory)}" for a in recorded],
            *[f"segment.viewed |= {{{a}c}}" for a in views],
            *[f"{a}c.pending = segment" for a in owners],
            *[f"{a}._slot = {self.k(slots[a])}" for a in new],
        ]
        self._change(start, end.parent, changes)

    def _require_distinct(self, names: list[str]) -> None:
        if len(names) == 2:
            self.require(" is not ".join(names))
        elif len(names) > 2:
            self.require(f"len({{{', '.join(names)}}}) == {len(names)}")

    def add_call(self, end: Exit) -> None:
        """What `Segment.add_call` does, for a call that writes through no lazy view."""
        if end.signature.checks is not None:
            operands = ", ".join(self.tensors)
            self.require(f"{self.k(end.signature.checks)}([{operands}], n)")
        changes: list[str] = []
        items = [self._result(end, i, changes) for i in range(len(end.results))]
        tests = self._note_changes(end, changes)
        if self.numbers:
            changes.append(f"segment.numbers += {_listed('{}', self.numbers)}")
        if end.signature.within:
            changes.append(f'segment.calls[{self.k(end.length - 1)}] = modes["call"]')
        self._change(end.parent, end, changes, *tests)
        pack = end.signature.pack
        given = items[0] if pack is None else f"{self.k(pack)}([{', '.join(items)}])"
        self.lines.append(f"return {given}")

    def _result(self, end: Exit, position: int, changes: list[str]) -> str:
        r, slot = f"r{position}", end.results[position]
        if not isinstance(slot, Slot):
            return "None" if slot is None else self.tensors[slot]
        shape, dtype = self.value(end.shapes[position]), self.k(slot.kind.dtype)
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

    def hand_over(self, work: Callable[..., Any], *places: Place) -> None:
        """Leave the rest to `work(segment, *places, operands, numbers, size)`."""
        operands, numbers = ", ".join(self.tensors), ", ".join(self.numbers)
        first = ", ".join([self.k(work), "segment", *map(self.k, places)])
        self.lines.append(f"return deferrer.carefully({first}, [{operands}], [{numbers}], n)")


def _listed(form: str, names: list[str]) -> str:
    return f"({''.join(form.format(name) + ', ' for name in names)})"
