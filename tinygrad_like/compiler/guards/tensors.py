"""The checks of a step's tensors. They also collect the arrays that the program runs on.

A tensor is not checked by identity, but by all that the step could tell of it: its shape, strides
and dtype, its kind of history, and which other tensors share its memory.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.dtypes import Shape
from ...core.storage import Cell
from ...core.tape import Op
from ...core.tensor import Tensor
from .script import Check
from .slots import TensorSlot

if TYPE_CHECKING:
    from ..capture.externals import External
    from ..capture.tensors import Capture

MANY = 512  # tensors, beyond which alike ones share their lines: those take long to compile


@functools.lru_cache(maxsize=1024)
def _layout_test(shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> Callable[[Cell], bool]:
    """Written out for each of a model's weights, this would take long to compile."""

    def test(cell: Cell) -> bool:
        x = cell.array
        return x.shape == shape and x.strides == strides and x.dtype == dtype and not cell.shared

    return test


class TensorChecks:
    """Their `result` is (the arrays of `inputs`, the tensors of `externals`)."""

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
                lines = list(self.of_tensor(external))
                if len(capture.externals) > MANY and not (external.node and external.node.op):
                    lines = [(capture.guards.names.folded(lines), False)]
                self.checks += [Check(*pair, subject) for pair in lines]
                self.externals.append(external)
        self.checks += [Check(text, True, "which tensors share memory") for text in self.of_all()]
        identities = capture.guards.identities()
        self.checks += [Check(text, True, "which objects are the same") for text in identities]

    def result(self) -> str:
        arrays = ", ".join(f"{external.name}_array" for external in self.inputs.values())
        tensors = ", ".join(external.name for external in self.externals)
        return f"[{arrays}], [{tensors}]"

    def of_tensor(self, external: External) -> Iterator[tuple[str, bool]]:
        """Lines of code, each with whether it is a test."""
        tensor, memory = external.name, external.memory
        op = memory.op if memory.written else external.op
        first = self.inputs.setdefault(op, external).name
        yield f"type({tensor}) is {self.constant(type(external.tensor))}", True
        yield f"{tensor}_cell = {tensor}._cell", False
        if memory.written:  # the program gets the whole cell, and takes the view itself
            yield f"{tensor}._view is {self.constant(external.view)}", True
        if first == tensor:
            view = "" if memory.written else f" if {tensor}._view is None else {tensor}._read()"
            yield f"{tensor}_array = {tensor}_cell.array{view}", False
            yield self.of_array(external, op), True
            if not memory.written and type(external.tensor) is Tensor:  # `stride()` goes by this
                is_plain = memory.cell.array.flags.c_contiguous
                yield f"{tensor}_cell.array.flags.c_contiguous is {is_plain}", True
        else:
            view = "" if memory.written else f" and {tensor}._view is {first}._view"
            yield f"{tensor}_cell is {first}_cell{view}", True
        node = f"({tensor}._node if {tensor}._origin is None else {tensor}._history())"
        if memory.written and external.view is None:  # only a view has an origin
            node = f"{tensor}._node"
        if external.node is None:
            yield f"{node} is None", True
        else:  # which raises, and so fails, if there is no node
            yield f"{node}.op {'is' if external.node.op is None else 'is not'} None", True
            if external.node.op is not None and "name" in self.capture.guards.loose:
                yield f"{node}.name == {external.node.name!r}", True

    def of_array(self, external: External, op: Op) -> str:
        if op.name != "input":  # a view that is only read is an input itself, whatever its base
            strides = tuple(stride // op.dtype.itemsize for stride in external.strides)
            op.name, op.args, op.params = "input", (), {"strides": strides}
        strides = tuple(stride * op.dtype.itemsize for stride in op.params["strides"])
        array, cell, memory = f"{external.name}_array", f"{external.name}_cell", external.memory
        if memory.before is None or memory.cell.shared:
            return (
                f"{array}.shape == {op.shape} and {array}.strides == {strides} and {array}.dtype =="
                f" {self.constant(op.dtype)} and {cell}.shared is {memory.cell.shared}"
            )
        # A weight stays the same array from call to call, and that is quicker to see.
        same, test = weakref.ref(memory.before), _layout_test(op.shape, strides, op.dtype)
        return f"{array} is {self.constant(same)}() or {self.constant(test)}({cell})"

    def of_all(self) -> Iterator[str]:
        # A tensor with a written cell to itself is told from the others by that cell, below.
        sharers = Counter(each.memory for each in self.externals)
        rest = [x.name for x in self.externals if not x.memory.written or sharers[x.memory] > 1]
        if len(rest) > 1:
            yield f"len({{{', '.join(rest)}}}) == {len(rest)}"
        firsts = list(self.inputs.values())
        written = [each for each in firsts if each.memory.written]
        if written:
            cells = ", ".join(f"{each.name}_cell" for each in written)
            yield f"len(written := {{{cells}}}) == {len(written)}"
            if read := [f"{each.name}_cell" for each in firsts if not each.memory.written]:
                yield f"written.isdisjoint(({', '.join(read)},))"
        shared = [each for each in firsts if each.memory.cell.shared]
        overlap = self.constant(np.may_share_memory)
        for a, b in itertools.combinations(shared, 2):
            if a.memory.written or b.memory.written:
                yield f"not {overlap}({a.name}_array, {b.name}_array)"
        for a, array in itertools.product(shared, self.capture.guards.arrays):
            yield f"not {overlap}({a.name}_array, {array.name})"
