"""For a call that keeps coming at one place of the trie: a function that does only what it needs.

It tests that the call is the same as before, and writes it down. For `relu(y)`:

    def shortcut(segment, args, kwargs):
        if not (state.grad_enabled is k0 and state.call is None and not kwargs): return MISS
        if not (len(args) == 1): return MISS
        (a1,) = args
        if not (type(a1) is k1 and a1._slot is k2): return MISS
        return segment.add_call(k3, [a1], [])

That takes a third of the time of building a key and looking it up. Calls of one form share the
text, and differ in the constants k.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ...core.modes import state
from ...core.tensor import Tensor, apply
from .segment import Segment
from .signatures import EXACT, SEQUENCES, TENSORS, Offer, is_same
from .trie import Exit, Place

Shortcut = Callable[[Segment, Any, Any], Any]


def shortcut_for(offer: Offer, start: Place, end: Exit, segment: Segment) -> Shortcut:
    """The call has just led from `start` to `end`, by way of the externals that it brought in."""
    text = _Text(takes_numbers=end.signature.number_count > 0)
    within = (
        "is None" if state.call is None else f"and state.call.name == {text.k(state.call.name)}"
    )
    names = f"[*kwargs] == {text.k([*offer.kwargs])}" if offer.kwargs else "not kwargs"
    text.require(
        f"state.grad_enabled is {text.k(state.grad_enabled)}", f"state.call {within}", names
    )
    text.unpack("args", offer.args, is_top=True)
    if offer.kwargs:
        text.unpack("kwargs.values()", offer.kwargs.values(), is_top=offer.function is not apply)
    text.match_tensors(offer.operands, start, end, segment)
    operands, numbers = ", ".join(text.tensors), ", ".join(text.numbers)
    if end.signature.checks is not None:
        text.require(f"{text.k(end.signature.checks)}([{operands}])")
    text.lines.append(f"return segment.add_call({text.k(end)}, [{operands}], [{numbers}])")
    shortcut = _maker(len(text.constants), "\n        ".join(text.lines))(*text.constants)
    vars(shortcut)["end"] = end
    return shortcut


@functools.lru_cache(maxsize=1024)
def _maker(constants: int, body: str) -> Callable[..., Shortcut]:
    names = ", ".join(f"k{i}" for i in range(constants))
    head = f"def make({names}):\n    def shortcut(segment, args, kwargs):\n        "
    scope: dict[str, Any] = {"state": state, "is_same": is_same, "MISS": NotImplemented}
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

    def k(self, constant: Any) -> str:
        self.constants.append(constant)
        return f"k{len(self.constants) - 1}"

    def require(self, *tests: str) -> None:
        if tests:
            self.lines.append(f"if not ({' and '.join(tests)}): return MISS")

    def unpack(self, source: str, items: Any, is_top: bool) -> None:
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
                self.unpack(name, item, is_top=False)
            elif is_top and self.takes_numbers and kind is float:
                self.require(f"type({name}) is float")
                self.numbers.append(name)
            elif is_top and self.takes_numbers and kind is int and abs(item) < EXACT:
                self.require(f"type({name}) is int", f"-{EXACT} < {name} < {EXACT}")
                self.numbers.append(name)
            else:
                self.require(f"({name} is {(k := self.k(item))} or is_same({name}, {k}))")

    def match_tensors(
        self, operands: list[Tensor], start: Place, end: Exit, segment: Segment
    ) -> None:
        """Each is in the slot that it was in, or comes in from outside as it did."""
        new: dict[Any, tuple[str, Tensor]] = {}
        for name, x, slot in zip(self.tensors, operands, end.operands, strict=True):
            if slot.number < start.size:
                self.require(f"{name}._slot is {self.k(slot)}")
            elif slot in new:
                self.require(f"{name} is {new[slot][0]}")
            else:
                new[slot] = name, x
        if all(x._slot is slot and _is_plain(x, segment) for slot, (_, x) in new.items()):
            self._enter_all([*new.values()], end.parent)
            return
        for slot, (name, _) in new.items():
            entered = f"segment.enter({name}, {self.k(slot.kind)}) is {self.k(slot)}"
            self.require(f"{name}._slot is None", entered)

    def _enter_all(self, new: list[tuple[str, Tensor]], place: Any) -> None:
        """What `Segment.enter` does, for whole tensors that share nothing with any external."""
        if not new:
            return
        for name, x in new:
            self._require_kind(name, x)
        recorded = [(name, x) for name, x in new if x._node is not None]
        leaves = [name for name, x in recorded if x._node and x._node.op is None]
        cells = ", ".join(f"{name}c: {self.k(x._slot.memory)}" for name, x in new)
        nodes = ", ".join(f"{name}n: {self.k(x._slot.memory)}" for name, x in recorded)
        self.lines.append(f"cells, nodes = {{{cells}}}, {{{nodes}}}")
        self.require(f"len(cells) == {len(new)}", f"len(nodes) == {len(recorded)}")
        steps = [  # on one line and without a call, so that no signal comes between them
            f"segment.externals += {_listed('{}', [name for name, _ in new])}",
            f"segment.arrays += {_listed('{}a', [name for name, _ in new])}",
            f"segment.leaves += {_listed('({0}, {0}n.owner)', leaves)}",
            "segment.cells |= cells; segment.nodes |= nodes",
            *[f"{name}c.pending = segment; {name}._slot = {self.k(x._slot)}" for name, x in new],
            f"segment.place = {self.k(place)}",
        ]
        self.lines.append("; ".join(steps))

    def _require_kind(self, a: str, x: Tensor) -> None:
        kind, node = x._slot.kind, x._node
        self.require(f"{a}._slot is None", f"{a}._view is None")
        self.lines.append(f"{a}c, {a}n = {a}._cell, {a}._node")
        self.require(f"{a}c.pending is None", f"not {a}c.shared")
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


def _is_plain(x: Tensor, segment: Segment) -> bool:
    """Whether this external is whole, and the first with its memory and its history."""
    position = x._slot.memory
    is_first = segment.cells[x._cell] == position and x._cell not in segment.viewed
    return is_first and (x._node is None or segment.nodes[x._node] == position)


def _listed(form: str, names: list[str]) -> str:
    return f"({''.join(form.format(name) + ', ' for name in names)})"
