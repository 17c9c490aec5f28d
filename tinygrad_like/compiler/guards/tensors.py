"""The checks of a step's tensors. They also collect the arrays that the program runs on.

A tensor is not checked by identity, but by all that the step could tell of it: its shape, strides
and dtype, its kind of history, and which other tensors share its memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph import Op
from .script import Check
from .slots import TensorSlot

if TYPE_CHECKING:
    from ..capture.externals import External
    from ..capture.tensors import Capture


class TensorChecks:
    """`function` gives (the arrays of `inputs`, the tensors of `externals`), or a position."""

    def __init__(self, capture: Capture) -> None:
        self.capture, self.constant = capture, capture.guards.names.constant
        self.externals: list[External] = []
        self.inputs: dict[Op, External] = {}  # each with the first tensor that has it
        self.checks: list[Check] = []
        for check in capture.guards.checks:
            if not isinstance(check, TensorSlot):
                self.checks.append(check)
            elif external := capture.externals.get(id(check.reached.value)):
                subject = f"the shape, dtype, layout or history of {check.reached.subject}"
                self.checks += [Check(*pair, subject) for pair in self.of_tensor(external)]
                self.externals.append(external)
        self.checks += [Check(text, True, "which tensors share memory") for text in self.of_all()]

    def function(self) -> Callable[..., Any]:
        arrays = ", ".join(f"{external.name}_array" for external in self.inputs.values())
        tensors = ", ".join(external.name for external in self.externals)
        return self.capture.guards.names.function(self.checks, f"[{arrays}], [{tensors}]")

    def of_tensor(self, external: External) -> Iterator[tuple[str, bool]]:
        tensor, memory, constant = external.name, external.memory, self.constant
        cell, array = f"{tensor}_cell", f"{tensor}_array"
        yield f"type({tensor}) is {constant(type(external.tensor))}", True
        yield f"{cell} = {tensor}._cell", False
        yield f"{cell}.shared is {memory.cell.shared}", True
        op = memory.op if memory.written else external.op
        first = self.inputs.setdefault(op, external)
        if memory.written:  # so its views have to be taken from it by the program
            yield f"{tensor}._view is {constant(external.view)}", True
        if first is not external:
            same_view = "" if memory.written else f" and {tensor}._view is {first.name}._view"
            yield f"{cell} is {first.name}_cell{same_view}", True
        else:
            source = f"{cell}.array" + (
                "" if memory.written else f" if {tensor}._view is None else {tensor}._read()"
            )
            strides = self.strides(external, op)
            yield f"{array} = {source}", False
            yield f"{array}.shape == {op.shape} and {array}.strides == {strides}", True
            yield (
                f"{array}.dtype is {constant(op.dtype)} or {array}.dtype == {constant(op.dtype)}",
                True,
            )
        yield f"node = {tensor}._node if {tensor}._origin is None else {tensor}._history()", False
        if external.node is None:
            yield "node is None", True
        else:
            yield (
                f"node is not None and node.op is {'' if external.node.op is None else 'not '}None",
                True,
            )

    def strides(self, external: External, op: Op) -> tuple[int, ...]:
        """Of an input. A view that is only read becomes one itself, whatever it is a view of."""
        if op.name != "input":
            strides = tuple(stride // op.dtype.itemsize for stride in external.strides)
            op.name, op.args, op.params = "input", (), {"strides": strides}
        return tuple(stride * op.dtype.itemsize for stride in op.params["strides"])

    def of_all(self) -> Iterator[str]:
        if len(self.externals) > 1:
            names = ", ".join(external.name for external in self.externals)
            yield f"len({{{names}}}) == {len(self.externals)}"
        firsts = list(self.inputs.values())
        written = [each for each in firsts if each.memory.written]
        if written:
            cells = ", ".join(f"{each.name}_cell" for each in written)
            yield f"len(written := {{{cells}}}) == {len(written)}"
            if read := [f"{each.name}_cell" for each in firsts if not each.memory.written]:
                yield f"written.isdisjoint(({', '.join(read)},))"
        shared = [each for each in firsts if each.memory.cell.shared]
        for a, b in itertools.combinations(shared, 2):
            if a.memory.written or b.memory.written:
                yield f"not {self.constant(np.may_share_memory)}({a.name}_array, {b.name}_array)"
